//! How the boot and its units are faring, and the administrator's own checks.

use std::collections::HashMap;
use std::time::Duration;

use super::Host;
use super::systemd::Systemd;
use crate::base::error::Result;
use crate::base::paths;
use crate::plan::{Disk, Tree};
use crate::sys::uptime;

/// systemd calls a service active as soon as it has forked it.
const SETTLING: Duration = Duration::from_secs(1);
/// One that keeps crashing is active now and then too.
const SETTLING_AFTER_CRASH: Duration = Duration::from_secs(10);
const PROGRAM_DEADLINE: Duration = Duration::from_secs(60);
const PROPERTIES: &str =
    "--property=LoadState,ActiveState,SubState,Result,Job,NRestarts,ActiveEnterTimestampMonotonic";

#[derive(Debug, PartialEq)]
pub enum CheckStatus {
    Failing(String),
    /// It has not failed, and may yet.
    Undecided(String),
}

impl CheckStatus {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failing(_))
    }
}

impl Systemd<'_> {
    /// Until then no daemon can answer, and to wait for a unit is to wait for ever.
    pub fn reached_basic_target(&self) -> Result<bool> {
        self.is_active("basic.target")
    }

    pub fn boot_ailment(&self) -> Result<Option<CheckStatus>> {
        Ok(match self.state()?.as_str() {
            "running" | "degraded" => None,
            "starting" => Some(CheckStatus::Undecided("it has not finished".into())),
            state => Some(CheckStatus::Failing(format!("systemd's state is {state}"))),
        })
    }

    /// For a template, that of the instance which is worst off.
    pub fn unit_ailment(&self, unit: &str) -> Result<Option<CheckStatus>> {
        let pattern = match unit.rsplit_once("@.") {
            Some((prefix, suffix)) => format!("{prefix}@*.{suffix}"),
            None => unit.into(),
        };
        let shown = self.systemctl(&["show", PROPERTIES, "--", &pattern])?;
        let ailments = shown.split("\n\n").filter_map(|unit| ailment_in(unit, uptime()));
        Ok(ailments.max_by_key(CheckStatus::is_failure))
    }
}

fn ailment_in(shown: &str, uptime: Duration) -> Option<CheckStatus> {
    let properties = HashMap::<_, _>::from_iter(shown.lines().filter_map(|it| it.split_once('=')));
    let get = |name| properties.get(name).copied().unwrap_or_default();
    let number = |name| get(name).parse::<u64>().unwrap_or_default();
    let age = uptime.saturating_sub(Duration::from_micros(number("ActiveEnterTimestampMonotonic")));
    let has_restarted = number("NRestarts") > 0;
    let failing = |why: String| Some(CheckStatus::Failing(why));
    let starting = Some(CheckStatus::Undecided("it is starting".into()));
    match (get("LoadState"), get("ActiveState"), get("SubState")) {
        ("not-found" | "masked", ..) => None,
        (state @ ("bad-setting" | "error"), ..) => failing(format!("it cannot be loaded: {state}")),
        (_, "failed", _) => failing(format!("it has failed: {}", get("Result"))),
        (.., state) if state.starts_with("auto-restart") => (get("Result") != "success")
            .then(|| CheckStatus::Failing(format!("it keeps failing: {}", get("Result")))),
        (_, "deactivating", _) if get("Result") != "success" => {
            failing(format!("it is failing: {}", get("Result")))
        }
        (_, "activating", _) if has_restarted => failing("it keeps restarting".into()),
        (.., "running") if has_restarted && age < SETTLING_AFTER_CRASH => {
            failing("it keeps restarting".into())
        }
        (.., "running") if age < SETTLING => starting,
        (_, state, _) if state == "activating" || number("Job") > 0 => starting,
        _ => None,
    }
}

impl Host {
    /// The names of the executables, in order.
    pub fn health_programs(&self) -> Result<Vec<String>> {
        let (tree, mut names) = (Tree::new(self), Vec::new());
        for path in tree.children(&tree.follow(paths::HEALTH_CHECKS)?)? {
            let name = path.file_name().and_then(|name| name.to_str());
            let node = tree.follow(&path).and_then(|path| self.node(&path)).ok().flatten();
            if node.is_some_and(|node| node.is_file() && node.attributes.mode.0 & 0o111 != 0) {
                names.extend(name.filter(|name| !name.starts_with('.')).map(String::from));
            }
        }
        Ok(names)
    }

    pub fn run_health_program(&self, name: &str) -> Result<()> {
        let Some(runner) = &self.runner else { return Ok(()) };
        let program = format!("{}/{name}", paths::HEALTH_CHECKS);
        runner.run_within(&program, &[], b"", PROGRAM_DEADLINE, &|| false).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_unit_that_has_failed_from_one_that_may_yet() {
        let since = "ActiveEnterTimestampMonotonic";
        for (shown, is_failure) in [
            ("ActiveState=inactive Job=", None),
            ("ActiveState=active SubState=exited @99900000", None),
            ("ActiveState=active SubState=running @98000000", None),
            ("ActiveState=active SubState=running NRestarts=4 @80000000", None),
            ("ActiveState=activating SubState=auto-restart Result=success", None),
            ("LoadState=not-found ActiveState=failed", None),
            ("ActiveState=inactive Job=17", Some(false)),
            ("ActiveState=activating SubState=start", Some(false)),
            ("ActiveState=active SubState=running @99900000", Some(false)),
            ("ActiveState=failed", Some(true)),
            ("ActiveState=activating SubState=start-pre NRestarts=2 @0", Some(true)),
            ("ActiveState=deactivating SubState=stop-post Result=exit-code", Some(true)),
            ("LoadState=bad-setting ActiveState=inactive", Some(true)),
            ("ActiveState=activating SubState=auto-restart Result=exit-code", Some(true)),
            ("ActiveState=active SubState=running NRestarts=1 @98000000", Some(true)),
        ] {
            let lines = shown.replace(' ', "\n").replace('@', &format!("{since}="));
            let ailment = ailment_in(&lines, Duration::from_secs(100));
            assert_eq!(ailment.map(|it| it.is_failure()), is_failure, "{shown}");
        }
    }
}
