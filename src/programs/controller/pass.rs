//! One thread does all the work, in passes over mirrors of the cluster. Watches only wake it.

use std::time::Instant;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::drains::Drains;
use super::generated::cluster_inputs::KUBELET_CA_BUNDLE;
use super::generated::tunings::FAMILIES;
use super::generators::Generators;
use super::targets::Targets;
use super::turns::Turns;
use super::upkeep::Upkeep;
use super::writer::Writer;
use crate::api::objects::ControllerConfig;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::{Expiry, condition};
use crate::base::error::Result;
use crate::kube::leader::Duty;
use crate::kube::{Client, Hub, MCO_NAMESPACE, Mirror, Resource};
use crate::rollout::{Census, Fleet, Rollout};

pub struct Controller {
    hub: Hub<Cluster>,
    cluster: Cluster,
    writer: Writer,
    generators: Generators,
    targets: Targets,
    census: Census,
    turns: Turns,
    upkeep: Upkeep,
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
        let (cluster, generators, targets, census, turns, upkeep, drains) = Default::default();
        let writer = Writer::new(client)?;
        Ok(Self { hub, cluster, writer, generators, targets, census, turns, upkeep, drains })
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
        let Self { cluster, writer, generators, targets, census, turns, upkeep, drains, .. } = self;
        let changed = census.update(&cluster.pools, &mut cluster.nodes);
        upkeep.note(&changed);
        drains.note(&changed);
        if cluster.is_known() {
            let fleet = Fleet::of(&cluster.pools, &cluster.nodes, census, Timestamp::now());
            if generators.settle(cluster, writer) {
                targets.follow(&fleet, cluster, writer);
            }
            let chosen = turns.give(&fleet, cluster, writer);
            for rollout in fleet.rollouts.values() {
                report(rollout, cluster, targets, turns, writer);
            }
            upkeep.attend(&fleet, &chosen, cluster, writer);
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
        match verdict {
            Ok(warnings) if warnings.is_empty() => {
                status.conditions.remove(condition::RENDER_WARNINGS)
            }
            Ok(warnings) => status.conditions.flag(condition::RENDER_WARNINGS, Some(warnings)),
            Err(_) => {}
        }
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
