//! The host's service manager.

use serde::{Deserialize, Serialize};

use super::{Host, SYSTEMD_RUNNING};
use crate::base::error::Result;
use crate::plan::{KUBELET, LiveAction, LiveCommand, UPDATE_CA_TRUST};
use crate::sys::command::Runner;
use crate::sys::signals::DeferredStop;

const DAEMON_UNIT: &str = "machine-config-daemon.service";
const REBOOT_UNIT: &str = "machine-config-daemon-reboot.service";

pub struct Systemd<'a>(&'a Runner);

/// A command that is going to be run, with what is needed to take it back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub command: LiveCommand,
    pub was_active: bool,
}

impl<'a> Systemd<'a> {
    pub fn if_running(host: &'a Host) -> Result<Option<Self>> {
        Ok(host.runner_if(SYSTEMD_RUNNING)?.map(Self))
    }

    /// Decides, before anything changes, whether an action is to be run.
    pub fn job_for(&self, action: &LiveAction) -> Result<Option<Job>> {
        let was_active = match &action.command {
            LiveCommand::DaemonReload => true,
            LiveCommand::Reload(unit) | LiveCommand::Restart(unit) => self.is_active(unit)?,
        };
        Ok((was_active || !action.only_if_active)
            .then(|| Job { command: action.command.clone(), was_active }))
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        match &job.command {
            LiveCommand::DaemonReload => self.systemctl(&["daemon-reload"]),
            LiveCommand::Reload(unit) => self.systemctl(&["reload", "--", unit]),
            // The daemon does not stop until its transaction ends, so that must not wait for it.
            LiveCommand::Restart(unit) if unit == DAEMON_UNIT => {
                return self.restart_later(unit);
            }
            LiveCommand::Restart(unit) => {
                self.systemctl(&["restart", "--", unit]).or_else(|error| {
                    // Older hosts lack the unit, but have the program that it runs.
                    if unit == UPDATE_CA_TRUST {
                        self.0.run("update-ca-trust", &[], b"")
                    } else {
                        Err(error)
                    }
                })
            }
        }
        .map(drop)
    }

    pub fn run_if_active(&self, command: &LiveCommand) -> Result<()> {
        let job = self.job_for(&LiveAction { command: command.clone(), only_if_active: true })?;
        job.map_or(Ok(()), |job| self.run(&job))
    }

    /// With the old files back, returns the job's unit to the state that it was in.
    pub fn revert(&self, job: &Job) -> Result<()> {
        let (LiveCommand::Reload(unit) | LiveCommand::Restart(unit)) = &job.command else {
            return self.run(job);
        };
        // The new files may have made it fail often enough to be refused another start.
        if let Err(error) = self.systemctl(&["reset-failed", "--", unit]) {
            log::debug!("{error}");
        }
        match (&job.command, job.was_active) {
            (LiveCommand::Restart(_), true) => self.run(job),
            (LiveCommand::Restart(_), false) => self.systemctl(&["stop", "--", unit]).map(drop),
            (_, true) => self.systemctl(&["reload-or-restart", "--", unit]).map(drop),
            (_, false) => Ok(()),
        }
    }

    pub fn start(&self, unit: &str) -> Result<()> {
        self.systemctl(&["start", "--", unit]).map(drop)
    }

    pub fn restart(&self, unit: &str) -> Result<()> {
        self.systemctl(&["restart", "--", unit]).map(drop)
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
        match self.0.run("systemd-run", &[unit, service].concat(), b"") {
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
        match self.0.run("systemd-run", &arguments, b"") {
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

    pub(super) fn is_active(&self, unit: &str) -> Result<bool> {
        let state = self.systemctl(&["show", "--property=ActiveState", "--value", "--", unit])?;
        Ok(matches!(state.trim(), "active" | "activating" | "reloading" | "refreshing"))
    }

    pub(super) fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        self.0.run("systemctl", arguments, b"")
    }
}
