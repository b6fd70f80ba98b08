//! Serving the daemons that ask us to drain or uncordon their nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::writer::Writer;
use crate::api::node::annotation::{DESIRED_DRAIN, DRAIN_OBSTACLE, LAST_APPLIED_DRAIN};
use crate::api::node::{Node, Patch};
use crate::kube::drain::Drain;
use crate::kube::events::Severity;
use crate::kube::{ApiResult, Resource, Store};

const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// The time budget per pass, so that many drains do not delay the scheduling of updates.
const ALLOWANCE: Duration = Duration::from_millis(100);
const FAILURE_TIME: Duration = Duration::from_secs(60 * 60);
const WARNINGS: [(&str, Duration); 2] =
    [("DrainThresholdExceeded", Duration::from_secs(10 * 60)), ("DrainFailed", FAILURE_TIME)];

#[derive(Default)]
pub struct Drains {
    /// By node.
    requests: BTreeMap<String, Request>,
    /// The nodes to check: those with drain work pending, and those changed since the last check.
    watched: BTreeSet<String>,
}

struct Request {
    text: String,
    pods: Drain,
    began: Instant,
    due: Instant,
    /// The warnings for which an Event has been emitted.
    reported: BTreeSet<String>,
}

fn pending(node: &Node) -> Option<&str> {
    node.annotation(DESIRED_DRAIN).filter(|it| node.annotation(LAST_APPLIED_DRAIN) != Some(it))
}

impl Drains {
    pub fn note(&mut self, changed: &BTreeSet<String>) {
        self.watched.extend(changed.iter().cloned());
    }

    /// Each node with an open request, and whether that counts as failed.
    pub fn open(&self) -> impl Iterator<Item = (&str, bool)> {
        self.requests.iter().map(|(node, it)| (node.as_str(), it.began.elapsed() > FAILURE_TIME))
    }

    pub fn serve(&mut self, nodes: &Store<Node>, writer: &mut Writer) {
        self.requests.retain(|name, it| {
            nodes.objects.get(name).is_some_and(|node| pending(node) == Some(&it.text))
        });
        let has_work = |it: &Node| pending(it).or(it.annotation(DRAIN_OBSTACLE)).is_some();
        self.watched.retain(|name| nodes.objects.get(name).is_some_and(|node| has_work(node)));
        for (name, node) in self.watched.iter().filter_map(|name| nodes.objects.get_key_value(name))
        {
            let Some(text) = pending(node) else {
                // Its daemon has withdrawn the request.
                let patch = Patch::default().set_or_remove(DRAIN_OBSTACLE, None);
                writer.patch(Resource::NODES, &node.metadata, &patch);
                continue;
            };
            let now = Instant::now();
            let (pods, reported) = Default::default();
            let request = Request { text: text.into(), pods, began: now, due: now, reported };
            self.requests.entry(name.clone()).or_insert(request);
        }

        let (mut queue, began) = (Vec::from_iter(&mut self.requests), Instant::now());
        queue.sort_by_key(|(_, request)| request.due);
        for (name, request) in queue {
            if request.due <= began && began.elapsed() < ALLOWANCE {
                let served = request.serve(name, writer);
                writer.check(format_args!("serving {} on {name}", request.text), served);
                request.due = Instant::now() + PASS_INTERVAL;
            }
            writer.alarm.set(request.due.saturating_duration_since(Instant::now()));
        }
    }
}

impl Request {
    fn serve(&mut self, name: &str, writer: &Writer) -> ApiResult<()> {
        // Read the live Node: the cache may be stale, and an eviction cannot be made conditional.
        let (client, text) = (&writer.client, self.text.clone());
        let Some(mut node) = client.get::<Node>(&Resource::NODES.named(name))? else {
            return Ok(());
        };
        let is_asked = |node: &Node| pending(node) == Some(&text);
        let if_so =
            |is_so: bool, patch: Patch| if is_so { patch.conditional() } else { Patch::default() };
        let answer =
            || Patch::default().set(LAST_APPLIED_DRAIN, &text).set_or_remove(DRAIN_OBSTACLE, None);
        match text.split('-').next() {
            Some("uncordon") => {
                node.amend(client, |it| if_so(is_asked(it), answer().unschedulable(false)))
            }
            Some("drain") => {
                if !node.spec.unschedulable {
                    self.pods = Drain::default();
                }
                node.amend(client, |it| if_so(is_asked(it), Patch::default().unschedulable(true)))?;
                if !is_asked(&node) || !self.evict(&mut node, writer)? {
                    return Ok(());
                }
                log::info!("drained {name}");
                node.amend(client, |it| if_so(is_asked(it) && it.spec.unschedulable, answer()))
            }
            _ => {
                self.warn(
                    &node,
                    writer,
                    "UnknownDrainRequest",
                    "",
                    &format!("{text:?} starts with neither drain- nor uncordon-"),
                );
                Ok(())
            }
        }
    }

    /// Returns whether the node is empty.
    fn evict(&mut self, node: &mut Node, writer: &Writer) -> ApiResult<bool> {
        let pending_pods = self.pods.pass(&writer.client, &node.metadata.name)?;
        for blocked in pending_pods.iter().filter(|pending_pod| pending_pod.obstacle.is_some()) {
            self.warn(node, writer, "DrainBlocked", &blocked.pod, &blocked.to_string());
        }
        let Some(first) = pending_pods.first() else { return Ok(true) };
        let obstacle = first.obstacle.is_some().then(|| first.to_string());
        node.amend(&writer.client, |_| {
            Patch::default().set_or_remove(DRAIN_OBSTACLE, obstacle.as_deref())
        })?;
        for (reason, limit) in WARNINGS {
            if self.began.elapsed() > limit {
                let message =
                    format!("the drain has taken {} minutes: {first}", limit.as_secs() / 60);
                self.warn(node, writer, reason, "", &message);
            }
        }
        Ok(false)
    }

    /// Logs a warning and emits an Event, once for each reason and pod.
    fn warn(
        &mut self,
        node: &Node,
        writer: &Writer,
        reason: &'static str,
        pod: &str,
        message: &str,
    ) {
        if self.reported.insert(format!("{reason} {pod}")) {
            log::warn!("node {}: {message}", node.metadata.name);
            writer.events.record(&node.metadata, Severity::Warning, reason, message);
        }
    }
}
