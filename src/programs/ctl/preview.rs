//! `mcdctl plan --cluster`: what applying some manifests would do to each pool.

use std::collections::BTreeMap;

use serde::Serialize;

use super::args::Args;
use super::diffs::{self, Diff};
use super::page::{Page, Style, count, print_json};
use super::renderer::{self, Render, Renderer};
use super::watch::{Cluster, Scope, Watch};
use super::{connection, describe, manifests};
use crate::base::error::Result;
use crate::cli::program::Exit;
use crate::config::MachineConfig;
use crate::plan::{Level, NoDisk, Options, Plan, Policy};
use crate::render;
use crate::rollout::Rollout;

#[derive(Serialize)]
struct Report {
    pools: Vec<PoolPreview>,
    /// Those of the given MachineConfigs that no pool selects.
    unselected: Vec<String>,
}

#[derive(Default, Serialize)]
struct PoolPreview {
    name: String,
    paused: bool,
    refused: Option<String>,
    warnings: Option<String>,
    /// From the pool's present target. None if that stays.
    plan: Option<Plan>,
    diffs: Option<Vec<Diff>>,
    nodes: NodeCounts,
}

/// By what each node needs, from the config that it is at.
#[derive(Default, Serialize)]
struct NodeCounts {
    unchanged: usize,
    none: usize,
    reload: usize,
    drain: usize,
    reboot: usize,
    /// Their config is not in the cluster, or cannot be compared with the new one.
    unknown: usize,
}

struct Previewer<'a> {
    cluster: &'a Cluster,
    renderer: Renderer,
    policy: Option<Policy>,
    args: &'a Args,
}

pub fn plan(args: &Args) -> Result<Exit> {
    let manifests = manifests::read(&args.inputs, args.reader())?;
    let client = connection::client(args)?;
    let Watch { mut cluster, .. } = Watch::start(&client, Scope::Renders)?;
    let given = manifests::apply(&manifests, &mut cluster)?;
    let policy = renderer::policy(&cluster)?;
    let mut previewer =
        Previewer { cluster: &cluster, renderer: Renderer::new(client), policy, args };
    let fleet = cluster.fleet();
    let pools = fleet.rollouts.values().map(|rollout| previewer.preview(rollout));
    let report = Report {
        pools: pools.collect::<Result<_>>()?,
        unselected: cluster.unselected().into_iter().filter(|it| given.contains(it)).collect(),
    };
    if args.json {
        print_json(&report)?;
    } else {
        show(&report)?;
    }
    let is_refused = report.pools.iter().any(|pool| pool.refused.is_some());
    Ok(if is_refused { Exit::Failure } else { Exit::Success })
}

impl Previewer<'_> {
    fn preview(&mut self, rollout: &Rollout<'_>) -> Result<PoolPreview> {
        let pool = rollout.pool;
        let (name, paused) = (pool.metadata.name.clone(), pool.spec.paused);
        let mut preview = PoolPreview { name, paused, ..PoolPreview::default() };
        if let Some((_, why)) = rollout.invalidity() {
            return Ok(PoolPreview { refused: Some(why), ..preview });
        }
        let rendered = match self.renderer.render(self.cluster, rollout)? {
            Render::Accepted(rendered) => *rendered,
            Render::Refused(why) => return Ok(PoolPreview { refused: Some(why), ..preview }),
        };
        let (new, warnings) = (rendered.config, render::describe(rendered.warnings.into_iter()));
        preview.warnings = Some(warnings).filter(|text| !text.is_empty());
        let options = render::options_for(pool, self.policy.clone());
        preview.nodes = self.count_nodes(rollout, &new, &options)?;
        if new.name != pool.target() {
            // The pool may be new, or its target may be one that no node could have reached.
            let mut plan = None;
            for old in pool.configs() {
                if plan.is_none() {
                    plan = self.compare(old, &new, &options)?;
                }
            }
            let from_nothing = || render::compare(&Default::default(), &new, &options);
            let mut plan = plan.map_or_else(from_nothing, Ok)?;
            plan.from.take_if(|from| from.is_empty());
            preview.diffs = diffs::of(&plan.changes, &NoDisk, self.args)?;
            preview.plan = Some(plan);
        }
        Ok(preview)
    }

    fn compare(
        &mut self,
        old: &str,
        new: &MachineConfig,
        options: &Options,
    ) -> Result<Option<Plan>> {
        let old = self.renderer.fetch(self.cluster, old)?;
        Ok(old.and_then(|old| render::compare(&old, new, options).ok()))
    }

    fn count_nodes(
        &mut self,
        rollout: &Rollout<'_>,
        new: &MachineConfig,
        options: &Options,
    ) -> Result<NodeCounts> {
        let mut by_config = BTreeMap::<_, usize>::new();
        for member in rollout.members.by_name() {
            *by_config.entry(member.current().unwrap_or_default()).or_default() += 1;
        }
        let mut counts = NodeCounts::default();
        for (current, number) in by_config {
            if current == new.name {
                counts.unchanged += number;
                continue;
            }
            *match self.compare(current, new, options)?.map(|plan| plan.disruption.needs.level) {
                Some(Level::None) => &mut counts.none,
                Some(Level::Reload) => &mut counts.reload,
                Some(Level::Drain) => &mut counts.drain,
                Some(Level::Reboot) => &mut counts.reboot,
                None => &mut counts.unknown,
            } += number;
        }
        Ok(counts)
    }
}

impl NodeCounts {
    fn summary(&self) -> String {
        let groups = [
            (self.reboot, "would drain and reboot"),
            (self.drain, "would drain"),
            (self.reload, "would reload or restart services"),
            (self.none, "would update with no disruption"),
            (self.unknown, "at an unknown config, so perhaps a reboot"),
            (self.unchanged, "unchanged"),
        ];
        let groups = groups.into_iter().filter(|(number, _)| *number > 0);
        let parts = Vec::from_iter(
            groups.map(|(number, what)| format!("{} {what}", count(number, "node"))),
        );
        if parts.is_empty() { "no nodes".into() } else { parts.join("; ") }
    }
}

fn show(report: &Report) -> Result<()> {
    let mut page = Page::new();
    for PoolPreview { name, paused, refused, warnings, plan, diffs, nodes } in &report.pools {
        let paused = if *paused { " (paused)" } else { "" };
        page.write(Style::Bold, format_args!("Pool {name}{paused}: "));
        match (refused, plan) {
            (Some(why), _) => page.wrapped(2, Style::Red, format_args!("refused: {why}")),
            (None, None) => {
                page.line(Style::Plain, format_args!("no new config; {}", nodes.summary()))
            }
            (None, Some(plan)) => {
                page.line(Style::Bold, nodes.summary());
                describe::plan(&mut page, plan);
                diffs::write(&mut page, diffs.as_deref());
            }
        }
        warnings.iter().for_each(|text| page.line(Style::Yellow, format_args!("Warning: {text}")));
    }
    describe::unselected(&mut page, &report.unselected);
    page.print()
}
