//! Giving nodes their turns.
//!
//! The mirror of the nodes may lag, and then has fewer of them out than there are. So before any
//! turn we mark one node, and wait until the watch brings that mark back. It has then brought all
//! that went before.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::pass::Cluster;
use super::writer::Writer;
use crate::fleet::{Fleet, Member, Rollout};
use crate::kube::Resource;
use crate::kube::events::Severity;
use crate::kube::node::{Node, Patch, UPDATE_TAINT, annotation};
use crate::kube::objects::Bare;
use crate::kube::pool::MASTER;

/// A mark that takes longer to come back says too little of the present.
const LONGEST_LAG: Duration = Duration::from_secs(5);
/// So that tainting a large pool does not hold up its first turns.
const MOST_CHORES: usize = 20;
/// A stall may be only a matter of time.
const RECHECK: Duration = Duration::from_secs(60);

/// By pool.
#[derive(Default)]
pub struct Turns(BTreeMap<String, Mark>);

struct Mark {
    node: String,
    value: String,
    made: Instant,
}

impl Turns {
    pub fn give(&mut self, fleet: &Fleet<'_>, cluster: &Cluster, writer: &mut Writer) {
        self.0.retain(|_, mark| mark.made.elapsed() < LONGEST_LAG);
        let topology = cluster.settings().and_then(|settings| settings.topology());
        let operator =
            cluster.operators.objects.values().next().map_or("", |pod| &pod.spec.node_name);
        let mut chores = Vec::new();
        for rollout in fleet.rollouts.values().filter(|rollout| rollout.is_active()) {
            let turns =
                rollout.turns(if rollout.pool.metadata.name == MASTER { operator } else { "" });
            if self.is_mirror_proven(rollout, &turns, cluster, writer) {
                grant(rollout, &turns, topology, writer);
            }
            let others = rollout
                .members
                .iter()
                .filter(|it| turns.iter().all(|turn| turn.name() != it.name()));
            chores.extend(others.filter_map(|it| {
                upkeep(it.node, it.is_waiting(), topology).against(it.node).zip(Some(it.node))
            }));
            if !rollout.is_finished() {
                writer.alarm.set(RECHECK);
            }
        }
        chores.extend(
            fleet
                .strays
                .iter()
                .filter_map(|node| upkeep(node, false, None).against(node).zip(Some(*node))),
        );
        // Each that is done comes back through the watch, which brings the next pass.
        let done = chores
            .iter()
            .filter(|(patch, node)| writer.patch(Resource::NODES, &node.metadata, patch));
        done.take(MOST_CHORES).for_each(drop);
    }

    fn is_mirror_proven(
        &mut self,
        rollout: &Rollout<'_>,
        turns: &[Member<'_>],
        cluster: &Cluster,
        writer: &mut Writer,
    ) -> bool {
        let (pool, Some(first)) = (&rollout.pool.metadata.name, turns.first()) else {
            return false;
        };
        writer.alarm.set(LONGEST_LAG);
        if let Some(Mark { node, value, .. }) = self.0.get(pool) {
            let is_back = cluster
                .nodes
                .objects
                .get(node)
                .is_some_and(|it| it.annotation(annotation::TURN) == Some(value));
            // It is good for one grant, as that makes the mirror lag again.
            return is_back && self.0.remove(pool).is_some();
        }
        let mark = Mark {
            node: first.name().into(),
            value: Timestamp::now().to_string(),
            made: Instant::now(),
        };
        if writer.patch(
            Resource::NODES,
            &first.node.metadata,
            &Patch::default().set(annotation::TURN, &mark.value),
        ) {
            self.0.insert(pool.clone(), mark);
        }
        false
    }
}

fn grant(rollout: &Rollout<'_>, turns: &[Member<'_>], topology: Option<&str>, writer: &mut Writer) {
    // The pool's own mirror may have missed a pause, a lower limit or another target.
    let pool = rollout.pool;
    let fresh = writer.client.get::<Bare>(&Resource::POOLS.named(&pool.metadata.name));
    let Some(Bare { metadata: fresh }) = writer.check("reading a pool", fresh).flatten() else {
        return;
    };
    if (&fresh.uid, fresh.generation) != (&pool.metadata.uid, pool.metadata.generation) {
        return;
    }
    for Member { node, .. } in turns {
        let patch = upkeep(node, false, topology).set(annotation::DESIRED_CONFIG, pool.target());
        if writer.patch(
            Resource::NODES,
            &node.metadata,
            &patch.set(annotation::TURN, &Timestamp::now().to_string()),
        ) {
            let message =
                format!("Targeted node {} to MachineConfig: {}", node.metadata.name, pool.target());
            writer.tell(pool, Severity::Normal, "SetDesiredConfig", &message);
        }
    }
}

/// The taint keeps pods that are evicted off the nodes that are next.
fn upkeep(node: &Node, is_waiting: bool, topology: Option<&str>) -> Patch {
    let patch = match is_waiting {
        true => Patch::default().with_soft_taint(node, UPDATE_TAINT),
        false => Patch::default().without_taint(node, UPDATE_TAINT),
    };
    topology.into_iter().fold(patch, |patch, topology| patch.set(annotation::TOPOLOGY, topology))
}
