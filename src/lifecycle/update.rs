//! Carrying out a plan, with the records that go with it.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::checks::Check;
use super::host_lock::{HostLock, Recovered, Skipped, jobs_for, plan_edits};
use super::pending::{Gate, PendingUpdate};
use super::record::Record;
use super::rejection::Rejection;
use super::state_update::{Request, StateUpdate, UpdateKind};
use super::status::LastError;
use super::{download, rescue_unit, reserve};
use crate::base::error::{Error, Result};
use crate::plan::{LiveCommand, Plan, Rebooter};
use crate::sys::command::Cancel;
use crate::sys::signals::DeferredStop;
use crate::transaction::{self, ActionFailure, Transaction};

/// Journal message IDs, so that `journalctl MESSAGE_ID=...` finds every event of a kind.
const APPLIED: &str = "5b0a1f7e3c9d4e62a8f4d17c6e2b9035";
const FAILED: &str = "c47e92d0b6a84f1d9e35a07b8d61f2ac";

/// A plan that is ready to be carried out, under the lock that keeps it true.
pub struct Update<'h> {
    pub(super) lock: HostLock<'h>,
    pub plan: Plan,
    kind: UpdateKind,
    /// Whom the history and the journal are to name.
    by: String,
    rebooter: Rebooter,
}

/// What became of a plan's disruption.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UpdateReport {
    pub ran: Vec<LiveCommand>,
    pub skipped: Vec<Skipped>,
    /// For this update, or still for an earlier one.
    pub reboot_due: bool,
    /// The generation that it has made, if the health gate is checking that now and can be awaited.
    #[serde(skip)]
    pub gated: Option<u32>,
}

impl<'h> Update<'h> {
    pub(super) fn new(lock: HostLock<'h>, plan: Plan, kind: UpdateKind) -> Self {
        Self { by: lock.program.clone(), lock, plan, kind, rebooter: Rebooter::Administrator }
    }

    pub fn by(self, by: &str) -> Self {
        Self { by: by.into(), ..self }
    }

    /// Says who is to reboot the host, if the plan needs that.
    pub fn rebooted_by(self, rebooter: Rebooter) -> Self {
        Self { rebooter, ..self }
    }

    pub fn unlock(self) -> (Plan, Option<Recovered>) {
        (self.plan, self.lock.recovered)
    }

    /// Downloads what it needs, giving up at a request to stop, and carries it out.
    pub fn download_and_carry_out(&self, stop: &DeferredStop) -> Result<UpdateReport> {
        self.download(&|| stop.is_requested())?;
        self.carry_out(stop)
    }

    pub fn download(&self, cancel: Cancel<'_>) -> Result<()> {
        let HostLock { host, program, .. } = &self.lock;
        let Some(staging) = self.plan.staging() else { return Ok(()) };
        download::download(host, program, staging, cancel).map_err(|error| {
            if let Error::Busy(_) = error {
                return error;
            }
            LastError::record(host, &self.plan.to, error.to_string());
            error.reword(|error| format!("{error}; nothing was changed"))
        })
    }

    /// The caller holds off requests to stop for as long as it takes to report the outcome too.
    pub fn carry_out(&self, _stop: &DeferredStop) -> Result<UpdateReport> {
        let Self { lock: HostLock { host, program, state, .. }, plan, kind, by, rebooter } = self;
        let (jobs, skipped) = jobs_for(host, plan)?;
        let ran = jobs.iter().map(|job| job.command.clone()).collect();
        let _os = plan.os_work.as_ref().map(|_| download::lock_idle(host, program)).transpose()?;

        let records =
            StateUpdate::of(&Request { host, plan, jobs: &jobs, by, kind, rebooter: *rebooter })?;
        let done_already = self.prepare_rollback(&records)?;
        let mut edits = plan_edits(host, "the history", |edits| records.write(edits))?.operations;
        // The plan already creates the state directory and the shared one.
        let state_dir = host.state_dir()?;
        edits
            .retain(|edit| edit.path.parent().is_some_and(|parent| parent.starts_with(&state_dir)));

        let (config, by) = (plan.to.as_str(), by.as_str());
        if !plan.operations.is_empty() || !edits.is_empty() || plan.os_work.is_some() {
            log::info!(config; "applying {config}");
            let operations = plan.operations.iter().filter(|it| !done_already.contains(&it.path));
            let mut is_partly_undone = false;
            Transaction::run(host, state, plan, operations.chain(&edits), jobs, || {
                is_partly_undone = true
            })
            .map_err(|error| self.note_failure(error, is_partly_undone))?;
        }
        LastError::clear(host);
        let disruption = plan.disruption.needs.level.name();
        log::info!(message_id = APPLIED, config, by, changes = plan.changes.len(), disruption; "the host is at {config}, after {kind} by {by}");

        let boot_id = host.boot_id()?;
        // A boot that has yet to finish may be waiting for us to exit.
        let can_be_awaited = |gate: &Gate| {
            !gate.must_prove_boot(&boot_id) || gate.checks.examine(host, Check::Boot).is_none()
        };
        let gated = records.new_verification().filter(|it| {
            !it.awaits_reboot(&boot_id) && it.gate.as_ref().is_some_and(can_be_awaited)
        });
        let reboot_due = records.pending.reboot.is_some();
        Ok(UpdateReport { ran, skipped, reboot_due, gated: gated.map(|it| it.generation) })
    }

