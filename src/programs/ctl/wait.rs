//! `mcdctl wait`: follows rollouts to their end.
//!
//! Just after `kubectl apply`, a pool's status still describes its old target. So we render the
//! pool's MachineConfigs ourselves, and believe the status only once the target is that config.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::args::Args;
use super::page::{Page, Style, print_json, some_of, span};
use super::renderer::{Render, Renderer};
use super::watch::{Cluster, Scope, Watch};
use super::{connection, pools};
use crate::api::node::State;
use crate::api::objects::template_condition;
use crate::api::pool::WORKER;
use crate::api::pool::{Pool, UPDATE_REFUSED, annotation, condition};
use crate::base::error::{Error, Result};
use crate::cli::program::{self, Exit};
use crate::render;
use crate::render::objects::Source;
use crate::rollout::{Member, NodeStatus, Rollout};
use crate::sys::progress::WaitLog;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const RECHECK: Duration = Duration::from_secs(1);
/// A node stays `Degraded` for a moment after it is given a corrected config, or a retry.
const FAILURE_GRACE: Duration = Duration::from_secs(5);
/// Longer than a controller puts off a render. After this, its verdict goes before ours.
const RENDER_GRACE: Duration = Duration::from_secs(45);

#[derive(Clone, PartialEq, Serialize)]
struct PoolProgress {
    name: String,
    outcome: Outcome,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Unfinished,
    Finished,
    Failed,
}

type Verdict = (Outcome, String);

/// Our own render of a pool, compared with its target.
struct Expectation {
    /// The versions of all that it was made from.
    inputs: Vec<String>,
    since: Instant,
    is_target: bool,
    refusal: Option<String>,
}

struct Waiter {
    renderer: Renderer,
    /// Each by pool.
    expectations: BTreeMap<String, Expectation>,
    failing_since: BTreeMap<String, Instant>,
}

pub fn wait(args: &Args) -> Result<Exit> {
    let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut wait_log = WaitLog::new(timeout);
    let client = connection::client(args)?;
    let mut watch = Watch::start(&client, Scope::Renders)?;
    for name in watch.cluster.unselected() {
        log::warn!("no pool selects the MachineConfig {name}; check its labels");
    }
    let mut waiter = Waiter {
        renderer: Renderer::new(client.clone()),
        expectations: BTreeMap::new(),
        failing_since: BTreeMap::new(),
    };
    let is_finished = |all: &[PoolProgress]| all.iter().all(|it| it.outcome == Outcome::Finished);
    let mut shown = Vec::new();
    loop {
        let mut progress = waiter.look(&watch.cluster, &args.names)?;
        // One watch may be ahead of another, or cut off, so confirm it with fresh lists.
        if is_finished(&progress) {
            match Watch::start(&client, Scope::Renders) {
                Ok(fresh) => {
                    watch = fresh;
                    progress = waiter.look(&watch.cluster, &args.names)?;
                }
                Err(error) => progress.iter_mut().for_each(|pool| {
                    (pool.outcome, pool.message) = (Outcome::Unfinished, error.to_string())
                }),
            }
        }
        if !args.json {
            show_changes(&progress, &shown)?;
        }
        let named = |outcome| {
            let pools = progress.iter().filter(|pool| pool.outcome == outcome);
            Vec::from_iter(pools.map(|pool| pool.name.as_str())).join(", ")
        };
        let end = if is_finished(&progress) {
            Ok(Exit::Success)
        } else if !named(Outcome::Failed).is_empty() {
            Err(Error::new(format!(
                "the rollout has failed in {}; see `mcdctl pools`",
                named(Outcome::Failed)
            )))
        } else if wait_log.is_overdue() {
            let (pools, time) = (named(Outcome::Unfinished), span(timeout.as_secs()));
            Err(Error::new(format!("{pools} did not finish in {time}; the rollout goes on")))
        } else {
            wait_log.note(&format!("the rollout in {}", named(Outcome::Unfinished)));
            shown = progress;
            watch.wait(Instant::now() + RECHECK);
            continue;
        };
        if args.json {
            print_json(&BTreeMap::from([("pools", &progress)]))?;
        }
        return end;
    }
}

