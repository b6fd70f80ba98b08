//! From a target to its files: fetch, plan, refuse or drain, and carry out.

use super::boot::await_start_up;
use super::context::Context;
use super::download::Downloader;
use super::drain::NodeDrain;
use super::gate::update_kind;
use super::os::{emit_os_staged, emit_os_started};
use super::progress::{Phase, Target, owes_reboot};
use super::reboot::check_reboot_bound;
use super::sync_result::{POLL, Requeue, SyncError, SyncResult};
use super::validate::DriftGuard;
use crate::api::machine_config_node::Step;
use crate::api::node::{State, annotation};
use crate::base::error::Error;
use crate::base::text::truncate_list;
use crate::lifecycle::cluster::DesiredCache;
use crate::lifecycle::{Checks, Rejection, Unfinished, Update, UpdateReport};
use crate::plan::{Activation, CurrentState, Drift, Level, LiveCommand, Plan, Rebooter};
use crate::programs::daemon::PROGRAM;
use crate::programs::daemon::describe::{log_plan, log_skipped};
use crate::sys::signals::DeferredStop;
use crate::sys::sync;
use crate::transaction::ActionFailure;

/// An event is a summary. The log has every change.
const MAX_LISTED_CHANGES: usize = 10;

pub struct Updater {
    pub download: Downloader,
    pub drain: NodeDrain,
    /// A config that is applied once may have any name, the current one's included.
    pub has_own_config_to_plan: bool,
    /// The target that is held back until the node has started.
    pub awaits_start_up: Option<Target>,
}

impl Updater {
    pub fn cancel(&mut self) {
        self.download.cancel();
        self.drain.cancel();
    }

    pub fn update(
        &mut self,
        cx: &mut Context,
        guard: &mut DriftGuard,
        current_state: &CurrentState,
    ) -> SyncResult {
        if self.download.follow(cx)? {
            return Ok(Requeue::Never);
        }
        // The plan is made before each of these waits and again after it, but not at each pass.
        if self.awaits_start_up.as_ref() == Some(&cx.progress.target) && await_start_up(cx)? {
            return Ok(POLL);
        }
        self.awaits_start_up = None;
        if self.drain.is_draining(cx)
            && let Some(next) = self.drain.advance(cx)?
        {
            return Ok(next);
        }
        let host = &cx.host;
        let (drift, wanted) =
            sync::both(|| host.planner(current_state).drift(), || cx.fetch(&cx.progress.target));
        let wanted = wanted?;
        let outcome = self.plan_and_apply(cx, guard, &wanted, current_state, drift?);
        if !matches!(outcome, Ok(true)) {
            cx.keep_for_preview(&wanted);
        }
        if matches!(outcome, Err(SyncError::Failure { .. })) {
            self.cancel();
        }
        outcome.map(|_| Requeue::NOW)
    }

    /// Returns false if the start-up, a download or a drain must come first.
    fn plan_and_apply(
        &mut self,
        cx: &mut Context,
        guard: &mut DriftGuard,
        wanted: &DesiredCache,
        current_state: &CurrentState,
        drift: Drift,
    ) -> SyncResult<bool> {
        let host = cx.host.clone();
        let (config, mut options, warnings) =
            wanted.parse(current_state.config.as_ref()).map_err(|error| refusal(cx, error))?;
        if !options.follows_go_rules && config.ignition.remote_sources().next().is_some() {
            let Some(fetched) = self.download.files(cx, &config.ignition)? else {
                return Ok(false);
            };
            options.fetched = fetched;
        }
        options.is_forced = cx.progress.is_forced();
        options.activation = Activation::live_if(cx.cluster.node.has_live_updates());
        let owed_reboot = owes_reboot(current_state);
        let kind = update_kind(cx, options.is_forced || owed_reboot);
        let prepare = || {
            Update::prepare_unattended(&host, PROGRAM, kind.clone(), |planner| {
                planner.plan(&config, &options)
            })
        };
        // Any other state stays until the plan shows that its reason is gone.
        let is_done = cx.cluster.node.state() == State::Done;
        let (prepared, reported) =
            sync::both(prepare, || if is_done { cx.report_working("") } else { Ok(()) });
        reported?;
        let (mut update, locked) = prepared.map_err(|error| refusal(cx, error))?;
        if locked.manifest.config_digest != current_state.manifest.config_digest {
            return Err(Error::Busy("another program has just changed the host".into()).into());
        }
        update.plan.warnings.extend(warnings);
        if !options.is_forced {
            guard.check_before_update(cx, current_state, drift, &update.plan)?;
        }

        let level = update.plan.disruption.needs.level;
        let reboots = options.is_forced || level == Level::Reboot;
        if reboots {
            check_reboot_bound(cx)?;
        }
        let drains = reboots || level == Level::Drain || owed_reboot;
        if drains && !options.is_forced {
            await_window(cx)?;
        }
        let checks_everything = Checks::cover_everything(&update.plan, reboots || owed_reboot);
        if checks_everything && !self.drain.is_drained(cx) && await_start_up(cx)? {
            self.awaits_start_up = Some(cx.progress.target.clone());
            return Ok(false);
        }
        let is_first_plan = !self.download.has_begun_os() && !self.drain.is_drained(cx);
        if is_first_plan && cx.failed_to_apply.as_ref() != Some(&cx.progress.target) {
            cx.cluster.emit_event("UpdatePlanned", &summary(&update.plan, options.is_forced));
        }
        guard.stop_guarding(cx);
        if let Some(staging) = update.plan.staging().filter(|staging| staging.needs_download())
            && !self.download.has_begun_os()
        {
            self.download.begin_os(cx, staging)?;
            return Ok(false);
        }
        if drains && !self.drain.is_drained(cx) {
            self.drain.begin(cx)?;
            return Ok(false);
        }

        cx.report_working("")?;
        cx.set_status(format!("updating to {}", cx.progress.target));
        // Any other update is over before a report would have been sent.
        if drains {
            cx.publish_node_status(Step::Applying { changes_os: update.plan.os_work.is_some() });
        }
        log_plan(&host, &update.plan);
        emit_os_started(cx, &update.plan);
        let update = update.rebooted_by(Rebooter::Daemon);
        let before = std::mem::replace(&mut cx.progress.phase, Phase::Applying { reboots });
        let shutdown_guard = cx.shutdown_guard.clone();
        let inhibit = shutdown_guard.inhibit();
        cx.cluster
            .emit_event("AddSigtermProtection", "a request to stop waits for the transaction");
        let outcome = cx.save().and_then(|()| update.carry_out(&DeferredStop::begin()?));
        cx.cluster.emit_event("RemoveSigtermProtection", "the transaction has ended");
        if shutdown_guard.is_stopping() {
            cx.cluster
                .warn("GotSigtermDuringUpdate", "stopping now that the transaction has ended");
            cx.cluster.events.flush();
        }
        let outcome = outcome.map_err(|error| {
            // If it could not even be undone, recovery may yet finish it.
            if Unfinished::find(&host).is_ok_and(|unfinished| unfinished.is_none()) {
                cx.progress.phase = before;
            }
            match error {
                Error::Busy(_) => error.into(),
                _ => apply_failure(cx, guard, &update.plan, &error),
            }
        })?;
        cx.failed_to_apply = None;
        self.download.cancel();
        emit_outcome(cx, &update.plan, &outcome, reboots || owed_reboot);
        cx.progress.digest = update.plan.digest().into();
        drop((update, inhibit));
        self.has_own_config_to_plan = false;
        cx.progress.applied(reboots || owed_reboot);
        if reboots || owed_reboot {
            cx.save()?;
        }
        if options.is_forced {
            cx.remove_force_file()?;
        }
        Ok(true)
    }
}

