//! Carries out what `next` decides. The daemon, `mcdctl` and the units at boot all do so through
//! this, so any of them can take over from another at any instant.

use std::thread;
use std::time::Duration;

use super::checks::{Check, Checks};
use super::cluster::{Hold, NodeCache};
use super::history::{Generation, History, Outcome};
use super::host_lock::HostLock;
use super::next::{Action, Observed, Probe, Role, Status, System, next};
use super::pending::{Cause, CauseKind, PendingUpdate, Stage, Verification};
use super::record::{self, Record};
use super::recovery::edit;
use super::rejection::Rejection;
use super::state_update::UpdateKind;
use super::status::{LastError, Unfinished, publish_wait};
use super::update::Update;
use super::{os, reserve, rollback};
use crate::api::node;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::jobs::Jobs;
use crate::host::os::Os;
use crate::host::systemd::Systemd;
use crate::plan::{Options, OsTarget, Rebooter};
use crate::sys::command::{CANCEL_POLL, Cancel};
use crate::sys::lock::Lock;
use crate::sys::progress::WaitLog;
use crate::sys::signals::DeferredStop;
use crate::sys::uptime;

const ROLLED_BACK: &str = "7c1f4b9a2e6d4d08b3a5c90e18f7d264";

pub struct Executor<'a, G> {
    pub host: &'a Host,
    pub program: &'a str,
    pub role: Role,
    /// What it returns is held while the host is changed.
    pub inhibit: &'a dyn Fn() -> G,
    /// Ends a download.
    pub cancel: Cancel<'a>,
}

impl<'a> Executor<'a, ()> {
    pub fn new(host: &'a Host, program: &'a str, role: Role) -> Self {
        Self { host, program, role, inhibit: &|| (), cancel: &|| false }
    }
}

