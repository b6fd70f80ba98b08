//! Emptying a cordoned node by eviction, as `kubectl drain --force --ignore-daemonsets
//! --delete-emptydir-data` does. It goes in passes, between which the caller may change its mind.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::de::IgnoredAny;

use super::pod::Pod;
use super::{ApiError, ApiResult, Client, MCO_NAMESPACE, Meta, Resource};
use crate::sys::backoff::Backoff;
use crate::sys::sync;

const MIRROR: &str = "kubernetes.io/config.mirror";
/// Counts only in our own namespace.
const SKIP_DRAIN: &str = "machine-config/skip-drain";
const CONCURRENT_EVICTIONS: usize = 16;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// Most finalizers are removed at once, so one counts as an obstacle only after this long.
const FINALIZER_TIME: SignedDuration = SignedDuration::from_secs(5);

/// A pod that is still on the node.
pub struct PendingPod {
    pub pod: String,
    /// Why its eviction was refused, or the finalizer that keeps it. None if it is on its way.
    pub obstacle: Option<String>,
}

impl fmt::Display for PendingPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.obstacle {
            Some(obstacle) => write!(f, "pod {} cannot be evicted: {obstacle}", self.pod),
            None => write!(f, "pod {} is still terminating", self.pod),
        }
    }
}

#[derive(Default)]
pub struct Drain {
    /// By UID, every pod that has been on the node during the drain.
    pods: HashMap<String, PodAction>,
    /// The UIDs of the controllers of the pods to be evicted.
    controllers: HashSet<String>,
    /// Those of them from which a replacement has been evicted too. One may merely have been bound
    /// as the node was cordoned, but a second shows that the controller ignores the cordon.
    repeaters: HashSet<String>,
}

enum PodAction {
    Stays,
    Goes { due: Instant, retries: Backoff, obstacle: Option<String>, is_replacement: bool },
}

impl Drain {
    /// Evicts whatever is due, and returns the pods that are still there, blocked ones first.
    /// The error is a 403 if we may not drain at all.
    pub fn pass(&mut self, client: &Client, node: &str) -> ApiResult<Vec<PendingPod>> {
        let mut pods: Vec<Pod> = client.list(&Resource::PODS.where_field("spec.nodeName", node))?;
        for pod in &pods {
            if !self.pods.contains_key(&pod.metadata.uid) {
                let action = self.action_for(client, pod)?;
                self.pods.insert(pod.metadata.uid.clone(), action);
            }
        }
        pods.retain(|pod| matches!(self.pods.get(&pod.metadata.uid), Some(PodAction::Goes { .. })));
        let controllers = pods.iter().filter_map(|pod| pod.metadata.controller());
        self.controllers.extend(controllers.map(|owner| owner.uid.clone()));

        let is_due = |pod: &&Meta| {
            pod.deletion_timestamp.is_none()
                && matches!(self.pods.get(&pod.uid), Some(PodAction::Goes { due, .. }) if *due <= Instant::now())
        };
        let due: Vec<_> = pods.iter().map(|pod| &pod.metadata).filter(is_due).collect();
        for batch in due.chunks(CONCURRENT_EVICTIONS) {
            for (pod, outcome) in
                batch.iter().zip(sync::map(batch, batch.len(), |pod| evict(client, pod)))
            {
                self.note(pod, outcome)?;
            }
        }

        let mut pending_pods =
            Vec::from_iter(pods.iter().map(|Pod { metadata: pod, .. }| PendingPod {
                pod: format!("{}/{}", pod.namespace, pod.name),
                obstacle: match self.pods.get(&pod.uid) {
                    Some(PodAction::Goes { obstacle, .. }) if pod.deletion_timestamp.is_none() => {
                        obstacle.clone()
                    }
                    _ => finalizer_obstacle(pod),
                },
            }));
        pending_pods.sort_by_key(|pending_pod| pending_pod.obstacle.is_none());
        Ok(pending_pods)
    }

    fn action_for(&self, client: &Client, pod: &Pod) -> ApiResult<PodAction> {
        let (is_finished, pod) = (pod.has_ended(), &pod.metadata);
        let stays = match pod.controller() {
            _ if pod.annotations.contains_key(MIRROR) => true,
            _ if pod.namespace == MCO_NAMESPACE && pod.annotations.contains_key(SKIP_DRAIN) => true,
            Some(owner) if self.repeaters.contains(&owner.uid) => true,
            Some(owner) if owner.kind == "DaemonSet" && !is_finished => {
                let path = Resource::DAEMON_SETS.within(&pod.namespace).named(&owner.name);
                match client.get::<IgnoredAny>(&path) {
                    Err(error) if error.is_forbidden() => true,
                    found => found?.is_some(),
                }
            }
            _ => false,
        };
        let is_replacement = pod.controller().is_some_and(|it| self.controllers.contains(&it.uid));
        let goes = PodAction::Goes {
            due: Instant::now(),
            retries: RETRIES,
            obstacle: None,
            is_replacement,
        };
        Ok(if stays { PodAction::Stays } else { goes })
    }

    fn note(&mut self, pod: &Meta, outcome: ApiResult<()>) -> ApiResult<()> {
        let Some(PodAction::Goes { due, retries, obstacle, is_replacement }) =
            self.pods.get_mut(&pod.uid)
        else {
            return Ok(());
        };
        if *is_replacement && outcome.is_ok() {
            self.repeaters.extend(pod.controller().map(|owner| owner.uid.clone()));
        }
        *due =
            Instant::now() + retries.delay(outcome.as_ref().err().and_then(ApiError::retry_after));
        *obstacle = match outcome {
            Ok(()) => None,
            // The pod is gone, was replaced under the same name, or its namespace is terminating.
            Err(error) if error.is_not_found() || error.is_conflict() => None,
            Err(error) if error.cause("NamespaceTerminating").is_some() => None,
            Err(error @ ApiError::Unreachable(_)) => return Err(error),
            Err(error) if error.is_forbidden() && !is_from_webhook(&error) => return Err(error),
            Err(error) => Some(match error.cause("DisruptionBudget") {
                Some(budget) => budget.into(),
                None => error.to_string(),
            }),
        };
        Ok(())
    }
}

fn finalizer_obstacle(pod: &Meta) -> Option<String> {
    let due: Timestamp = pod.deletion_timestamp.as_ref()?.parse().ok()?;
    let is_held =
        !pod.finalizers.is_empty() && Timestamp::now().duration_since(due) > FINALIZER_TIME;
    is_held.then(|| format!("it is kept by the finalizer {}", pod.finalizers.join(" and ")))
}

/// Whether admission control denied the eviction. That concerns this pod, not our permissions.
fn is_from_webhook(error: &ApiError) -> bool {
    let message = error.to_string();
    message.contains("admission webhook") || message.contains("AdmissionPolicy")
}

fn evict(client: &Client, pod: &Meta) -> ApiResult<()> {
    let eviction = serde_json::json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    let path = Resource::PODS.within(&pod.namespace).named(&pod.name);
    client.create(&format!("{path}/eviction"), &eviction)
}
