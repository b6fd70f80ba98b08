//! Deleting a pool's old rendered configs.

use std::cmp::Reverse;

use super::cluster::Cluster;
use super::writer::Writer;
use crate::api::pool::{Pool, annotation};
use crate::kube::Meta;
use crate::rollout::Fleet;

const KEPT: usize = 10;

pub fn prune(pool: &Pool, fleet: &Fleet<'_>, cluster: &Cluster, writer: &mut Writer) {
    let is_its_own = |it: &&Meta| {
        it.controller().is_some_and(|owner| owner.uid == pool.metadata.uid)
            && it.annotation(annotation::CONTROLLER_VERSION).is_some()
            && it.deletion_timestamp.is_none()
    };
    let configs = cluster.configs.objects.values().map(|it| &it.metadata);
    let mut rendered = Vec::from_iter(configs.filter(is_its_own));
    if rendered.len() <= KEPT {
        return;
    }
    let mut in_use = fleet.configs_in_use();
    in_use.extend(cluster.pools.objects.values().flat_map(|pool| pool.configs()));
    let is_free = |it: &Meta| !in_use.contains(it.name.as_str());
    // Creation times are in whole seconds. Break ties by resourceVersion, unless the config is in
    // use and so may have been patched.
    rendered.sort_by_key(|it| {
        let version = it.resource_version.parse::<u64>().ok().filter(|_| is_free(it));
        Reverse((&it.creation_timestamp, version))
    });
    for old in rendered[KEPT..].iter().filter(|it| is_free(it)) {
        writer.delete_config(old, "which is old and not in use");
    }
}