fn show_changes(progress: &[PoolProgress], shown: &[PoolProgress]) -> Result<()> {
    let mut page = Page::new();
    for pool in progress.iter().filter(|pool| !shown.contains(pool)) {
        let style = match pool.outcome {
            Outcome::Unfinished => Style::Plain,
            Outcome::Finished => Style::Green,
            Outcome::Failed => Style::Red,
        };
        page.line(style, format_args!("{}: {}", pool.name, pool.message));
    }
    page.print()
}

impl Waiter {
    /// At the pools that are named, or at all.
    fn look(&mut self, cluster: &Cluster, names: &[String]) -> Result<Vec<PoolProgress>> {
        cluster.check_has_pools(names)?;
        if cluster.pools.objects.is_empty() {
            return Err(Error::new("there are no pools yet; wait until the operator is Available"));
        }
        let (fleet, mut all) = (cluster.fleet(), Vec::new());
        for rollout in fleet.rollouts.values() {
            let metadata = &rollout.pool.metadata;
            let is_implied = names.is_empty() && metadata.deletion_timestamp.is_none();
            if !is_implied && !names.contains(&metadata.name) {
                continue;
            }
            let (outcome, mut message) = match self.render_verdict(cluster, rollout) {
                Ok(None) => self.rollout_verdict(rollout),
                Ok(Some(verdict)) => {
                    self.failing_since.remove(&metadata.name);
                    verdict
                }
                // The API server may be on the node that is rebooting.
                Err(error) => (Outcome::Unfinished, error.to_string()),
            };
            if let Some(why) = cluster.leader_absence().filter(|_| outcome == Outcome::Unfinished) {
                message += &format!("; {why}");
            }
            all.push(PoolProgress { name: metadata.name.clone(), outcome, message });
        }
        Ok(all)
    }

    /// None if the pool's target is what its MachineConfigs come to now.
    fn render_verdict(
        &mut self,
        cluster: &Cluster,
        rollout: &Rollout<'_>,
    ) -> Result<Option<Verdict>> {
        let pool = rollout.pool;
        if let Some(verdict) = generator_verdict(cluster, pool) {
            return Ok(Some(verdict));
        }
        let sources = render::sources_of(pool, cluster.configs.all());
        let expected = self.expectation(cluster, rollout, &sources)?;
        let is_overdue =
            expected.since.elapsed() > RENDER_GRACE && cluster.leader_absence().is_none();
        let has_sources = render::configuration(pool.target(), &sources)
            .source
            .iter()
            .map(|it| &it.name)
            .eq(pool.spec.configuration.source.iter().map(|it| &it.name));
        // Another release of the controller may render the same sources differently.
        let target = cluster.configs.objects.get(pool.target());
        let is_by_other_release = target.is_some_and(|config| {
            config.metadata.annotation(annotation::CONTROLLER_VERSION) != Some(&program::build())
        });
        let is_rendered = expected.is_target || (is_overdue && has_sources && is_by_other_release);
        Ok(match (pool.status.conditions.if_true(condition::RENDER_DEGRADED), &expected.refusal) {
            (Some(_), Some(why)) => Some((Outcome::Failed, format!("refused: {why}"))),
            (Some(degraded), None) if is_overdue => {
                Some((Outcome::Failed, degraded.message.clone()))
            }
            (None, _) if is_rendered => None,
            _ => Some((Outcome::Unfinished, "waiting for the controller to render it".into())),
        })
    }

