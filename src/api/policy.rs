//! The MachineConfiguration object, which holds the cluster's NodeDisruptionPolicy.

use serde::Deserialize;
use serde_json::Value;

use crate::kube::Meta;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineConfiguration {
    pub metadata: Meta,
    spec: Value,
    status: Value,
}

impl MachineConfiguration {
    pub const NAME: &str = "cluster";
    /// The policy's name in messages.
    pub const POLICY: &str = "the cluster's NodeDisruptionPolicy";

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
