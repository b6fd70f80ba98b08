//! What to do next about a pending update. It reads no clock, disk or process: it asks for what it
//! needs to know, and the executor looks.
//!
//! ```text
//! Testing ─▶ RollbackPending ─▶ FilesRestored ─▶ over
//!    └──────────────────────────────────────────▶
//! ```

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use super::checks::{Check, CheckFailure, CheckResults};
use super::history::Outcome;
use super::pending::{BootId, Cause, CauseKind, Gate, PendingUpdate, Stage, Verification};
use crate::base::text::truncate_list;
use crate::host::CheckStatus;
use crate::plan::os::OsUpdate;
use crate::plan::{OsTarget, Rebooter};

/// A lost deployment and a power cut may each take one, so these are no loop yet.
const MAX_BOOTS: u32 = 3;
const MAX_BOOTS_TO_SWITCH: u32 = 2;
/// A power cut loses a staged deployment, so one miss does not count against it.
const MAX_OS_ATTEMPTS: u32 = 2;
/// Of tries to stage it again. Meanwhile the host runs on files that were not meant for its OS.
pub const MAX_STAGING_FAILURES: usize = 3;
/// Of stagings in one boot that succeed and do not last.
const MAX_RESTAGINGS: u32 = 3;
/// So that a network which is only slow to come up does not have a bad config tried for ever.
const MAX_INCONCLUSIVE: usize = 2;
/// For a boot to get far enough for rpm-ostree, for the network, or to start its units.
const BOOT_TIMEOUT: Duration = Duration::from_secs(3 * 60);
/// How long past the deadline the rescue leaves the checks to a program that is still there.
const MAX_GRACE: Duration = Duration::from_secs(2 * 60);
const MIN_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_LISTED: usize = 5;
/// The kubelet asks its runtime every 5 seconds, and reports a change within 10 more.
const KUBELET_LAG: Duration = Duration::from_secs(20);
/// The kubelet reports a probe's verdict at once.
const PROBE_LAG: Duration = Duration::from_secs(3);

/// Who is asking.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Daemon {
        is_connected: bool,
    },
    /// It has made the update, and waits for the result while it holds the health lock.
    Updater,
    Rescue,
    /// It sees only to the OS. An update that is no longer wanted is not staged again.
    OsFollower {
        is_wanted: bool,
        rebooter: Rebooter,
    },
}

/// What is known of the host. A field that is None has yet to be looked at.
#[derive(Clone, Default)]
pub struct Observed {
    pub boot_id: BootId,
    pub uptime: Duration,
    pub is_held: bool,
    pub is_image_based: bool,
    /// Whether another program has changed the config or the history since.
    pub is_overtaken: bool,
    /// How often this config was rolled back during an outage before.
    pub inconclusive_rollbacks: usize,
    pub system: Option<System>,
    pub os: Option<Result<Deployed, String>>,
    pub checks: Option<CheckResults>,
    /// Whether the program that made the update still holds its lock.
    pub is_updater_alive: Option<bool>,
    /// Within, why the API server does not answer.
    pub api_failure: Option<Option<CheckFailure>>,
    /// Whether the Go daemon has taken the host, or a daemon has said `Done` without the gate.
    pub is_taken_over: Option<bool>,
    /// After putting the earlier deployment first: whether that is booted already.
    pub switch: Option<Result<bool, String>>,
    /// Why the last try to go back in the OS failed.
    pub os_failure: Option<String>,
}

#[derive(Clone, Copy)]
pub struct System {
    pub is_shutting_down: bool,
    /// Until then no daemon can answer, and to wait for a unit is to wait for ever.
    pub reached_basic_target: bool,
}

