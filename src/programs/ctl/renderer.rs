//! Works out, with the controller's own code, which config it is going to render for a pool.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::watch::Cluster;
use crate::api::pool::WORKER;
use crate::base::error::{Context, Result};
use crate::config::{MachineConfig, Rendered, read_record};
use crate::kube::{Client, Resource};
use crate::plan::{self, Policy};
use crate::render;
use crate::render::os_images::OsImages;
use crate::render::slips::Tolerated;
use crate::rollout::Rollout;

pub struct Renderer {
    client: Client,
    /// Rendered configs, by name and resourceVersion. None for one that cannot be read.
    fetched: BTreeMap<[String; 2], Option<Rc<MachineConfig>>>,
}

pub enum Render {
    Accepted(Box<Rendered>),
    Refused(String),
}

impl Renderer {
    pub fn new(client: Client) -> Self {
        Self { client, fetched: BTreeMap::new() }
    }

    /// None if the cluster has no such rendered config, or it cannot be read.
    pub fn fetch(&mut self, cluster: &Cluster, name: &str) -> Result<Option<Rc<MachineConfig>>> {
        let Some(listed) = cluster.configs.objects.get(name) else { return Ok(None) };
        let key = [name.to_owned(), listed.metadata.resource_version.clone()];
        if let Some(known) = self.fetched.get(&key) {
            return Ok(known.clone());
        }
        let json = self.client.get_raw(&Resource::MACHINE_CONFIGS.named(name));
        let json = json.context(|| format!("reading the MachineConfig {name}"))?;
        let config = json.and_then(|json| read_record(name, json).ok()).map(Rc::new);
        self.fetched.insert(key, config.clone());
        Ok(config)
    }

    /// A config that means the same as the pool's target, or as its last one, gets that name.
    pub fn render(&mut self, cluster: &Cluster, rollout: &Rollout<'_>) -> Result<Render> {
        let Some(controller_config) = cluster.controller_config.objects.values().next() else {
            return Ok(Render::Refused(
                "the cluster has no ControllerConfig yet; wait until the operator is Available"
                    .into(),
            ));
        };
        let pool = rollout.pool;
        let sources = render::sources_of(pool, cluster.configs.all());
        let tolerated = Tolerated::in_cluster(&cluster.pools, &cluster.configs);
        let worker = cluster.pools.objects.get(WORKER).map(|it| &**it);
        let merged = OsImages::of(pool, worker, controller_config, &cluster.settings)
            .and_then(|images| render::merge(pool, &sources, &images, |slip| tolerated.has(slip)));
        let mut rendered = match merged {
            Ok(rendered) => Box::new(rendered),
            Err(error) => return Ok(Render::Refused(render::explain(error))),
        };
        for name in pool.configs() {
            if let Some(earlier) = self.fetch(cluster, name)?
                && plan::means_the_same(&earlier, &rendered.config).unwrap_or(false)
            {
                rendered.config.name = name.into();
                return Ok(Render::Accepted(rendered));
            }
        }
        let options = render::options_for(pool, policy(cluster).ok().flatten());
        for origin in render::origins(rollout) {
            if let Some(old) = self.fetch(cluster, origin)?
                && let Err(error) = render::compare(&old, &rendered.config, &options)
            {
                return Ok(Render::Refused(render::explain(error)));
            }
        }
        Ok(Render::Accepted(rendered))
    }
}

pub fn policy(cluster: &Cluster) -> Result<Option<Policy>> {
    let Some(object) = cluster.policy.objects.values().next() else { return Ok(None) };
    Ok(Some(Policy::of_cluster(object.policy(), object.overrides())?.0))
}
