//! The MachineConfiguration object, which holds the cluster's NodeDisruptionPolicy and other choices.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kube::{Meta, Resource};

/// What only the Go daemon does, and the kind of object that asks for it.
pub const DAEMON_FEATURES: [(&str, &str, Resource<'_>); 2] = [
    ("pinned images", "PinnedImageSet", Resource::PINNED_IMAGE_SETS),
    ("registries on the nodes", "InternalReleaseImage", Resource::INTERNAL_RELEASE_IMAGES),
];

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineConfiguration {
    pub metadata: Meta,
    spec: Value,
    status: Value,
}

/// A part of Ignition's `storage` that only provisioning acts on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StorageSection {
    Disks,
    FileSystems,
    Raid,
}

impl MachineConfiguration {
    pub const NAME: &str = "cluster";
    /// The policy's name in messages.
    pub const POLICY: &str = "the cluster's NodeDisruptionPolicy";

    /// The sections that a config may change for the sake of new machines. Nodes ignore the change.
    pub fn overrides(&self) -> Vec<StorageSection> {
        let listed = self.spec["irreconcilableValidationOverrides"]["storage"].as_array();
        listed.into_iter().flatten().filter_map(|it| StorageSection::deserialize(it).ok()).collect()
    }

    /// Whether the Go controller would keep the boot images of any machines current.
    pub fn manages_boot_images(&self) -> bool {
        let chosen = self.spec["managedBootImages"]["machineManagers"].as_array();
        let is_defaulted = |it: &&Value| {
            chosen.is_none_or(|chosen| {
                !chosen.is_empty() && chosen.iter().all(|own| own["resource"] != it["resource"])
            })
        };
        let defaults = self.status["managedBootImagesStatus"]["machineManagers"].as_array();
        let mut managers =
            chosen.into_iter().flatten().chain(defaults.into_iter().flatten().filter(is_defaulted));
        managers.any(|it| it["selection"]["mode"] != "None")
    }

    /// The NodeDisruptionPolicy, as JSON.
    pub fn policy(&self) -> String {
        let Self { metadata, spec, status } = self;
        // The status is the spec merged over the defaults. If it is stale, we merge them ourselves.
        let merged = &status["nodeDisruptionPolicyStatus"]["clusterPolicies"];
        let is_current = status["observedGeneration"] == metadata.generation && merged.is_object();
        match if is_current { merged } else { &spec["nodeDisruptionPolicy"] } {
            Value::Null => "{}".into(),
            policy => policy.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn boot_images_are_managed_unless_the_spec_turns_each_default_off() {
        let manager = |resource, mode| json!({"resource": resource, "selection": {"mode": mode}});
        let status = json!({"managedBootImagesStatus": {"machineManagers": [manager("machinesets", "All")]}});
        for (chosen, is_managed) in [
            (Value::Null, true),
            (json!([]), false),
            (json!([manager("machinesets", "None")]), false),
            (json!([manager("controlplanemachinesets", "None")]), true),
        ] {
            let spec = json!({"managedBootImages": {"machineManagers": chosen}});
            let object =
                MachineConfiguration { spec, status: status.clone(), ..Default::default() };
            assert_eq!(object.manages_boot_images(), is_managed, "{chosen}");
        }
    }
}
