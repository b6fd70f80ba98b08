//! Detects what kind of document an input holds.

use std::collections::BTreeMap;

use super::document::{self, Report, Text, Value};
use super::machine_config::KIND;
use crate::base::error::Slip;

pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";

#[derive(Clone, Copy)]
pub enum Kind<'v> {
    MachineConfig,
    Ignition,
    Butane,
    /// A Kubernetes object that is not ours.
    Other(&'v str),
    /// A MachineConfig with a wrong `kind`.
    Misspelt(&'v str),
    Unknown,
}

impl<'v> Kind<'v> {
    pub fn of(value: &'v Value<'_>) -> Self {
        let has = |key| value.member(key).is_some();
        let config = value.get("spec").and_then(|spec| spec.get("config"));
        let has_ignition = config.is_some_and(|config| config.get("ignition").is_some());
        let is_near = |kind: &str| {
            strsim::osa_distance(&format!("{kind:.80}").to_lowercase(), &KIND.to_lowercase()) <= 2
        };
        match value.get("kind").and_then(Value::as_str).filter(|kind| !kind.is_empty()) {
            Some(KIND) => Self::MachineConfig,
            Some(kind) if has_ignition || (is_near(kind) && kind != "MachineOSConfig") => {
                Self::Misspelt(kind)
            }
            Some(kind) => Self::Other(kind),
            None if has("variant") || (has("version") && !has("ignition") && !has("spec")) => {
                Self::Butane
            }
            None if has("spec") => Self::MachineConfig,
            None if ["ignition", "ignitionVersion", "storage", "systemd", "passwd"]
                .into_iter()
                .any(has) =>
            {
                Self::Ignition
            }
            None => Self::Unknown,
        }
    }
}

/// The items of a list, as `oc get` prints one.
pub fn items_of<'v, 't>(value: &'v Value<'t>) -> Option<&'v [Value<'t>]> {
    let list = match value.get("kind").and_then(Value::as_str) {
        Some("List" | "MachineConfigList") => value.get("items").unwrap_or(&Value::Null),
        _ => value,
    };
    match list {
        Value::List(items) => Some(items),
        Value::Null => Some(&[]),
        _ => None,
    }
}

pub fn role_of<'v>(value: &'v Value<'_>) -> Option<&'v str> {
    value.get("metadata")?.get("labels")?.get(ROLE_LABEL)?.as_str()
}

pub fn labels_of(value: &Value<'_>) -> BTreeMap<String, String> {
    let labels = value.get("metadata").and_then(|metadata| metadata.get("labels"));
    let Some(Value::Map(labels)) = labels else { return BTreeMap::new() };
    labels.iter().filter_map(|it| Some((it.key.to_string(), it.value.as_str()?.into()))).collect()
}

/// Reports a misspelt or misplaced role label, which would merge the config into every role.
pub fn check_role_label(value: &Value<'_>, report: &mut Report<'_>) {
    let metadata = value.get("metadata");
    for (place, mapping) in
        [("metadata", metadata), ("metadata.labels", metadata.and_then(|it| it.get("labels")))]
    {
        let Some(Value::Map(members)) = mapping else { continue };
        let is_near = |key: &str| strsim::osa_distance(&format!("{key:.80}"), ROLE_LABEL) <= 3;
        if let Some(member) = members.iter().find(|member| is_near(&member.key)) {
            let message = format_args!("found {:?}; write {ROLE_LABEL} under labels", member.key);
            report.slip(place, Slip::Key, message);
        }
    }
}

/// Whether the bytes look like a config. Used for files that are skipped because of their name.
pub fn holds_config(bytes: &[u8]) -> bool {
    fn is_config(value: &Value<'_>) -> bool {
        match (items_of(value), Kind::of(value)) {
            (Some(items), _) => items.iter().any(is_config),
            (_, Kind::MachineConfig | Kind::Misspelt(_)) => true,
            (_, Kind::Ignition) => {
                value.get("ignition").is_some_and(|it| it.get("version").is_some())
            }
            (_, Kind::Butane) => value.get("variant").is_some(),
            (_, Kind::Other(_) | Kind::Unknown) => false,
        }
    }
    let Ok(text) = document::decode(bytes) else { return false };
    Text::new(&text).documents().is_ok_and(|documents| documents.iter().any(is_config))
}
