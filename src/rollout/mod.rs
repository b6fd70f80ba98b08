//! Which pool each node is in, which nodes update next, and each pool's status. No I/O.

mod index;
mod member;
mod pool;
mod pool_nodes;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use self::index::NodeIndex;
pub use self::member::{Member, NodeStatus};
pub use self::pool::Rollout;

use self::index::{Group, Service};
use crate::api::node::Node;
use crate::api::node::annotation::{CURRENT_CONFIG, DESIRED_CONFIG};
use crate::api::pool::{ARBITER, MASTER, Pool};
use crate::kube::{Object, Store};

pub struct Fleet<'a> {
    pub rollouts: BTreeMap<&'a str, Rollout<'a>>,
    index: &'a NodeIndex,
    nodes: &'a Store<Node>,
}

impl<'a> Fleet<'a> {
    /// `index` must be up to date.
    pub fn of(
        pools: &'a Store<Pool>,
        nodes: &'a Store<Node>,
        index: &'a NodeIndex,
        now: Timestamp,
    ) -> Self {
        let rollouts =
            pools.objects.iter().map(|(name, it)| (&**name, Rollout::new(it, nodes, now)));
        let mut rollouts = BTreeMap::from_iter(rollouts);
        for (Group { matching_pools, service }, places) in &index.groups {
            let claiming =
                rollouts.values_mut().filter(|it| matching_pools.contains(&it.pool.metadata.name));
            for rollout in claiming {
                match (matching_pools.len(), service) {
                    (1, Service::Out) => rollout.members.add_out(places),
                    (1, Service::In { .. }) => rollout.members.add_cohort(places),
                    _ => rollout.conflicts.extend(places.iter().map(|place| {
                        let pools = matching_pools.join(" and ");
                        format!("{} is in no pool, as it matches {pools}", place.name)
                    })),
                }
            }
            let is_out_and_in_no_pool = *service == Service::Out && matching_pools.len() != 1;
            if let Some(masters) = rollouts.get_mut(MASTER).filter(|_| is_out_and_in_no_pool) {
                let others = places.iter().filter_map(|place| masters.members.named(&place.name));
                masters.absent +=
                    others.filter(|it| it.is_not_ready() && it.node.is_control_plane()).count();
            }
        }

        // An arbiter is an etcd member, so it and the masters never update at the same time.
        let any = |pool, test: fn(&Member<'_>) -> bool| {
            rollouts.get(pool).is_some_and(|rollout| rollout.members.samples().any(|it| test(&it)))
        };
        let arbiter_waits = any(MASTER, |master| master.is_out_of_service() || master.is_waiting());
        let masters_wait = any(ARBITER, |arbiter| arbiter.is_out_of_service());
        for (pool, waits, other) in
            [(ARBITER, arbiter_waits, MASTER), (MASTER, masters_wait, ARBITER)]
        {
            if let Some(rollout) = rollouts.get_mut(pool) {
                rollout.waits_for = waits.then_some(other);
            }
        }
        Self { rollouts, index, nodes }
    }

    /// Halts each new pool that has a node whose config is not among `configs`, if those are listed.
    pub fn check_adoption<T: Object>(&mut self, configs: &Store<T>) {
        for rollout in self.rollouts.values_mut().filter(|_| configs.is_filled()) {
            rollout.check_adoption(|config| configs.objects.contains_key(config));
        }
    }

    pub fn home_of(&self, node: &str) -> Option<(&Rollout<'a>, Member<'a>)> {
        let rollout = self.rollouts.get(self.index.home_of(node)?)?;
        Some((rollout, rollout.members.named(node)?))
    }

    /// The nodes that are in no pool because several match them.
    pub fn conflicting_nodes(&self) -> impl Iterator<Item = &'a str> {
        let groups = self.index.groups.iter().filter(|(group, _)| group.matching_pools.len() > 1);
        groups.flat_map(|(_, places)| places).map(|place| place.name.as_str())
    }

    /// The current and desired configs of all nodes, including nodes that are in no pool.
    pub fn configs_in_use(&self) -> BTreeSet<&'a str> {
        let samples = self.index.groups.iter().flat_map(|(group, places)| {
            places.iter().take(if group.service == Service::Out { usize::MAX } else { 1 })
        });
        let nodes = samples.filter_map(|place| self.nodes.objects.get(&place.name));
        let configs =
            nodes.flat_map(|it| [CURRENT_CONFIG, DESIRED_CONFIG].map(|key| it.annotation(key)));
        configs.flatten().collect()
    }
}

#[cfg(test)]
mod tests;
