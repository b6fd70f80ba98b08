//! The MachineConfigPool object.

use serde::{Deserialize, Serialize};

use crate::kube::conditions::Conditions;
use crate::kube::selector::Selector;
use crate::kube::{Meta, null_as_default};

pub const MASTER: &str = "master";
pub const WORKER: &str = "worker";
pub const ARBITER: &str = "arbiter";
/// A pool's annotation: when it may start disruptive updates.
pub const WINDOW: &str = "machine-config/window";
/// A pool's annotation, which the controller copies to its nodes. If it is `true`, changes take
/// effect with no reboot wherever the daemon can infer how.
pub const LIVE_UPDATES: &str = "machine-config/live-updates";
/// A new pool's annotation: it may replace the configs that its nodes have from elsewhere.
pub const ADOPT: &str = "machine-config/adopt";
/// The reason of `WindowOpen` between windows.
pub const CLOSED: &str = "Closed";
/// The reason of `RenderDegraded`.
pub const RENDER_FAILED: &str = "RenderFailed";
/// The reason of `Stalled` when the API server refuses to start a node's update.
pub const UPDATE_REFUSED: &str = "UpdateRefused";
/// The label of the pools whose selectors the operator keeps.
pub const BUILT_IN: &str = "machineconfiguration.openshift.io/mco-built-in";

pub mod condition {
    pub const UPDATED: &str = "Updated";
    pub const UPDATING: &str = "Updating";
    pub const NODE_DEGRADED: &str = "NodeDegraded";
    pub const RENDER_DEGRADED: &str = "RenderDegraded";
    pub const RENDER_WARNINGS: &str = "RenderWarnings";
    pub const DEGRADED: &str = "Degraded";
    pub const READY: &str = "Ready";
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";
    pub const NEW: &str = "New";
    pub const NODE_CONFLICT: &str = "NodeConflict";
    pub const WINDOW_OPEN: &str = "WindowOpen";
}

/// The annotations of a rendered config.
pub mod annotation {
    pub const CONTROLLER_VERSION: &str =
        "machineconfiguration.openshift.io/generated-by-controller-version";
    pub const RELEASE_VERSION: &str = "machineconfiguration.openshift.io/release-image-version";
    pub const IMAGE_OVERRIDDEN: &str = "machineconfiguration.openshift.io/os-image-url-overridden";
    pub const TOLERATED: &str = "machine-config/tolerated";
    pub const DISRUPTION: &str = "machine-config/disruption";
    pub const DISRUPTION_REASON: &str = "machine-config/disruption-reason";
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub metadata: Meta,
    pub spec: Spec,
    #[serde(deserialize_with = "null_as_default")]
    pub status: Status,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub machine_config_selector: Option<Selector>,
    pub node_selector: Option<Selector>,
    pub paused: bool,
    pub max_unavailable: Option<Share>,
    /// The pool's target: the rendered config to roll out.
    pub configuration: Configuration,
    pub os_image_stream: Option<StreamName>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamName {
    pub name: String,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Share {
    Count(i64),
    Text(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    /// The last target that every node reached.
    pub configuration: Configuration,
    pub machine_count: usize,
    pub updated_machine_count: usize,
    pub ready_machine_count: usize,
    pub unavailable_machine_count: usize,
    pub degraded_machine_count: usize,
    pub conditions: Conditions,
    #[serde(deserialize_with = "null_as_default")]
    pub cert_expirys: Vec<Expiry>,
    /// The stream that all nodes are at, if there is one.
    pub os_image_stream: Option<StreamName>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub source: Vec<Reference>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expiry {
    pub bundle: String,
    pub subject: String,
    pub expiry: Option<String>,
}

impl Pool {
    pub const KIND: &str = "MachineConfigPool";

    /// Whether it has yet to finish a rollout with a node in it.
    pub fn is_new(&self) -> bool {
        self.status.configuration.name.is_empty() || self.status.conditions.is_true(condition::NEW)
    }

    pub fn has_live_updates(&self) -> bool {
        self.metadata.annotation(LIVE_UPDATES) == Some("true")
    }

    pub fn awaits_window(&self) -> bool {
        self.status.conditions.get(condition::WINDOW_OPEN).is_some_and(|it| it.reason == CLOSED)
    }

    /// The OS image stream that it names itself.
    pub fn stream(&self) -> Option<&str> {
        Some(self.spec.os_image_stream.as_ref()?.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn target(&self) -> &str {
        &self.spec.configuration.name
    }

    /// The target, and the config that was rolled out last. Either may be empty.
    pub fn configs(&self) -> [&str; 2] {
        [self.target(), &self.status.configuration.name]
    }
}
