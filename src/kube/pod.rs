//! The Pod object.

use std::time::Duration;

use serde::Deserialize;

use super::Meta;
use super::conditions::Conditions;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    /// Of these, only sidecars can have a probe.
    init_containers: Vec<Container>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    readiness_probe: Option<Probe>,
}

/// The API server fills in the defaults.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    period_seconds: u32,
    timeout_seconds: u32,
    failure_threshold: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    pub conditions: Conditions,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub running: Option<Run>,
    pub terminated: Option<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub started_at: Option<String>,
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// For each readiness probe, the longest that it takes to notice that its container is broken.
    pub fn probe_times(&self) -> impl Iterator<Item = Duration> {
        let containers = self.spec.containers.iter().chain(&self.spec.init_containers);
        let probes = containers.filter_map(|it| it.readiness_probe.as_ref());
        probes.map(|probe| {
            let interval = u64::from(probe.period_seconds.max(probe.timeout_seconds));
            let failures = interval * u64::from(probe.failure_threshold);
            Duration::from_secs(failures + u64::from(probe.timeout_seconds))
        })
    }

    /// May be true before the pod's phase shows that it has ended.
    pub fn has_only_terminated_containers(&self) -> bool {
        let containers = &self.status.container_statuses;
        !containers.is_empty() && containers.iter().all(|it| it.state.terminated.is_some())
    }
}
