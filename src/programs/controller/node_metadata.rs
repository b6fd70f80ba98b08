//! Maintains a taint and a few annotations on nodes between their updates.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cluster::{Cluster, Topology};
use super::writer::Writer;
use crate::api::node::{Node, Patch, UPDATE_TAINT, annotation};
use crate::api::pool::{LIVE_UPDATES, Pool};
use crate::kube::Resource;
use crate::rollout::{Fleet, Member, NodeStatus, Rollout};

/// The time budget per pass, so that tainting a large pool does not delay its updates.
const ALLOWANCE: Duration = Duration::from_millis(25);
/// Marks a topology that we inferred, so that one which an administrator has set is not removed.
const ONLY_NODE: &str = "machine-config/only-node";
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct NodeMetadataSync {
    /// The nodes that have not yet been seen with the right metadata.
    unchecked: BTreeSet<String>,
    /// Nodes that could not be patched. They are retried after the others, in a later pass.
    failed: BTreeSet<String>,
    /// The inputs other than the nodes. If it changes, every node is checked again.
    context: Context,
}

#[derive(Default, PartialEq)]
struct Context {
    topology: Topology,
    pools: Vec<ActivePool>,
}

#[derive(PartialEq)]
struct ActivePool {
    name: String,
    target: String,
    is_outside_window: bool,
    has_live_updates: bool,
}

impl NodeMetadataSync {
    pub fn note(&mut self, changed: &BTreeSet<String>) {
        self.unchecked.extend(changed.iter().cloned());
    }

    /// Skips the nodes `chosen` for an update, as a patch would conflict with the scheduler's.
    pub fn reconcile(
        &mut self,
        fleet: &Fleet<'_>,
        chosen: &BTreeSet<&str>,
        cluster: &Cluster,
        writer: &mut Writer,
    ) {
        let active = fleet.rollouts.iter().filter(|(_, rollout)| rollout.is_active());
        let pools = active.map(|(name, it)| ActivePool {
            name: name.to_string(),
            target: it.pool.target().into(),
            is_outside_window: it.is_outside_window(),
            has_live_updates: it.pool.has_live_updates(),
        });
        let context = Context { topology: cluster.topology(), pools: pools.collect() };
        if context != self.context {
            self.context = context;
            self.unchecked = cluster.nodes.objects.keys().cloned().collect();
        }

        let began = Instant::now();
        while began.elapsed() < ALLOWANCE {
            let Some(name) = self.unchecked.pop_first() else {
                if !self.failed.is_empty() {
                    writer.alarm.set(RETRY);
                }
                return self.unchecked.append(&mut self.failed);
            };
            let Some(node) = cluster.nodes.objects.get(&name) else { continue };
            let patch = match fleet.home_of(&name) {
                None => idle_patch(node, None, &Topology::Unknown),
                Some((rollout, member)) if rollout.is_active() => {
                    wanted(rollout, &member, &self.context.topology)
                }
                Some(_) => continue,
            };
            let Some(patch) = patch.against(node) else { continue };
            if chosen.contains(&*name) || !writer.patch(Resource::NODES, &node.metadata, &patch) {
                self.failed.insert(name);
            }
        }
        writer.alarm.set(Duration::ZERO);
    }
}

/// The patch for a node that is not waiting to be updated.
pub fn idle_patch(node: &Node, pool: Option<&Pool>, topology: &Topology) -> Patch {
    let live_updates = pool.is_some_and(Pool::has_live_updates).then_some("true");
    let patch = Patch::default()
        .without_taint(node, UPDATE_TAINT)
        .set_or_remove(LIVE_UPDATES, live_updates)
        .set_or_remove(annotation::OUTSIDE_WINDOW, None);
    match topology {
        Topology::Declared(declared) => patch.set(annotation::TOPOLOGY, declared),
        Topology::OneNode => {
            patch.set(annotation::TOPOLOGY, "SingleReplica").set(ONLY_NODE, "true")
        }
        Topology::Unknown if node.annotation(ONLY_NODE).is_some() => {
            patch.set_or_remove(annotation::TOPOLOGY, None).set_or_remove(ONLY_NODE, None)
        }
        Topology::Unknown => patch,
    }
}

fn wanted(rollout: &Rollout<'_>, member: &Member<'_>, topology: &Topology) -> Patch {
    let (node, mut patch) = (member.node, idle_patch(member.node, Some(rollout.pool), topology));
    // The taint steers evicted pods away from nodes that have yet to update.
    if member.is_waiting() {
        patch = patch.with_soft_taint(node, UPDATE_TAINT);
    }
    if rollout.is_outside_window() {
        let barrier = node.annotation(annotation::OUTSIDE_WINDOW);
        patch = patch.set_or_remove(annotation::OUTSIDE_WINDOW, barrier);
        // Cancel its update, or the node would go on to drain for a superseded config.
        if member.is_waiting() && member.is_in_transit() && !member.is_disrupted() {
            patch = patch.set_or_remove(annotation::DESIRED_CONFIG, member.current());
        }
    }
    // The Go controller started this update and set no start time, so count from now.
    if member.node_status() == NodeStatus::Updating && node.annotation(annotation::TURN).is_none() {
        patch = patch.set(annotation::TURN, &Timestamp::now().to_string());
    }
    patch
}
