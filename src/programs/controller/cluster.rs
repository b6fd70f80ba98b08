//! The controller's mirrors of the cluster.

use std::collections::BTreeMap;

use super::objects::{Placed, Settings, Source, Tuning};
use crate::api::node::Node;
use crate::api::objects::Secret;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::Pool;
use crate::kube::{Knowledge, Mirror, Resource};
use crate::plan::Policy;

#[derive(Default)]
pub struct Cluster {
    pub nodes: Mirror<Node>,
    pub pools: Mirror<Pool>,
    pub configs: Mirror<Source>,
    pub settings: Mirror<Settings>,
    /// One for each of `FAMILIES`.
    pub tunings: [Mirror<Tuning>; 2],
    pub policy: Mirror<MachineConfiguration>,
    pub operators: Mirror<Placed>,
    /// By selection, each that the ControllerConfig has named as the pull secret.
    pub secrets: BTreeMap<String, Mirror<Secret>>,
}

impl Cluster {
    pub fn settings(&self) -> Option<&Settings> {
        self.settings.objects.values().next().map(|settings| &**settings)
    }

    pub fn topology(&self) -> Option<&str> {
        self.settings()?.topology()
    }

    pub fn disruption_policy(&self) -> Option<Policy> {
        let text = self.policy.objects.values().next()?.policy();
        let parsed = Policy::parse(MachineConfiguration::POLICY, text.into());
        Some(parsed.inspect_err(|error| log::warn!("{error}")).ok()?.0)
    }

    /// Empty if there is no pull secret.
    pub fn pull_secret_selection(&self) -> String {
        match self.settings().map(|settings| &settings.spec.pull_secret) {
            Some(it) if !it.name.is_empty() => {
                Resource::SECRETS.within(&it.namespace).only(&it.name)
            }
            _ => String::new(),
        }
    }

    /// A mirror that has yet to be filled would look like one whose objects were deleted.
    pub fn is_known(&self) -> bool {
        let is_answered = |tunings: &Mirror<_>| {
            [Knowledge::Listed, Knowledge::NoSuchApi].contains(&tunings.knowledge)
        };
        [
            self.nodes.knowledge,
            self.pools.knowledge,
            self.configs.knowledge,
            self.settings.knowledge,
        ] == [Knowledge::Listed; 4]
            && self.tunings.iter().all(is_answered)
            && self.policy.knowledge != Knowledge::None
            && self.operators.knowledge != Knowledge::None
    }
}
