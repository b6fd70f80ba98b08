//! Checking the disk against the current config, and what comes of drift.

use std::collections::BTreeSet;

use super::context::Context;
use super::monitor::Monitor;
use super::progress::owes_reboot;
use super::repair::{Repairs, repair};
use super::sync_result::{SyncError, SyncResult};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::lifecycle::Unfinished;
use crate::plan::{Change, CurrentState, Drift, Options, Plan};
use crate::sys::now;

pub struct DriftGuard {
    pub monitor: Monitor,
    repairs: Repairs,
    /// The host has been found without drift, and has been watched since.
    is_guarding: bool,
    /// The units that have been reported for disabling themselves.
    self_disabled: BTreeSet<String>,
}

impl DriftGuard {
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor,
            repairs: Repairs::default(),
            is_guarding: false,
            self_disabled: BTreeSet::new(),
        }
    }

    /// Returns what was checked, or nothing if it has changed the host and must start again.
    pub fn validate(
        &mut self,
        cx: &mut Context,
        current_state: &CurrentState,
    ) -> SyncResult<Option<Drift>> {
        let mut drift = cx.host.planner(current_state).drift()?;
        if drift.is_a_move_of_keys() {
            log::info!("moving the SSH keys to the file that this version of the OS reads");
            repair(cx, &Options::default())?;
            return Ok(None);
        }
        drop_tolerated(cx, &mut drift);
        if drift.count() > 0 {
            if let Some(unfinished) = Unfinished::find(&cx.host)? {
                return Err(Error::Busy(unfinished.to_string()).into());
            }
            if self.repairs.attempt(cx, &drift)? {
                return Ok(None);
            }
            let is_new = self.is_guarding;
            let event = if is_new { "ConfigDriftDetected" } else { "OnDiskStateValidationFailed" };
            return Err(self.drifted(cx, event, current_state, &drift));
        }
        for unit in &drift.self_disabled {
            if self.self_disabled.insert(unit.clone()) {
                cx.cluster.emit_event(
                    "UnitDisabledItself",
                    &format!("{unit} has disabled itself, and stays disabled"),
                );
            }
        }
        (cx.metrics.values().drift_time, self.repairs.given_up) = (None, None);
        Ok(Some(drift))
    }

    /// An update would overwrite drift, which somebody may have meant.
    pub fn check_before_update(
        &mut self,
        cx: &mut Context,
        current_state: &CurrentState,
        mut drift: Drift,
        plan: &Plan,
    ) -> SyncResult<()> {
        // The host has never been seen with that OS, so nobody has taken it away.
        if cx.progress.is_new_host
            || owes_reboot(current_state)
            || current_state.os_update.is_some()
        {
            drift.os.clear();
        }
        if drift.is_a_move_of_keys() {
            return Ok(());
        }
        drop_tolerated(cx, &mut drift);
        drift.drop_superseded(plan, &*cx.host);
        // The update puts those right too.
        if self.repairs.is_on(cx) {
            drift.changes.clear();
        }
        match drift.count() {
            0 => Ok(()),
            _ => Err(self.drifted(cx, "PreflightConfigDriftCheckFailed", current_state, &drift)),
        }
    }

    fn drifted(
        &mut self,
        cx: &mut Context,
        event: &'static str,
        current_state: &CurrentState,
        drift: &Drift,
    ) -> SyncError {
        let reason = format!(
            "unexpected on-disk state validating against {}: {drift}; put it back, run `mcdctl repair`, or create {}",
            current_state.config.as_ref().map_or("", |config| &config.name),
            paths::FORCE_FILE
        );
        let first =
            cx.rejected.as_ref().map(|it| &it.reason).into_iter().chain(&self.repairs.given_up);
        let reason = Vec::from_iter(first.cloned().chain([reason])).join("; ");
        cx.cluster.warn_once(event, &reason);
        cx.metrics.values().drift_time.get_or_insert_with(now);
        // Watch the drifted paths, so that a fix is noticed before the next retry.
        if let Err(error) =
            self.monitor.follow(&cx.host, current_state, drift).and_then(|_| cx.save())
        {
            log::warn!("{error}");
        }
        SyncError::degraded(reason)
    }

    /// Returns whether a change could have slipped in before the watch began.
    pub fn start_guarding(
        &mut self,
        cx: &Context,
        current_state: &CurrentState,
        checked: &Drift,
    ) -> Result<bool> {
        let is_new = self.monitor.follow(&cx.host, current_state, checked)?;
        if !std::mem::replace(&mut self.is_guarding, true) {
            let message = format!("watching for drift from {}", cx.progress.target.config);
            cx.cluster.emit_event("ConfigDriftMonitorStarted", &message);
        }
        Ok(is_new)
    }

    pub fn stop_guarding(&mut self, cx: &Context) {
        if std::mem::take(&mut self.is_guarding) {
            cx.cluster.emit_event(
                "ConfigDriftMonitorStopped",
                "not checking for drift during the update",
            );
        }
    }
}

/// Drops the cluster's files, and differences that were there when we took over the host.
fn drop_tolerated(cx: &mut Context, drift: &mut Drift) {
    drift.changes.retain(|change| !paths::CLUSTER_FILES.iter().any(|path| *change.path == **path));
    if let Some(takeover) = &mut cx.progress.takeover {
        // Once a path has been put right, it is held to the config as any other is.
        takeover.tolerated.retain(|path| drift.changes.iter().any(|change| *change.path == **path));
        let is_tolerated = |change: &Change| {
            !change.is_checked_by_go() && takeover.tolerated.contains(&*change.path)
        };
        drift.changes.retain(|change| !is_tolerated(change));
    }
}
