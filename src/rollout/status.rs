//! What a pool's status says of its nodes.

use super::member::{Member, NodeStatus};
use super::pool::{MAX_LISTED, Rollout};
use crate::api::node::annotation;
use crate::api::pool::{CLOSED, Status, condition};
use crate::base::text::truncate_list;
use crate::schedule::Window;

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
        let conditions = &mut status.conditions;
        let updated = format!("All nodes are updated with MachineConfig {target}");
        conditions.flag(condition::UPDATED, is_finished.then_some(&updated));
        let (is_updating, message) = match self.pool.spec.paused {
            _ if is_finished || target.is_empty() => (false, String::new()),
            true => (false, format!("Pool is paused; will not update to MachineConfig {target}")),
            false => (true, format!("All nodes are updating to MachineConfig {target}")),
        };
        conditions.set(condition::UPDATING, is_updating, "", &message);

        let reports = self.members.out.iter().filter(|it| it.is_degraded()).filter_map(|member| {
            let reason = member.node.annotation(annotation::REASON)?;
            Some(format!("Node {} is reporting: {reason:?}", member.name()))
        });
        let reason = match status.degraded_machine_count {
            0 => String::new(),
            count => format!("{count} nodes are reporting degraded status on sync"),
        };
        let message = truncate_list(reports, MAX_LISTED).join(", ");
        conditions.set(condition::NODE_DEGRADED, !reason.is_empty(), &reason, &message);
        let causes = [condition::NODE_DEGRADED, condition::RENDER_DEGRADED];
        let is_degraded = causes.iter().any(|cause| conditions.is_true(cause));
        conditions.set(condition::DEGRADED, is_degraded, "", "");

        conditions
            .flag(condition::STALLED, self.stall().as_deref().or(refusal.filter(|_| !is_finished)));
        let conflicts = truncate_list(self.conflicts.iter().cloned(), MAX_LISTED).join("; ");
        conditions.flag(condition::NODE_CONFLICT, Some(&*conflicts).filter(|it| !it.is_empty()));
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
