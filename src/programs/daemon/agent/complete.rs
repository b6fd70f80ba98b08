//! The end of an update, which is also the steady state: uncordon, and say `Done`.

use std::time::{Duration, Instant};

use super::cluster::{desired_by, with_state};
use super::progress::Phase;
use super::sync_result::{Requeue, SyncError, SyncResult};
use super::{Agent, cordon};
use crate::api::node::{Node, Patch, State, UPDATE_TAINT, annotation};
use crate::lifecycle::cluster::DesiredCache;
use crate::lifecycle::record::Record;
use crate::plan::CurrentState;

/// How long the controller has to uncordon the node before we do.
const UNCORDON_TIMEOUT: Duration = Duration::from_secs(10 * 60);

impl Agent {
    pub(super) fn complete(&mut self, current_state: &CurrentState) -> SyncResult {
        (self.draining, self.failed_to_apply) = (None, None);
        self.metrics.values().has_drain_timed_out = false;
        let Some(drift) = self.validate(current_state)? else { return Ok(Requeue::NOW) };
        if let Some(next) = self.await_uncordon()? {
            return Ok(next);
        }

        let (target, before) = (self.progress.target.clone(), self.cluster.node.clone());
        let is_arriving = self.progress.phase != Phase::Idle
            || before.annotation(annotation::CURRENT_CONFIG) != Some(&target.config);
        if is_arriving {
            self.remove_taint()?;
        }
        let rejected = self.rejected.as_ref();
        let failure = rejected.map(|it| &it.reason).or(self.certificates.failure.as_ref()).cloned();
        let desired = rejected.map_or(&target, |rejected| &rejected.target).clone();
        let state = if failure.is_some() { State::Degraded } else { State::Done };
        let is_once = self.is_once();
        let is_wanted = |node: &Node| is_once || desired_by(node).as_ref() == Some(&desired);
        // One patch, so the node is never Done and still cordoned.
        self.cluster.amend(|node| {
            if !is_wanted(node) {
                return Patch::default();
            }
            let mut patch = with_state(
                cordon::lift(node, &target.config),
                state,
                failure.as_deref().unwrap_or_default(),
            )
            .set(annotation::CURRENT_CONFIG, &target.config)
            .set_or_remove(annotation::CURRENT_IMAGE, target.image.as_deref())
            .set_or_remove(annotation::ROLLED_BACK, rejected.map(|it| &*it.target.config));
            if node.annotation(annotation::DESIRED_IMAGE).is_none() {
                patch = patch.set_or_remove(annotation::DESIRED_IMAGE, None).conditional();
            }
            patch
        })?;
        if !is_wanted(&self.cluster.node) {
            return Ok(Requeue::NOW);
        }

        if cordon::is_ours(&before) {
            self.cluster
                .emit_event("Uncordon", &format!("the node is at {target}, and is uncordoned"));
        }
        if std::mem::take(&mut self.progress.has_pending_record) {
            self.record_pending(&target.config, false)?;
        }
        self.progress.completed();
        self.save()?;
        if self.rejected.is_none() {
            DesiredCache::remove(&self.host)?;
        }
        let must_check_again = self.start_guarding(current_state, &drift)?;
        if let Some(reason) = failure {
            return Err(SyncError::degraded(reason));
        }
        if is_arriving || before.state() != State::Done {
            self.cluster.emit_event("NodeDone", &format!("the node is at {target}"));
        }
        self.metrics.values().reached(&target.config);
        self.set_status(format!("at {target}"));
        Ok(if must_check_again && !is_once { Requeue::NOW } else { Requeue::Finished })
    }

    fn await_uncordon(&mut self) -> SyncResult<Option<Requeue>> {
        let config = self.progress.target.config.clone();
        self.cluster.amend(|node| cordon::request_uncordon(node, &config))?;
        if cordon::awaits_uncordon(&self.cluster.node) {
            let waited = self.uncordon_requested.get_or_insert_with(Instant::now).elapsed();
            if let Some(left) = UNCORDON_TIMEOUT.min(self.args.drain_timeout).checked_sub(waited) {
                self.report_working("")?;
                self.save()?;
                self.set_status("waiting for the controller to uncordon the node".into());
                return Ok(Some(Requeue::After(left)));
            }
            self.cluster.warn(
                "FailedToUncordon",
                "the controller has not answered, so the daemon uncordons the node",
            );
        }
        self.uncordon_requested = None;
        Ok(None)
    }

    /// A kubelet may not change its own taints, and then the controller removes this one.
    fn remove_taint(&mut self) -> SyncResult<()> {
        match self.cluster.amend(|node| Patch::default().without_taint(node, UPDATE_TAINT)) {
            Err(error) if error.is_forbidden() => log::info!("leaving the taint to the controller"),
            other => other?,
        }
        Ok(())
    }
}
