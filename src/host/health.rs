//! The state of the boot, of units and of sudo, and the administrator's own checks.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::Host;
use super::systemd::{Properties, Systemd};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::plan::{Disk, Tree, UnitRef};
use crate::sys::progress::WaitLog;
use crate::sys::uptime;

/// systemd calls a service active as soon as it has forked it.
const SETTLING: Duration = Duration::from_secs(1);
/// One that keeps crashing is active now and then too.
const SETTLING_AFTER_CRASH: Duration = Duration::from_secs(10);
/// How long an update waits for a service that is starting. One that takes longer is not checked.
const START_WAIT: Duration = Duration::from_secs(10);
const START_POLL: Duration = Duration::from_millis(200);
const BOOT_DEADLINE: Duration = Duration::from_secs(10 * 60);
const PROGRAM_DEADLINE: Duration = Duration::from_secs(60);
const PROPERTIES: &str = "--property=Names,LoadState,ActiveState,SubState,Result,Job,NRestarts,\
    ActiveEnterTimestampMonotonic,ConditionTimestampMonotonic,WantedBy,Conflicts,ConflictedBy";
/// Our own, which an update restarts, and those that come and go with logins.
const UNWATCHED: [&str; 7] = [
    "machine-config-rescue",
    "machine-config-daemon",
    "machine-config-complete",
    "machine-config-recover",
    "machine-config-follow.service",
    "user@",
    "user-runtime-dir@",
];

/// Why a check has not passed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckStatus {
    /// It has not failed, and may yet.
    Starting(String),
    /// It may yet recover.
    Failing(String),
    /// Waiting will not help.
    Failed(String),
}

impl CheckStatus {
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Starting(_))
    }
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Starting(why) | Self::Failing(why) | Self::Failed(why)) = self;
        f.write_str(why)
    }
}

/// Setting the clock does not change these.
pub struct BootTimes {
    pub since_start: Duration,
    /// None while the boot goes on.
    pub since_finish: Option<Duration>,
}

