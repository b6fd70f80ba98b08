//! The Node object, and the annotations through which daemon and controller talk.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::kube::conditions::{Condition, Conditions};
use crate::kube::{ApiResult, Client, Meta, Object, Resource};

pub mod annotation {
    macro_rules! shared_with_go {
        ($($name:ident = $key:literal;)*) => {
            $(pub const $name: &str = concat!("machineconfiguration.openshift.io/", $key);)*
        };
    }
    shared_with_go! {
        PREFIX = "";
        DESIRED_CONFIG = "desiredConfig";
        CURRENT_CONFIG = "currentConfig";
        DESIRED_IMAGE = "desiredImage";
        CURRENT_IMAGE = "currentImage";
        STATE = "state";
        REASON = "reason";
        TOPOLOGY = "controlPlaneTopology";
        SSH = "ssh";
        DESIRED_DRAIN = "desiredDrain";
        LAST_APPLIED_DRAIN = "lastAppliedDrain";
        POST_CONFIG_ACTION = "post-config-action";
        FIRST_PIVOT_CONFIG = "firstPivotConfig";
        POOL_LABELS_APPLIED = "customPoolLabelsApplied";
        PRE_BUILT_IMAGE = "pre-built-image";
        FINALIZE_FAILURE = "ostree-finalize-staged-failure";
        SYNCED_CONTROLLER_CONFIG = "lastSyncedControllerConfigResourceVersion";
        OBSERVED_SERVER_CA = "lastObservedServerCAAnnotation";
        SERVICE_CA_ROTATE = "service-ca-rotate";
    }
    pub const OUR_PREFIX: &str = "machine-config/";
    /// During a drain: who placed the cordon.
    pub const CORDON: &str = "machine-config/cordon";
    /// Who holds the daemon, and why. An administrator may set or remove it.
    pub const HOLD: &str = "machine-config/hold";
    /// The value of `HOLD` that the host last had too. If the two differ, the Node was changed.
    pub const OBSERVED_HOLD: &str = "machine-config/observed-hold";
    /// See `api::request`.
    pub const REQUEST: &str = "machine-config/request";
    pub const RESPONSE: &str = "machine-config/response";
    /// Why the controller cannot finish a drain that the daemon requested.
    pub const DRAIN_OBSTACLE: &str = "machine-config/drain-obstacle";
    /// The config that failed the health gate on this node.
    pub const ROLLED_BACK: &str = "machine-config/rolled-back";
    /// The config assigned to the node while its pool's window was closed. Removed once it opens.
    pub const OUTSIDE_WINDOW: &str = "machine-config/outside-window";
    /// When the controller last chose the node for an update.
    pub const TURN: &str = "machine-config/turn";
}

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const MASTER_ROLE: &str = "node-role.kubernetes.io/master";
pub const UPDATE_TAINT: &str = "UpdateInProgress";
const MAX_CONFLICTS: usize = 10;

/// A condition of a healthy Node.
pub struct Expected {
    pub kind: &'static str,
    pub status: &'static str,
    /// What is said of a node with another status.
    pub problem: &'static str,
}

pub const HEALTH: [Expected; 3] = [
    Expected { kind: "Ready", status: "True", problem: "is NotReady" },
    Expected { kind: "DiskPressure", status: "False", problem: "has DiskPressure" },
    Expected { kind: "NetworkUnavailable", status: "False", problem: "has NetworkUnavailable" },
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Done,
    Working,
    Degraded,
    Unreconcilable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "Done",
            Self::Working => "Working",
            Self::Degraded => "Degraded",
            Self::Unreconcilable => "Unreconcilable",
        }
    }
}

/// The controller holds one for each node, so it keeps only the annotations and conditions that we read.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    #[serde(deserialize_with = "with_our_annotations")]
    pub metadata: Meta,
    pub spec: Spec,
    status: Status,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(deserialize_with = "health_conditions")]
    conditions: Conditions,
}

fn with_our_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Meta, D::Error> {
    let meta = Meta::deserialize(deserializer)?;
    let ours = meta.annotations.iter().filter(|(key, _)| {
        key.starts_with(annotation::PREFIX) || key.starts_with(annotation::OUR_PREFIX)
    });
    Ok(Meta { annotations: ours.collect(), ..meta })
}