/// Where the deployment of a pending update is. Each text says what the booted one lacks.
#[derive(Clone, PartialEq)]
pub enum Deployed {
    Booted,
    Staged,
    /// The host has left the old deployment, for another than ours.
    Diverged(String),
    /// With what the last shutdown logged of a failure to finalise it.
    Lost(String, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    System,
    Os,
    Checks,
    Updater,
    Api,
    Takeover,
    Switch,
}

#[derive(PartialEq)]
pub enum Action {
    /// Nothing is to be done now.
    Wait(Status),
    Save(Box<PendingUpdate>),
    End(Outcome),
    RestoreFiles(Cause, OsTarget),
    RevertServices,
    Reboot,
    Restage,
    /// With why it is not booted, if it is not.
    ForgetOsUpdate(Option<String>),
    /// Goes back to the files of the deployment that does boot.
    AbandonOsUpdate(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Idle,
    /// The checks, or the new deployment, wait for a reboot.
    AwaitsReboot,
    /// With the time that is left.
    OnTrial(Duration),
    Checking(Wait),
    /// The program that made the update is running the checks.
    Delegated,
    RollingBack(Wait),
    Rebooting,
    /// The booted deployment differs in this way. That is drift, and stays until the next plan.
    Diverged(String),
    /// The deployments cannot be read.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub what_for: String,
    pub elapsed: Duration,
    /// All that is left may depend on pods that the drain has evicted, and no other node has taken.
    pub may_need_pods: bool,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Idle => f.write_str("no update is pending"),
            Self::AwaitsReboot => f.write_str("waiting for a reboot"),
            Self::OnTrial(_) => f.write_str("waiting for `mcdctl confirm`"),
            Self::Checking(wait) => write!(f, "waiting for {}", wait.what_for),
            Self::Delegated => f.write_str("waiting for the program that made the update"),
            Self::RollingBack(wait) => write!(f, "rolling back, and waiting for {}", wait.what_for),
            Self::Rebooting => f.write_str("waiting for the host to reboot"),
            Self::Diverged(why) | Self::Unknown(why) => f.write_str(why),
        }
    }
}

impl Wait {
    fn new(what_for: String, elapsed: Duration) -> Self {
        Self { what_for, elapsed, may_need_pods: false }
    }

    /// Short for as long as a boot may take, since a healthy node stays cordoned until the next check.
    pub fn pause(&self) -> Duration {
        let longest = Duration::from_secs(if self.elapsed < BOOT_TIMEOUT { 1 } else { 5 });
        (self.elapsed / 10).clamp(Duration::from_millis(200), longest)
    }
}

/// The action that is due, or else what must be observed first.
pub fn next(pending: &PendingUpdate, role: Role, observed: &Observed) -> Result<Action, Probe> {
    if pending.reboot.is_some() && pending.reboot_due(&observed.boot_id).is_none() {
        return Ok(Action::Save(PendingUpdate { reboot: None, ..pending.clone() }.into()));
    }
    let stage = pending.verification.as_ref().map(|verification| &verification.stage);
    if let Role::OsFollower { is_wanted, .. } = role {
        return match (&pending.os, stage) {
            (Some(os), None | Some(Stage::Testing)) => follow_os(os, is_wanted, observed),
            _ => Ok(Action::Wait(Status::Idle)),
        };
    }
    let Some(verification) = &pending.verification else { return Ok(Action::Wait(Status::Idle)) };
    let case = Case { pending, verification, role, observed };
    match &verification.stage {
        Stage::Testing | Stage::RollbackPending { .. } if observed.is_overtaken => {
            Ok(Action::End(Outcome::Superseded))
        }
        Stage::Testing => case.test(),
        _ if case.system()?.is_shutting_down => Ok(Action::Wait(Status::Rebooting)),
        Stage::RollbackPending { cause } => case.begin_rollback(cause),
        Stage::FilesRestored { cause, boot_id } => case.finish_rollback(cause, boot_id),
    }
}

