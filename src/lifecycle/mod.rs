//! Changing a host: each plan as one transaction, and the way back from one that turns out badly.

pub mod arrival;
pub mod cluster;
mod health;
mod health_waiter;
pub mod history;
mod host_lock;
pub mod judge;
pub mod os;
pub mod probation;
pub mod provisioned;
pub mod record;
pub mod rescue;
pub mod rollback;
mod state_update;
mod status;
mod undo;
pub mod volatile;

use std::path::PathBuf;

use serde::Serialize;

pub use self::health::ClusterChecks;
pub use self::health_waiter::HealthWaiter;
pub use self::host_lock::{HostLock, Recovered, edit};
pub use self::state_update::{UpdateKind, VerifyOptions};
pub use self::status::{LastError, Unfinished};

use self::os::OsUpdateStatus;
use self::state_update::StateUpdate;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::systemd::{Job, Systemd};
use crate::plan::{CurrentState, Disk, Operation, Plan, Planner, ServiceCommand};
use crate::sys::command::Cancel;
use crate::sys::signals::DeferredStop;
use crate::transaction::{self, Transaction};

/// Journal message IDs, so that `journalctl MESSAGE_ID=...` finds every event of a kind.
const APPLIED: &str = "5b0a1f7e3c9d4e62a8f4d17c6e2b9035";
const FAILED: &str = "c47e92d0b6a84f1d9e35a07b8d61f2ac";

const OVERTAKEN: &str = "the host has changed since the plan was made; nothing was done";

/// A plan that is ready to be carried out, under the lock that keeps it true.
pub struct Update<'h> {
    writer: HostLock<'h>,
    pub plan: Plan,
    /// Whom the history is to name.
    by: String,
    update_kind: UpdateKind,
}

/// What became of a plan's disruption.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UpdateReport {
    pub ran: Vec<ServiceCommand>,
    pub skipped: Vec<Skipped>,
    /// For this update, or still for an earlier one.
    pub reboot_due: bool,
    /// The generation that it has made, if the health gate is checking that now.
    #[serde(skip)]
    pub gated: Option<u32>,
}

#[derive(Serialize)]
pub struct Skipped {
    #[serde(flatten)]
    pub command: ServiceCommand,
    pub reason: &'static str,
}

/// Whether a plan may go ahead.
pub enum Approval {
    Immediate,
    /// Given after a wait, in which the host may have changed.
    Interactive,
}

impl<'h> Update<'h> {
    fn new(writer: HostLock<'h>, plan: Plan) -> Self {
        let (by, update_kind) =
            (writer.program.clone(), UpdateKind::Update(VerifyOptions::default()));
        Self { writer, plan, by, update_kind }
    }

    pub fn by(self, by: &str) -> Self {
        Self { by: by.into(), ..self }
    }

    pub fn on(self, update_kind: UpdateKind) -> Self {
        Self { update_kind, ..self }
    }

