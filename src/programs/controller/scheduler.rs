//! Assigns each pool's target to the nodes that are next to update.
//!
//! The node cache may lag, and then undercounts unavailable nodes. So before starting any update we
//! annotate one node, and wait until the watch delivers that annotation. By then it has also
//! delivered every earlier change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cluster::{Cluster, Topology};
use super::disruptions::Disruptions;
use super::node_metadata::idle_patch;
use super::writer::Writer;
use crate::api::node::{Patch, annotation};
use crate::api::objects::Bare;
use crate::api::pool::{LIVE_UPDATES, MASTER, Pool, WINDOW};
use crate::kube::Resource;
use crate::kube::events::Severity;
use crate::rollout::{Fleet, Member, Rollout};
use crate::schedule::Window;

/// A barrier that takes longer than this to reach the cache does not prove it fresh.
const MAX_LAG: Duration = Duration::from_secs(5);
/// The requeue interval during a rollout, as a node can time out without any watch event.
const RECHECK: Duration = Duration::from_secs(60);
/// How long a pool backs off after the API server refuses the patch that starts a node's update.
const REST: Duration = Duration::from_secs(10);

/// Both maps are keyed by pool name.
#[derive(Default)]
pub struct Scheduler {
    barriers: BTreeMap<String, SyncBarrier>,
    refusals: BTreeMap<String, (String, Instant)>,
    disruptions: Disruptions,
}

struct SyncBarrier {
    node: String,
    value: String,
    made: Instant,
}

impl SyncBarrier {
    fn is_back(&self, cluster: &Cluster) -> bool {
        let node = cluster.nodes.objects.get(&self.node);
        node.is_some_and(|it| it.annotation(annotation::TURN) == Some(&self.value))
    }
}

impl Scheduler {
    /// Whether the watch has yet to deliver a barrier that was made after `time`.
    pub fn awaits_barrier_since(&self, time: Instant, cluster: &Cluster) -> bool {
        self.barriers.values().any(|it| it.made >= time && !it.is_back(cluster))
    }

    pub fn refusal(&self, pool: &Pool) -> Option<&str> {
        Some(&self.refusals.get(&pool.metadata.name)?.0)
    }

    /// Starts node updates, but none of the `misplaced`, which are about to change pools. Returns the
    /// nodes that were given the target, or are about to be.
    pub fn give<'a>(
        &mut self,
        fleet: &Fleet<'a>,
        misplaced: &BTreeSet<String>,
        cluster: &Cluster,
        writer: &mut Writer,
    ) -> BTreeSet<&'a str> {
        self.barriers.retain(|_, barrier| barrier.made.elapsed() < MAX_LAG);
        let operator =
            cluster.operators.objects.values().next().map_or("", |pod| &pod.spec.node_name);
        let mut chosen = BTreeSet::new();
        self.disruptions.begin_pass();
        for time in fleet.rollouts.values().filter_map(|it| it.window.as_ref()?.changes_at()) {
            // Cap the wait: the alarm is monotonic, and the wall clock may be set meanwhile.
            let left = time.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            writer.alarm.set(RECHECK.min(left));
        }
        for rollout in fleet.rollouts.values().filter(|rollout| rollout.is_active()) {
            let non_disruptive = matches!(rollout.window, Some(Window::Closed(_)))
                .then(|| self.disruptions.non_disruptive_origins(rollout, cluster, writer));
            let admits = |it: &Member<'_>| {
                it.is_disrupted()
                    || non_disruptive.as_ref().is_none_or(|from| from.contains(&it.current()))
            };
            let last = if rollout.pool.metadata.name == MASTER { operator } else { "" };
            let mut candidates = rollout.candidates(last, admits);
            candidates.retain(|it| !misplaced.contains(it.name()));
            self.give_to(rollout, &candidates, cluster, writer);
            chosen.extend(candidates.iter().map(Member::name));
            if !rollout.is_finished() {
                writer.alarm.set(RECHECK);
            }
        }
        chosen
    }

    fn give_to(
        &mut self,
        rollout: &Rollout<'_>,
        candidates: &[Member<'_>],
        cluster: &Cluster,
        writer: &mut Writer,
    ) {
        let pool = &rollout.pool.metadata.name;
        if candidates.is_empty() || !cluster.configs.objects.contains_key(rollout.pool.target()) {
            self.refusals.remove(pool);
            return;
        }
        if let Some(left) =
            self.refusals.get(pool).and_then(|(_, time)| REST.checked_sub(time.elapsed()))
        {
            return writer.alarm.set(left);
        }
        writer.refusal = None;
        if self.cache_is_fresh(rollout, candidates, cluster, writer) {
            self.refusals.remove(pool);
            grant(rollout, candidates, &cluster.topology(), writer);
        }
        if let Some(why) = writer.refusal.take() {
            self.refusals.insert(
                pool.clone(),
                (format!("a node could not be given its desired config: {why}"), Instant::now()),
            );
        }
    }

    fn cache_is_fresh(
        &mut self,
        rollout: &Rollout<'_>,
        candidates: &[Member<'_>],
        cluster: &Cluster,
        writer: &mut Writer,
    ) -> bool {
        let (pool, Some(first)) = (&rollout.pool.metadata.name, candidates.first()) else {
            return false;
        };
        writer.alarm.set(MAX_LAG);
        if let Some(barrier) = self.barriers.get(pool) {
            // Use each barrier only once, as starting updates makes the cache stale again.
            return barrier.is_back(cluster) && self.barriers.remove(pool).is_some();
        }
        let barrier = SyncBarrier {
            node: first.name().into(),
            value: Timestamp::now().to_string(),
            made: Instant::now(),
        };
        if writer.patch(
            Resource::NODES,
            &first.node.metadata,
            &Patch::default().set(annotation::TURN, &barrier.value),
        ) {
            self.barriers.insert(pool.clone(), barrier);
        }
        false
    }
}

fn grant(
    rollout: &Rollout<'_>,
    candidates: &[Member<'_>],
    topology: &Topology,
    writer: &mut Writer,
) {
    // Read the live pool: the cache may have missed a pause, window, lower limit or new target.
    let pool = rollout.pool;
    let fresh = writer.client.get::<Bare>(&Resource::POOLS.named(&pool.metadata.name));
    let Some(Bare { metadata: fresh }) = writer.check("reading a pool", fresh).flatten() else {
        return;
    };
    if (&fresh.uid, fresh.generation) != (&pool.metadata.uid, pool.metadata.generation)
        || [WINDOW, LIVE_UPDATES]
            .iter()
            .any(|key| fresh.annotation(key) != pool.metadata.annotation(key))
    {
        return;
    }
    let outside_window = rollout.is_outside_window().then(|| pool.target());
    for Member { node, .. } in candidates {
        let patch = idle_patch(node, Some(pool), topology)
            .set(annotation::DESIRED_CONFIG, pool.target())
            .set_or_remove(annotation::OUTSIDE_WINDOW, outside_window);
        if writer.patch(
            Resource::NODES,
            &node.metadata,
            &patch.set(annotation::TURN, &Timestamp::now().to_string()),
        ) {
            let message =
                format!("Targeted node {} to MachineConfig: {}", node.metadata.name, pool.target());
            writer.emit_event(pool, Severity::Normal, "SetDesiredConfig", &message);
        }
    }
}
