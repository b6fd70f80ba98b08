//! Who owns a cordon, and the patches that place and lift one. The owner is an annotation that is
//! written by the same patch as the cordon, so a crash cannot leave one without the other.

use crate::api::node::annotation::{CORDON, DESIRED_DRAIN, LAST_APPLIED_DRAIN};
use crate::api::node::{Node, Patch};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Us,
    /// The controller, at our request.
    Controller,
    /// Whoever had cordoned the node before our update began.
    Other,
}

impl Owner {
    fn name(self) -> &'static str {
        match self {
            Self::Us => "daemon",
            Self::Controller => "controller",
            Self::Other => "other",
        }
    }

    fn recorded(node: &Node) -> Option<Self> {
        let all = [Self::Us, Self::Controller, Self::Other];
        all.into_iter().find(|owner| node.annotation(CORDON) == Some(owner.name()))
    }

    /// Who owns the cordon after `placer` has cordoned the node, or found it cordoned.
    fn after(placer: Self, node: &Node) -> Self {
        match Self::recorded(node) {
            Some(Self::Other) | None if node.spec.unschedulable => Self::Other,
            _ => placer,
        }
    }
}

fn has_request(node: &Node, verb: &str) -> bool {
    node.annotation(DESIRED_DRAIN).is_some_and(|request| request.starts_with(verb))
}

fn is_answered(node: &Node) -> bool {
    node.annotation(DESIRED_DRAIN) == node.annotation(LAST_APPLIED_DRAIN)
}

/// Takes over a cordon that came of a Go daemon's pending update or drain request.
pub fn inherit(node: &Node, has_pending: bool, new_owner: Owner) -> Patch {
    match Owner::recorded(node) {
        None if has_request(node, "drain-") => Patch::default().set(CORDON, new_owner.name()),
        None if has_pending && node.spec.unschedulable => {
            Patch::default().set(CORDON, Owner::Us.name())
        }
        _ => Patch::default(),
    }
}

pub fn place(node: &Node) -> Patch {
    let patch =
        Patch::default().unschedulable(true).set(CORDON, Owner::after(Owner::Us, node).name());
    if has_request(node, "uncordon-") {
        // A request to uncordon that is still open would lift this cordon.
        return patch.set_or_remove(LAST_APPLIED_DRAIN, node.annotation(DESIRED_DRAIN));
    }
    patch
}

/// A fresh request does not trust an earlier answer if the node has been uncordoned since.
pub fn request_drain(node: &Node, config: &str, is_fresh: bool) -> Patch {
    let request = format!("drain-{config}");
    let owner = Owner::after(Owner::Controller, node);
    let patch =
        Patch::default().conditional().set(CORDON, owner.name()).set(DESIRED_DRAIN, &request);
    let is_outdated = !is_answered(node) || (is_fresh && !node.spec.unschedulable);
    let is_stale = is_outdated && node.annotation(LAST_APPLIED_DRAIN) == Some(&request);
    if is_stale { patch.set_or_remove(LAST_APPLIED_DRAIN, None) } else { patch }
}

pub fn is_drained_by_controller(node: &Node) -> bool {
    has_request(node, "drain-") && is_answered(node)
}

/// A controller that has drained the node for us is asked to uncordon it.
pub fn request_uncordon(node: &Node, config: &str) -> Patch {
    if Owner::recorded(node) == Some(Owner::Controller) && is_drained_by_controller(node) {
        return Patch::default().conditional().set(DESIRED_DRAIN, &format!("uncordon-{config}"));
    }
    Patch::default()
}

pub fn awaits_uncordon(node: &Node) -> bool {
    Owner::recorded(node) == Some(Owner::Controller)
        && has_request(node, "uncordon-")
        && !is_answered(node)
}

/// Whether there is a cordon, or was until the controller lifted it, that is ours to end.
pub fn is_ours(node: &Node) -> bool {
    matches!(Owner::recorded(node), Some(Owner::Us | Owner::Controller))
}

/// Ends our part in the cordon, and leaves no drain request standing.
pub fn lift(node: &Node, config: &str) -> Patch {
    let Some(owner) = Owner::recorded(node) else { return Patch::default() };
    let mut patch = Patch::default().set_or_remove(CORDON, None);
    let is_lifted =
        owner == Owner::Controller && has_request(node, "uncordon-") && is_answered(node);
    if owner != Owner::Other && !is_lifted {
        patch = patch.unschedulable(false);
    }
    if has_request(node, "drain-") {
        let request = format!("uncordon-{config}");
        patch = patch.set(DESIRED_DRAIN, &request);
        // The controller uncordons whoever cordoned, so it is asked only if it may be midway.
        if owner == Owner::Other || is_answered(node) {
            patch = patch.set(LAST_APPLIED_DRAIN, &request);
        }
    }
    patch
}
