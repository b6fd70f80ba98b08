//! A node's state relative to its pool's target.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::api::node::{Node, State, annotation};

/// An update that takes longer than this is reported as stuck.
const MAX_UPDATE: SignedDuration = SignedDuration::from_mins(30);

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub node: &'a Node,
    target: &'a str,
    now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    Updated,
    Updating,
    Waiting,
}

impl<'a> Member<'a> {
    pub(super) fn new(node: &'a Node, target: &'a str, now: Timestamp) -> Self {
        Self { node, target, now }
    }

    pub fn name(&self) -> &'a str {
        &self.node.metadata.name
    }

    pub fn current(&self) -> Option<&'a str> {
        self.node.annotation(annotation::CURRENT_CONFIG)
    }

    pub fn desired(&self) -> Option<&'a str> {
        self.node.annotation(annotation::DESIRED_CONFIG)
    }

    pub fn node_status(&self) -> NodeStatus {
        match (self.is_waiting(), self.is_done()) {
            (true, _) => NodeStatus::Waiting,
            (false, true) => NodeStatus::Updated,
            (false, false) => NodeStatus::Updating,
        }
    }

    /// Whether the node has yet to be assigned the pool's target.
    pub fn is_waiting(&self) -> bool {
        self.desired() != Some(self.target)
    }

    /// Whether the node has a desired config that differs from its current one.
    pub fn is_in_transit(&self) -> bool {
        self.desired().is_some() && self.desired() != self.current()
    }

    fn is_done(&self) -> bool {
        let node = self.node;
        self.desired().is_some()
            && !self.is_in_transit()
            && node.annotation(annotation::STATE) == Some(State::Done.name())
            && node.annotation(annotation::DESIRED_IMAGE)
                == node.annotation(annotation::CURRENT_IMAGE)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.desired().is_some() && !self.is_done()
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.desired().is_some()
            && matches!(self.node.state(), State::Degraded | State::Unreconcilable)
    }

    /// Whether the target has failed the health gate here.
    pub(super) fn has_rejected_target(&self) -> bool {
        self.node_status() == NodeStatus::Updating
            && self.node.annotation(annotation::ROLLED_BACK) == Some(self.target)
    }

    /// Whether assigning the target to this node causes no additional unavailability.
    pub(super) fn is_out_anyway(&self) -> bool {
        let is_back_in_service =
            self.node.annotation(annotation::ROLLED_BACK).is_some() && self.is_healthy();
        let stays = self.current() == Some(self.target);
        self.is_not_ready() || (self.is_in_transit() && (stays || !is_back_in_service))
    }

    /// Whether an update has taken it out of service already.
    pub fn is_disrupted(&self) -> bool {
        self.node.spec.unschedulable
            && (self.is_in_transit() || self.node.annotation(annotation::CORDON).is_some())
    }

    pub(super) fn is_not_ready(&self) -> bool {
        self.node.condition("Ready").is_some_and(|ready| ready.status != "True")
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.health_problem().is_none()
    }

    /// Whether it counts against `maxUnavailable`. A node that has yet to be adopted does not, or
    /// none could be. One that is failing does, so that it can be given another config at any time.
    pub(super) fn is_out_of_service(&self) -> bool {
        !self.is_healthy() || self.is_busy()
    }

    /// Whether the node counts towards the pool's `unavailableMachineCount`.
    pub(super) fn is_unavailable(&self) -> bool {
        let is_failing = self.is_in_transit() && self.is_degraded();
        !self.is_healthy() || !(self.is_done() || is_failing)
    }

    fn health_problem(&self) -> Option<&'static str> {
        let has = |kind| self.node.condition(kind).is_some_and(|found| found.status != "False");
        let ailments = [
            (self.is_not_ready(), "is NotReady"),
            (has("DiskPressure"), "has DiskPressure"),
            (has("NetworkUnavailable"), "has NetworkUnavailable"),
            (self.node.spec.unschedulable, "is cordoned"),
        ];
        ailments.into_iter().find_map(|(applies, health_problem)| applies.then_some(health_problem))
    }

    /// Why the node is stuck, as a phrase to follow its name.
    pub fn trouble(&self) -> Option<String> {
        let (node, reason) = (self.node, self.node.annotation(annotation::REASON));
        if self.is_degraded() {
            return Some(format!("is {}: {}", node.state().name(), reason.unwrap_or("no reason")));
        }
        if !self.is_busy() {
            return self.health_problem().map(String::from);
        }
        if let Some(why) = node
            .annotation(annotation::HOLD)
            .or(reason)
            .or(node.annotation(annotation::DRAIN_OBSTACLE))
        {
            return Some(format!("is held up: {why}"));
        }
        let time = |text: Option<&str>| text?.parse::<Timestamp>().ok();
        let turn = time(node.annotation(annotation::TURN));
        let since = time(node.condition("Ready").and_then(|it| it.last_transition_time.as_deref()));
        // NotReady is taken for a reboot if the node is cordoned, and it began during the update.
        let is_rebooting = node.spec.unschedulable
            && since.map(Timestamp::as_second) >= turn.map(Timestamp::as_second);
        if self.is_not_ready() && !is_rebooting {
            return self.health_problem().map(String::from);
        }
        let is_overdue = |turn: &Timestamp| self.now.duration_since(*turn) > MAX_UPDATE;
        let overdue = turn.filter(is_overdue)?;
        Some(match node.annotation(annotation::STATE) {
            Some(_) => format!("has been updating since {overdue:.0}"),
            None => format!("has had no answer from a daemon since {overdue:.0}"),
        })
    }
}
