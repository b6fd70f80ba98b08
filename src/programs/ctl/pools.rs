//! `mcdctl pools`: each pool's rollout, node by node.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::args::Args;
use super::connection;
use super::page::{Page, Style};
use super::watch::{Cluster, Scope, Watch};
use crate::api::pool::{annotation, condition};
use crate::base::error::Result;
use crate::cli::program::{self, Exit};
use crate::rollout::{Member, NodeStatus, Rollout};
use crate::schedule::Window;

/// A pool can become stalled with no event, so look again this often.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Why no controller is at work, if that is so.
    no_leader: Option<String>,
    pools: Vec<PoolReport>,
    unselected: Vec<String>,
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
    let mut watch = Watch::start(&client, Scope::Rollouts)?;
    let mut shown = None;
    loop {
        let report = Report::of(&watch.cluster, &args.names)?;
        if shown.as_ref() != Some(&report) {
            show(&report, args)?;
            shown = Some(report);
        }
        if !args.watch || program::has_lost_reader() {
            return Ok(Exit::Success);
        }
        watch.wait(Instant::now() + RECHECK);
    }
}

impl Report {
    /// Of the pools that are named, or of all.
    fn of(cluster: &Cluster, names: &[String]) -> Result<Self> {
        cluster.check_has_pools(names)?;
        let fleet = cluster.fleet();
        let rollouts = fleet.rollouts.values();
        let chosen =
            rollouts.filter(|it| names.is_empty() || names.contains(&it.pool.metadata.name));
        Ok(Self {
            no_leader: cluster.leader_absence(),
            pools: chosen.map(|rollout| describe(rollout, cluster)).collect(),
            unselected: cluster.unselected(),
        })
    }
}

pub fn blockers(rollout: &Rollout<'_>) -> Vec<String> {
    let (pool, members) = (rollout.pool, rollout.members.by_name());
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
    blockers.into_iter().flatten().chain(rollout.conflicts.clone()).collect()
}

fn describe(rollout: &Rollout<'_>, cluster: &Cluster) -> PoolReport {
    let (pool, members) = (rollout.pool, rollout.members.by_name());
    let has_work = members.iter().any(|member| member.node_status() != NodeStatus::Updated);
    let target = cluster.configs.objects.get(pool.target()).filter(|_| has_work);
    let cost = target.and_then(|config| config.metadata.annotation(annotation::DISRUPTION_REASON));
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
        finished: rollout.is_finished(),
        paused: pool.spec.paused,
        max_unavailable: rollout.limit().ok(),
        cost: cost.map(String::from),
        blockers: blockers(rollout),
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
    if let Some(why) = &report.no_leader {
        page.line(Style::Red, format_args!("Nothing is rendered or rolled out: {why}."));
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
        page.wrapped(
            4,
            Style::Bold,
            format_args!("{name}: {updated} of {} at {target}{pace}", nodes.len()),
        );
        cost.iter().for_each(|cost| page.wrapped(8, Style::Plain, format_args!("  Cost: {cost}")));
        blockers
            .iter()
            .for_each(|why| page.wrapped(11, Style::Red, format_args!("  Blocked: {why}")));
        let width = nodes.iter().map(|node| node.name.len()).max().unwrap_or_default();
        for NodeReport { name, node_status, trouble, .. } in nodes {
            let (style, word) = standing(*node_status);
            let trouble = trouble.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
            page.write(Style::Plain, format_args!("  {name:width$}  ")).write(style, word).wrapped(
                4,
                Style::Red,
                trouble,
            );
        }
    }
    super::describe::unselected(&mut page, &report.unselected);
    page.print()
}

pub fn standing(node_status: NodeStatus) -> (Style, &'static str) {
    match node_status {
        NodeStatus::Updated => (Style::Green, "updated"),
        NodeStatus::Updating => (Style::Yellow, "updating"),
        NodeStatus::Waiting => (Style::Faint, "waiting"),
    }
}
