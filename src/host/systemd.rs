//! The host's service manager.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{Host, SYSTEMD_RUNNING};
use crate::base::error::{Error, Result};
use crate::plan::{KUBELET, UnitState, User};
use crate::sys::command::Runner;
use crate::sys::signals::DeferredStop;

const REBOOT_UNIT: &str = "machine-config-daemon-reboot.service";
/// A user can make their own service manager hang.
const USER_QUERY_DEADLINE: Duration = Duration::from_secs(20);
const USER_JOB_DEADLINE: Duration = Duration::from_secs(5 * 60);
const NO_GROUP: &str = "--regid=65534";

pub struct Systemd<'a> {
    pub(super) runner: &'a Runner,
    /// Whose service manager it is, unless the system's.
    uid: Option<u32>,
}

impl<'a> Systemd<'a> {
    pub fn if_running(host: &'a Host) -> Result<Option<Self>> {
        Ok(host.runner_if(SYSTEMD_RUNNING)?.map(|runner| Self { runner, uid: None }))
    }

    /// A user's service manager, or else the system's.
    pub fn of(&self, user: Option<&User>) -> Self {
        Self { runner: self.runner, uid: user.map(|user| user.uid) }
    }

    /// Whether the user's service manager is running.
    pub fn runs_for(&self, user: &User) -> bool {
        self.of(None).is_active(&user.manager_unit()).unwrap_or_default()
    }

    pub(super) fn loaded_units(&self) -> Result<BTreeMap<String, UnitState>> {
        let listed =
            self.systemctl(&["list-units", "--plain", "--no-legend", "--full", "--all"])?;
        let unit = |line: &str| match Vec::from_iter(line.split_whitespace().take(4))[..] {
            [name, _, active, sub] => Some((name.into(), unit_state(active, sub))),
            _ => None,
        };
        Ok(listed.lines().filter_map(unit).collect())
    }

    pub(super) fn state_of(&self, unit: &str) -> Result<UnitState> {
        Ok(unit_state(&self.property(unit, "ActiveState")?, ""))
    }

    pub(super) fn check_loaded(&self, unit: &str) -> Result<()> {
        match self.property(unit, "LoadState")?.as_str() {
            "loaded" => Ok(()),
            state => Err(Error::new(format!("systemd has it as {state}; see `journalctl -b`"))),
        }
    }

    fn property(&self, unit: &str, name: &str) -> Result<String> {
        Ok(self
            .systemctl(&["show", &format!("--property={name}"), "--value", "--", unit])?
            .trim()
            .into())
    }

    pub(super) fn act(&self, verb: &str, unit: &str) -> Result<()> {
        self.systemctl(&[verb, "--", unit]).map(drop)
    }

    pub fn start(&self, unit: &str) -> Result<()> {
        self.act("start", unit)
    }

    pub fn restart(&self, unit: &str) -> Result<()> {
        self.act("restart", unit)
    }

    pub fn restart_later(&self, unit: &str) -> Result<()> {
        self.systemctl(&["restart", "--no-block", "--", unit]).map(drop)
    }

    pub fn stop_if_active(&self, unit: &str) -> Result<()> {
        if self.is_active(unit)? {
            self.systemctl(&["stop", "--", unit])?;
        }
        Ok(())
    }

    pub fn reload_units(&self) -> Result<()> {
        self.systemctl(&["daemon-reload"]).map(drop)
    }

    pub fn reboot(&self) -> Result<()> {
        self.systemctl(&["reboot"]).map(drop)
    }

    /// As a program's last act. The shutdown's SIGTERM is ignored, as it would fail a one-shot unit.
    pub fn reboot_before_exit(&self) -> Result<()> {
        let stop = DeferredStop::begin()?;
        match self.reboot() {
            Err(error) if !self.is_shutting_down() => return Err(error),
            _ => stop.for_good(),
        }
        Ok(())
    }

