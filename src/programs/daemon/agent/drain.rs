//! Getting the node cordoned and drained, by ourselves or through the controller.

use std::time::Duration;

use super::progress::{Phase, Target};
use super::sync_result::{Requeue, SyncResult};
use super::{Agent, cordon};
use crate::api::node::State;
use crate::base::text::truncate_list;
use crate::kube::drain::{Drain, PendingPod};
use crate::programs::daemon::args::Drainer;
use crate::sys::now;

const PASS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Draining {
    target: Target,
    drainer: Drainer,
    pods: Drain,
    /// In seconds since 1970.
    since: u64,
    is_done: bool,
    /// Whether the controller has been asked.
    has_asked: bool,
    /// At the end of the last pass. If somebody lifts the cordon, pods come back.
    was_cordoned: bool,
    /// The pods whose obstacles have had an event.
    blocked: Vec<String>,
    is_overdue: bool,
}

/// What a drain is waiting for.
struct Delay {
    message: String,
    is_blocked: bool,
}

impl Agent {
    fn drain_for_target(&self) -> Option<&Draining> {
        self.draining.as_ref().filter(|draining| draining.target == self.progress.target)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drain_for_target().is_some_and(|draining| !draining.is_done)
    }

    pub(super) fn is_drained(&self) -> bool {
        let is_cordoned = self.cluster.node.spec.unschedulable;
        self.drain_for_target()
            .is_some_and(|draining| draining.is_done && (is_cordoned || !draining.was_cordoned))
    }

    pub(super) fn begin_drain(&mut self) -> SyncResult<()> {
        let is_done = self.cluster.is_single_node() || self.is_bootstrap_pivot();
        let since = match self.progress.phase {
            Phase::Draining { since } => since,
            _ => {
                let message = match is_done {
                    true if self.is_bootstrap_pivot() => {
                        "the drain is skipped, as the host is new".into()
                    }
                    true => "the drain is skipped, as the cluster has one node".into(),
                    false => format!("draining the node for {}", self.progress.target),
                };
                self.cluster.emit_event("Drain", &message);
                now()
            }
        };
        self.progress.phase = Phase::Draining { since };
        self.save()?;
        if !self.is_overdue(since) {
            self.report_working("")?;
        }
        self.draining = Some(Draining {
            target: self.progress.target.clone(),
            drainer: self.args.drainer,
            pods: Drain::default(),
            since,
            is_done,
            has_asked: false,
            was_cordoned: false,
            blocked: Vec::new(),
            is_overdue: false,
        });
        Ok(())
    }

    /// Makes one pass. Returns when to make the next, unless the node is drained.
    pub(super) fn drain(&mut self) -> SyncResult<Option<Requeue>> {
        let Some(mut draining) = self.draining.take() else { return Ok(None) };
        let outcome = self.pass(&mut draining).and_then(|delay| match delay {
            Some(delay) => self
                .report_delay(&mut draining, &delay)
                .map(|()| Some(Requeue::After(PASS_INTERVAL))),
            None => {
                draining.is_done = true;
                self.metrics.values().has_drain_timed_out = false;
                self.report_working("").map(|()| None)
            }
        });
        draining.was_cordoned = self.cluster.node.spec.unschedulable;
        self.draining = Some(draining);
        outcome
    }

    fn pass(&mut self, draining: &mut Draining) -> SyncResult<Option<Delay>> {
        let was_ours = cordon::is_ours(&self.cluster.node);
        if !self.cluster.node.spec.unschedulable {
            draining.pods = Drain::default();
        }
        match draining.drainer {
            Drainer::Daemon => self.cluster.amend(cordon::place)?,
            Drainer::Controller => {
                let (config, is_fresh) = (&draining.target.config, !draining.has_asked);
                self.cluster.amend(|node| cordon::request_drain(node, config, is_fresh))?;
                draining.has_asked = true;
            }
        }
        if !was_ours && cordon::is_ours(&self.cluster.node) {
            self.cluster
                .emit_event("Cordon", &format!("cordoning the node for {}", draining.target));
        }
        if draining.drainer == Drainer::Controller {
            let message = "the controller has not answered the request to drain".into();
            let is_waiting = !cordon::is_drained_by_controller(&self.cluster.node);
            return Ok(is_waiting.then_some(Delay { message, is_blocked: false }));
        }

        let pending_pods = match draining.pods.pass(&self.cluster.client, &self.cluster.name) {
            Err(error) if error.is_forbidden() => {
                log::warn!("leaving the drain to the controller: {error}");
                draining.drainer = Drainer::Controller;
                return self.pass(draining);
            }
            other => other?,
        };
        let blocked = pending_pods.iter().filter(|pending_pod| pending_pod.obstacle.is_some());
        for pending_pod in blocked.clone() {
            if !draining.blocked.contains(&pending_pod.pod) {
                self.cluster.warn("DrainBlocked", &pending_pod.to_string());
                draining.blocked.push(pending_pod.pod.clone());
            }
        }
        let is_blocked = blocked.count() > 0;
        let message = truncate_list(pending_pods.iter().map(PendingPod::to_string), 3).join("; ");
        Ok((!pending_pods.is_empty()).then_some(Delay { message, is_blocked }))
    }

    fn is_overdue(&self, since: u64) -> bool {
        now().saturating_sub(since) > self.args.drain_timeout.as_secs()
    }

    fn report_delay(
        &mut self,
        draining: &mut Draining,
        Delay { message, is_blocked }: &Delay,
    ) -> SyncResult<()> {
        let mut line = format!("draining for {}: {message}", draining.target);
        if self.is_overdue(draining.since) {
            line = format!(
                "failed to drain the node for {} in time: {message}; the drain goes on, so remove the obstacle or withdraw the config",
                draining.target
            );
            if !std::mem::replace(&mut draining.is_overdue, true) {
                self.cluster.warn("FailedToDrain", &line);
                self.metrics.values().has_drain_timed_out = true;
            }
            self.cluster.report(State::Degraded, &line)?;
        } else {
            self.report_working(if *is_blocked { &line } else { "" })?;
        }
        self.set_status(line);
        Ok(())
    }
}
