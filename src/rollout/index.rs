//! Nodes sorted into groups that a rollout treats alike, so that a pass over a large fleet costs
//! no more than one over a small one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::member::Member;
use crate::api::node::Node;
use crate::api::pool::{MASTER, Pool, WORKER};
use crate::kube::Store;
use crate::kube::selector::Selector;

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Default)]
pub struct NodeIndex {
    /// Each pool's node selector, as of the last update of the index.
    selectors: BTreeMap<String, Selector>,
    positions: BTreeMap<String, (Group, SortKey)>,
    pub(super) groups: BTreeMap<Group, BTreeSet<SortKey>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    /// The pools that match best. The node is a member only if there is exactly one.
    pub matching_pools: Vec<String>,
    pub service: Service,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Service {
    /// Unavailable nodes are evaluated one by one.
    Out,
    In {
        current: Option<String>,
        desired: Option<String>,
    },
}

/// Orders nodes for updating: by zone, then the oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    lacks_zone: bool,
    zone: Option<String>,
    created: Option<String>,
    pub name: String,
}

impl SortKey {
    pub fn of(node: &Node) -> Self {
        let metadata = &node.metadata;
        let (zone, created) =
            (metadata.labels.get(ZONE).map(String::from), metadata.creation_timestamp.clone());
        Self { lacks_zone: zone.is_none(), zone, created, name: metadata.name.clone() }
    }
}

impl NodeIndex {
    /// Re-indexes the changed nodes, or all of them if a selector changed. Returns their names.
    pub fn update(&mut self, pools: &Store<Pool>, nodes: &mut Store<Node>) -> BTreeSet<String> {
        let selectors = pools
            .objects
            .iter()
            .filter_map(|(name, pool)| Some((name.clone(), pool.spec.node_selector.clone()?)));
        let (selectors, mut changed) = (BTreeMap::from_iter(selectors), nodes.take_changed());
        if selectors != self.selectors {
            self.selectors = selectors;
            changed.extend(nodes.objects.keys().cloned());
        }
        for name in &changed {
            self.remove_position(name);
            nodes.objects.get(name).into_iter().for_each(|node| self.insert(node));
        }
        changed
    }

    pub fn home_of(&self, node: &str) -> Option<&str> {
        match &*self.positions.get(node)?.0.matching_pools {
            [only] => Some(only),
            _ => None,
        }
    }

    fn insert(&mut self, node: &Node) {
        // Availability depends on neither the target nor the time, so pass placeholders.
        let member = Member::new(node, "", Timestamp::UNIX_EPOCH);
        let [current, desired] =
            [member.current(), member.desired()].map(|it| it.map(String::from));
        let service = if member.is_out_of_service() {
            Service::Out
        } else {
            Service::In { current, desired }
        };
        let (group, place) =
            (Group { matching_pools: self.matching_pools(node), service }, SortKey::of(node));
        self.groups.entry(group.clone()).or_default().insert(place.clone());
        self.positions.insert(place.name.clone(), (group, place));
    }

    fn remove_position(&mut self, name: &str) {
        if let Some((group, place)) = self.positions.remove(name)
            && let Some(places) = self.groups.get_mut(&group)
            && places.remove(&place)
            && places.is_empty()
        {
            self.groups.remove(&group);
        }
    }

    fn matching_pools(&self, node: &Node) -> Vec<String> {
        let labels = &node.metadata.labels;
        if labels.get("kubernetes.io/os").is_some_and(|os| os == "windows") {
            return Vec::new();
        }
        let matching = self.selectors.iter().filter(|(_, selector)| selector.matches(labels));
        let (built_in, custom): (Vec<_>, Vec<_>) = matching
            .map(|(name, _)| name.clone())
            .partition(|name| [MASTER, WORKER].contains(&&**name));
        match custom.len() {
            0 | 1 if built_in.iter().any(|name| name == MASTER) => vec![MASTER.into()],
            0 => built_in,
            _ => custom,
        }
    }
}