impl<G> Executor<'_, G> {
    /// Takes all the actions that are due.
    pub fn run(&self) -> Result<Status> {
        loop {
            if let Action::Wait(status) = self.step()? {
                return Ok(status);
            }
        }
    }

    /// Runs for as long as `is_busy` holds, and logs what is waited for.
    fn run_while(&self, is_busy: impl Fn(&Status) -> bool) -> Result<Status> {
        let gate = PendingUpdate::load(self.host)?.verification.and_then(|it| it.gate);
        let mut checks = WaitLog::new(gate.map(|gate| gate.timeout).unwrap_or_default());
        let mut rollback = None;
        loop {
            let pause = match self.run() {
                Ok(status) if !is_busy(&status) => return Ok(status),
                Ok(Status::Checking(wait)) => {
                    checks.note(&wait.what_for);
                    wait.pause()
                }
                Ok(Status::RollingBack(wait)) => {
                    rollback
                        .get_or_insert_with(|| WaitLog::new(Duration::ZERO))
                        .note(&wait.what_for);
                    wait.pause()
                }
                Ok(_) | Err(Error::Busy(_)) => CANCEL_POLL,
                Err(error) => return Err(error),
            };
            thread::sleep(pause);
        }
    }

    /// Takes one action, and returns it.
    pub fn step(&self) -> Result<Action> {
        let pending = PendingUpdate::load(self.host)?;
        let mut observed = self.observe(&pending)?;
        loop {
            let action = self.decide(&pending, &mut observed)?;
            match (self.perform(&action, &pending), action) {
                (Ok(()), Action::Reboot) => return Ok(Action::Wait(Status::Rebooting)),
                (Ok(()), action) => return Ok(action),
                (Err(error @ Error::Busy(_)), _) => return Err(error),
                // The disk may be full.
                (Err(_), Action::Save(_) | Action::End(_)) if reserve::release(self.host)? => {}
                (
                    Err(error),
                    Action::RestoreFiles(_, OsTarget::Back { .. } | OsTarget::ArgumentsOnly),
                ) => observed.os_failure = Some(error.to_string()),
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// What `step` would do about the OS.
    pub fn peek(&self) -> Result<Action> {
        let pending = PendingUpdate { reboot: None, ..PendingUpdate::load(self.host)? };
        self.decide(&pending, &mut self.observe(&pending)?)
    }

    fn decide(&self, pending: &PendingUpdate, observed: &mut Observed) -> Result<Action> {
        loop {
            match next(pending, self.role, observed) {
                Ok(action) => return Ok(action),
                Err(probe) => self.probe(probe, pending, observed)?,
            }
        }
    }

    /// What costs next to nothing to find out.
    fn observe(&self, pending: &PendingUpdate) -> Result<Observed> {
        let host = self.host;
        let mut observed = Observed {
            boot_id: host.boot_id()?,
            uptime: uptime(),
            is_image_based: Os::if_image_based(host).is_some(),
            ..Observed::default()
        };
        if let Some(verification) = &pending.verification {
            let history = History::of(host)?;
            observed.is_held = Hold::find(host).is_some();
            observed.is_overtaken =
                history.latest().is_none_or(|it| it.number != verification.generation);
            observed.inconclusive_rollbacks =
                history.inconclusive_rollbacks(verification.generation);
        }
        Ok(observed)
    }

    fn probe(&self, probe: Probe, pending: &PendingUpdate, observed: &mut Observed) -> Result<()> {
        let (host, verification) = (self.host, pending.verification.as_ref());
        let gate = verification.and_then(|it| it.gate.as_ref());
        let checks = || gate.map_or_else(Checks::default, |it| it.checks_in(&observed.boot_id));
        let to_text = |error: Error| error.to_string();
        match probe {
            Probe::System => observed.system = Some(system(host)?),
            Probe::Os => observed.os = Some(os::locate(host).map_err(to_text)),
            Probe::Checks => observed.checks = Some(checks().run(host)?),
            Probe::Updater => {
                let is_daemons = verification.is_some_and(Verification::is_daemons);
                let lock = if is_daemons { paths::DAEMON_LOCK } else { paths::HEALTH_LOCK };
                observed.is_updater_alive = Some(record::holder_of(host, lock)?.is_some());
            }
            Probe::Api => observed.api_failure = Some(checks().examine(host, Check::Api)),
            Probe::Takeover => {
                let config = History::of(host)?.latest().map(|latest| latest.config.clone());
                let is_done =
                    |it: NodeCache| it.state == node::State::Done && it.current_config == config;
                let is_go = record::go_daemon(host).is_some();
                observed.is_taken_over = Some(is_go || NodeCache::read(host)?.is_some_and(is_done));
            }
            Probe::Switch => {
                let deployment = verification.and_then(|it| it.target.deployment.as_ref());
                let switch =
                    Os::if_image_based(host).zip(deployment).map(|(os, id)| os.boot_next(id));
                observed.switch = Some(switch.unwrap_or(Ok(true)).map_err(to_text));
            }
        }
        Ok(())
    }

    fn perform(&self, action: &Action, seen: &PendingUpdate) -> Result<()> {
        let host = self.host;
        let rebooter = match self.role {
            Role::OsFollower { rebooter, .. } => rebooter,
            _ => Rebooter::Administrator,
        };
        match action {
            Action::Wait(status) => publish_wait(host, self.role, status),
            Action::Save(changed) => self.locked(seen, |lock| lock.save(changed))?,
            Action::End(outcome) => self.locked(seen, |lock| end(&lock, seen.clone(), *outcome))?,
            Action::RestoreFiles(cause, os_target) => {
                self.locked(seen, |lock| restore_files(lock, seen, cause, os_target))?
            }
            Action::RevertServices => {
                self.locked(seen, |lock| revert_services(&lock, seen.clone()))?
            }
            Action::Reboot => {
                let systemd = Systemd::if_running(host)?.ok_or_else(|| {
                    Error::new("the rollback needs a reboot, and systemd is not running; reboot the host by hand")
                })?;
                log::warn!("rebooting to finish the rollback");
                systemd.reboot().context(|| "rebooting")?
            }
            Action::Restage => {
                os::restage(host, self.program, rebooter, self.cancel, self.inhibit)?
            }
            Action::ForgetOsUpdate(failure) => self.locked(seen, |lock| {
                failure.iter().for_each(|why| log::error!("the OS could not go back: {why}"));
                lock.save(&PendingUpdate { os: None, ..seen.clone() })
            })?,
            Action::AbandonOsUpdate(cause) => {
                self.locked(seen, |lock| os::abandon(lock, cause, rebooter))?
            }
        }
        Ok(())
    }

    /// Acts under the lock, unless another program has done so since we have `seen` the record.
    fn locked(
        &self,
        seen: &PendingUpdate,
        work: impl FnOnce(HostLock<'_>) -> Result<()>,
    ) -> Result<()> {
        let _inhibitor = (self.inhibit)();
        let lock = HostLock::acquire(self.host, self.program)?;
        if PendingUpdate::load(self.host)? == *seen { work(lock) } else { Ok(()) }
    }
}

fn system(host: &Host) -> Result<System> {
    let systemd = Systemd::if_running(host)?;
    Ok(System {
        is_shutting_down: systemd.as_ref().is_some_and(Systemd::is_shutting_down),
        reached_basic_target: systemd.as_ref().map_or(Ok(true), Systemd::reached_basic_target)?,
    })
}

fn end(lock: &HostLock<'_>, mut pending: PendingUpdate, outcome: Outcome) -> Result<()> {
    let mut history = History::of(lock.host)?;
    let Some(&Verification { generation, .. }) = pending.verification.as_ref() else {
        return Ok(());
    };
    match outcome {
        Outcome::Superseded => log::warn!(
            "nothing is rolled back, as another program has changed the config or the history"
        ),
        Outcome::Inconclusive => {
            log::warn!("the API server is still out of reach, so the config was not to blame")
        }
        _ => {}
    }
    history.set_outcome(generation, outcome, None);
    match history.latest().filter(|_| outcome != Outcome::Superseded) {
        Some(latest) => pending.end_verification(latest.number),
        None => pending.verification = None,
    }
    if let Some(resumed) = &pending.verification {
        history.set_outcome(resumed.generation, Outcome::Unproven, None);
    }
    let edited = lock.edit("the outcome of the update", |edits| {
        if outcome == Outcome::Inconclusive {
            Rejection::put(edits, None)?;
        }
        history.save(edits, &pending)?;
        pending.store(edits)
    });
    edited.map(drop)
}

fn restore_files(
    lock: HostLock<'_>,
    seen: &PendingUpdate,
    cause: &Cause,
    os_target: &OsTarget,
) -> Result<()> {
    let Some(Verification { generation, target, .. }) = &seen.verification else { return Ok(()) };
    let host = lock.host;
    reserve::release(host)?;
    let (history, current) = (History::of(host)?, host.current_state()?);
    let is_ours = current.config.is_none() || history.at(current.identity()).is_some();
    let restored = target.generation.map(|number| history.get(number)).transpose();
    let (true, Ok(failed), Ok(restored)) = (is_ours, history.get(*generation), restored) else {
        return end(&lock, seen.clone(), Outcome::Superseded);
    };
    let options = Options {
        is_forced: true,
        skips_actions: true,
        displaces_by_rename: true,
        os_target: os_target.clone(),
        ..Options::default()
    };
    let credentials = target.credentials_from.map(|number| history.get(number).unwrap_or(failed));
    let plan = rollback::plan(host, &host.planner(&current), restored, credentials, options)?;
    // Each version of a single file has the same name.
    let earlier = if plan.to == failed.config { "its earlier version" } else { &plan.to };
    log::warn!(message_id = ROLLED_BACK, config = failed.config.as_str(); "rolling {} back to {earlier}, as {}", failed.config, cause.message);
    plan.displaced.iter().for_each(|displaced| log::warn!("{displaced}"));
    let is_early_in_boot = host.is_running() && !system(host)?.reached_basic_target;
    let jobs = Jobs::if_running(host)?;
    if let Some(jobs) = jobs.as_ref().filter(|_| !is_early_in_boot) {
        jobs.stop_started(&target.jobs);
    }
    let by =
        if cause.kind == CauseKind::Unconfirmed { "the end of a trial" } else { "the health gate" };
    let kind = UpdateKind::AutomaticRollback { cause: cause.clone(), is_early_in_boot };
    Update::new(lock, plan, kind).by(by).download_and_carry_out(&DeferredStop::begin()?)?;
    jobs.iter().for_each(|jobs| jobs.run_despite_reboot(&target.jobs));
    LastError::record(host, &failed.config, format!("it was rolled back, as {}", cause.message));
    Ok(())
}

/// They are no part of the transaction, in which a failure would bring the bad files back.
fn revert_services(lock: &HostLock<'_>, mut pending: PendingUpdate) -> Result<()> {
    let _stop = DeferredStop::begin()?;
    let jobs = pending.verification.as_mut().map(|it| std::mem::take(&mut it.target.jobs));
    if let (Some(runner), Some(jobs)) = (Jobs::if_running(lock.host)?, jobs)
        && !runner.revert(&jobs, jobs.len())
    {
        pending.owe_reboot(&lock.host.boot_id()?, Rebooter::Rollback);
    }
    lock.save(&pending)
}

/// Takes an administrator's word that the update is good. Returns its generation.
pub fn confirm(lock: &HostLock<'_>) -> Result<u32> {
    let (pending, boot_id) = (PendingUpdate::load(lock.host)?, lock.host.boot_id()?);
    let generation = pending.confirmable(&boot_id).map_err(Error::new)?;
    end(lock, pending, Outcome::Confirmed).map(|()| generation)
}

/// Records that the daemon is to reboot the host.
pub fn owe_reboot(host: &Host, program: &str, cause: Option<&str>) -> Result<()> {
    let boot_id = host.boot_id()?;
    edit(host, program, "the reboot that is due", |edits| {
        let mut pending = PendingUpdate::load(host)?;
        pending.owe_reboot(&boot_id, Rebooter::Daemon).for_files.extend(cause.map(String::from));
        pending.store(edits)
    })
}

/// Sees any rollback to its end, so that an update can follow. One that is stuck is left to that update.
pub fn await_rollback(host: &Host, program: &str) {
    let is_rolling_back = || {
        let verification = PendingUpdate::load(host).ok().and_then(|pending| pending.verification);
        verification.is_some_and(|it| it.stage != Stage::Testing)
    };
    if host.is_running() && host.is_privileged && is_rolling_back() {
        log::info!("waiting for a rollback to end");
        let status = Executor::new(host, program, Role::Updater)
            .run_while(|it| matches!(it, Status::RollingBack(_)));
        status.err().iter().for_each(|error| log::warn!("{error}"));
    }
}

/// Recovers from an interrupted update, and sees any health gate or rollback to its end. If there is
/// none of those, it writes nothing.
pub fn await_verdict(host: &Host, program: &str) -> Result<()> {
    if Unfinished::find(host)?.is_some() {
        HostLock::acquire(host, program)?;
    }
    if host.is_running() && PendingUpdate::load(host)?.verification.is_some() {
        HealthWaiter::begin(host, program)?.wait()?;
    }
    Ok(())
}

/// While it lives, the rescue leaves the health checks to this program.
pub struct HealthWaiter<'a> {
    executor: Executor<'a, ()>,
    _lock: Option<Lock>,
}

impl<'a> HealthWaiter<'a> {
    /// Before the transaction. An earlier one may be waiting still, and then both check.
    pub fn begin(host: &'a Host, program: &'a str) -> Result<Self> {
        let directory = host.is_running().then(|| record::open_directory(host)).transpose()?;
        let lock = directory.and_then(|it| Lock::take(&it, paths::HEALTH_LOCK, program).ok());
        Ok(Self { executor: Executor::new(host, program, Role::Updater), _lock: lock })
    }

    fn wait(&self) -> Result<Status> {
        self.executor
            .run_while(|status| matches!(status, Status::Checking(_) | Status::RollingBack(_)))
    }

    /// Fails if the generation is rolled back. If we are ended meanwhile, the rescue takes over.
    pub fn await_gate(&self, generation: u32) -> Result<()> {
        self.wait()?;
        match History::of(self.executor.host)?.get(generation)? {
            Generation { outcome: Outcome::RolledBack, cause, config, .. } => {
                let cause = cause.as_deref().unwrap_or("somebody has run `mcdctl rollback`");
                Err(Error::new(format!(
                    "{cause}; {config} was rolled back; correct the config, or remove the cause and run `mcdctl retry`"
                )))
            }
            _ => Ok(()),
        }
    }
}