impl Systemd<'_> {
    /// Until then no daemon can answer, and to wait for a unit is to wait for ever.
    pub fn reached_basic_target(&self) -> Result<bool> {
        self.is_active("basic.target")
    }

    pub fn boot_status(&self) -> Result<Option<CheckStatus>> {
        Ok(match self.state()?.as_str() {
            "running" | "degraded" => None,
            "starting" => Some(CheckStatus::Starting("it has not finished".into())),
            state => Some(CheckStatus::Failing(format!("systemd's state is {state}"))),
        })
    }

    pub fn boot_times(&self) -> Result<BootTimes> {
        let (start, finish) = ("UserspaceTimestampMonotonic", "FinishTimestampMonotonic");
        let shown = self.systemctl(&["show", &format!("--property={start},{finish}")])?;
        let (manager, now) = (Properties::of(&shown), uptime());
        Ok(BootTimes {
            since_start: manager.time_since(start, now),
            since_finish: (manager.number(finish) > 0).then(|| manager.time_since(finish, now)),
        })
    }

    pub fn await_boot(&self) -> Result<()> {
        let mut progress = WaitLog::new(BOOT_DEADLINE);
        while matches!(self.state()?.as_str(), "initializing" | "starting") {
            progress.note("the boot to finish");
            if progress.is_overdue() {
                return Err(Error::new("the boot has not finished; see `systemctl list-jobs`"));
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    /// The units that pass their check and are active, or are services that the boot has run to
    /// their end. If a service is just starting, this waits a while to see whether it works.
    pub fn working_units(&self) -> Result<Vec<String>> {
        let began = Instant::now();
        loop {
            let (shown, now) = (self.show_watched_units()?, uptime());
            let units = Properties::all_in(&shown).filter(|unit| unit.get("Transient") == "no");
            let units = Vec::from_iter(units);
            if began.elapsed() > START_WAIT || !units.iter().any(|it| it.is_just_starting(now)) {
                let working = units.iter().filter(|unit| unit.is_working(now));
                return Ok(working.map(|unit| unit.get("Id").into()).collect());
            }
            std::thread::sleep(START_POLL);
        }
    }

    /// Leaves out the units that come and go, such as a socket's instance for each connection.
    fn show_watched_units(&self) -> Result<String> {
        let types = "--type=service,socket,mount,path,timer";
        let listed =
            self.systemctl(&["list-units", "--plain", "--no-legend", "--full", "--all", types])?;
        let comes_and_goes = |name: &str| {
            let number = name.split_once('@').and_then(|(_, instance)| instance.split_once('-'));
            // A node has a mount for each volume of each pod.
            let volumes = ["run-", "var-lib-kubelet-", "var-lib-containers-"];
            number.is_some_and(|(number, _)| number.parse::<u64>().is_ok())
                || UNWATCHED.iter().any(|prefix| name.starts_with(prefix))
                || (name.ends_with(".mount") && volumes.iter().any(|it| name.starts_with(it)))
        };
        let names = listed.lines().filter_map(name_if_it_may_work);
        let mut arguments = vec![
            "show",
            PROPERTIES,
            "--property=Id,Type,Transient,TriggeredBy",
            "--property=StateChangeTimestampMonotonic,ExecMainExitTimestampMonotonic",
            "--",
        ];
        arguments.extend(names.filter(|name| !comes_and_goes(name)));
        self.systemctl(&arguments)
    }

    /// It passes if the user's service manager is not running.
    pub fn user_unit_status(&self, unit: &UnitRef) -> Result<Option<CheckStatus>> {
        let Some(user) = unit.user.as_ref().filter(|user| self.runs_for(user)) else {
            return Ok(None);
        };
        let mut statuses =
            self.of(Some(user)).unit_statuses(std::slice::from_ref(&unit.name), |_| false)?;
        Ok(statuses.remove(&unit.name))
    }

    /// Those that have not passed. A template has the status of its worst instance. A unit that
    /// `must_start` also fails if the boot wants it and has not tried it.
    pub fn unit_statuses(
        &self,
        units: &[String],
        must_start: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, CheckStatus>> {
        let mut worst = BTreeMap::new();
        if units.is_empty() {
            return Ok(worst);
        }
        let patterns = Vec::from_iter(units.iter().map(|unit| unit.replacen("@.", "@*.", 1)));
        let mut arguments = vec!["show", PROPERTIES, "--"];
        arguments.extend(patterns.iter().map(String::as_str));
        for state in Properties::all_in(&self.systemctl(&arguments)?) {
            for unit in units.iter().filter(|unit| state.is_named(unit)) {
                let status = state.status(uptime(), must_start(unit));
                worst.extend(
                    status.max(worst.get(unit).cloned()).map(|status| (unit.clone(), status)),
                );
            }
        }
        Ok(worst)
    }
}

/// From a line of `list-units`. systemd is slow to show a unit, and an inactive one can count as
/// working only if it is a service that has run.
fn name_if_it_may_work(line: &str) -> Option<&str> {
    let mut columns = line.split_whitespace();
    let (name, load, active) = (columns.next()?, columns.next()?, columns.next()?);
    (active != "inactive" || (load == "loaded" && name.ends_with(".service"))).then_some(name)
}

impl Properties<'_> {
    fn is_named(&self, unit: &str) -> bool {
        let mut names = self.names("Names");
        names.any(|name| match unit.split_once("@.") {
            Some((prefix, suffix)) => {
                name.starts_with(&format!("{prefix}@")) && name.ends_with(suffix)
            }
            None => name == unit,
        })
    }

    /// As when a dependency has failed, or an ordering cycle has cost it its job. A unit that it
    /// conflicts with may be meant to take its place.
    fn was_left_out(&self) -> bool {
        self.get("WantedBy").split(' ').any(|unit| unit == "multi-user.target")
            && self.number("ConditionTimestampMonotonic") == 0
            && self.get("ConflictedBy").is_empty()
            && self.get("Conflicts").split_whitespace().all(|unit| unit.ends_with(".target"))
    }

    fn time_since(&self, timestamp: &str, uptime: Duration) -> Duration {
        uptime.saturating_sub(Duration::from_micros(self.number(timestamp)))
    }

    fn is_working(&self, uptime: Duration) -> bool {
        let has_run =
            self.number("ExecMainExitTimestampMonotonic") > 0 && self.get("TriggeredBy").is_empty();
        (self.get("ActiveState") == "active" || has_run) && self.status(uptime, true).is_none()
    }

    /// Also while it is restarted or reloaded. Not a one-shot service, which may be our caller.
    fn is_just_starting(&self, uptime: Duration) -> bool {
        let is_recent = match self.get("ActiveState") {
            "inactive" => false,
            "active" => true,
            _ => self.time_since("StateChangeTimestampMonotonic", uptime) < START_WAIT,
        };
        is_recent
            && self.get("Type") != "oneshot"
            && matches!(self.status(uptime, true), Some(CheckStatus::Starting(_)))
    }

    fn status(&self, uptime: Duration, must_start: bool) -> Option<CheckStatus> {
        use CheckStatus::{Failed, Failing, Starting};
        let age = self.time_since("ActiveEnterTimestampMonotonic", uptime);
        let has_restarted = self.number("NRestarts") > 0;
        let has_job = self.number("Job") > 0;
        let result = self.get("Result");
        Some(match (self.get("LoadState"), self.get("ActiveState"), self.get("SubState")) {
            ("not-found" | "masked", ..) => return None,
            (state @ ("bad-setting" | "error"), ..) => {
                Failed(format!("it cannot be loaded: {state}"))
            }
            // systemd passes through these on the way to a restart.
            (_, "failed", state) if has_job || state != "failed" => {
                Failing(format!("it has failed: {result}"))
            }
            (_, "failed", _) => Failed(format!("it has failed: {result}")),
            (.., state) if state.starts_with("auto-restart") && result == "success" => return None,
            (.., state) if state.starts_with("auto-restart") => {
                Failing(format!("it keeps failing: {result}"))
            }
            (_, "deactivating", _) if result != "success" => {
                Failing(format!("it is failing: {result}"))
            }
            (_, "activating", _) if has_restarted => Failing("it keeps restarting".into()),
            (.., "running") if has_restarted && age < SETTLING_AFTER_CRASH => {
                Failing("it keeps restarting".into())
            }
            (.., "running") if age < SETTLING => Starting("it is starting".into()),
            (_, state, _) if state == "activating" || has_job => Starting("it is starting".into()),
            (_, "inactive", _) if must_start && self.was_left_out() => {
                Failing("the boot has not started it".into())
            }
            _ => return None,
        })
    }
}

impl Host {
    /// The names of the files in `health.d`, in order.
    pub fn health_programs(&self) -> Result<Vec<String>> {
        let (tree, mut names) = (Tree::new(self), Vec::new());
        for path in tree.children(&tree.follow(paths::HEALTH_CHECKS)?)? {
            let name = path
                .file_name()
                .and_then(|name| name.to_str())
                .filter(|name| !name.starts_with('.'));
            let entry = tree.follow(&path).and_then(|path| self.node(&path)).ok().flatten();
            // A link to /dev/null turns a check off.
            if entry.is_none_or(|entry| entry.is_file()) {
                names.extend(name.map(String::from));
            }
        }
        Ok(names)
    }

    pub fn run_health_program(&self, name: &str) -> Result<Option<CheckStatus>> {
        let Some(runner) = &self.runner else { return Ok(None) };
        let program = format!("{}/{name}", paths::HEALTH_CHECKS);
        let cannot_start = |cause: &io::Error| {
            matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
        };
        match runner.run_within(&program, &[], b"", PROGRAM_DEADLINE, &|| false) {
            Err(error) if error.caused_by().is_some_and(cannot_start) => {
                Ok(Some(CheckStatus::Failed(format!("it cannot be run: {error}"))))
            }
            other => other.map(|_| None),
        }
    }

    /// It reads its config and its rules, and goes through PAM.
    pub fn check_sudo(&self) -> Result<()> {
        let Some(runner) = &self.runner else { return Ok(()) };
        match runner.complaint("sudo", &["-n", "true"])? {
            // `Defaults requiretty` stops us, and no administrator.
            Some(complaint) if !complaint.contains("must have a tty") => {
                Err(Error::new(complaint.trim()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_unit_that_has_failed_from_one_that_may_yet() {
        let since = "ActiveEnterTimestampMonotonic";
        let wanted = "ActiveState=inactive WantedBy=multi-user.target";
        for (shown, expected) in [
            ("ActiveState=inactive Job=", "None"),
            ("ActiveState=active SubState=exited @99900000", "None"),
            ("ActiveState=active SubState=running @98000000", "None"),
            ("ActiveState=active SubState=running NRestarts=4 @80000000", "None"),
            ("ActiveState=activating SubState=auto-restart Result=success", "None"),
            ("LoadState=not-found ActiveState=failed", "None"),
            ("LoadState=masked ActiveState=inactive", "None"),
            (&format!("{wanted} ConditionTimestampMonotonic=5"), "None"),
            (&format!("{wanted} ConflictedBy=other.service"), "None"),
            (&format!("{wanted} Conflicts=other.service"), "None"),
            (&format!("{wanted} Conflicts=shutdown.target"), "Failing"),
            (&format!("{wanted} Job=17"), "Starting"),
            ("ActiveState=activating SubState=start", "Starting"),
            ("ActiveState=active SubState=running @99900000", "Starting"),
            ("ActiveState=failed SubState=failed", "Failed"),
            ("ActiveState=failed SubState=failed Job=17", "Failing"),
            ("ActiveState=failed SubState=failed-before-auto-restart", "Failing"),
            ("ActiveState=activating SubState=start-pre NRestarts=2 @0", "Failing"),
            ("ActiveState=deactivating SubState=stop-post Result=exit-code", "Failing"),
            ("LoadState=bad-setting ActiveState=inactive", "Failed"),
            ("ActiveState=activating SubState=auto-restart Result=exit-code", "Failing"),
            ("ActiveState=active SubState=running NRestarts=1 @98000000", "Failing"),
        ] {
            let text = shown.replace('@', &format!("{since}=")).replace(' ', "\n");
            let state = Properties::of(&text);
            let status = format!("{:?}", state.status(Duration::from_secs(100), true));
            assert_eq!(
                status.trim_start_matches("Some(").split('(').next(),
                Some(expected),
                "{shown}"
            );
        }
    }

    #[test]
    fn shows_only_the_units_that_may_work() {
        for (line, is_shown) in [
            ("a.service loaded    inactive   dead    A one-shot", true),
            ("a.service not-found active     running Its file is gone", true),
            ("a.mount   loaded    activating mounting mount /a", true),
            ("a.service not-found inactive   dead    a.service", false),
            ("a.service masked    inactive   dead    a.service", false),
            ("a.timer   loaded    inactive   dead    A timer", false),
        ] {
            assert_eq!(name_if_it_may_work(line).is_some(), is_shown, "{line}");
        }
    }

    #[test]
    fn an_update_waits_only_for_a_service_that_is_just_starting() {
        let (recent, old) = (99_900_000, 80_000_000);
        let has_run = "ExecMainExitTimestampMonotonic=5";
        for (shown, since, is_awaited, is_working) in [
            ("ActiveState=active SubState=running", old, false, true),
            ("ActiveState=active SubState=running", recent, true, false),
            ("ActiveState=active SubState=running Job=17", old, true, false),
            ("ActiveState=active SubState=running NRestarts=1", recent, false, false),
            ("ActiveState=activating SubState=start", recent, true, false),
            ("ActiveState=activating SubState=start", old, false, false),
            ("ActiveState=activating SubState=start Type=oneshot", recent, false, false),
            ("ActiveState=activating SubState=auto-restart Result=signal", recent, false, false),
            ("ActiveState=deactivating Result=success Job=17", recent, true, false),
            ("ActiveState=reloading Job=17", recent, true, false),
            ("ActiveState=inactive Job=17", recent, false, false),
            ("ActiveState=inactive", old, false, false),
            (&format!("ActiveState=inactive {has_run}"), old, false, true),
            (&format!("ActiveState=inactive {has_run} TriggeredBy=a.timer"), old, false, false),
            (&format!("ActiveState=failed SubState=failed {has_run}"), old, false, false),
        ] {
            let times = ["ActiveEnter", "StateChange"]
                .map(|event| format!(" {event}TimestampMonotonic={since}"));
            let text = (shown.to_owned() + &times.concat()).replace(' ', "\n");
            let (unit, uptime) = (Properties::of(&text), Duration::from_secs(100));
            let found = (unit.is_just_starting(uptime), unit.is_working(uptime));
            assert_eq!(found, (is_awaited, is_working), "{shown} {since}");
        }
    }
}
