//! The MachineConfigNode object, which shows how far a node's update has come.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node::{Node, annotation};
use crate::kube::conditions::{AS_EXPECTED, Conditions};
use crate::kube::{MCO_API, Meta, is_object_name, null_as_default};

pub const KIND: &str = "MachineConfigNode";
/// The schema wants a name even where there is none.
pub const NOT_YET_SET: &str = "not-yet-set";

const UPDATED: &str = "Updated";
const DEGRADED: &str = "NodeDegraded";
const PREPARED: &str = "UpdatePrepared";
const CORDONED: &str = "Cordoned";
const DRAINED: &str = "Drained";
const APPLIED: &str = "AppliedFilesAndOS";
const APPLIED_FILES: &str = "AppliedFiles";
const APPLIED_OS: &str = "AppliedOSImage";
const PULLED: &str = "ImagePulledFromRegistry";
const EXECUTED: &str = "UpdateExecuted";
const REBOOTED: &str = "RebootedNode";
const POST_ACTION: &str = "UpdatePostActionComplete";
const RESUMED: &str = "Resumed";
const UNCORDONED: &str = "Uncordoned";
const COMPLETE: &str = "UpdateComplete";
/// Each is Unknown while it is under way, then True, and False again once the node is updated.
const PROGRESS: [&str; 13] = [
    PREPARED,
    PULLED,
    CORDONED,
    DRAINED,
    APPLIED,
    APPLIED_FILES,
    APPLIED_OS,
    EXECUTED,
    REBOOTED,
    POST_ACTION,
    RESUMED,
    UNCORDONED,
    COMPLETE,
];

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineConfigNode {
    pub metadata: Meta,
    #[serde(deserialize_with = "null_as_default")]
    pub status: Status,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node: Named,
    pool: Named,
    config_version: Versions,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

impl Spec {
    pub fn new(node: &Node, pool: Option<&str>) -> Self {
        let desired = node.annotation(annotation::DESIRED_CONFIG).filter(|it| is_object_name(it));
        let config_version =
            Versions { current: None, desired: desired.unwrap_or(NOT_YET_SET).into() };
        let [node, pool] = [&node.metadata.name, pool.unwrap_or(NOT_YET_SET)]
            .map(|name| Named { name: name.into() });
        Self { node, pool, config_version }
    }

    /// The whole object, which goes when its Node does.
    pub fn object(&self, node: &Node) -> Value {
        let Meta { name, uid, .. } = &node.metadata;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        let metadata = json!({"name": name, "ownerReferences": [owner]});
        json!({"apiVersion": MCO_API, "kind": KIND, "metadata": metadata, "spec": self})
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<String>,
    pub desired: String,
}

/// As a merge patch, it also clears what it has no value for.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    conditions: Conditions,
    config_version: Versions,
    config_image: Option<Images>,
    irreconcilable_changes: Option<Vec<IrreconcilableChange>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Images {
    pub current_image: Option<String>,
    pub desired_image: Option<String>,
}

/// How the config's storage differs from what the machine was provisioned with.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IrreconcilableChange {
    pub field_path: String,
    pub diff: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Preparing,
    Pulling,
    Draining,
    Applying {
        changes_os: bool,
    },
    Rebooting,
    /// The health gate, and the uncordon.
    Completing,
    Updated,
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::Preparing => "Preparing",
            Self::Pulling => "Pulling",
            Self::Draining => "Draining",
            Self::Applying { .. } => "Applying",
            Self::Rebooting => "Rebooting",
            Self::Completing => "Completing",
            Self::Updated => UPDATED,
        }
    }

    fn under_way(self) -> &'static [&'static str] {
        match self {
            Self::Preparing => &[PREPARED],
            Self::Pulling => &[PULLED],
            Self::Draining => &[CORDONED, DRAINED, EXECUTED],
            Self::Applying { changes_os: true } => &[APPLIED, APPLIED_FILES, APPLIED_OS, EXECUTED],
            Self::Applying { changes_os: false } => &[APPLIED, APPLIED_FILES, EXECUTED],
            Self::Rebooting => &[REBOOTED],
            Self::Completing => &[COMPLETE],
            Self::Updated => &[],
        }
    }

    /// What must have come before, even if it was too quick to be reported.
    fn implied(self) -> &'static [&'static str] {
        match self {
            Self::Preparing | Self::Updated => &[],
            Self::Pulling | Self::Draining | Self::Applying { .. } => &[PREPARED],
            Self::Rebooting => &[PREPARED, APPLIED, APPLIED_FILES, EXECUTED],
            Self::Completing => &[PREPARED, APPLIED, APPLIED_FILES, EXECUTED, POST_ACTION, RESUMED],
        }
    }
}

