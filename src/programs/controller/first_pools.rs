//! Puts a new machine into the custom pool whose config it booted from. Its kubelet may not give its
//! Node that pool's labels, so it would otherwise be taken for a worker, and be given their config.

use std::collections::BTreeSet;

use serde_json::json;

use super::cluster::Cluster;
use super::writer::Writer;
use crate::api::node::{Node, annotation};
use crate::api::pool::{ARBITER, MASTER, Pool, WORKER};
use crate::kube::Resource;

/// The nodes that have yet to be seen with their labels.
#[derive(Default)]
pub struct FirstPools(BTreeSet<String>);

impl FirstPools {
    pub fn note(&mut self, changed: &BTreeSet<String>) {
        self.0.extend(changed.iter().cloned());
    }

    /// Returns the nodes that must not be given another pool's config meanwhile.
    pub fn label(&mut self, cluster: &Cluster, writer: &mut Writer) -> &BTreeSet<String> {
        self.0.retain(|name| {
            let Some(node) = cluster.nodes.objects.get(name) else { return false };
            let selector = first_pool(node, cluster).and_then(|it| it.spec.node_selector.as_ref());
            let Some(labels) = selector.map(|it| it.required_labels()).filter(|it| !it.is_empty())
            else {
                return false;
            };
            // It is done once, so that an administrator can move the node afterwards.
            let annotations = json!({annotation::POOL_LABELS_APPLIED: ""});
            let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
            writer.patch(Resource::NODES, &node.metadata, &patch);
            true
        });
        &self.0
    }
}

fn first_pool<'a>(node: &Node, cluster: &'a Cluster) -> Option<&'a Pool> {
    let first = node.annotation(annotation::FIRST_PIVOT_CONFIG)?;
    let is_new = [annotation::CURRENT_CONFIG, annotation::DESIRED_CONFIG]
        .iter()
        .all(|key| node.annotation(key) == Some(first));
    if !is_new || node.metadata.annotations.contains_key(annotation::POOL_LABELS_APPLIED) {
        return None;
    }
    let owner = cluster.configs.objects.get(first)?.metadata.controller()?;
    let pool = cluster.pools.objects.get(&owner.name)?;
    (![MASTER, WORKER, ARBITER].contains(&&*owner.name)).then_some(pool)
}
