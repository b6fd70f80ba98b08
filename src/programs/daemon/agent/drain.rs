//! Getting the node cordoned and drained, by ourselves or through the controller.

use std::time::Duration;

use super::context::Context;
use super::cordon;
use super::progress::{Phase, Target};
use super::sync_result::{Requeue, SyncResult};
use crate::api::node::State;
use crate::base::text::truncate_list;
use crate::kube::drain::{Drain, PendingPod};
use crate::programs::daemon::args::Drainer;
use crate::sys::now;

const PASS_INTERVAL: Duration = Duration::from_secs(1);

struct Draining {
    target: Target,
    drainer: Drainer,
    pods: Drain,
    /// In seconds since 1970.
    since: u64,
    is_done: bool,
    /// Whether the controller has been asked.
    has_asked: bool,
    /// Whether it was cordoned at the last pass. If somebody lifts the cordon, pods come back.
    was_cordoned: bool,
    /// The pods whose obstacles have had an event.
    blocked: Vec<String>,
    is_overdue: bool,
}

#[derive(Default)]
pub struct NodeDrain(Option<Draining>);

/// What a drain is waiting for.
struct Delay {
    message: String,
    is_blocked: bool,
}

impl NodeDrain {
    pub fn cancel(&mut self) {
        self.0 = None;
    }

    fn drain_for_target(&self, cx: &Context) -> Option<&Draining> {
        self.0.as_ref().filter(|draining| draining.target == cx.progress.target)
    }

    pub fn is_draining(&self, cx: &Context) -> bool {
        self.drain_for_target(cx).is_some_and(|draining| !draining.is_done)
    }

    pub fn is_drained(&self, cx: &Context) -> bool {
        let is_cordoned = cx.cluster.node.spec.unschedulable;
        self.drain_for_target(cx)
            .is_some_and(|draining| draining.is_done && (is_cordoned || !draining.was_cordoned))
    }

    pub fn begin(&mut self, cx: &mut Context) -> SyncResult<()> {
        let is_done = cx.cluster.is_single_node() || cx.is_bootstrap_pivot();
        let since = match cx.progress.phase {
            Phase::Draining { since } => since,
            _ => {
                let message = match is_done {
                    true if cx.is_bootstrap_pivot() => {
                        "the drain is skipped, as the host is new".into()
                    }
                    true => "the drain is skipped, as the cluster has one node".into(),
                    false => format!("draining the node for {}", cx.progress.target),
                };
                cx.cluster.emit_event("Drain", &message);
                now()
            }
        };
        cx.progress.phase = Phase::Draining { since };
        cx.save()?;
        if !is_overdue(cx, since) {
            cx.report_working("")?;
        }
        self.0 = Some(Draining {
            target: cx.progress.target.clone(),
            drainer: cx.args.drainer,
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
    pub fn advance(&mut self, cx: &mut Context) -> SyncResult<Option<Requeue>> {
        let Some(mut draining) = self.0.take() else { return Ok(None) };
        let outcome = pass(cx, &mut draining).and_then(|delay| match delay {
            Some(delay) => report_delay(cx, &mut draining, &delay)
                .map(|()| Some(Requeue::After(PASS_INTERVAL))),
            None => {
                draining.is_done = true;
                log::info!("drained the node for {}", draining.target);
                cx.metrics.values().has_drain_timed_out = false;
                cx.report_working("").map(|()| None)
            }
        });
        draining.was_cordoned = cx.cluster.node.spec.unschedulable;
        self.0 = Some(draining);
        outcome
    }
}

fn pass(cx: &mut Context, draining: &mut Draining) -> SyncResult<Option<Delay>> {
    let was_ours = cordon::is_ours(&cx.cluster.node);
    if !cx.cluster.node.spec.unschedulable {
        draining.pods = Drain::default();
    }
    match draining.drainer {
        Drainer::Daemon => cx.cluster.amend(cordon::place)?,
        Drainer::Controller => {
            let (config, is_fresh) = (&draining.target.config, !draining.has_asked);
            cx.cluster.amend(|node| cordon::request_drain(node, config, is_fresh))?;
            draining.has_asked = true;
        }
    }
    if !was_ours && cordon::is_ours(&cx.cluster.node) {
        cx.cluster.emit_event("Cordon", &format!("cordoning the node for {}", draining.target));
    }
    if draining.drainer == Drainer::Controller {
        let message = "the controller has not answered the request to drain".into();
        let is_waiting = !cordon::is_drained_by_controller(&cx.cluster.node);
        return Ok(is_waiting.then_some(Delay { message, is_blocked: false }));
    }

    let pending_pods = match draining.pods.pass(&cx.cluster.client, &cx.cluster.name) {
        Err(error) if error.is_forbidden() => {
            log::warn!("leaving the drain to the controller: {error}");
            draining.drainer = Drainer::Controller;
            return pass(cx, draining);
        }
        other => other?,
    };
    let blocked = pending_pods.iter().filter(|pending_pod| pending_pod.obstacle.is_some());
    for pending_pod in blocked.clone() {
        if !draining.blocked.contains(&pending_pod.pod) {
            cx.cluster.warn("DrainBlocked", &pending_pod.to_string());
            draining.blocked.push(pending_pod.pod.clone());
        }
    }
    let is_blocked = blocked.count() > 0;
    let message = truncate_list(pending_pods.iter().map(PendingPod::to_string), 3).join("; ");
    Ok((!pending_pods.is_empty()).then_some(Delay { message, is_blocked }))
}

fn is_overdue(cx: &Context, since: u64) -> bool {
    now().saturating_sub(since) > cx.args.drain_timeout.as_secs()
}

fn report_delay(
    cx: &mut Context,
    draining: &mut Draining,
    Delay { message, is_blocked }: &Delay,
) -> SyncResult<()> {
    let mut line = format!("draining for {}: {message}", draining.target);
    if is_overdue(cx, draining.since) {
        line = format!(
            "failed to drain the node for {} in time: {message}; the drain goes on, so remove the obstacle or withdraw the config",
            draining.target
        );
        if !std::mem::replace(&mut draining.is_overdue, true) {
            cx.cluster.warn("FailedToDrain", &line);
            cx.metrics.values().has_drain_timed_out = true;
        }
        cx.cluster.report(State::Degraded, &line)?;
    } else {
        cx.report_working(if *is_blocked { &line } else { "" })?;
    }
    cx.set_status(line);
    Ok(())
}
