//! Sees a probation to its end. The daemon, `mcdctl apply` and the rescue all do so by these same
//! steps, so any of them can take over from another at any instant.
//!
//! ```text
//! Testing ─▶ Condemned ─▶ Undone ─▶ over
//!    └──────────────────────────────▶
//! ```

use std::time::Duration;

use super::cluster::{Hold, NodeCache};
use super::health::{Check, CheckFailure};
use super::history::{History, Outcome};
use super::os::OsUpdateStatus;
use super::probation::{Cause, CauseKind, Gate, Probation, Stage};
use super::record::{self, Record};
use super::{HostLock, undo};
use crate::api::node;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::base::text::truncate_list;
use crate::host::systemd::Systemd;
use crate::host::{Host, processes};
use crate::plan::Edits;

/// How long past the deadline the rescue leaves the verdict to a program that is still there.
const MAX_GRACE: Duration = Duration::from_secs(2 * 60);
const MAX_LISTED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Daemon {
        is_connected: bool,
    },
    /// It has made the update, and holds the health lock.
    HealthWaiter,
    Rescue,
}

pub struct Judge<'a, G> {
    pub host: &'a Host,
    pub program: &'a str,
    pub role: Role,
    /// What it returns is held while the host is changed.
    pub inhibit: &'a dyn Fn() -> G,
}

pub enum State {
    /// There is no probation.
    Over,
    /// Something was done, and the next step is due.
    Moved,
    /// There is nothing to check until after a reboot, or at all. A trial has this much time left.
    Dormant(Option<Duration>),
    Checking(Wait),
    Undoing(Wait),
    Rebooting,
}

pub struct Wait {
    pub what_for: String,
    pub elapsed: Duration,
}

impl Wait {
    /// Short at first, so that a healthy host is not kept waiting.
    pub fn pause(&self) -> Duration {
        (self.elapsed / 10).clamp(Duration::from_millis(200), Duration::from_secs(5))
    }
}

