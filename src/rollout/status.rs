//! What a pool's status says of its nodes.

use super::member::{Member, NodeStatus};
use super::pool::{MAX_LISTED, Rollout};
use crate::api::node::annotation;
use crate::api::pool::{CLOSED, RENDER_FAILED, Status, UPDATE_REFUSED, condition};
use crate::base::text::truncate_list;
use crate::kube::conditions::AS_EXPECTED;
use crate::schedule::Window;

const PAUSED: &str = "Paused";

impl Rollout<'_> {
    /// Updates `status`, which already holds the render conditions. `refusal` is the API server's
    /// error, if it refused the patch that starts a node's update.
    pub fn status(&self, mut status: Status, refusal: Option<&str>) -> Status {
        let count = |test: fn(&Member<'_>) -> bool| self.members.count(test);
        status.observed_generation = self.pool.metadata.generation;
        status.machine_count = count(|_| true);
        status.updated_machine_count = count(|it| it.node_status() == NodeStatus::Updated);
        status.ready_machine_count =
            count(|it| it.node_status() == NodeStatus::Updated && it.is_healthy());
        status.unavailable_machine_count = count(|it| it.is_unavailable());
        status.degraded_machine_count = count(|it| it.is_degraded());

        let (target, is_finished) = (self.pool.target(), self.is_finished());
        if is_finished {
            status.configuration.clone_from(&self.pool.spec.configuration);
        }
        let progress = match self.pool.spec.paused {
            _ if is_finished => "AllNodesUpdated",
            _ if target.is_empty() => "NotRendered",
            true => PAUSED,
            false if self.is_outside_window() && self.members.out.is_empty() => "WaitingForWindow",
            false => "RollingOut",
        };
        let conditions = &mut status.conditions;
        if self.pool.is_new() && !(is_finished && status.machine_count > 0) {
            conditions.set(condition::NEW, true, "NoRolloutYet", "");
        } else {
            conditions.remove(condition::NEW);
        }
        let updated = format!("All nodes are updated with MachineConfig {target}");
        conditions.set(
            condition::UPDATED,
            is_finished,
            progress,
            if is_finished { &updated } else { "" },
        );
        let (is_updating, updating) = match self.pool.spec.paused {
            _ if is_finished || target.is_empty() => (false, String::new()),
            true => (false, format!("Pool is paused; will not update to MachineConfig {target}")),
            false => (true, format!("All nodes are updating to MachineConfig {target}")),
        };
        conditions.set(condition::UPDATING, is_updating, progress, &updating);

        let reports = self.members.out.iter().filter(|it| it.is_degraded()).filter_map(|member| {
            let reason = member.node.annotation(annotation::REASON)?;
            Some(format!("Node {} is reporting: {reason:?}", member.name()))
        });
        // The Go controller's reason is a sentence too.
        let degraded = status.degraded_machine_count;
        let reason = format!("{degraded} nodes are reporting degraded status on sync");
        let message = truncate_list(reports, MAX_LISTED).join(", ");
        conditions.flag(condition::NODE_DEGRADED, &reason, (degraded > 0).then_some(&message));
        let causes = [condition::NODE_DEGRADED, condition::RENDER_DEGRADED];
        let cause = causes.into_iter().find(|cause| conditions.is_true(cause));
        conditions.set(condition::DEGRADED, cause.is_some(), cause.unwrap_or(AS_EXPECTED), "");

        // These three follow kstatus, which Flux and other tools go by. At most one is true.
        let render_failure = conditions.if_true(condition::RENDER_DEGRADED);
        let stall = (render_failure.map(|it| (RENDER_FAILED, it.message.clone())))
            .or_else(|| self.stall_with_reason())
            .or_else(|| Some((UPDATE_REFUSED, refusal.filter(|_| !is_finished)?.into())));
        let (reason, message) = match &stall {
            Some((reason, message)) => (*reason, message),
            None => (progress, if is_finished { &updated } else { &updating }),
        };
        let is_reconciling = stall.is_none() && !is_finished && progress != PAUSED;
        conditions.set(condition::READY, stall.is_none() && is_finished, reason, message);
        conditions.set(condition::RECONCILING, is_reconciling, reason, "");
        conditions.flag(condition::STALLED, reason, stall.is_some().then_some(message));

        let conflicts = truncate_list(self.conflicts.iter().cloned(), MAX_LISTED).join("; ");
        let conflicts = Some(&*conflicts).filter(|it| !it.is_empty());
        conditions.flag(condition::NODE_CONFLICT, "SeveralPoolsMatch", conflicts);
        match &self.window {
            None => conditions.remove(condition::WINDOW_OPEN),
            Some(window) => {
                let reason = match window {
                    Window::Open(_) => "Open",
                    Window::Closed(_) => CLOSED,
                    Window::Unreadable(_) => "Unreadable",
                };
                let is_open = matches!(window, Window::Open(_));
                conditions.set(condition::WINDOW_OPEN, is_open, reason, &window.to_string());
            }
        }
        status
    }
}