    /// Plans, and has `approve` look at the plan. A host that is refused is left untouched.
    pub fn prepare(
        host: &'h Host,
        program: &str,
        make_plan: impl Fn(&Planner<'_>) -> Result<Plan>,
        approve: impl FnOnce(&Plan) -> Result<Approval>,
    ) -> Result<Self> {
        let planned = || make_plan(&host.planner(&host.current_state()?));
        let writer = HostLock::acquire_if_managed(host, program)?;
        let mut plan = planned()?;
        let approval = approve(&plan)?;
        let writer = match writer {
            Some(writer) => writer,
            None => acquire_first(host, program, &mut plan)?,
        };
        if let Approval::Interactive = approval {
            let summary = |plan: &Plan| serde_json::to_vec(plan).context(|| "encoding the plan");
            let approved = summary(&plan)?;
            plan = planned()?;
            if summary(&plan)? != approved {
                return Err(Error::new(OVERTAKEN));
            }
        }
        plan.is_reboot_due |=
            writer.recovered.as_ref().is_some_and(|recovered| recovered.reboot_due);
        Ok(Self::new(writer, plan))
    }

    /// As `prepare`, where nobody is asked. Also returns what the plan started from.
    pub fn prepare_unattended(
        host: &'h Host,
        program: &str,
        make_plan: impl FnOnce(&Planner<'_>) -> Result<Plan>,
    ) -> Result<(Self, CurrentState)> {
        let writer = HostLock::acquire(host, program)?;
        let current_state = host.current_state()?;
        let plan = make_plan(&host.planner(&current_state))?;
        Ok((Self::new(writer, plan), current_state))
    }

    /// Lets go of the lock.
    pub fn release(self) -> (Plan, Option<Recovered>) {
        (self.plan, self.writer.recovered)
    }

    /// Downloads what it needs, giving up at a request to stop, and carries it out.
    pub fn download_and_carry_out(&self, stop: &DeferredStop) -> Result<UpdateReport> {
        self.download(&|| stop.is_requested())?;
        self.carry_out(stop)
    }

    pub fn download(&self, cancel: Cancel<'_>) -> Result<()> {
        let HostLock { host, program, .. } = &self.writer;
        let Some(staging) = self.plan.staging() else { return Ok(()) };
        os::download(host, program, staging, cancel).map_err(|error| {
            if let Error::Busy(_) = error {
                return error;
            }
            LastError::record(host, &self.plan.to, error.to_string());
            Error::new(format!("{error}; nothing was changed"))
        })
    }

    /// The caller holds off requests to stop for as long as it takes to report the outcome too.
    pub fn carry_out(&self, _stop: &DeferredStop) -> Result<UpdateReport> {
        let Self { writer: HostLock { host, program, state, .. }, plan, .. } = self;
        let (jobs, skipped) = jobs_for(host, plan)?;
        let ran = jobs.iter().map(|job| job.command.clone()).collect();
        let _os = plan.os_work.as_ref().map(|_| os::lock_idle(host, program)).transpose()?;

        let config = plan.to.as_str();
        let books = StateUpdate::of(host, plan, &jobs, &self.by, &self.update_kind)?;
        let (done_already, records) =
            books.as_ref().map_or(Ok(Default::default()), |it| self.prepare_way_back(it))?;
        let boot_id = host.boot_id()?;
        let gated = (books.as_ref().and_then(StateUpdate::new_probation))
            .filter(|it| it.gate.is_some() && !it.awaits_reboot(&boot_id))
            .map(|probation| probation.generation);
        let operations = plan.operations.iter().filter(|it| !done_already.contains(&it.path));
        if !plan.operations.is_empty() || !records.is_empty() || plan.os_work.is_some() {
            log::info!(config; "applying {config}");
            let operations = operations.chain(&records);
            if let Err(mut error) = Transaction::run(host, state, plan, operations, jobs) {
                if let Err(second) = self.restage_earlier_update() {
                    error = Error::new(format!(
                        "{error}; but the earlier update of the OS is no longer staged ({second}); run `mcdctl complete`"
                    ));
                }
                log::info!(message_id = FAILED, config; "the update to {config} failed");
                LastError::record(host, config, error.to_string());
                return Err(error);
            }
        }
        LastError::clear(host);
        let level = plan.disruption.needs.level;
        log::info!(message_id = APPLIED, config, changes = plan.changes.len(), disruption = level.name(); "the host is at {config}");
        Ok(UpdateReport { ran, skipped, reboot_due: plan.is_reboot_due, gated })
    }

    /// Returns the paths that it has written for the rescue, and the operations on the history.
    fn prepare_way_back(&self, books: &StateUpdate) -> Result<(Vec<PathBuf>, Vec<Operation>)> {
        let (Self { writer, plan, update_kind, .. }, host) = (self, self.writer.host);
        let mut written = Vec::new();
        let is_switch = matches!(update_kind, UpdateKind::Rollback { .. })
            && plan.os_work.as_ref().is_some_and(|work| work.is_switch);
        if (books.new_probation().is_some() || is_switch)
            && let Err(error) = rescue::arm(writer, &mut written)
        {
            let message = format!("the rescue cannot be started: {error}");
            if let UpdateKind::Update(VerifyOptions { trial: Some(_), .. }) = update_kind {
                return Err(Error::new(format!("{message}; nothing was changed")));
            }
            log::warn!("{message}; going on without it");
        }
        let mut records =
            host_lock::plan_edits(host, "the history", |it| books.write(it))?.operations;
        // The plan has seen to our two directories themselves.
        let state_dir = host.state_dir()?;
        records.retain(|it| it.path.parent().is_some_and(|parent| parent.starts_with(&state_dir)));
        Ok((written, records))
    }

    /// Only one deployment can be staged, so a failed update has cost any earlier one its own.
    fn restage_earlier_update(&self) -> Result<()> {
        let HostLock { host, state, .. } = &self.writer;
        if self.plan.os_work.is_none() || transaction::find(host)?.is_some() {
            return Ok(());
        }
        let current_state = host.current_state()?;
        let pending = current_state.os_update.as_ref().filter(|pending| {
            let is_retry = self.plan.staging().is_some_and(|staging| staging.goal == pending.goal);
            pending.reboot.boot_id == current_state.boot_id && !is_retry
        });
        if pending.is_some()
            && OsUpdateStatus::of(host, &current_state)? == OsUpdateStatus::Unstaged
        {
            let plan = os::restaging(&host.planner(&current_state))?;
            Transaction::run(host, state, &plan, &plan.operations, Vec::new())?;
        }
        Ok(())
    }
}

/// Acquires for a plan that was made when there was no lock yet, nor a directory for one.
fn acquire_first<'h>(host: &'h Host, program: &str, plan: &mut Plan) -> Result<HostLock<'h>> {
    let writer = HostLock::acquire(host, program)?;
    let state_dir = host.state_dir()?;
    if host.list(&state_dir)?.iter().any(|name| name != paths::LOCK && name != paths::DEPLOYMENT) {
        return Err(Error::new(OVERTAKEN));
    }
    for operation in
        plan.operations.iter_mut().filter(|operation| state_dir.starts_with(&operation.path))
    {
        operation.before = host.node(&operation.path)?;
    }
    Ok(writer)
}

fn jobs_for(host: &Host, plan: &Plan) -> Result<(Vec<Job>, Vec<Skipped>)> {
    let systemd = Systemd::if_running(host)?;
    let (mut jobs, mut skipped) = (Vec::new(), Vec::new());
    for action in &plan.disruption.needs.actions {
        let reason = match systemd.as_ref().map(|systemd| systemd.job_for(action)).transpose()? {
            Some(Some(job)) => {
                jobs.push(job);
                continue;
            }
            Some(None) => "the unit is absent or inactive",
            None if host.is_running() => "systemd is not running",
            None => "the root is not the running host",
        };
        skipped.push(Skipped { command: action.command.clone(), reason });
    }
    Ok((jobs, skipped))
}
