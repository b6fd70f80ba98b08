//! The end of an update, which is also the steady state: uncordon, and say `Done`.

use std::time::{Duration, Instant};

use super::cluster::{desired_by, with_state};
use super::context::Context;
use super::cordon;
use super::progress::Phase;
use super::sync_result::{Requeue, SyncError, SyncResult};
use super::validate::DriftGuard;
use crate::api::node::{Node, Patch, State, UPDATE_TAINT, annotation};
use crate::lifecycle::cluster::DesiredCache;
use crate::lifecycle::record::Record;
use crate::plan::CurrentState;

/// How long the controller has to uncordon the node before we do.
const UNCORDON_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct Completion {
    uncordon_requested: Option<Instant>,
}

impl Completion {
    /// With a `certificate_failure` the node is `Degraded`, and not `Done`.
    pub fn complete(
        &mut self,
        cx: &mut Context,
        guard: &mut DriftGuard,
        current_state: &CurrentState,
        certificate_failure: Option<&String>,
    ) -> SyncResult {
        cx.failed_to_apply = None;
        cx.metrics.values().has_drain_timed_out = false;
        let Some(drift) = guard.validate(cx, current_state)? else { return Ok(Requeue::NOW) };
        if let Some(next) = self.await_uncordon(cx)? {
            return Ok(next);
        }

        let (target, before) = (cx.progress.target.clone(), cx.cluster.node.clone());
        let was_updated = cx.progress.phase != Phase::Idle
            || before.annotation(annotation::CURRENT_CONFIG) != Some(&target.config);
        if was_updated {
            remove_taint(cx)?;
        }
        let rejected = cx.rejected.as_ref();
        let failure = rejected.map(|it| &it.reason).or(certificate_failure).cloned();
        let desired = rejected.map_or(&target, |rejected| &rejected.target).clone();
        let state = if failure.is_some() { State::Degraded } else { State::Done };
        let is_once = cx.is_once();
        let is_wanted = |node: &Node| is_once || desired_by(node).as_ref() == Some(&desired);
        // One patch, so the node is never Done and still cordoned.
        cx.cluster.amend(|node| {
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
        if !is_wanted(&cx.cluster.node) {
            return Ok(Requeue::NOW);
        }

        if cordon::is_ours(&before) {
            cx.cluster
                .emit_event("Uncordon", &format!("the node is at {target}, and is uncordoned"));
        }
        if std::mem::take(&mut cx.progress.has_pending_record) {
            cx.record_pending(&target.config, false)?;
        }
        cx.progress.completed();
        cx.save()?;
        if cx.rejected.is_none() {
            DesiredCache::remove(&cx.host)?;
        }
        let must_check_again = guard.start_guarding(cx, current_state, &drift)?;
        if let Some(reason) = failure {
            return Err(SyncError::degraded(reason));
        }
        if was_updated || before.state() != State::Done {
            cx.cluster.emit_event("NodeDone", &format!("the node is at {target}"));
        }
        cx.metrics.values().reached(&target.config);
        cx.set_status(format!("at {target}"));
        Ok(if must_check_again && !is_once { Requeue::NOW } else { Requeue::Finished })
    }

    fn await_uncordon(&mut self, cx: &mut Context) -> SyncResult<Option<Requeue>> {
        let config = cx.progress.target.config.clone();
        cx.cluster.amend(|node| cordon::request_uncordon(node, &config))?;
        if cordon::awaits_uncordon(&cx.cluster.node) {
            let waited = self.uncordon_requested.get_or_insert_with(Instant::now).elapsed();
            if let Some(left) = UNCORDON_TIMEOUT.min(cx.args.drain_timeout).checked_sub(waited) {
                cx.report_working("")?;
                cx.save()?;
                cx.set_status("waiting for the controller to uncordon the node".into());
                return Ok(Some(Requeue::After(left)));
            }
            cx.cluster.warn(
                "FailedToUncordon",
                "the controller has not answered, so the daemon uncordons the node",
            );
        }
        self.uncordon_requested = None;
        Ok(None)
    }
}

/// A kubelet may not change its own taints, and then the controller removes this one.
fn remove_taint(cx: &mut Context) -> SyncResult<()> {
    match cx.cluster.amend(|node| Patch::default().without_taint(node, UPDATE_TAINT)) {
        Err(error) if error.is_forbidden() => log::info!("leaving the taint to the controller"),
        other => other?,
    }
    Ok(())
}
