//! The MachineConfigs that are generated from other objects. No I/O.

pub mod cluster_inputs;
pub mod cluster_wide;
mod kubelet;
mod kubelet_fields;
mod registries;
mod runtime;
pub mod templates;
pub mod tunings;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::config::ignition::{Config, File, Version};
use crate::config::{MachineConfig, Mode, ROLE_LABEL};
use crate::kube::{MCO_API, OwnerReference};
use crate::render::objects::{GENERATED, Source};

pub struct Generated {
    pub name: String,
    role: String,
    owner: OwnerReference,
    spec: Value,
}

impl Generated {
    fn new(name: String, role: &str, owner: OwnerReference, mut config: Config) -> Self {
        config.ignition.version = Version::V3_2.to_string();
        Self { name, role: role.into(), owner, spec: json!({"config": config}) }
    }

    pub fn object(&self) -> Value {
        let Self { name, role, owner, spec } = self;
        let metadata = json!({
            "name": name,
            "labels": {ROLE_LABEL: role},
            "annotations": {GENERATED: "true"},
            "ownerReferences": [owner],
        });
        json!({"apiVersion": MCO_API, "kind": "MachineConfig", "metadata": metadata, "spec": spec})
    }

    pub fn is_stored_as(&self, found: &Source) -> bool {
        found.is_ours()
            && found.role() == self.role
            && found.metadata.controller() == Some(&self.owner)
            && found
                .spec
                .as_ref()
                .is_some_and(|it| it.read::<Value>().is_ok_and(|it| it == self.spec))
    }
}

fn file(path: &str, mode: Mode, bytes: impl AsRef<[u8]>) -> File {
    File::inline(path, mode, &format!("data:;base64,{}", BASE64_STANDARD.encode(bytes)))
}

/// Source configs in merge order, in which to look up files.
struct Base<'a>(Vec<(&'a Source, MachineConfig)>);

impl<'a> Base<'a> {
    fn new(sources: impl IntoIterator<Item = &'a Source>) -> Self {
        Self(sources.into_iter().filter_map(|source| Some((source, source.config()?))).collect())
    }

    fn file_count(&self) -> usize {
        self.0.iter().map(|(_, config)| config.ignition.storage.files.len()).sum()
    }

    /// The last source that gives `path` contents, and those contents.
    fn find(&self, path: &str) -> Option<(&'a Source, Vec<u8>)> {
        self.0.iter().rev().find_map(|(source, config)| {
            let mut files = config.ignition.storage.files.iter();
            let file = files.find(|file| file.path == path && file.contents.source.is_some())?;
            Some((*source, file.contents.inline()?.bytes().ok()?.into_owned()))
        })
    }
}