fn health_conditions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Conditions, D::Error> {
    let Conditions(mut conditions) = Conditions::deserialize(deserializer)?;
    conditions.retain(|it| HEALTH.iter().any(|expected| expected.kind == it.r#type));
    conditions.shrink_to_fit();
    Ok(Conditions(conditions))
}

impl Object for Node {
    fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Ignores most kubelet status updates, which change nothing that we read.
    fn differs_from(&self, new: &Self) -> bool {
        !self.means_the_same(new)
            || (&self.metadata.labels, &self.spec, &self.status)
                != (&new.metadata.labels, &new.spec, &new.status)
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    /// The other fields. A patch replaces the whole taint list, so they must be preserved.
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

impl Node {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotation(key)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.get(kind)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn has_live_updates(&self) -> bool {
        self.annotation(super::pool::LIVE_UPDATES) == Some("true")
    }

    pub fn is_control_plane(&self) -> bool {
        [MASTER_ROLE, CONTROL_PLANE].iter().any(|role| self.metadata.labels.contains_key(role))
    }

    pub fn state(&self) -> State {
        let Some(name) = self.annotation(annotation::STATE) else { return State::Done };
        let known = [State::Done, State::Degraded, State::Unreconcilable];
        known.into_iter().find(|state| state.name() == name).unwrap_or(State::Working)
    }

    /// Compares identity, deletion, cordon and our annotations, but not the kubelet's status.
    pub fn means_the_same(&self, other: &Self) -> bool {
        fn essence(node: &Node) -> impl PartialEq {
            let Meta { uid, deletion_timestamp, annotations, .. } = &node.metadata;
            (uid, deletion_timestamp, node.spec.unschedulable, annotations)
        }
        essence(self) == essence(other)
    }

    /// Sends the patch that `edit` returns, unless it is a no-op, and updates `self`. If a
    /// conditional patch conflicts, re-reads the Node and calls `edit` again.
    pub fn amend(&mut self, client: &Client, edit: impl Fn(&Self) -> Patch) -> ApiResult<()> {
        let path = Resource::NODES.named(&self.metadata.name);
        let mut conflicts = 0;
        while let Some(patch) = edit(self).against(self) {
            match client.patch(&path, &patch) {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    *self = client.get(&path)?.ok_or(error)?;
                }
                patched => return patched.map(|node| *self = node),
            }
        }
        Ok(())
    }
}

/// A JSON merge patch for a Node. If it touches the spec, it is conditional on resourceVersion.
#[derive(Clone, Default, Serialize)]
pub struct Patch {
    metadata: MetaPatch,
    spec: SpecPatch,
    #[serde(skip)]
    is_conditional: bool,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct MetaPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
    annotations: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Default, Serialize)]
struct SpecPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    unschedulable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taints: Option<Vec<Taint>>,
}

impl Patch {
    pub fn set(self, key: &str, value: &str) -> Self {
        self.set_or_remove(key, Some(value))
    }

    pub fn set_or_remove(mut self, key: &str, value: Option<&str>) -> Self {
        self.metadata.annotations.insert(key.into(), value.map(String::from));
        self
    }

    pub fn unschedulable(mut self, unschedulable: bool) -> Self {
        self.spec.unschedulable = Some(unschedulable);
        self.conditional()
    }

    /// Adds a `PreferNoSchedule` taint.
    pub fn with_soft_taint(mut self, node: &Node, key: &str) -> Self {
        let rest = [("effect".into(), "PreferNoSchedule".into())].into_iter().collect();
        let added = (!node.has_taint(key)).then(|| Taint { key: key.into(), rest });
        self.spec.taints = Some(node.spec.taints.iter().cloned().chain(added).collect());
        self.conditional()
    }

    pub fn without_taint(mut self, node: &Node, key: &str) -> Self {
        let kept = node.spec.taints.iter().filter(|taint| taint.key != key);
        self.spec.taints = Some(kept.cloned().collect());
        self.conditional()
    }

    /// Makes the patch apply only if the Node's resourceVersion is unchanged.
    pub fn conditional(self) -> Self {
        Self { is_conditional: true, ..self }
    }

    /// The patch to send, or None if `node` already matches it.
    pub fn against(mut self, node: &Node) -> Option<Self> {
        let SpecPatch { unschedulable, taints } = &self.spec;
        let mut annotations = self.metadata.annotations.iter();
        let is_so = unschedulable.is_none_or(|wanted| wanted == node.spec.unschedulable)
            && taints.as_ref().is_none_or(|wanted| *wanted == node.spec.taints)
            && annotations
                .all(|(key, value)| node.metadata.annotations.get(key) == value.as_deref());
        self.metadata.resource_version =
            self.is_conditional.then(|| node.metadata.resource_version.clone());
        (!is_so).then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_other_programs_put_on_a_node_is_not_kept() {
        let node = |note: &str, pressure: &str| -> Node {
            let annotations = json!({"k8s.ovn.org/note": note, annotation::STATE: "Working", annotation::HOLD: "a"});
            let conditions = json!([
                {"type": "PIDPressure", "status": pressure},
                {"type": "Ready", "status": "True"},
            ]);
            let object = json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
            serde_json::from_value(object).unwrap()
        };
        let kept = node("a", "True");
        assert!(kept == node("b", "False"));
        assert_eq!((kept.state(), kept.annotation(annotation::HOLD)), (State::Working, Some("a")));
        assert!(kept.condition("Ready").is_some_and(Condition::is_true));
    }
}
