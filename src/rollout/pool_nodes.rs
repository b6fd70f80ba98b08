//! The members of one pool.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::index::SortKey;
use super::member::Member;
use crate::api::node::Node;
use crate::kube::Store;

pub struct PoolNodes<'a> {
    nodes: &'a Store<Node>,
    target: &'a str,
    now: Timestamp,
    /// The nodes that count against `maxUnavailable`, sorted by name.
    pub(super) out: Vec<Member<'a>>,
    /// The other nodes, in groups whose members differ only in their sort keys.
    node_groups: Vec<&'a BTreeSet<SortKey>>,
}

impl<'a> PoolNodes<'a> {
    pub(super) fn new(nodes: &'a Store<Node>, target: &'a str, now: Timestamp) -> Self {
        Self { nodes, target, now, out: Vec::new(), node_groups: Vec::new() }
    }

    pub(super) fn add_out(&mut self, places: &'a BTreeSet<SortKey>) {
        self.out = self.seated(places).collect();
        self.out.sort_by_key(Member::name);
    }

    pub(super) fn add_cohort(&mut self, places: &'a BTreeSet<SortKey>) {
        self.node_groups.push(places);
    }

    pub fn named(&self, name: &str) -> Option<Member<'a>> {
        Some(Member::new(self.nodes.objects.get(name)?, self.target, self.now))
    }

    /// Every unavailable node, and the first `few` of each group.
    pub fn first_n(&self, few: usize) -> impl Iterator<Item = Member<'a>> {
        let in_service =
            self.node_groups.iter().flat_map(move |places| self.seated(places).take(few));
        self.out.iter().copied().chain(in_service)
    }

    /// Every unavailable node, and one representative of each group.
    pub fn samples(&self) -> impl Iterator<Item = Member<'a>> {
        self.first_n(1)
    }

    pub fn by_name(&self) -> Vec<Member<'a>> {
        let mut all = Vec::from_iter(self.first_n(usize::MAX));
        all.sort_by_key(Member::name);
        all
    }

    pub fn count(&self, test: impl Fn(&Member<'a>) -> bool) -> usize {
        let passes =
            |places: &&&'a BTreeSet<SortKey>| self.seated(places).take(1).any(|it| test(&it));
        self.out.iter().filter(|it| test(it)).count()
            + self.node_groups.iter().filter(passes).map(|places| places.len()).sum::<usize>()
    }

    fn seated(&self, places: &'a BTreeSet<SortKey>) -> impl Iterator<Item = Member<'a>> {
        places.iter().filter_map(|place| self.named(&place.name))
    }
}
