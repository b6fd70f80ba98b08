//! Which pool each node is in, whose turn it is, and what a pool's status says. No I/O.

mod member;
mod rollout;
mod status;
mod window;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::member::{Member, Standing};
pub use self::rollout::Rollout;
pub use self::window::Window;

use crate::kube::Mirror;
use crate::kube::node::Node;
use crate::kube::pool::{ARBITER, MASTER, Pool, WORKER};

pub struct Fleet<'a> {
    pub rollouts: BTreeMap<&'a str, Rollout<'a>>,
    /// The nodes that are in no pool.
    pub strays: Vec<&'a Node>,
}

impl<'a> Fleet<'a> {
    pub fn of(pools: &'a Mirror<Pool>, nodes: &'a Mirror<Node>, now: Timestamp) -> Self {
        let rollouts = pools.objects.iter().map(|(name, pool)| (&**name, Rollout::new(pool, now)));
        let (mut rollouts, mut strays) = (BTreeMap::from_iter(rollouts), Vec::new());
        for node in nodes.objects.values() {
            let claimants = claimants(pools, node);
            for rollout in claimants.iter().copied() {
                let Some(rollout) = rollouts.get_mut(rollout) else { continue };
                match claimants.len() {
                    1 => rollout.members.push(Member::new(node, rollout.pool.target(), now)),
                    _ => rollout.conflicts.push(format!(
                        "{} is in no pool, as it matches {}",
                        node.metadata.name,
                        claimants.join(" and ")
                    )),
                }
            }
            if let Some(masters) = rollouts.get_mut(MASTER).filter(|_| claimants.len() > 1) {
                let is_down = Member::new(node, "", now).is_not_ready();
                masters.absent += usize::from(is_down && node.is_control_plane());
            }
            strays.extend((claimants.len() != 1).then_some(&**node));
        }

        // An arbiter is one of etcd's members, so it and the masters take turns.
        let any = |pool, test: fn(&Member<'_>) -> bool| {
            rollouts.get(pool).is_some_and(|rollout| rollout.members.iter().any(test))
        };
        let arbiter_waits = any(MASTER, |master| master.is_out() || master.is_waiting());
        let masters_wait = any(ARBITER, |arbiter| arbiter.is_out());
        for (pool, waits, other) in
            [(ARBITER, arbiter_waits, MASTER), (MASTER, masters_wait, ARBITER)]
        {
            if let Some(rollout) = rollouts.get_mut(pool) {
                rollout.waits_for = waits.then_some(other);
            }
        }
        Self { rollouts, strays }
    }
}

/// The pools that have the best claim to a node. It is a member only if there is just one.
fn claimants<'a>(pools: &'a Mirror<Pool>, node: &Node) -> Vec<&'a str> {
    let labels = &node.metadata.labels;
    if labels.get("kubernetes.io/os").is_some_and(|os| os == "windows") {
        return Vec::new();
    }
    let matching = pools.objects.iter().filter(|(_, pool)| {
        pool.spec.node_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    });
    let (built_in, custom): (Vec<_>, Vec<_>) =
        matching.map(|(name, _)| name.as_str()).partition(|name| [MASTER, WORKER].contains(name));
    match custom.len() {
        0 | 1 if built_in.contains(&MASTER) => vec![MASTER],
        0 => built_in,
        _ => custom,
    }
}

#[cfg(test)]
mod tests;
