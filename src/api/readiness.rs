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
    Ok(
        match status.conditions.get("Ready").filter(|_| boot_id == Some(&status.node_info.boot_id))
        {
            None => Some("the kubelet has not reported in this boot".into()),
            Some(ready) if ready.is_true() => None,
            Some(ready) => Some(format!("it is not Ready: {}", ready.message)),
        },
    )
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

/// The health of each static pod, and of each DaemonSet's pod. The key is `NAMESPACE/NAME`, with the
/// DaemonSet's name, as a shutdown may end its pod.
pub fn host_pods(
    client: &Client,
    node: &str,
    since_boot: Duration,
) -> ApiResult<BTreeMap<String, PodHealth>> {
    // The kubelet's times are by this host's clock too.
    let now = Timestamp::now();
    let mut pods = BTreeMap::new();
    for Pod { metadata, status } in
        client.list(&Resource::PODS.where_field("spec.nodeName", node))?
    {
        let name = match metadata.controller() {
            Some(owner) if owner.kind == "DaemonSet" => &owner.name,
            Some(owner) if owner.kind == "Node" => &metadata.name,
            _ => continue,
        };
        let best = pods.entry(format!("{}/{name}", metadata.namespace));
        let best = best.or_insert(PodHealth::NotReady);
        *best = PodHealth::of(&status, now, since_boot).max(*best);
    }
    Ok(pods)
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