fn follow_os(os: &OsUpdate, is_wanted: bool, observed: &Observed) -> Result<Action, Probe> {
    let (missing, logged) = match observed.os.as_ref().ok_or(Probe::Os)? {
        Ok(Deployed::Booted) => return Ok(Action::ForgetOsUpdate(None)),
        Ok(Deployed::Staged) => return Ok(Action::Wait(Status::AwaitsReboot)),
        Ok(Deployed::Diverged(missing)) => {
            let why = format!("the host has booted a deployment that is not as planned: {missing}");
            return Ok(Action::Wait(Status::Diverged(why)));
        }
        Ok(Deployed::Lost(..)) if !is_wanted => return Ok(Action::Wait(Status::Idle)),
        Ok(Deployed::Lost(missing, logged)) => (missing, logged),
        Err(error) => return Ok(Action::Wait(Status::Unknown(error.clone()))),
    };
    let is_same_boot = os.boot_id == observed.boot_id;
    let why = if is_same_boot && os.repeats >= MAX_RESTAGINGS {
        let count = os.repeats.saturating_add(1);
        format!(
            "the new deployment was removed or locked {count} times before a reboot ({missing}); look for another program that updates the OS"
        )
    } else if let Some(last) = os.failures.get(MAX_STAGING_FAILURES - 1) {
        format!("the new deployment was lost ({missing}), and could not be staged again: {last}")
    } else if is_same_boot || os.attempts < MAX_OS_ATTEMPTS {
        return Ok(Action::Restage);
    } else {
        let cause = match logged {
            Some(line) => format!("in the previous boot, {line}"),
            None => "the previous boot logged no failure to finalise it, so look for a power cut or a boot loader that falls back".into(),
        };
        format!(
            "the new deployment did not boot in {MAX_OS_ATTEMPTS} attempts ({missing}); {cause}"
        )
    };
    Ok(Action::AbandonOsUpdate(why))
}

struct Case<'a> {
    pending: &'a PendingUpdate,
    verification: &'a Verification,
    role: Role,
    observed: &'a Observed,
}