    /// Starts the rescue and reserves space. Returns the paths that it has written.
    fn prepare_rollback(&self, records: &StateUpdate) -> Result<Vec<Arc<Path>>> {
        let Self { lock, plan, kind, .. } = self;
        let cannot_start = |error: &Error| format!("the rescue cannot be started: {error}");
        if records.new_verification().is_some() {
            let written = rescue_unit::arm(lock).map_err(|error| error.reword(cannot_start));
            let reserved = written
                .and_then(|written| reserve::grow(lock.host, &lock.state, plan).map(|()| written));
            let advice = "nothing was changed; with --health-timeout 0 an update needs no rescue and no reserved space, and is not checked";
            return reserved.map_err(|error| error.reword(|error| format!("{error}; {advice}")));
        }
        // The deployment that it goes back to may have no program of ours. Nothing stops a rollback.
        if matches!(kind, UpdateKind::Rollback { .. })
            && plan.os_work.as_ref().is_some_and(|work| work.is_switch)
        {
            let written = rescue_unit::arm(lock)
                .inspect_err(|error| log::warn!("{}; going on without it", cannot_start(error)));
            return Ok(written.unwrap_or_default());
        }
        Ok(Vec::new())
    }

    fn note_failure(&self, mut error: Error, is_partly_undone: bool) -> Error {
        let (host, config, by) = (self.lock.host, self.plan.to.as_str(), self.by.as_str());
        if PendingUpdate::load(host).is_ok_and(|pending| pending.verification.is_none()) {
            _ = reserve::release(host);
        }
        if let Err(second) = self.restage_earlier_update() {
            error = error.reword(|error| {
                format!("{error}; but the earlier update of the OS is no longer staged ({second}); run `mcdctl complete`")
            });
        }
        if let (UpdateKind::Apply(_), Some(identity)) = (&self.kind, self.plan.new_identity())
            && let Some(failure) = error.caused_by::<ActionFailure>()
            && let Err(second) = Rejection::new(config, identity, failure.as_cause()).write(host)
        {
            log::warn!("{second}");
        }
        if is_partly_undone {
            self.lock
                .owe_reboot_for_undo(config)
                .err()
                .iter()
                .for_each(|second| log::warn!("{second}"));
            error = error.reword(|error| format!("{error}, but a reboot is due to finish that"));
        }
        log::info!(message_id = FAILED, config, by; "the update to {config} failed");
        LastError::record(host, config, error.to_string());
        error
    }

    /// Only one deployment can be staged, so a failed update has cost any earlier one its own.
    fn restage_earlier_update(&self) -> Result<()> {
        let HostLock { host, state, .. } = &self.lock;
        if self.plan.os_work.is_none() || transaction::find(host)?.is_some() {
            return Ok(());
        }
        let current = host.current_state()?;
        let Some(earlier) = current.os_update.as_ref().filter(|it| it.boot_id == current.boot_id)
        else {
            return Ok(());
        };
        let planner = host.planner(&current);
        let is_retry = self.plan.staging().is_some_and(|staging| staging.goal == earlier.goal);
        if !is_retry && !planner.os_drift()?.is_empty() {
            let plan = planner.restage()?;
            let request = Request {
                host,
                plan: &plan,
                jobs: &[],
                by: &self.by,
                kind: &UpdateKind::Os,
                rebooter: self.rebooter,
            };
            let records = StateUpdate::of(&request)?;
            let edits =
                plan_edits(host, "the pending update", |edits| records.write(edits))?.operations;
            Transaction::run(
                host,
                state,
                &plan,
                plan.operations.iter().chain(&edits),
                Vec::new(),
                || (),
            )?;
        }
        Ok(())
    }
}
