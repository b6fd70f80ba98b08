//! The Pod object.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Meta;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<IgnoredAny>,
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// May be true before the pod's phase shows that it has ended.
    pub fn has_only_terminated_containers(&self) -> bool {
        let containers = &self.status.container_statuses;
        !containers.is_empty() && containers.iter().all(|it| it.state.terminated.is_some())
    }
}
