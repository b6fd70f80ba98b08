//! The controller's watch caches.

use std::collections::BTreeMap;

use super::machine_config_nodes::NodeSpec;
use crate::api::node::Node;
use crate::api::objects::Secret;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::Pool;
use crate::kube::{LastKnown, Resource, Store};
use crate::plan::Policy;
use crate::render::objects::{ComponentConfig, FullControllerConfig, Placed, Source};
use crate::render::settings::Settings;

#[derive(Default)]
pub struct Cluster {
    pub nodes: Store<Node>,
    pub pools: Store<Pool>,
    pub configs: Store<Source>,
    pub controller_config: Store<FullControllerConfig>,
    /// One for each of `COMPONENT_KINDS`.
    pub tunings: [Store<ComponentConfig>; 2],
    pub policy: Store<MachineConfiguration>,
    pub operators: Store<Placed>,
    pub node_specs: Store<NodeSpec>,
    /// Followed only on OpenShift.
    pub settings: Settings,
    /// A cache for each Secret that the ControllerConfig has named as pull secret, by selection.
    pub secrets: BTreeMap<String, Store<Secret>>,
}

#[derive(Default, PartialEq)]
pub enum Topology {
    /// OpenShift's `controlPlaneTopology`.
    Declared(String),
    /// A plain cluster in which evicted pods would have nowhere to go.
    OneNode,
    #[default]
    Unknown,
}

impl Cluster {
    pub fn controller_config(&self) -> Option<&FullControllerConfig> {
        self.controller_config.objects.values().next().map(|controller_config| &**controller_config)
    }

    pub fn is_openshift(&self) -> bool {
        self.controller_config().is_some_and(FullControllerConfig::is_openshift)
    }

    pub fn topology(&self) -> Topology {
        match self.controller_config().and_then(FullControllerConfig::topology) {
            Some(declared) => Topology::Declared(declared.into()),
            None if self.nodes.objects.len() == 1 => Topology::OneNode,
            None => Topology::Unknown,
        }
    }

    pub fn disruption_policy(&self) -> Option<Policy> {
        let object = self.policy.objects.values().next()?;
        let parsed = Policy::of_cluster(object.policy(), object.overrides());
        Some(parsed.inspect_err(|error| log::warn!("{error}")).ok()?.0)
    }

    /// Empty if there is no pull secret.
    pub fn pull_secret_selection(&self) -> String {
        match self.controller_config().map(|controller_config| &controller_config.spec.pull_secret)
        {
            Some(it) if !it.name.is_empty() => {
                Resource::SECRETS.within(&it.namespace).only(&it.name)
            }
            _ => String::new(),
        }
    }

    /// Whether the caches have synced. Until then, an empty one would look like a mass deletion.
    pub fn is_known(&self) -> bool {
        let is_answered = |tunings: &Store<_>| {
            [LastKnown::Listed, LastKnown::NoSuchApi].contains(&tunings.last_known)
        };
        [
            self.nodes.last_known,
            self.pools.last_known,
            self.configs.last_known,
            self.controller_config.last_known,
        ] == [LastKnown::Listed; 4]
            && self.tunings.iter().all(is_answered)
            && self.policy.last_known != LastKnown::None
            && self.operators.last_known != LastKnown::None
    }
}
