//! One thread does all the work, in reconcile passes over the caches. Watches only wake it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cluster::Cluster;
use super::drains::Drains;
use super::first_pools::FirstPools;
use super::generators::Generators;
use super::machine_config_nodes::MachineConfigNodes;
use super::metrics;
use super::node_metadata::NodeMetadataSync;
use super::scheduler::Scheduler;
use super::targets::Targets;
use super::unselected::Unselected;
use super::writer::Writer;
use crate::api::objects::ControllerConfig;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::{Expiry, RENDER_FAILED, StreamName, condition};
use crate::base::error::Result;
use crate::http::metrics::Exposition;
use crate::kube::leader::{Reconciler, Snapshot};
use crate::kube::{Client, InformerSet, MCO_NAMESPACE, Resource, Store};
use crate::render::generated::cluster_inputs::KUBELET_CA_BUNDLE;
use crate::render::generated::tunings::COMPONENT_KINDS;
use crate::render::settings::Kind;
use crate::rollout::{Fleet, NodeIndex, Rollout};

/// How long a pass puts off its other writes, so that a node's update need not wait behind them.
const BARRIER_WAIT: Duration = Duration::from_millis(100);

pub struct Controller {
    informers: InformerSet<Cluster>,
    cluster: Cluster,
    writer: Writer,
    generators: Generators,
    targets: Targets,
    index: NodeIndex,
    scheduler: Scheduler,
    node_metadata: NodeMetadataSync,
    first_pools: FirstPools,
    machine_config_nodes: MachineConfigNodes,
    /// The kinds of OpenShift's settings that have no watch yet.
    unwatched_settings: Vec<Kind>,
    drains: Drains,
    unselected: Unselected,
    /// As of the last pass.
    pool_metrics: Exposition,
}

impl Controller {
    pub fn start(client: Client) -> Result<Self> {
        let informers = InformerSet::<Cluster>::new(client.clone());
        informers.follow(Resource::NODES.everything(), |it| &mut it.nodes)?;
        informers.follow(Resource::POOLS.everything(), |it| &mut it.pools)?;
        informers.follow(Resource::MACHINE_CONFIGS.everything(), |it| &mut it.configs)?;
        informers.follow(Resource::CONTROLLER_CONFIGS.only(ControllerConfig::NAME), |it| {
            &mut it.controller_config
        })?;
        for (i, component) in COMPONENT_KINDS.iter().enumerate() {
            informers.follow(component.resource.everything(), move |it| &mut it.tunings[i])?;
        }
        informers
            .follow(Resource::MACHINE_CONFIGURATIONS.only(MachineConfiguration::NAME), |it| {
                &mut it.policy
            })?;
        let operators =
            Resource::PODS.within(MCO_NAMESPACE).labelled("k8s-app=machine-config-operator");
        informers.follow(operators, |it| &mut it.operators)?;
        informers.follow(Resource::MACHINE_CONFIG_NODES.everything(), |it| &mut it.node_specs)?;
        let (cluster, generators, targets, index, scheduler, node_metadata, drains) =
            Default::default();
        let writer = Writer::new(client)?;
        Ok(Self {
            informers,
            cluster,
            writer,
            generators,
            targets,
            index,
            scheduler,
            node_metadata,
            drains,
            first_pools: FirstPools::default(),
            machine_config_nodes: MachineConfigNodes::default(),
            unwatched_settings: Kind::ALL.into(),
            unselected: Unselected::default(),
            pool_metrics: Exposition::default(),
        })
    }

    fn follow_settings(&mut self) {
        if self.cluster.is_openshift() {
            self.unwatched_settings.retain(|&kind| {
                let selection = kind.resource().everything();
                let started = self.informers.follow(selection, move |it| it.settings.store(kind));
                started.inspect_err(|error| log::warn!("{error}")).is_err()
            });
        }
    }

    fn follow_pull_secret(&mut self) {
        let selection = self.cluster.pull_secret_selection();
        if selection.is_empty() || self.cluster.secrets.contains_key(&selection) {
            return;
        }
        let key = selection.clone();
        match self
            .informers
            .follow(selection.clone(), move |it| it.secrets.entry(key.clone()).or_default())
        {
            Ok(()) => _ = self.cluster.secrets.insert(selection, Store::default()),
            Err(error) => log::warn!("{error}"),
        }
    }