/// What a daemon has to say of its node.
pub struct Report<'a> {
    pub step: Step,
    /// What it is doing, or why it cannot.
    pub message: &'a str,
    /// `Degraded` or `Unreconcilable`, if the node is.
    pub failure: Option<&'static str>,
    pub versions: Versions,
    pub images: Images,
    pub irreconcilable: &'a [IrreconcilableChange],
}

impl MachineConfigNode {
    /// The Go controller writes the conditions of its drains, and those are left as they are.
    pub fn status_after(&self, report: Report<'_>) -> Status {
        let Report { step, message, failure, versions, images, irreconcilable } = report;
        let mut conditions = self.status.conditions.clone();
        let is_updated = step == Step::Updated && failure.is_none();
        let starts_afresh =
            step == Step::Updated || versions.desired != self.status.config_version.desired;
        for kind in PROGRESS {
            let was = self.status.conditions.get(kind).map(|it| it.status.as_str());
            let so_far = was.filter(|_| !starts_afresh).unwrap_or("False");
            let (status, reason) = match so_far {
                "False" if step.under_way().contains(&kind) => ("Unknown", "UnderWay"),
                _ if step.under_way().contains(&kind) => (so_far, "UnderWay"),
                "False" if !step.implied().contains(&kind) => ("False", "NotYetOccurred"),
                // A step that has failed is not done.
                "Unknown" if failure.is_some() => ("Unknown", "UnderWay"),
                _ => ("True", "Done"),
            };
            if was != Some(status) {
                conditions.set_status(kind, status, reason, "");
            }
        }
        conditions.set(UPDATED, is_updated, failure.unwrap_or(step.name()), message);
        conditions.set(
            DEGRADED,
            failure.is_some(),
            failure.unwrap_or(AS_EXPECTED),
            failure.map_or("", |_| message),
        );
        // The Go controller takes the first of these two that it finds true.
        conditions.0.sort_by_key(|it| it.r#type != DEGRADED);
        Status {
            // The schema does not let it fall, and the Go programs write one more than there is.
            observed_generation: self.status.observed_generation.max(self.metadata.generation),
            conditions,
            config_version: versions,
            config_image: Some(images).filter(|it| *it != Images::default()),
            irreconcilable_changes: Some(irreconcilable.to_vec()).filter(|it| !it.is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_shows_what_is_under_way_and_what_is_done() {
        let mut object = MachineConfigNode::default();
        let applied =
            "UpdatePrepared Cordoned Drained AppliedFilesAndOS AppliedFiles UpdateExecuted";
        for (step, desired, failure, under_way, done) in [
            (Step::Updated, "a", None, "", "Updated"),
            (Step::Preparing, "b", Some("Unreconcilable"), PREPARED, DEGRADED),
            (Step::Draining, "c", None, "Cordoned Drained UpdateExecuted", PREPARED),
            (Step::Rebooting, "c", None, REBOOTED, applied),
            (Step::Preparing, "d", None, PREPARED, ""),
            (Step::Updated, "d", Some("Degraded"), "", DEGRADED),
            (Step::Updated, "d", None, "", "Updated"),
        ] {
            let report = || Report {
                step,
                message: "a message",
                failure,
                versions: Versions { current: None, desired: desired.into() },
                images: Images::default(),
                irreconcilable: &[],
            };
            object.status = object.status_after(report());
            for (status, kinds) in [("Unknown", under_way), ("True", done)] {
                let conditions = object.status.conditions.0.iter().filter(|it| it.status == status);
                let mut lists = [
                    Vec::from_iter(conditions.map(|it| it.r#type.as_str())),
                    Vec::from_iter(kinds.split_whitespace()),
                ];
                lists.iter_mut().for_each(|list| list.sort());
                assert_eq!(lists[0], lists[1], "{step:?} to {desired}");
            }
            assert!(object.status_after(report()) == object.status, "{step:?} is reported twice");
        }
    }
}
