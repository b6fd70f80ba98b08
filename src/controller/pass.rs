//! One thread does all the work, in passes over mirrors of the cluster. Watches only wake it.

use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;

use super::drains::Drains;
use super::generated::cluster_inputs::KUBELET_CA_BUNDLE;
use super::generated::tunings::FAMILIES;
use super::generators::Generators;
use super::nodes::Turns;
use super::objects::{Placed, Secret, Settings, Source, Tuning};
use super::targets::Targets;
use super::writer::Writer;
use crate::error::Result;
use crate::fleet::{Fleet, Rollout};
use crate::kube::node::Node;
use crate::kube::objects::ControllerConfig;
use crate::kube::policy::MachineConfiguration;
use crate::kube::pool::{Expiry, Pool, condition};
use crate::kube::{Client, Hub, Knowledge, MCO_NAMESPACE, Mirror, Resource};
use crate::leader::Duty;
use crate::plan::Policy;

#[derive(Default)]
pub struct Cluster {
    pub nodes: Mirror<Node>,
    pub pools: Mirror<Pool>,
    pub configs: Mirror<Source>,
    settings: Mirror<Settings>,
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
    fn is_known(&self) -> bool {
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

pub struct Controller {
    hub: Hub<Cluster>,
    cluster: Cluster,
    writer: Writer,
    generators: Generators,
    targets: Targets,
    turns: Turns,
    drains: Drains,
}

impl Controller {
    pub fn start(client: Client) -> Result<Self> {
        let hub = Hub::<Cluster>::new(client.clone());
        hub.follow(Resource::NODES.everything(), |it| &mut it.nodes)?;
        hub.follow(Resource::POOLS.everything(), |it| &mut it.pools)?;
        hub.follow(Resource::MACHINE_CONFIGS.everything(), |it| &mut it.configs)?;
        hub.follow(Resource::CONTROLLER_CONFIGS.only(ControllerConfig::NAME), |it| {
            &mut it.settings
        })?;
        for (i, family) in FAMILIES.iter().enumerate() {
            hub.follow(family.resource.everything(), move |it| &mut it.tunings[i])?;
        }
        hub.follow(Resource::MACHINE_CONFIGURATIONS.only(MachineConfiguration::NAME), |it| {
            &mut it.policy
        })?;
        let operators =
            Resource::PODS.within(MCO_NAMESPACE).labelled("k8s-app=machine-config-operator");
        hub.follow(operators, |it| &mut it.operators)?;
        let (cluster, generators, targets, turns, drains) = Default::default();
        Ok(Self { hub, cluster, writer: Writer::new(client)?, generators, targets, turns, drains })
    }

    fn follow_pull_secret(&mut self) {
        let selection = self.cluster.pull_secret_selection();
        if selection.is_empty() || self.cluster.secrets.contains_key(&selection) {
            return;
        }
        let key = selection.clone();
        match self
            .hub
            .follow(selection.clone(), move |it| it.secrets.entry(key.clone()).or_default())
        {
            Ok(()) => _ = self.cluster.secrets.insert(selection, Mirror::default()),
            Err(error) => log::warn!("{error}"),
        }
    }
}

impl Duty for Controller {
    fn pass(&mut self) -> Option<Instant> {
        self.hub.catch_up(&mut self.cluster);
        self.follow_pull_secret();
        let Self { cluster, writer, generators, targets, turns, drains, .. } = self;
        if cluster.is_known() {
            let fleet = Fleet::of(&cluster.pools, &cluster.nodes, Timestamp::now());
            if generators.settle(cluster, writer) {
                targets.follow(&fleet, cluster, writer);
            }
            turns.give(&fleet, cluster, writer);
            for rollout in fleet.rollouts.values() {
                report(rollout, cluster, targets, turns, writer);
            }
        }
        drains.serve(&cluster.nodes, writer);
        writer.end_pass()
    }

    fn wait(&mut self, until: Option<Instant>) {
        self.hub.wait(&mut self.cluster, until);
    }
}

fn report(
    rollout: &Rollout<'_>,
    cluster: &Cluster,
    targets: &Targets,
    turns: &Turns,
    writer: &mut Writer,
) {
    let (pool, verdict) = (rollout.pool, targets.verdict(rollout.pool));
    if pool.target().is_empty() && verdict.is_none() {
        return;
    }
    let mut status = pool.status.clone();
    if let Some(verdict) = verdict {
        status
            .conditions
            .flag(condition::RENDER_DEGRADED, verdict.as_ref().err().map(String::as_str));
    }
    let certificates =
        cluster.settings().into_iter().flat_map(|it| &it.status.controller_certificates);
    let expiries = certificates.filter(|it| it.bundle_file == KUBELET_CA_BUNDLE).map(|it| Expiry {
        bundle: it.bundle_file.clone(),
        subject: it.subject.clone(),
        expiry: it.not_after.clone(),
    });
    status.cert_expirys = expiries.collect();
    let status = rollout.status(status, turns.refusal(pool));
    writer.set_status(Resource::POOLS, &pool.metadata, &pool.status, &status);
}
