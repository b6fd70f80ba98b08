//! `mcdctl pools`: each pool's rollout, node by node.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::args::Args;
use super::connection;
use super::page::{Page, Style};
use crate::api::node::Node;
use crate::api::objects::Bare;
use crate::api::pool::{Pool, annotation, condition};
use crate::base::error::{Error, Result};
use crate::cli::program::{self, Exit};
use crate::kube::{Client, InformerSet, Resource, Store, is_object_name};
use crate::rollout::{Fleet, Member, NodeIndex, NodeStatus, Rollout};
use crate::schedule::Window;

/// A pool can become stalled with no event, so look again this often.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Cluster {
    pools: Store<Pool>,
    nodes: Store<Node>,
}

#[derive(PartialEq, Serialize)]
struct Report {
    pools: Vec<PoolReport>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolReport {
    name: String,
    target: Option<String>,
    finished: bool,
    paused: bool,
    max_unavailable: Option<usize>,
    /// What the target costs a node, while the rollout is unfinished.
    cost: Option<String>,
    blockers: Vec<String>,
    nodes: Vec<NodeReport>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeReport {
    name: String,
    #[serde(rename = "standing")]
    node_status: NodeStatus,
    current_config: Option<String>,
    desired_config: Option<String>,
    trouble: Option<String>,
}

pub fn pools(args: &Args) -> Result<Exit> {
    let client = connection::client(args)?;
    let (informers, mut cluster) =
        (InformerSet::<Cluster>::new(client.clone()), Cluster::default());
    informers.follow(Resource::POOLS.everything(), |it| &mut it.pools)?;
    informers.follow(Resource::NODES.everything(), |it| &mut it.nodes)?;
    while cluster.pools.is_starting() || cluster.nodes.is_starting() {
        informers.wait(&mut cluster, None);
    }
    match (&cluster.pools.failure, &cluster.nodes.failure) {
        (Some(error), _) if error.is_not_found() => {
            return Err(Error::new("this cluster has no MachineConfigPools"));
        }
        (Some(error), _) | (_, Some(error)) => {
            return Err(Error::new(format!("reading the cluster: {error}")));
        }
        (None, None) => {}
    }
    let (mut shown, mut costs) = (None, DisruptionCounts { client, known: Default::default() });
    let mut index = NodeIndex::default();
    loop {
        index.update(&cluster.pools, &mut cluster.nodes);
        let fleet = Fleet::of(&cluster.pools, &cluster.nodes, &index, Timestamp::now());
        let report =
            Report { pools: fleet.rollouts.values().map(|it| describe(it, &mut costs)).collect() };
        if shown.as_ref() != Some(&report) {
            show(&report, args)?;
            shown = Some(report);
        }
        if !args.watch || program::has_lost_reader() {
            return Ok(Exit::Success);
        }
        informers.wait(&mut cluster, Some(Instant::now() + RECHECK));
        informers.catch_up(&mut cluster);
    }
}

struct DisruptionCounts {
    client: Client,
    /// By the pool's UID and generation.
    known: std::collections::BTreeMap<(String, i64), Option<String>>,
}

impl DisruptionCounts {
    fn of(&mut self, pool: &Pool) -> Option<String> {
        let fetch = || {
            let path = Resource::MACHINE_CONFIGS
                .named(Some(pool.target()).filter(|it| is_object_name(it))?);
            let Bare { metadata } = self.client.get(&path).ok()??;
            metadata.annotation(annotation::DISRUPTION_REASON).map(String::from)
        };
        self.known
            .entry((pool.metadata.uid.clone(), pool.metadata.generation))
            .or_insert_with(fetch)
            .clone()
    }
}

fn describe(rollout: &Rollout<'_>, costs: &mut DisruptionCounts) -> PoolReport {
    let (pool, finished) = (rollout.pool, rollout.is_finished());
    let members = rollout.members.by_name();
    let has_work = members.iter().any(|member| member.node_status() != NodeStatus::Updated);
    let is_any_waiting = members.iter().any(Member::is_waiting);
    let window =
        rollout.window.as_ref().filter(|it| is_any_waiting && matches!(it, Window::Closed(_)));
    let blockers = [
        pool.status.conditions.if_true(condition::RENDER_DEGRADED).map(|it| it.message.clone()),
        pool.target().is_empty().then(|| "no config has been rendered for it".into()),
        (pool.spec.paused && has_work).then(|| "it is paused".into()),
        rollout.waits_for.filter(|_| has_work).map(|other| format!("pool {other} goes first")),
        window.map(Window::to_string),
        rollout.stall(),
    ];
    let nodes = members.iter().map(|member| NodeReport {
        name: member.name().into(),
        node_status: member.node_status(),
        current_config: member.current().map(String::from),
        desired_config: member.desired().map(String::from),
        trouble: member.trouble(),
    });
    PoolReport {
        name: pool.metadata.name.clone(),
        target: Some(pool.target().to_owned()).filter(|target| !target.is_empty()),
        finished,
        paused: pool.spec.paused,
        max_unavailable: rollout.limit().ok(),
        cost: has_work.then(|| costs.of(pool)).flatten(),
        blockers: blockers.into_iter().flatten().chain(rollout.conflicts.clone()).collect(),
        nodes: nodes.collect(),
    }
}

fn show(report: &Report, args: &Args) -> Result<()> {
    match (args.json, args.watch) {
        (true, true) => return program::print(&format!("{}\n", serde_json::json!(report))),
        (true, false) => return super::page::print_json(report),
        (false, _) => {}
    }
    let mut page = Page::new();
    if args.watch {
        page.line(Style::Faint, format_args!("At {:.0}:", Timestamp::now()));
    }
    if report.pools.is_empty() {
        page.line(Style::Plain, "There are no pools.");
    }
    for PoolReport { name, target, max_unavailable, cost, blockers, nodes, .. } in &report.pools {
        let updated = nodes.iter().filter(|node| node.node_status == NodeStatus::Updated).count();
        let pace = max_unavailable
            .filter(|_| updated < nodes.len())
            .map(|most| format!(", {most} at a time"));
        let (target, pace) = (target.as_deref().unwrap_or("no config"), pace.unwrap_or_default());
        page.line(
            Style::Bold,
            format_args!("{name}: {updated} of {} at {target}{pace}", nodes.len()),
        );
        cost.iter().for_each(|cost| page.line(Style::Plain, format_args!("  Cost: {cost}")));
        blockers.iter().for_each(|why| page.line(Style::Red, format_args!("  Blocked: {why}")));
        let width = nodes.iter().map(|node| node.name.len()).max().unwrap_or_default();
        for NodeReport { name, node_status, trouble, .. } in nodes {
            let (style, word) = match node_status {
                NodeStatus::Updated => (Style::Green, "updated"),
                NodeStatus::Updating => (Style::Yellow, "updating"),
                NodeStatus::Waiting => (Style::Faint, "waiting"),
            };
            let trouble = trouble.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
            page.write(Style::Plain, format_args!("  {name:width$}  "))
                .write(style, word)
                .line(Style::Red, trouble);
        }
    }
    page.print()
}