impl Case<'_> {
    fn test(&self) -> Result<Action, Probe> {
        let Self { verification, observed: Observed { boot_id, uptime, is_held, .. }, .. } = self;
        let elapsed = self.elapsed();
        if *is_held && verification.is_daemons() {
            let wait = Wait::new("the hold".into(), Duration::MAX);
            return Ok(match elapsed {
                Some(_) => self.save(Verification::stop_clock),
                None => Action::Wait(Status::Checking(wait)),
            });
        }
        // A boot is counted before anything can end it. Otherwise a healthy host needs no clock.
        let has_rebooted =
            verification.gate.as_ref().is_some_and(|gate| gate.has_rebooted(boot_id));
        if elapsed.is_none() && (verification.trial.is_some() || has_rebooted) {
            return Ok(self.start_clock());
        }
        if verification.boots() > MAX_BOOTS {
            let message = format!("the host keeps rebooting: {MAX_BOOTS} boots ended unproven");
            return Ok(self.roll_back(message, CauseKind::Unhealthy));
        }
        let trial_left = verification.trial_left(boot_id, *uptime);
        if trial_left == Some(Duration::ZERO) {
            return Ok(self
                .roll_back("the trial was not confirmed in time".into(), CauseKind::Unconfirmed));
        }
        if let Some(checkpoint) = self.checkpoint_trial() {
            return Ok(checkpoint);
        }
        let action = match &verification.gate {
            Some(gate) if !verification.awaits_reboot(boot_id) => self.check(gate)?,
            Some(gate) if verification.is_daemons() && self.role == Role::Rescue => {
                self.await_daemons_reboot(gate)?
            }
            _ => Action::Wait(trial_left.map_or(Status::AwaitsReboot, Status::OnTrial)),
        };
        Ok(match (action, elapsed) {
            (Action::Wait(Status::Checking(_) | Status::Delegated), None) => self.start_clock(),
            (action, _) => action,
        })
    }

    /// Notes the time that a trial has run, so that a reboot does not give it back.
    fn checkpoint_trial(&self) -> Option<Action> {
        let (trial, elapsed) = (self.verification.trial.as_ref()?, self.elapsed()?);
        let interval = MIN_CHECKPOINT_INTERVAL.max(trial.length / 20);
        (elapsed.saturating_sub(trial.spent_in_this_boot) >= interval).then(|| {
            self.save(|it| it.trial.iter_mut().for_each(|trial| trial.spent_in_this_boot = elapsed))
        })
    }

    fn check(&self, gate: &Gate) -> Result<Action, Probe> {
        let elapsed = self.elapsed().unwrap_or_default();
        let grace = gate.timeout.min(MAX_GRACE);
        if self.role == Role::Rescue && elapsed < gate.timeout + grace && self.is_updater_alive()? {
            return Ok(Action::Wait(Status::Delegated));
        }
        let results = self.observed.checks.as_ref().ok_or(Probe::Checks)?;
        let mut failures = self.with_own_failures(results.failures.clone())?;
        let boot_id = &self.observed.boot_id;
        // That boot may be waiting for the updater, and on such a host no boot may ever finish.
        if gate.checks.was_booting() && (!gate.must_prove_boot(boot_id) || elapsed >= BOOT_TIMEOUT)
        {
            failures.retain(|it| it.check != Check::Boot || it.status.is_failure());
        }
        // Without a reboot, nothing in a status shows that it is from after the update.
        let may_be_stale = results.has_unconfirmed_pods
            || (!gate.has_rebooted(boot_id) && gate.checks.reads_kubelet_reports());
        // While the boot goes on, a unit that has failed may yet be started again.
        let is_certain = failures.iter().any(|it| matches!(it.status, CheckStatus::Failed(_)))
            && failures.iter().all(|it| it.check != Check::Boot);
        let is_decided = is_certain || elapsed >= gate.timeout;
        if !failures.is_empty() && !is_decided {
            let cannot_report = |it: &CheckFailure| matches!(it.check, Check::Kubelet | Check::Api);
            if self.since_first_pass().is_some() && failures.iter().any(cannot_report) {
                return Ok(self.save(|it| it.set_first_pass(None)));
            }
            let allows_pods = |it: &CheckFailure| match it.check {
                Check::Boot => gate.checks.was_booting() && !it.status.is_failure(),
                _ => matches!(it.check, Check::Node | Check::Pod(_)),
            };
            let may_need_pods = elapsed >= gate.timeout / 2 && failures.iter().all(allows_pods);
            return Ok(Action::Wait(Status::Checking(Wait {
                may_need_pods,
                ..Wait::new(list(&failures), elapsed)
            })));
        }
        if failures.is_empty()
            && may_be_stale
            && !is_decided
            && let Some(action) = self.await_kubelet_report(gate)
        {
            return Ok(action);
        }
        // Give no verdict during shutdown: a changed unit may have caused it.
        if self.system()?.is_shutting_down {
            return Ok(Action::Wait(Status::Rebooting));
        }
        failures.retain(|it| match it.status {
            CheckStatus::Failed(_) => true,
            CheckStatus::Failing(_) => elapsed >= gate.timeout,
            CheckStatus::Starting(_) => false,
        });
        Ok(match (failures.is_empty(), &self.verification.trial) {
            (false, _) => self.fail(&failures),
            (true, Some(_)) => self.save(|it| it.gate = None),
            (true, None) => Action::End(Outcome::Healthy),
        })
    }

    /// None once the kubelet has had its time. That runs from when the checks first passed, as a
    /// boot or a restart of the kubelet may take longer than all of it. It begins again after any
    /// time in which the kubelet could not report.
    fn await_kubelet_report(&self, gate: &Gate) -> Option<Action> {
        let Observed { boot_id, uptime, .. } = self.observed;
        let Some(elapsed) = self.elapsed() else { return Some(self.start_clock()) };
        let Some(waited) = self.since_first_pass() else {
            return Some(self.save(|it| it.set_first_pass(Some(*uptime))));
        };
        // After a reboot, a pod is not Ready until its probes have passed.
        let probes =
            if gate.has_rebooted(boot_id) { Duration::ZERO } else { gate.checks.probe_time };
        let lag = KUBELET_LAG.max(probes.saturating_add(PROBE_LAG));
        let wait = Wait::new("the kubelet's next report".into(), elapsed);
        (waited < lag).then_some(Action::Wait(Status::Checking(wait)))
    }

    /// Adds those of the deployment and the daemon, which are looked at once all else passes.
    fn with_own_failures(
        &self,
        mut failures: Vec<CheckFailure>,
    ) -> Result<Vec<CheckFailure>, Probe> {
        if failures.iter().any(|it| it.status.is_failure()) {
            return Ok(failures);
        }
        if self.pending.os.is_some() && self.verification.target.deployment.is_some() {
            failures.extend(match self.observed.os.as_ref().ok_or(Probe::Os)? {
                Ok(Deployed::Booted | Deployed::Diverged(_)) => None,
                Ok(_) => Some(CheckFailure::failing(Check::Deployment, "it has not booted")),
                Err(error) => Some(CheckFailure::failing(Check::Deployment, error)),
            });
        }
        if self.verification.is_daemons() && self.role != (Role::Daemon { is_connected: true }) {
            failures.extend(self.check_daemon()?);
        }
        Ok(failures)
    }

    fn check_daemon(&self) -> Result<Option<CheckFailure>, Probe> {
        if self.role == Role::Rescue && self.observed.is_taken_over.ok_or(Probe::Takeover)? {
            return Ok(None);
        }
        Ok(Some(CheckFailure::failing(Check::Daemon, "it is not back in touch with its cluster")))
    }

    /// The new files may keep the daemon from ever asking for the reboot.
    fn await_daemons_reboot(&self, gate: &Gate) -> Result<Action, Probe> {
        let elapsed = self.elapsed().unwrap_or_default();
        if elapsed >= gate.timeout && !self.system()?.is_shutting_down {
            let api = self.observed.api_failure.clone().ok_or(Probe::Api)?;
            let daemon = if self.is_updater_alive()? { None } else { self.check_daemon()? };
            if let Some(failure) = api.filter(|_| gate.checks.counts(&Check::Api)).or(daemon) {
                return Ok(self.fail(&[failure]));
            }
        }
        let what_for = "the daemon to reboot the host".into();
        Ok(Action::Wait(Status::Checking(Wait::new(what_for, elapsed))))
    }

    fn begin_rollback(&self, cause: &Cause) -> Result<Action, Probe> {
        let Self { verification, observed, .. } = self;
        let target = &verification.target;
        let restore = |os_target, remark: &str| {
            let kept = if target.keeps_image() {
                "; the image stays, as this is a control-plane node"
            } else {
                ""
            };
            let message = format!("{}{kept}{remark}", cause.message);
            Ok(Action::RestoreFiles(Cause { message, kind: cause.kind }, os_target))
        };
        if target.deployment.is_none() || !observed.is_image_based {
            return restore(OsTarget::Untouched, "");
        }
        // The files may be what keeps the network from the registry.
        if let Some(error) = &observed.os_failure {
            return restore(OsTarget::Forgotten, &format!("; the OS could not go back: {error}"));
        }
        match (self.system()?.reached_basic_target, target.keeps_image()) {
            (true, true) => return restore(OsTarget::ArgumentsOnly, ""),
            (true, false) => return restore(OsTarget::Back { image: target.image.clone() }, ""),
            (false, true) => return restore(OsTarget::Forgotten, ""),
            (false, false) if self.elapsed().is_none() => return Ok(self.start_clock()),
            (false, false) => {}
        }
        match observed.switch.as_ref().ok_or(Probe::Switch)? {
            Ok(true) => restore(OsTarget::Forgotten, ""),
            _ if verification.boots() >= MAX_BOOTS_TO_SWITCH => restore(
                OsTarget::Forgotten,
                "; the OS could not go back, as the host reboots too soon",
            ),
            Ok(false) => Ok(Action::Reboot),
            Err(error) => {
                match self.wait(format!("the boot to make progress, after: {error}"), BOOT_TIMEOUT)
                {
                    Some(action) => Ok(action),
                    None => restore(OsTarget::Back { image: target.image.clone() }, ""),
                }
            }
        }
    }

    fn finish_rollback(&self, cause: &Cause, restored_in: &BootId) -> Result<Action, Probe> {
        let Self { pending, verification, observed, .. } = self;
        let reboot = pending.reboot_due(&observed.boot_id);
        if reboot.is_some_and(|reboot| reboot.by == Rebooter::Rollback) {
            return Ok(Action::Reboot);
        }
        if *restored_in == observed.boot_id && !verification.target.jobs.is_empty() {
            return Ok(Action::RevertServices);
        }
        if let Some(os) = pending.os.as_ref().filter(|_| verification.target.deployment.is_some())
            && let Some(action) = self.follow_os_back(os)?
        {
            return Ok(action);
        }
        let Some(gate) =
            verification.gate.as_ref().filter(|_| cause.kind == CauseKind::Unreachable)
        else {
            return Ok(Action::End(Outcome::RolledBack));
        };
        if self.system()?.reached_basic_target
            && observed.api_failure.as_ref().ok_or(Probe::Api)?.is_none()
        {
            return Ok(Action::End(Outcome::RolledBack));
        }
        // No update can begin during this wait, and an administrator may need one to bring the
        // server back. Nothing has then cleared the config, so it stays rejected.
        if observed.is_held {
            return Ok(Action::End(Outcome::RolledBack));
        }
        let what_for = "the API server, to tell whether the config was to blame".into();
        let may_retry = observed.inconclusive_rollbacks < MAX_INCONCLUSIVE;
        let outcome = if may_retry { Outcome::Inconclusive } else { Outcome::RolledBack };
        // This host's own API server takes minutes to start.
        let timeout =
            if gate.checks.serves_api() { gate.timeout } else { gate.timeout.min(BOOT_TIMEOUT) };
        Ok(self.wait(what_for, timeout).unwrap_or(Action::End(outcome)))
    }

    /// None once there is no more to do for the OS.
    fn follow_os_back(&self, os: &OsUpdate) -> Result<Option<Action>, Probe> {
        if !self.system()?.reached_basic_target {
            return Ok(self.wait("the boot to make progress".into(), BOOT_TIMEOUT));
        }
        Ok(match follow_os(os, true, self.observed)? {
            Action::Wait(Status::AwaitsReboot) => Some(Action::Reboot),
            Action::Wait(Status::Unknown(error)) => {
                self.wait(format!("the deployments to be readable, after: {error}"), BOOT_TIMEOUT)
            }
            Action::Wait(_) => None,
            Action::AbandonOsUpdate(why) => Some(Action::ForgetOsUpdate(Some(why))),
            action => Some(action),
        })
    }

    /// None once this boot has waited for as long as `timeout`, or the host keeps rebooting.
    fn wait(&self, what_for: String, timeout: Duration) -> Option<Action> {
        let Some(elapsed) = self.elapsed() else { return Some(self.start_clock()) };
        (elapsed < timeout && self.verification.boots() <= MAX_BOOTS)
            .then_some(Action::Wait(Status::RollingBack(Wait::new(what_for, elapsed))))
    }

    fn is_updater_alive(&self) -> Result<bool, Probe> {
        self.observed.is_updater_alive.ok_or(Probe::Updater)
    }

    fn system(&self) -> Result<System, Probe> {
        self.observed.system.ok_or(Probe::System)
    }

    fn elapsed(&self) -> Option<Duration> {
        self.verification.elapsed(&self.observed.boot_id, self.observed.uptime)
    }

    fn since_first_pass(&self) -> Option<Duration> {
        self.verification.since_first_pass(&self.observed.boot_id, self.observed.uptime)
    }

    fn start_clock(&self) -> Action {
        self.save(|it| it.start_clock(&self.observed.boot_id, self.observed.uptime))
    }

    fn fail(&self, failures: &[CheckFailure]) -> Action {
        let is_api = failures.iter().any(|failure| failure.check == Check::Api);
        let kind = if is_api { CauseKind::Unreachable } else { CauseKind::Unhealthy };
        self.roll_back(format!("the health check failed for {}", list(failures)), kind)
    }

    fn roll_back(&self, message: String, kind: CauseKind) -> Action {
        self.save(|it| it.decide_rollback(Cause { message, kind }))
    }

    fn save(&self, change: impl FnOnce(&mut Verification)) -> Action {
        let mut verification = self.verification.clone();
        change(&mut verification);
        Action::Save(
            PendingUpdate { verification: Some(verification), ..self.pending.clone() }.into(),
        )
    }
}

fn list(failures: &[CheckFailure]) -> String {
    truncate_list(failures.iter().map(CheckFailure::to_string), MAX_LISTED).join(", ")
}