/// The controller compares only the two configs, and this host's disk may need a drain anyway.
fn await_window(cx: &mut Context) -> SyncResult<()> {
    let node = &cx.cluster.node;
    if node.annotation(annotation::OUTSIDE_WINDOW) != Some(&cx.progress.target.config)
        || node.spec.unschedulable
    {
        return Ok(());
    }
    let why = "waiting for the pool's window, as the update needs a drain on this host";
    cx.report_working(why)?;
    Err(SyncError::Transient { why: why.into(), retry_after: None })
}

fn refusal(cx: &Context, error: Error) -> SyncError {
    let Error::Refused(_) = error else { return error.into() };
    let reason = format!(
        "can't reconcile config {} with {}: {error}; nothing was changed; correct or withdraw the config",
        cx.cluster.node.annotation(annotation::CURRENT_CONFIG).unwrap_or("none"),
        cx.progress.target.config,
    );
    cx.cluster.warn_once("FailedToReconcile", &reason);
    SyncError::Failure { state: State::Unreconcilable, reason, retry_after: None }
}

fn apply_failure(cx: &mut Context, guard: &DriftGuard, plan: &Plan, error: &Error) -> SyncError {
    if let Some(failure) = error.caused_by::<ActionFailure>() {
        let event = if is_restart(&failure.command) {
            "FailedServiceRestart"
        } else {
            "FailedServiceReload"
        };
        cx.cluster.warn(event, &format!("updating to {}: {error}", plan.to));
    }
    // The next step reports it, as it does any other rollback.
    if Rejection::find(&cx.host).is_ok_and(|it| it.is_some_and(|it| it.config == plan.to)) {
        return SyncError::Transient {
            why: format!("{} was rolled back", plan.to),
            retry_after: None,
        };
    }
    let reason = format!(
        "updating to {}: {error}; it will be tried again, so remove the cause or withdraw the config",
        plan.to
    );
    cx.metrics.values().pivot_errors += u64::from(plan.os_work.is_some());
    // Stop watching, or each attempt's own writes would trigger the next.
    if let Err(error) = guard.monitor.pause(&cx.host) {
        log::warn!("{error}");
    }
    cx.failed_to_apply = Some(cx.progress.target.clone());
    SyncError::degraded(reason)
}

/// The Go daemon has events only for restarts and reloads.
fn is_restart(command: &LiveCommand) -> bool {
    matches!(command, LiveCommand::Restart(_) | LiveCommand::Start(_) | LiveCommand::Stop(_))
}

fn emit_outcome(cx: &Context, plan: &Plan, outcome: &UpdateReport, reboots: bool) {
    for command in &outcome.ran {
        let event = if is_restart(command) { "ServiceRestart" } else { "ServiceReload" };
        cx.cluster.emit_event(event, &format!("{command}, for {}", plan.to));
    }
    log_skipped(outcome);
    emit_os_staged(cx, plan);
    if !reboots {
        cx.cluster.emit_event("SkipReboot", &format!("{} needs no reboot", plan.to));
    }
}

fn summary(plan: &Plan, is_forced: bool) -> String {
    let needs = if is_forced { "reboot (forced)" } else { plan.disruption.needs.level.name() };
    let from = plan.from.as_deref().unwrap_or("no config");
    let os = plan.os.iter().map(|change| format!("change {}", change.field));
    let words = |change: String| Vec::from_iter(change.split_whitespace()).join(" ");
    let changes = os.chain(plan.changes.iter().map(|change| words(change.to_string())));
    let mut prefix = truncate_list(changes, MAX_LISTED_CHANGES);
    prefix.insert(0, format!("from {from} to {}, disruption: {needs}", plan.to));
    prefix.join("; ")
}
