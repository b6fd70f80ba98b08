//! A node's state relative to its pool's target.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::api::node::{Expected, HEALTH, Node, State, annotation};
use crate::kube::conditions::Condition;

/// An update that takes longer than this is reported as stuck.
const MAX_UPDATE: SignedDuration = SignedDuration::from_mins(30);
/// A node that is NotReady or short of disk or network often recovers within this time.
const RECOVERY_TIME: SignedDuration = SignedDuration::from_mins(5);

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

fn time(text: Option<&str>) -> Option<Timestamp> {
    text?.parse().ok()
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
    pub fn has_rejected_target(&self) -> bool {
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
        let cordon = self.node.spec.unschedulable.then_some("is cordoned");
        self.failing_condition().map(|(_, problem)| problem).or(cordon)
    }

    fn failing_condition(&self) -> Option<(&'a Condition, &'static str)> {
        HEALTH.into_iter().find_map(|Expected { kind, status, problem }| {
            Some((self.node.condition(kind).filter(|found| found.status != status)?, problem))
        })
    }

    /// As `trouble`, but only if it is unlikely to pass unless a person acts.
    pub(super) fn lasting_trouble(&self) -> Option<String> {
        let node = self.node;
        let is_delayed = [annotation::REASON, annotation::DRAIN_OBSTACLE]
            .iter()
            .any(|key| node.annotation(key).is_some());
        let may_pass = if self.is_degraded() || node.annotation(annotation::HOLD).is_some() {
            false
        } else if self.is_busy() && (is_delayed || !self.is_not_ready()) {
            self.overdue_since().is_none()
        } else {
            self.failing_condition().is_some_and(|(condition, _)| {
                let since = time(condition.last_transition_time.as_deref());
                since.is_some_and(|since| self.now.duration_since(since) < RECOVERY_TIME)
            })
        };
        self.trouble().filter(|_| !may_pass)
    }

    /// When the node was given its turn, if its update has taken too long.
    fn overdue_since(&self) -> Option<Timestamp> {
        time(self.node.annotation(annotation::TURN))
            .filter(|turn| self.now.duration_since(*turn) > MAX_UPDATE)
    }

    /// What is in the node's way, as a phrase to follow its name.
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
        let turn = time(node.annotation(annotation::TURN));
        let since = time(node.condition("Ready").and_then(|it| it.last_transition_time.as_deref()));
        // NotReady is taken for a reboot if the node is cordoned, and it began during the update.
        let is_rebooting = node.spec.unschedulable
            && since.map(Timestamp::as_second) >= turn.map(Timestamp::as_second);
        if self.is_not_ready() && !is_rebooting {
            return self.health_problem().map(String::from);
        }
        let overdue = self.overdue_since()?;
        Some(match node.annotation(annotation::STATE) {
            Some(_) => format!("has been updating since {overdue:.0}"),
            None => format!("has had no answer from a daemon since {overdue:.0}"),
        })
    }
}
