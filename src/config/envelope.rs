//! The fields of a MachineConfig that surround its Ignition config.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::document::{self, Key, Schema};

/// The object as it is written. The fields that are ignored here are read on their own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub api_version: String,
    pub spec: Spec,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: Metadata,
    #[serde(rename = "status")]
    _status: IgnoredAny,
}

/// The object's metadata. Only its keys are checked here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: IgnoredAny,
    labels: IgnoredAny,
    annotations: IgnoredAny,
    namespace: IgnoredAny,
    generate_name: IgnoredAny,
    uid: IgnoredAny,
    self_link: IgnoredAny,
    resource_version: IgnoredAny,
    generation: IgnoredAny,
    creation_timestamp: IgnoredAny,
    deletion_timestamp: IgnoredAny,
    deletion_grace_period_seconds: IgnoredAny,
    owner_references: IgnoredAny,
    finalizers: IgnoredAny,
    managed_fields: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "config")]
    _config: IgnoredAny,
    #[serde(rename = "osImageURL")]
    pub image: String,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: String,
    pub kernel_arguments: Vec<String>,
    pub kernel_type: String,
    pub extensions: Vec<String>,
    pub fips: bool,
}

pub fn keys() -> Vec<Key> {
    document::keys_of::<Object>()
}

/// The schema of one Ignition version, from its own keys and those of the other versions.
pub fn ignition_schema(own: Vec<Key>, mut other_versions: Vec<Key>) -> Schema {
    // Allow `metadata`, which gives a bare Ignition config a name and a role.
    other_versions.push(Key::new("", "metadata"));
    Schema { keys: own, enclosing: keys(), other_versions }
}
