//! Whether a Node is Ready, and the pods that stay on it through a drain.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::kube::conditions::Conditions;
use crate::kube::pod::{ContainerStatus, Pod, PodStatus, Run};
use crate::kube::{ApiResult, Client, Resource};

/// The kubelet looks at its containers each second, and rounds their times down to seconds.
const MIN_AGE: Duration = Duration::from_secs(3);
const STABLE_AGE: Duration = Duration::from_secs(10);
/// Each update without a reboot waits for the slowest probe, so one slower than this is left out.
const MAX_PROBE_TIME: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Conditions,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

/// Ready counts only if the kubelet has said so in this boot.
pub fn why_not_ready(
    client: &Client,
    node: &str,
    boot_id: Option<&str>,
) -> ApiResult<Option<String>> {
    let Node { status } = client.get(&Resource::NODES.named(node))?.unwrap_or_default();
    Ok(status.why_not_ready(boot_id))
}

impl NodeStatus {
    fn why_not_ready(&self, boot_id: Option<&str>) -> Option<String> {
        match self.conditions.get("Ready").filter(|_| boot_id == Some(&self.node_info.boot_id)) {
            None => Some("the kubelet has not reported in this boot".into()),
            Some(ready) if ready.is_true() => None,
            Some(ready) => Some(format!("it is not Ready: {}", ready.message)),
        }
    }
}

/// Names the Node or a pod that has yet to come up after the boot. A Node that has never had a
/// kubelet has nothing to come up.
pub fn yet_to_start(
    client: &Client,
    node: &str,
    boot_id: Option<&str>,
    since_boot: Duration,
) -> ApiResult<Option<String>> {
    let Node { status } = client.get(&Resource::NODES.named(node))?.unwrap_or_default();
    if status.node_info.boot_id.is_empty() {
        return Ok(None);
    }
    if status.why_not_ready(boot_id).is_some() {
        return Ok(Some("the Node".into()));
    }
    let mut pods = host_pods(client, node, since_boot)?.into_iter();
    let unsettled = pods.find(|(_, pod)| pod.health < PodHealth::Stable);
    Ok(unsettled.map(|(name, _)| format!("the pod of {name}")))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPod {
    pub health: PodHealth,
    /// How long it may stay Ready after it has broken.
    pub probe_time: Duration,
}

/// From the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodHealth {
    NotReady,
    /// Without a probe, a container that keeps crashing is Ready each time that it starts.
    Restarting,
    /// The status may be from before the boot.
    Unconfirmed,
    /// A container is so new that a crash may be yet to be reported.
    Starting,
    /// Its containers have been up for only a few seconds.
    Ready,
    Stable,
}

/// Each static pod, and each DaemonSet's healthiest pod. The key is `NAMESPACE/NAME`, with the
/// DaemonSet's name, as a shutdown may end its pod.
pub fn host_pods(
    client: &Client,
    node: &str,
    since_boot: Duration,
) -> ApiResult<BTreeMap<String, HostPod>> {
    // The kubelet's times are by this host's clock too.
    let now = Timestamp::now();
    let mut pods = BTreeMap::new();
    for pod in client.list::<Pod>(&Resource::PODS.where_field("spec.nodeName", node))? {
        let metadata = &pod.metadata;
        let name = match metadata.controller() {
            Some(owner) if owner.kind == "DaemonSet" => &owner.name,
            Some(owner) if owner.kind == "Node" => &metadata.name,
            _ => continue,
        };
        let found = HostPod {
            health: PodHealth::of(&pod.status, now, since_boot),
            probe_time: probe_time(&pod),
        };
        let best = pods.entry(format!("{}/{name}", metadata.namespace)).or_insert(found);
        *best = found.max(*best);
    }
    Ok(pods)
}

fn probe_time(pod: &Pod) -> Duration {
    pod.probe_times().filter(|time| *time <= MAX_PROBE_TIME).max().unwrap_or_default()
}

impl PodHealth {
    fn of(status: &PodStatus, now: Timestamp, since_boot: Duration) -> PodHealth {
        if !status.conditions.is_true("Ready") {
            return PodHealth::NotReady;
        }
        let age_in_this_boot = |run: &Option<Run>| {
            let started = run.as_ref()?.started_at.as_ref()?.parse().ok()?;
            Duration::try_from(now.duration_since(started)).ok().filter(|age| *age < since_boot)
        };
        let health = |ContainerStatus { state, last_state }: &ContainerStatus| {
            let has_exited = age_in_this_boot(&last_state.terminated).is_some();
            match age_in_this_boot(&state.running) {
                Some(age) if age >= STABLE_AGE => PodHealth::Stable,
                Some(_) if has_exited => PodHealth::Restarting,
                Some(age) if age >= MIN_AGE => PodHealth::Ready,
                Some(_) => PodHealth::Starting,
                None => PodHealth::Unconfirmed,
            }
        };
        status.container_statuses.iter().map(health).min().unwrap_or(PodHealth::Unconfirmed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::PodHealth::*;
    use super::*;

    #[test]
    fn a_pod_is_given_the_time_of_its_slowest_probe_up_to_a_minute() {
        // The period, the timeout and the threshold of each container's probe.
        for (probes, seconds) in [
            (&[][..], 0),
            (&[(10, 1, 3)], 31),
            (&[(1, 15, 3)], 60),
            (&[(5, 1, 3), (10, 5, 3), (30, 1, 3)], 35),
            (&[(u32::MAX, u32::MAX, u32::MAX)], 0),
        ] {
            let containers = probes.iter().map(|(period, timeout, threshold)| {
                json!({"readinessProbe": {"periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": threshold}})
            });
            let containers = Vec::from_iter(containers.chain([json!({})]));
            for list in ["containers", "initContainers"] {
                let pod = serde_json::from_value(json!({"spec": {list: containers}})).unwrap();
                assert_eq!(probe_time(&pod).as_secs(), seconds, "{list} {probes:?}");
            }
        }
    }

    #[test]
    fn a_pod_is_ready_once_its_containers_have_stayed_up_in_this_boot() {
        let (now, since_boot) = (Timestamp::constant(1_800_000_000, 0), Duration::from_secs(60));
        let run = |age: Option<i64>| {
            let started = |age| Timestamp::from_second(now.as_second() - age).unwrap().to_string();
            json!({"startedAt": age.map(started)})
        };
        // For each container: how long ago it started, and how long ago its previous run did.
        for (ready, containers, expected) in [
            ("True", &[(3, None)][..], Ready),
            ("False", &[(30, None)], NotReady),
            ("True", &[(2, None)], Starting),
            ("True", &[(61, None)], Unconfirmed),
            ("True", &[(-3600, None)], Unconfirmed),
            ("True", &[(30, None), (61, None)], Unconfirmed),
            ("True", &[], Unconfirmed),
            ("True", &[(3, Some(600))], Ready),
            ("True", &[(30, None), (9, Some(20))], Restarting),
            ("True", &[(10, Some(20))], Stable),
        ] {
            let statuses = containers.iter().map(|(age, earlier)| {
                json!({"state": {"running": run(Some(*age))}, "lastState": {"terminated": run(*earlier)}})
            });
            let conditions = json!([{"type": "Ready", "status": ready}]);
            let status =
                json!({"conditions": conditions, "containerStatuses": Vec::from_iter(statuses)});
            let status = serde_json::from_value(status).unwrap();
            assert_eq!(PodHealth::of(&status, now, since_boot), expected, "{containers:?}");
        }
    }
}