    /// Stops early if the scheduler awaits a barrier that it has made since `yields_since`.
    fn reconcile(&mut self, yields_since: Option<Instant>) -> ControlFlow<()> {
        self.informers.catch_up(&mut self.cluster);
        self.follow_pull_secret();
        self.follow_settings();
        let Self {
            cluster,
            writer,
            generators,
            targets,
            index,
            scheduler,
            node_metadata,
            first_pools,
            machine_config_nodes,
            drains,
            unselected,
            pool_metrics,
            ..
        } = self;
        let changed = index.update(&cluster.pools, &mut cluster.nodes);
        node_metadata.note(&changed);
        drains.note(&changed);
        first_pools.note(&changed);
        machine_config_nodes.note(&changed);
        machine_config_nodes.note(&cluster.node_specs.take_changed());
        if cluster.is_known() {
            let mut fleet = Fleet::of(&cluster.pools, &cluster.nodes, index, Timestamp::now());
            fleet.check_adoption(&cluster.configs);
            if generators.settle(cluster, writer) {
                targets.follow(&fleet, cluster, writer);
            }
            let misplaced = first_pools.label(cluster, writer);
            let chosen = scheduler.give(&fleet, misplaced, cluster, writer);
            if yields_since.is_some_and(|time| scheduler.awaits_barrier_since(time, cluster)) {
                return Break(());
            }
            for rollout in fleet.rollouts.values() {
                report(rollout, cluster, targets, scheduler, writer);
            }
            node_metadata.reconcile(&fleet, &chosen, cluster, writer);
            machine_config_nodes.reconcile(&cluster.nodes, &cluster.node_specs, index, writer);
            unselected.report(cluster, writer);
            *pool_metrics = metrics::of_pools(&fleet, cluster);
        }
        drains.serve(&cluster.nodes, writer);
        Continue(())
    }
}

impl Reconciler for Controller {
    fn pass(&mut self) -> Option<Instant> {
        let began = Instant::now();
        if self.reconcile(Some(began)).is_break() {
            let deadline = Some(Instant::now() + BARRIER_WAIT);
            while self.scheduler.awaits_barrier_since(began, &self.cluster)
                && self.informers.wait(&mut self.cluster, deadline)
            {}
            _ = self.reconcile(None);
        }
        self.writer.end_pass()
    }

    fn snapshot(&self) -> Snapshot {
        let mut metrics = self.pool_metrics.clone();
        metrics::add_drains(&mut metrics, &self.drains);
        Snapshot { is_ready: self.cluster.is_known(), metrics }
    }

    fn wait(&mut self, until: Option<Instant>) -> bool {
        self.informers.wait(&mut self.cluster, until)
    }
}

fn report(
    rollout: &Rollout<'_>,
    cluster: &Cluster,
    targets: &Targets,
    scheduler: &Scheduler,
    writer: &mut Writer,
) {
    let (pool, verdict) = (rollout.pool, targets.verdict(rollout.pool));
    if pool.target().is_empty() && verdict.is_none() {
        return;
    }
    let mut status = pool.status.clone();
    if let Some(verdict) = verdict {
        let failure = verdict.as_ref().err().map(String::as_str);
        status.conditions.flag(condition::RENDER_DEGRADED, RENDER_FAILED, failure);
        match verdict {
            Ok(warnings) if warnings.is_empty() => {
                status.conditions.remove(condition::RENDER_WARNINGS)
            }
            Ok(warnings) => status.conditions.flag(
                condition::RENDER_WARNINGS,
                "SourcesHaveWarnings",
                Some(warnings),
            ),
            Err(_) => {}
        }
    }
    let certificates =
        cluster.controller_config().into_iter().flat_map(|it| &it.status.controller_certificates);
    let expiries = certificates.filter(|it| it.bundle_file == KUBELET_CA_BUNDLE).map(|it| Expiry {
        bundle: it.bundle_file.clone(),
        subject: it.subject.clone(),
        expiry: it.not_after.clone(),
    });
    status.cert_expirys = expiries.collect();
    let mut status = rollout.status(status, scheduler.refusal(pool));
    if let Some(stream) = targets.stream(pool) {
        let is_there = status.conditions.is_true(condition::UPDATED)
            && !status.conditions.is_true(condition::DEGRADED);
        status.os_image_stream =
            (is_there && !stream.is_empty()).then(|| StreamName { name: stream.into() });
    }
    writer.set_status(Resource::POOLS, &pool.metadata, &pool.status, &status);
}
