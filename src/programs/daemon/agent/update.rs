//! From a target to its files: fetch, plan, refuse or drain, and carry out.

use super::progress::{Phase, owes_reboot};
use super::sync_result::{Requeue, SyncError, SyncResult};
use super::{Agent, PROGRAM};
use crate::api::node::{State, annotation};
use crate::base::error::Error;
use crate::base::text::truncate_list;
use crate::lifecycle::cluster::DesiredCache;
use crate::lifecycle::{Rejection, Unfinished, Update, UpdateReport};
use crate::plan::{CurrentState, Drift, Level, Plan, Rebooter, ServiceCommand};
use crate::programs::daemon::describe::{log_plan, log_skipped};
use crate::sys::signals::DeferredStop;
use crate::sys::sync;
use crate::transaction::ServiceFailure;

/// An event is a summary. The log has every change.
const MAX_LISTED_CHANGES: usize = 10;

impl Agent {
    pub(super) fn update(&mut self, current_state: &CurrentState) -> SyncResult {
        if self.follow_download()? {
            return Ok(Requeue::Never);
        }
        // The plan is made before the drain and again after it, but not at each pass.
        if self.is_draining()
            && let Some(next) = self.drain()?
        {
            return Ok(next);
        }
        let host = &self.host;
        let (drift, wanted) = sync::both(
            || host.planner(current_state).drift(),
            || self.fetch(&self.progress.target),
        );
        let wanted = wanted?;
        let outcome = self.plan_and_apply(&wanted, current_state, drift?);
        if !matches!(outcome, Ok(true)) {
            self.keep_for_preview(&wanted);
        }
        if matches!(outcome, Err(SyncError::Failure { .. })) {
            (self.draining, self.download) = (None, None);
        }
        outcome.map(|_| Requeue::NOW)
    }

    /// Returns false if a download or a drain must come first.
    fn plan_and_apply(
        &mut self,
        wanted: &DesiredCache,
        current_state: &CurrentState,
        drift: Drift,
    ) -> SyncResult<bool> {
        let host = self.host.clone();
        let (config, mut options, warnings) =
            wanted.parse(current_state.config.as_ref()).map_err(|error| self.refusal(error))?;
        options.is_forced = self.progress.is_forced();
        let owed_reboot = owes_reboot(current_state);
        let kind = self.update_kind(options.is_forced || owed_reboot);
        let prepare = || {
            Update::prepare_unattended(&host, PROGRAM, kind.clone(), |planner| {
                planner.plan(&config, &options)
            })
        };
        // Any other state stays until the plan shows that its reason is gone.
        let is_done = self.cluster.node.state() == State::Done;
        let (prepared, reported) =
            sync::both(prepare, || if is_done { self.report_working("") } else { Ok(()) });
        reported?;
        let (mut update, locked) = prepared.map_err(|error| self.refusal(error))?;
        if locked.manifest.config_digest != current_state.manifest.config_digest {
            return Err(Error::Busy("another program has just changed the host".into()).into());
        }
        update.plan.warnings.extend(warnings);
        if !options.is_forced {
            self.check_before_update(current_state, drift, &update.plan)?;
        }

        let level = update.plan.disruption.needs.level;
        let reboots = options.is_forced || level == Level::Reboot;
        if reboots {
            self.check_reboot_bound()?;
        }
        let drains = reboots || level == Level::Drain || owed_reboot;
        if drains && !options.is_forced {
            self.await_window()?;
        }
        let is_first_plan = self.download.is_none() && !self.is_drained();
        if is_first_plan && self.failed_to_apply.as_ref() != Some(&self.progress.target) {
            self.cluster.emit_event("UpdatePlanned", &summary(&update.plan, options.is_forced));
        }
        self.stop_guarding();
        if let Some(staging) = update.plan.staging().filter(|staging| staging.needs_download())
            && self.download.is_none()
        {
            self.begin_download(staging)?;
            return Ok(false);
        }
        if drains && !self.is_drained() {
            self.begin_drain()?;
            return Ok(false);
        }

        self.report_working("")?;
        self.set_status(format!("updating to {}", self.progress.target));
        log_plan(&host, &update.plan);
        self.emit_os_started(&update.plan);
        let update = update.rebooted_by(Rebooter::Daemon);
        let before = std::mem::replace(&mut self.progress.phase, Phase::Applying { reboots });
        let shutdown_guard = self.shutdown_guard.clone();
        let inhibit = shutdown_guard.inhibit();
        self.cluster
            .emit_event("AddSigtermProtection", "a request to stop waits for the transaction");
        let outcome = self.save().and_then(|()| update.carry_out(&DeferredStop::begin()?));
        self.cluster.emit_event("RemoveSigtermProtection", "the transaction has ended");
        if shutdown_guard.is_stopping() {
            self.cluster
                .warn("GotSigtermDuringUpdate", "stopping now that the transaction has ended");
            self.cluster.events.flush();
        }
        let outcome = outcome.map_err(|error| {
            // If it could not even be undone, recovery may yet finish it.
            if Unfinished::find(&host).is_ok_and(|unfinished| unfinished.is_none()) {
                self.progress.phase = before;
            }
            match error {
                Error::Busy(_) => error.into(),
                _ => self.apply_failure(&update.plan, &error),
            }
        })?;
        (self.failed_to_apply, self.download) = (None, None);
        self.emit_outcome(&update.plan, &outcome, reboots || owed_reboot);
        self.progress.digest = update.plan.digest().into();
        drop((update, inhibit));
        self.has_own_config_to_plan = false;
        self.progress.applied(reboots || owed_reboot);
        if reboots || owed_reboot {
            self.save()?;
        }
        if options.is_forced {
            self.remove_force_file()?;
        }
        Ok(true)
    }

