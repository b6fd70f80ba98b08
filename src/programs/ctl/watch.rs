//! What the commands for a workstation know of a cluster, kept current by watches.

use std::time::Instant;

use jiff::Timestamp;

use crate::api::node::Node;
use crate::api::objects::ControllerConfig;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::Pool;
use crate::base::error::{Error, Result};
use crate::kube::{ApiError, Client, InformerSet, Lease, MCO_NAMESPACE, Object, Resource, Store};
use crate::render;
use crate::render::objects::{ComponentConfig, FullControllerConfig, Source};
use crate::render::settings::{Kind, Settings};
use crate::rollout::{Fleet, NodeIndex};

const CONTROLLER_LEASE: &str = "machine-config-controller";

/// How much of the cluster a command reads.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// The pools, and this node.
    Node(&'a str),
    /// The pools and nodes, and as far as we may read them the MachineConfigs and the Lease.
    Rollouts,
    /// Also all that a render depends on.
    Renders,
}

#[derive(Default)]
pub struct Cluster {
    pub pools: Store<Pool>,
    pub nodes: Store<Node>,
    pub configs: Store<Source>,
    pub controller_config: Store<FullControllerConfig>,
    pub policy: Store<MachineConfiguration>,
    pub kubelet_configs: Store<ComponentConfig>,
    pub runtime_configs: Store<ComponentConfig>,
    /// Only the OSImageStream. The others reach a render through generated configs.
    pub settings: Settings,
    lease: Store<Lease>,
    index: NodeIndex,
}

pub struct Watch {
    informers: InformerSet<Cluster>,
    pub cluster: Cluster,
}

impl Watch {
    /// Returns once everything has been listed, so all that was written before the call is there.
    pub fn start(client: &Client, scope: Scope<'_>) -> Result<Self> {
        let informers = InformerSet::new(client.clone());
        let mut watch = Self { informers, cluster: Cluster::default() };
        match watch.list(Resource::POOLS.everything(), |it| &mut it.pools)? {
            Some(error) if error.is_not_found() => {
                return Err(Error::new(
                    "this cluster has no MachineConfigPools; install the operator, or check the kubeconfig's context",
                ));
            }
            failure => require(failure)?,
        }
        if let Scope::Node(name) = scope {
            require(watch.list(Resource::NODES.only(name), |it| &mut it.nodes)?)?;
        } else {
            require(watch.list(Resource::NODES.everything(), |it| &mut it.nodes)?)?;
            let lease = Resource::LEASES.within(MCO_NAMESPACE).only(CONTROLLER_LEASE);
            watch.list(lease, |it| &mut it.lease)?;
            let failure =
                watch.list(Resource::MACHINE_CONFIGS.everything(), |it| &mut it.configs)?;
            if let Scope::Renders = scope {
                require(failure)?;
                watch.list_render_inputs()?;
            }
        }
        watch.cluster.reindex();
        Ok(watch)
    }

    fn list_render_inputs(&mut self) -> Result<()> {
        let settings = Resource::CONTROLLER_CONFIGS.only(ControllerConfig::NAME);
        require(self.list(settings, |it| &mut it.controller_config)?)?;
        let policy = Resource::MACHINE_CONFIGURATIONS.only(MachineConfiguration::NAME);
        let failures = [
            self.list(policy, |it| &mut it.policy)?,
            self.list(Resource::OS_IMAGE_STREAMS.everything(), |it| {
                it.settings.store(Kind::OsImageStream)
            })?,
            self.list(Resource::KUBELET_CONFIGS.everything(), |it| &mut it.kubelet_configs)?,
            self.list(Resource::RUNTIME_CONFIGS.everything(), |it| &mut it.runtime_configs)?,
        ];
        // A cluster need not have these APIs.
        require(failures.into_iter().flatten().find(|error| !error.is_not_found()))
    }

    /// Starts a watch, and returns why its first list failed, if it did.
    fn list<T: Object + Send + 'static>(
        &mut self,
        selection: String,
        find: fn(&mut Cluster) -> &mut Store<T>,
    ) -> Result<Option<ApiError>> {
        self.informers.list_and_follow(&mut self.cluster, selection, find)?;
        Ok(find(&mut self.cluster).list_failure())
    }

    /// Blocks until something changes, or until then.
    pub fn wait(&mut self, until: Instant) {
        self.informers.wait(&mut self.cluster, Some(until));
        self.informers.catch_up(&mut self.cluster);
        self.cluster.reindex();
    }
}

fn require(failure: Option<ApiError>) -> Result<()> {
    failure.map_or(Ok(()), |error| Err(Error::new(format!("reading the cluster: {error}"))))
}

impl Cluster {
    /// Call it after any change to the pools or nodes.
    pub fn reindex(&mut self) {
        self.index.update(&self.pools, &mut self.nodes);
    }

    pub fn fleet(&self) -> Fleet<'_> {
        let mut fleet = Fleet::of(&self.pools, &self.nodes, &self.index, Timestamp::now());
        fleet.check_adoption(&self.configs);
        fleet
    }

    pub fn check_has_pools(&self, names: &[String]) -> Result<()> {
        let Some(absent) = names.iter().find(|name| !self.pools.objects.contains_key(*name)) else {
            return Ok(());
        };
        let known = Vec::from_iter(self.pools.objects.keys().map(String::as_str)).join(", ");
        let known = if known.is_empty() { "none" } else { &known };
        Err(Error::new(format!("there is no pool {absent:?}; the cluster has {known}")))
    }

    /// Why no controller is at work. None if one is, or if we cannot read its Lease.
    pub fn leader_absence(&self) -> Option<String> {
        if !self.lease.is_filled() || self.lease.failure.is_some() {
            return None;
        }
        let why = match self.lease.objects.get(CONTROLLER_LEASE) {
            Some(lease) => lease.vacancy(Timestamp::now())?,
            None => "does not exist".into(),
        };
        Some(format!("no controller leads, as the Lease {MCO_NAMESPACE}/{CONTROLLER_LEASE} {why}"))
    }

    pub fn unselected(&self) -> Vec<String> {
        let unselected = render::unselected(&self.pools.all(), self.configs.all());
        unselected.into_iter().map(|it| it.name().into()).collect()
    }
}
