//! Checking the disk against the current config, and what comes of drift.

use std::path::Path;

use super::Agent;
use super::progress::owes_reboot;
use super::sync_result::{SyncError, SyncResult};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::lifecycle::Unfinished;
use crate::plan::{Change, CurrentState, Drift, Options, Plan};
use crate::sys::now;

impl Agent {
    /// Returns what was checked, or nothing if it has changed the host and must start again.
    pub(super) fn validate(&mut self, current_state: &CurrentState) -> SyncResult<Option<Drift>> {
        let mut drift = self.host.planner(current_state).drift()?;
        if drift.is_a_move_of_keys() {
            log::info!("moving the SSH keys to the file that this version of the OS reads");
            self.repair(&Options::default())?;
            return Ok(None);
        }
        self.excuse(&mut drift);
        if drift.count() > 0 {
            if let Some(unfinished) = Unfinished::find(&self.host)? {
                return Err(Error::Busy(unfinished.to_string()).into());
            }
            if self.repair_drift(&drift)? {
                return Ok(None);
            }
            let is_new = self.monitor.is_guarding;
            let event = if is_new { "ConfigDriftDetected" } else { "OnDiskStateValidationFailed" };
            return Err(self.drifted(event, current_state, &drift));
        }
        for unit in &drift.self_disabled {
            if self.monitor.self_disabled.insert(unit.clone()) {
                self.cluster.emit_event(
                    "UnitDisabledItself",
                    &format!("{unit} has disabled itself, and stays disabled"),
                );
            }
        }
        (self.metrics.values().drift_time, self.repairs.given_up) = (None, None);
        Ok(Some(drift))
    }

    /// An update would overwrite drift, which somebody may have meant.
    pub(super) fn check_before_update(
        &mut self,
        current_state: &CurrentState,
        mut drift: Drift,
        plan: &Plan,
    ) -> SyncResult<()> {
        // The host has never been seen with that OS, so nobody has taken it away.
        if self.progress.is_new_host
            || owes_reboot(current_state)
            || current_state.os_update.is_some()
        {
            drift.os.clear();
        }
        if drift.is_a_move_of_keys() {
            return Ok(());
        }
        self.excuse(&mut drift);
        drift.drop_superseded(plan, &*self.host);
        // The update puts those right too.
        if self.repairs_drift() {
            drift.changes.clear();
        }
        match drift.count() {
            0 => Ok(()),
            _ => Err(self.drifted("PreflightConfigDriftCheckFailed", current_state, &drift)),
        }
    }

    /// Drops what is not held against the node.
    fn excuse(&mut self, drift: &mut Drift) {
        drift.changes.retain(|change| {
            !paths::CLUSTER_FILES.iter().any(|path| change.path == Path::new(path))
        });
        if let Some(takeover) = &mut self.progress.takeover {
            // Once a path has been put right, it is held to the config as any other is.
            takeover
                .tolerated
                .retain(|path| drift.changes.iter().any(|change| change.path == *path));
            let is_tolerated = |change: &Change| {
                !change.is_checked_by_go() && takeover.tolerated.contains(&change.path)
            };
            drift.changes.retain(|change| !is_tolerated(change));
        }
    }

    fn drifted(
        &mut self,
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
            self.rejected.as_ref().map(|it| &it.reason).into_iter().chain(&self.repairs.given_up);
        let reason = Vec::from_iter(first.cloned().chain([reason])).join("; ");
        self.cluster.warn_once(event, &reason);
        self.metrics.values().drift_time.get_or_insert_with(now);
        // So that putting it back is noticed at once. Failing that, the next retry notices.
        if let Err(error) =
            self.monitor.follow(&self.host, current_state, drift).and_then(|_| self.save())
        {
            log::warn!("{error}");
        }
        SyncError::degraded(reason)
    }

    /// Returns whether a change could have slipped in before the watch began.
    pub(super) fn start_guarding(
        &mut self,
        current_state: &CurrentState,
        checked: &Drift,
    ) -> Result<bool> {
        let is_new = self.monitor.follow(&self.host, current_state, checked)?;
        if !std::mem::replace(&mut self.monitor.is_guarding, true) {
            let message = format!("watching for drift from {}", self.progress.target.config);
            self.cluster.emit_event("ConfigDriftMonitorStarted", &message);
        }
        Ok(is_new)
    }

    pub(super) fn stop_guarding(&mut self) {
        if std::mem::take(&mut self.monitor.is_guarding) {
            self.cluster.emit_event(
                "ConfigDriftMonitorStopped",
                "not checking for drift during the update",
            );
        }
    }
}