    /// The controller judges from two configs, and the disk may call for more than they do.
    fn await_window(&mut self) -> SyncResult<()> {
        let node = &self.cluster.node;
        if node.annotation(annotation::OUTSIDE_WINDOW) != Some(&self.progress.target.config)
            || node.spec.unschedulable
        {
            return Ok(());
        }
        let why = "waiting for the pool's window, as the update needs a drain on this host";
        self.report_working(why)?;
        Err(SyncError::Transient { why: why.into(), retry_after: None })
    }

    /// Says that work is under way, unless it is work that has failed before.
    pub(super) fn report_working(&mut self, reason: &str) -> SyncResult<()> {
        if self.failed_to_apply.as_ref() != Some(&self.progress.target) {
            self.cluster.report(State::Working, reason)?;
        }
        Ok(())
    }

    fn refusal(&self, error: Error) -> SyncError {
        let Error::Refused(_) = error else { return error.into() };
        let reason = format!(
            "can't reconcile config {} with {}: {error}; nothing was changed; correct or withdraw the config",
            self.cluster.node.annotation(annotation::CURRENT_CONFIG).unwrap_or("none"),
            self.progress.target.config,
        );
        self.cluster.warn_once("FailedToReconcile", &reason);
        SyncError::Failure { state: State::Unreconcilable, reason, retry_after: None }
    }

    fn apply_failure(&mut self, plan: &Plan, error: &Error) -> SyncError {
        if let Some(failure) = error.caused_by::<ServiceFailure>() {
            let is_restart = matches!(failure.command, ServiceCommand::Restart(_));
            let event = if is_restart { "FailedServiceRestart" } else { "FailedServiceReload" };
            self.cluster.warn(event, &format!("updating to {}: {error}", plan.to));
        }
        // The next step reports it, as it does any other rollback.
        if Rejection::find(&self.host).is_ok_and(|it| it.is_some_and(|it| it.config == plan.to)) {
            return SyncError::Transient {
                why: format!("{} was rolled back", plan.to),
                retry_after: None,
            };
        }
        let reason = format!(
            "updating to {}: {error}; it will be tried again, so remove the cause or withdraw the config",
            plan.to
        );
        self.metrics.values().pivot_errors += u64::from(plan.os_work.is_some());
        // Or each attempt's own writes would set off the next.
        if let Err(error) = self.monitor.pause(&self.host) {
            log::warn!("{error}");
        }
        self.failed_to_apply = Some(self.progress.target.clone());
        SyncError::degraded(reason)
    }

    fn emit_outcome(&self, plan: &Plan, outcome: &UpdateReport, reboots: bool) {
        for command in &outcome.ran {
            let is_restart = matches!(command, ServiceCommand::Restart(_));
            let event = if is_restart { "ServiceRestart" } else { "ServiceReload" };
            self.cluster.emit_event(event, &format!("{command}, for {}", plan.to));
        }
        log_skipped(outcome);
        self.emit_os_staged(plan);
        if !reboots {
            self.cluster.emit_event("SkipReboot", &format!("{} needs no reboot", plan.to));
        }
    }
}

fn summary(plan: &Plan, is_forced: bool) -> String {
    let needs = if is_forced { "reboot (forced)" } else { plan.disruption.needs.level.name() };
    let from = plan.from.as_deref().unwrap_or("no config");
    let os = plan.os.iter().map(|change| format!("change {}", change.field));
    let words = |change: String| Vec::from_iter(change.split_whitespace()).join(" ");
    let changes = os.chain(plan.changes.iter().map(|change| words(change.to_string())));
    let mut told = truncate_list(changes, MAX_LISTED_CHANGES);
    told.insert(0, format!("from {from} to {}, disruption: {needs}", plan.to));
    told.join("; ")
}
