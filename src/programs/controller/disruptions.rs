//! Which nodes may update outside their pool's window, which depends on their current config.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::targets::fetch;
use super::writer::Writer;
use crate::api::pool::{LIVE_UPDATES, Pool};
use crate::config::MachineConfig;
use crate::render::{self, Disruption};
use crate::rollout::{Member, Rollout};

/// Caches whether an update is non-disruptive, keyed by the names and versions of its inputs.
#[derive(Default)]
pub struct Disruptions {
    known: BTreeMap<[String; 6], bool>,
    /// The previous pass's results. Those that this pass does not use are dropped.
    earlier: BTreeMap<[String; 6], bool>,
}

impl Disruptions {
    pub fn begin_pass(&mut self) {
        self.earlier = std::mem::take(&mut self.known);
    }

    /// The configs from which a waiting node reaches the target with no drain and no reboot.
    pub fn non_disruptive_origins<'a>(
        &mut self,
        rollout: &Rollout<'a>,
        cluster: &Cluster,
        writer: &mut Writer,
    ) -> BTreeSet<Option<&'a str>> {
        let target = rollout.pool.target();
        let version = |name: &str| {
            cluster.configs.objects.get(name).map_or("", |it| &it.metadata.resource_version)
        };
        let policy = cluster.policy.objects.values().next();
        let policy = policy.map_or("", |it| &it.metadata.resource_version);
        let live = rollout.pool.metadata.annotation(LIVE_UPDATES).unwrap_or_default();
        let waiting = rollout.members.samples().filter(Member::is_waiting);
        let mut origins = BTreeSet::from_iter(waiting.map(|member| member.current()));
        origins.retain(|origin| {
            let name = origin.unwrap_or_default();
            let key =
                [name, version(name), target, version(target), policy, live].map(String::from);
            let remembered = self.known.get(&key).or(self.earlier.get(&key)).copied();
            let verdict =
                remembered.or_else(|| is_non_disruptive(*origin, rollout.pool, cluster, writer));
            self.known.extend(verdict.map(|verdict| (key, verdict)));
            verdict == Some(true)
        });
        origins
    }
}

/// Whether the update needs no drain or reboot: false if a config is gone, None on an API error.
fn is_non_disruptive(
    origin: Option<&str>,
    pool: &Pool,
    cluster: &Cluster,
    writer: &mut Writer,
) -> Option<bool> {
    let target = pool.target();
    if origin == Some(target) {
        return Some(true);
    }
    let mut read = |name| {
        let stored = fetch(name, writer);
        Some(writer.check("reading a rendered config", stored)?.and_then(|stored| stored.config))
    };
    let old = origin.map_or(Some(Some(MachineConfig::default())), &mut read)?;
    let Some((old, new)) = old.zip(read(target)?) else { return Some(false) };
    let cost =
        Disruption::between(&old, &new, &render::options_for(pool, cluster.disruption_policy()));
    Some(cost.is_ok_and(|cost| !cost.is_disruptive()))
}