    /// Leaves time for our exit status to reach a caller at the other end of an SSH connection.
    pub fn reboot_soon(&self) -> Result<()> {
        let unit = [
            "--unit",
            REBOOT_UNIT,
            "--description=Reboot for a Machine Config",
            "--collect",
            "--no-block",
        ];
        let service = [
            "--service-type=oneshot",
            "--property=ExecStartPre=/bin/sleep 2",
            "--",
            "systemctl",
            "reboot",
        ];
        match self.runner.run("systemd-run", &[unit, service].concat(), b"") {
            Err(_) if self.is_shutting_down() => Ok(()),
            other => other.map(drop),
        }
    }

    /// Reboots from a unit of its own, which goes on even if stopping the kubelet ends us.
    pub fn reboot_node(&self, rationale: &str, stops_kubelet: bool) -> Result<()> {
        let description = format!("--description=machine-config-daemon: {rationale}");
        // Older releases of systemd-run take only an absolute path here.
        let stop = format!("--property=ExecStartPre=-/bin/systemctl stop {KUBELET}");
        let restart = format!("--property=OnFailure={KUBELET}");
        let mut arguments =
            vec!["--unit", REBOOT_UNIT, &description, "--service-type=oneshot", "--collect"];
        if stops_kubelet && self.is_active(KUBELET)? {
            arguments.extend([stop.as_str(), &restart]);
        }
        arguments.extend(["--", "systemctl", "reboot"]);
        match self.runner.run("systemd-run", &arguments, b"") {
            // The shutdown may well overtake the report that it has begun.
            Err(_) if self.is_shutting_down() => Ok(()),
            other => other.map(drop),
        }
    }

    /// Also true once our reboot unit has been started.
    pub fn is_shutting_down(&self) -> bool {
        self.state().is_ok_and(|state| state == "stopping")
            || self.is_active(REBOOT_UNIT).unwrap_or_default()
    }

    pub(super) fn state(&self) -> Result<String> {
        Ok(self.systemctl(&["show", "--property=SystemState", "--value"])?.trim().into())
    }

    pub fn is_active(&self, unit: &str) -> Result<bool> {
        Ok(matches!(self.state_of(unit)?, UnitState::Active | UnitState::Starting))
    }

    pub(super) fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        let Some(uid) = self.uid else { return self.runner.run("systemctl", arguments, b"") };
        // `systemctl --machine` would open a session, and needs the user's bus.
        let (user, directory) =
            (format!("--reuid={uid}"), format!("XDG_RUNTIME_DIR=/run/user/{uid}"));
        let as_user = [&user, NO_GROUP, "--clear-groups", "env", &directory, "systemctl", "--user"];
        let is_job = matches!(arguments.first(), Some(&("start" | "restart" | "stop")));
        let deadline = if is_job { USER_JOB_DEADLINE } else { USER_QUERY_DEADLINE };
        self.runner.run_within("setpriv", &[&as_user, arguments].concat(), b"", deadline, &|| false)
    }
}

/// What `systemctl show` says of a unit.
pub(super) struct Properties<'a>(HashMap<&'a str, &'a str>);

impl<'a> Properties<'a> {
    pub fn of(shown: &'a str) -> Self {
        Self(shown.lines().filter_map(|line| line.split_once('=')).collect())
    }

    pub fn all_in(shown: &'a str) -> impl Iterator<Item = Self> {
        shown.split("\n\n").map(Self::of)
    }

    pub fn get(&self, property: &str) -> &'a str {
        self.0.get(property).copied().unwrap_or_default()
    }

    pub fn number(&self, property: &str) -> u64 {
        self.get(property).parse().unwrap_or_default()
    }

    /// systemd quotes a name that has an escape in it.
    pub fn names(&self, property: &str) -> impl Iterator<Item = String> + use<'a> {
        self.get(property)
            .split_whitespace()
            .map(|name| name.trim_matches('"').replace("\\\\", "\\"))
    }
}

fn unit_state(active: &str, sub: &str) -> UnitState {
    match active {
        "activating" if !sub.starts_with("auto-restart") => UnitState::Starting,
        "active" | "activating" | "reloading" | "refreshing" => UnitState::Active,
        "failed" => UnitState::Failed,
        _ => UnitState::Inactive,
    }
}