    fn expectation(
        &mut self,
        cluster: &Cluster,
        rollout: &Rollout<'_>,
        sources: &[&Source],
    ) -> Result<&Expectation> {
        let pool = rollout.pool;
        let rendered = pool.configs().into_iter().filter_map(|it| cluster.configs.objects.get(it));
        let objects = (sources.iter().map(|source| &source.metadata))
            .chain(rendered.map(|config| &config.metadata))
            .chain(cluster.controller_config.objects.values().map(|it| &it.metadata));
        let mut inputs = Vec::from_iter(objects.map(|it| it.resource_version.clone()));
        inputs.push(pool.metadata.generation.to_string());
        inputs.extend(cluster.settings.all().map(|it| it.metadata.resource_version.clone()));
        inputs
            .extend(cluster.pools.objects.get(WORKER).and_then(|it| it.stream()).map(String::from));
        inputs.extend(render::origins(rollout).into_iter().map(String::from));

        let name = &pool.metadata.name;
        let expectation = match self.expectations.remove(name) {
            Some(known) if known.inputs == inputs => known,
            _ => {
                let (is_target, refusal) = match self.renderer.render(cluster, rollout)? {
                    Render::Accepted(rendered) => (rendered.config.name == pool.target(), None),
                    Render::Refused(why) => (false, Some(why)),
                };
                Expectation { inputs, since: Instant::now(), is_target, refusal }
            }
        };
        Ok(self.expectations.entry(name.clone()).or_insert(expectation))
    }

    fn rollout_verdict(&mut self, rollout: &Rollout<'_>) -> Verdict {
        let (pool, members) = (rollout.pool, rollout.members.by_name());
        let describe = |member: &Member<'_>| {
            format!("{} {}", member.name(), member.trouble().unwrap_or("is updating".into()))
        };
        // A node that has yet to be given the target has failed at some other config.
        let has_failed = |member: &&Member<'_>| {
            !member.is_waiting()
                && matches!(member.node.state(), State::Degraded | State::Unreconcilable)
        };
        let mut failures = Vec::from_iter(members.iter().filter(has_failed).map(describe));
        if !rollout.is_finished() {
            let stalled = pool.status.conditions.if_true(condition::STALLED);
            let by_server = stalled.filter(|it| it.reason == UPDATE_REFUSED);
            failures.extend(rollout.refusal().or(by_server.map(|it| it.message.clone())));
        }
        let name = pool.metadata.name.clone();
        if failures.is_empty() {
            self.failing_since.remove(&name);
        } else if self.failing_since.entry(name).or_insert_with(Instant::now).elapsed()
            > FAILURE_GRACE
        {
            return (Outcome::Failed, some_of(&failures));
        }

        let with_status = |status| members.iter().filter(move |it| it.node_status() == status);
        let updated = with_status(NodeStatus::Updated).count();
        let mut parts = vec![format!("{updated} of {} at {}", members.len(), pool.target())];
        if rollout.is_finished() && pool.status.configuration.name == pool.target() {
            return (Outcome::Finished, parts.concat() + ", finished");
        }
        parts.push(some_of(&Vec::from_iter(with_status(NodeStatus::Updating).map(describe))));
        for blocker in pools::blockers(rollout) {
            if !parts.iter().any(|part| part.contains(&blocker)) {
                parts.push(blocker);
            }
        }
        parts.retain(|part| !part.is_empty());
        (Outcome::Unfinished, parts.join("; "))
    }
}

/// None if the controller has made MachineConfigs of all other objects that bear on the pool.
fn generator_verdict(cluster: &Cluster, pool: &Pool) -> Option<Verdict> {
    let unread = |what| (Outcome::Unfinished, format!("waiting for the controller to read {what}"));
    for settings in cluster.controller_config.all() {
        if settings.status.observed_generation != settings.metadata.generation {
            return Some(unread("the ControllerConfig".into()));
        }
        if let Some(failing) = settings.status.conditions.if_true(template_condition::FAILING) {
            return Some((
                Outcome::Unfinished,
                format!("the ControllerConfig: {}", failing.message),
            ));
        }
    }
    for (kind, store) in [
        ("KubeletConfig", &cluster.kubelet_configs),
        ("ContainerRuntimeConfig", &cluster.runtime_configs),
    ] {
        for config in store.all() {
            let (metadata, status) = (&config.metadata, &config.status);
            let what = format!("the {kind} {}", metadata.name);
            if status.observed_generation != metadata.generation {
                return Some(unread(what));
            }
            if let Some(failure) = status.conditions.if_true("Failure")
                && config.pool_selector().is_ok_and(|it| it.matches(&pool.metadata.labels))
            {
                return Some((Outcome::Failed, format!("{what}: {}", failure.message)));
            }
        }
    }
    None
}
