//! Giving nodes their turns.
//!
//! The mirror of the nodes may lag, and then has fewer of them out than there are. So before any
//! turn we mark one node, and wait until the watch brings that mark back. It has then brought all
//! that went before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cluster::Cluster;
use super::disruptions::Disruptions;
use super::upkeep::at_rest;
use super::writer::Writer;
use crate::api::node::{Patch, annotation};
use crate::api::objects::Bare;
use crate::api::pool::{MASTER, Pool, WINDOW};
use crate::kube::Resource;
use crate::kube::events::Severity;
use crate::rollout::{Fleet, Member, Rollout};
use crate::schedule::Window;

/// A mark that takes longer to come back says too little of the present.
const LONGEST_LAG: Duration = Duration::from_secs(5);
/// A stall may be only a matter of time.
const RECHECK: Duration = Duration::from_secs(60);
/// How long a pool rests after the API server has refused a node its turn.
const REST: Duration = Duration::from_secs(10);

/// By pool.
#[derive(Default)]
pub struct Turns {
    marks: BTreeMap<String, Mark>,
    refusals: BTreeMap<String, (String, Instant)>,
    disruptions: Disruptions,
}

struct Mark {
    node: String,
    value: String,
    made: Instant,
}

impl Turns {
    pub fn refusal(&self, pool: &Pool) -> Option<&str> {
        Some(&self.refusals.get(&pool.metadata.name)?.0)
    }

    /// Returns the nodes that have got their turns, or are about to.
    pub fn give<'a>(
        &mut self,
        fleet: &Fleet<'a>,
        cluster: &Cluster,
        writer: &mut Writer,
    ) -> BTreeSet<&'a str> {
        self.marks.retain(|_, mark| mark.made.elapsed() < LONGEST_LAG);
        let operator =
            cluster.operators.objects.values().next().map_or("", |pod| &pod.spec.node_name);
        let mut chosen = BTreeSet::new();
        self.disruptions.begin_pass();
        for time in fleet.rollouts.values().filter_map(|it| it.window.as_ref()?.changes_at()) {
            // The alarm's clock is not the one on the wall, which may be set meanwhile.
            let left = time.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            writer.alarm.set(RECHECK.min(left));
        }
        for rollout in fleet.rollouts.values().filter(|rollout| rollout.is_active()) {
            let gentle = matches!(rollout.window, Some(Window::Closed(_)))
                .then(|| self.disruptions.gentle_origins(rollout, cluster, writer));
            let admits = |it: &Member<'_>| {
                it.is_disrupted() || gentle.as_ref().is_none_or(|from| from.contains(&it.current()))
            };
            let last = if rollout.pool.metadata.name == MASTER { operator } else { "" };
            let turns = rollout.turns(last, admits);
            self.give_to(rollout, &turns, cluster, writer);
            chosen.extend(turns.iter().map(Member::name));
            if !rollout.is_finished() {
                writer.alarm.set(RECHECK);
            }
        }
        chosen
    }

    fn give_to(
        &mut self,
        rollout: &Rollout<'_>,
        turns: &[Member<'_>],
        cluster: &Cluster,
        writer: &mut Writer,
    ) {
        let pool = &rollout.pool.metadata.name;
        if turns.is_empty() || !cluster.configs.objects.contains_key(rollout.pool.target()) {
            self.refusals.remove(pool);
            return;
        }
        if let Some(left) =
            self.refusals.get(pool).and_then(|(_, time)| REST.checked_sub(time.elapsed()))
        {
            return writer.alarm.set(left);
        }
        writer.refusal = None;
        if self.is_mirror_proven(rollout, turns, cluster, writer) {
            self.refusals.remove(pool);
            grant(rollout, turns, cluster.topology(), writer);
        }
        if let Some(why) = writer.refusal.take() {
            self.refusals.insert(
                pool.clone(),
                (format!("a node could not be given its turn: {why}"), Instant::now()),
            );
        }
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
        if let Some(Mark { node, value, .. }) = self.marks.get(pool) {
            let is_back = cluster
                .nodes
                .objects
                .get(node)
                .is_some_and(|it| it.annotation(annotation::TURN) == Some(value));
            // It is good for one grant, as that makes the mirror lag again.
            return is_back && self.marks.remove(pool).is_some();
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
            self.marks.insert(pool.clone(), mark);
        }
        false
    }
}

fn grant(rollout: &Rollout<'_>, turns: &[Member<'_>], topology: Option<&str>, writer: &mut Writer) {
    // The pool's own mirror may have missed a pause, a window, a lower limit or another target.
    let pool = rollout.pool;
    let fresh = writer.client.get::<Bare>(&Resource::POOLS.named(&pool.metadata.name));
    let Some(Bare { metadata: fresh }) = writer.check("reading a pool", fresh).flatten() else {
        return;
    };
    if (&fresh.uid, fresh.generation) != (&pool.metadata.uid, pool.metadata.generation)
        || fresh.annotation(WINDOW) != pool.metadata.annotation(WINDOW)
    {
        return;
    }
    let outside_window = rollout.is_outside_window().then(|| pool.target());
    for Member { node, .. } in turns {
        let patch = at_rest(node, topology)
            .set(annotation::DESIRED_CONFIG, pool.target())
            .set_or_remove(annotation::OUTSIDE_WINDOW, outside_window);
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