impl<G> Judge<'_, G> {
    /// Takes all the steps that are due.
    pub fn attend(&self) -> Result<State> {
        loop {
            let Some(probation) = Probation::read(self.host)? else { return Ok(State::Over) };
            match self.step(&probation)? {
                State::Moved => {}
                state => return Ok(state),
            }
        }
    }

    fn step(&self, probation: &Probation) -> Result<State> {
        match &probation.stage {
            Stage::Testing => self.test(probation),
            _ if self.is_shutting_down()? => Ok(State::Rebooting),
            Stage::Condemned { cause } => undo::begin(self, probation, cause),
            Stage::Undone { .. } => undo::finish(self, probation),
        }
    }

    fn test(&self, probation: &Probation) -> Result<State> {
        let (host, boot_id) = (self.host, self.host.boot_id()?);
        let clock = probation.elapsed(&boot_id);
        if probation.is_daemons() && Hold::read(host)?.is_some() {
            let held =
                State::Checking(Wait { what_for: "the hold".into(), elapsed: Duration::MAX });
            return clock
                .map_or(Ok(held), |_| self.update(probation, "the hold", Probation::stop_clock));
        }
        // A boot is counted before anything can end it. Otherwise a healthy host needs no clock.
        let has_rebooted = probation.gate.as_ref().is_some_and(|gate| gate.boot_id != boot_id);
        if clock.is_none() && (probation.trial.is_some() || has_rebooted) {
            return self.start_clock(probation);
        }
        if let Some(cause) = probation.overrun(&boot_id) {
            return self.update(probation, "the verdict", |it| it.condemn(cause));
        }
        let elapsed = clock.unwrap_or_default();
        let state = match &probation.gate {
            Some(gate) if !probation.awaits_reboot(&boot_id) => {
                self.check(probation, gate, elapsed)?
            }
            Some(gate) if probation.is_daemons() && self.role == Role::Rescue => {
                self.await_reboot(probation, gate, elapsed)?
            }
            _ => State::Dormant(probation.trial_left(&boot_id)),
        };
        match (state, clock) {
            (State::Checking(_), None) => self.start_clock(probation),
            (state, _) => Ok(state),
        }
    }

    fn check(&self, probation: &Probation, gate: &Gate, elapsed: Duration) -> Result<State> {
        if self.defers(probation, gate, elapsed)? {
            let what_for = "the program that made the update".into();
            return Ok(State::Checking(Wait { what_for, elapsed }));
        }
        let mut findings = self.findings(probation, gate)?;
        let is_overdue = elapsed >= gate.timeout;
        findings.retain(|finding| !is_overdue || finding.ailment.is_failure());
        if !findings.is_empty() && !is_overdue {
            Ok(State::Checking(Wait { what_for: name(&findings), elapsed }))
        } else if self.is_shutting_down()? {
            // That is no fault, but nor is it health if one of the units has begun it.
            Ok(State::Rebooting)
        } else if findings.is_empty() {
            self.pass(probation)
        } else {
            self.fail(probation, &findings)
        }
    }

    /// The new files may keep the daemon from ever asking for it.
    fn await_reboot(&self, probation: &Probation, gate: &Gate, elapsed: Duration) -> Result<State> {
        if elapsed >= gate.timeout && !self.is_shutting_down()? {
            let is_gone = record::holder_of(self.host, paths::DAEMON_LOCK)?.is_none();
            let absence = if is_gone { self.absence(probation)? } else { None };
            if let Some(finding) = gate.checks.finding(self.host, Check::Api).or(absence) {
                return self.fail(probation, &[finding]);
            }
        }
        Ok(State::Checking(Wait { what_for: "the daemon to reboot the host".into(), elapsed }))
    }

    /// Whether the checks are somebody else's to run.
    fn defers(&self, probation: &Probation, gate: &Gate, elapsed: Duration) -> Result<bool> {
        let lock = if probation.is_daemons() { paths::DAEMON_LOCK } else { paths::HEALTH_LOCK };
        Ok(self.role == Role::Rescue
            && elapsed < gate.timeout + gate.timeout.min(MAX_GRACE)
            && record::holder_of(self.host, lock)?.is_some())
    }

    fn findings(&self, probation: &Probation, gate: &Gate) -> Result<Vec<CheckFailure>> {
        let mut findings = gate.checks.run(self.host)?;
        if findings.iter().any(|it| it.ailment.is_failure()) {
            return Ok(findings);
        }
        if probation.way_back.deployment.is_some() {
            match OsUpdateStatus::of(self.host, &self.host.current_state()?) {
                Ok(
                    OsUpdateStatus::Settled | OsUpdateStatus::Booted | OsUpdateStatus::Diverged(_),
                ) => {}
                Ok(_) => {
                    findings.push(CheckFailure::failing(Check::Deployment, "it has not booted"))
                }
                Err(error) => findings.push(CheckFailure::failing(Check::Deployment, error)),
            }
        }
        if probation.is_daemons() && self.role != (Role::Daemon { is_connected: true }) {
            findings.extend(self.absence(probation)?);
        }
        Ok(findings)
    }

    /// None if a daemon that knows nothing of the gate has taken over.
    fn absence(&self, probation: &Probation) -> Result<Option<CheckFailure>> {
        let config =
            History::of(self.host)?.get(probation.generation).ok().map(|it| it.config.clone());
        let is_done =
            |view: NodeCache| view.state == node::State::Done && view.current_config == config;
        let is_relieved = self.role == Role::Rescue
            && (processes::go_daemon(self.host).is_some()
                || NodeCache::read(self.host)?.is_some_and(is_done));
        let why = "it is not back in touch with its cluster";
        Ok((!is_relieved).then(|| CheckFailure::failing(Check::Daemon, why)))
    }

    fn pass(&self, probation: &Probation) -> Result<State> {
        const WHAT: &str = "the pass of the health gate";
        match probation.trial {
            Some(_) => self.update(probation, WHAT, |it| it.gate = None),
            None => self
                .amend(probation, WHAT, |edits| end(self.host, edits, probation, Outcome::Healthy)),
        }
    }

    fn fail(&self, probation: &Probation, findings: &[CheckFailure]) -> Result<State> {
        let is_api = findings.iter().any(|finding| finding.check == Check::Api);
        let kind = if is_api { CauseKind::Unreachable } else { CauseKind::Unhealthy };
        let message = format!("the health check failed for {}", name(findings));
        self.update(probation, "the verdict", |it| it.condemn(Cause { message, kind }))
    }

    pub(super) fn start_clock(&self, probation: &Probation) -> Result<State> {
        let boot_id = self.host.boot_id()?;
        self.update(probation, "the start of the wait", |it| it.start_clock(&boot_id))
    }

    fn update(
        &self,
        seen: &Probation,
        what: &str,
        change: impl FnOnce(&mut Probation),
    ) -> Result<State> {
        let mut next = seen.clone();
        change(&mut next);
        self.amend(seen, what, |edits| Probation::put(edits, Some(&next)))
    }

    pub(super) fn amend(
        &self,
        seen: &Probation,
        what: &str,
        make: impl Fn(&mut Edits<'_>) -> Result<()>,
    ) -> Result<State> {
        self.act(seen, |writer| writer.edit(what, make).map(drop))
    }

    /// Acts under the lock, unless another has done so since we have `seen` the probation.
    pub(super) fn act(
        &self,
        seen: &Probation,
        work: impl FnOnce(HostLock<'_>) -> Result<()>,
    ) -> Result<State> {
        let _inhibitor = (self.inhibit)();
        let writer = HostLock::acquire(self.host, self.program)?;
        if Probation::read(self.host)?.as_ref() == Some(seen) {
            work(writer)?;
        }
        Ok(State::Moved)
    }

    pub(super) fn reboot(&self) -> Result<State> {
        let systemd = Systemd::if_running(self.host)?
            .ok_or_else(|| Error::new("the rollback needs a reboot, and systemd is not running"))?;
        log::warn!("rebooting to finish the rollback");
        systemd.reboot().context(|| "rebooting").map(|()| State::Rebooting)
    }

    fn is_shutting_down(&self) -> Result<bool> {
        Ok(Systemd::if_running(self.host)?.is_some_and(|systemd| systemd.is_shutting_down()))
    }
}

fn name(findings: &[CheckFailure]) -> String {
    truncate_list(findings.iter().map(CheckFailure::to_string), MAX_LISTED).join(", ")
}

pub(super) fn end(
    host: &Host,
    edits: &mut Edits<'_>,
    probation: &Probation,
    fate: Outcome,
) -> Result<()> {
    let mut history = History::of(host)?;
    history.judge(probation.generation, fate, None);
    history.save(edits, None)?;
    Probation::put(edits, None)
}

/// Takes an administrator's word for it. Only a gate that is yet to open stays. Returns the generation.
pub fn confirm(writer: &HostLock<'_>) -> Result<u32> {
    let (host, boot_id) = (writer.host, writer.host.boot_id()?);
    let mut probation = match Probation::read(host)? {
        Some(probation @ Probation { stage: Stage::Testing, .. }) => probation,
        Some(_) => return Err(Error::new("it is too late: the update is being rolled back")),
        None => return Err(Error::new("no update is on trial; see `mcdctl history`")),
    };
    if !probation.awaits_reboot(&boot_id) {
        probation.gate = None;
    }
    probation.trial = None;
    writer.edit("the confirmation", |edits| match probation.gate {
        Some(_) => Probation::put(edits, Some(&probation)),
        None => end(host, edits, &probation, Outcome::Confirmed),
    })?;
    Ok(probation.generation)
}
