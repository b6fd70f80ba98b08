//! Short ways to write configs.

use std::io::Write;

use base64::prelude::*;
use serde_json::{Value, json};

pub const POLICY: &str = "/etc/machine-config-daemon/policy.yaml";
pub const NOTE: &str = "/etc/lab/note";
pub const SERVICE: &str = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";

/// Lays the members of `more` over those of `base`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn ignition(sections: Value) -> Value {
    with(json!({"ignition": {"version": "3.4.0"}}), sections)
}

pub fn empty() -> Value {
    ignition(json!({}))
}

pub fn machine_config(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": {"name": name}, "spec": spec})
}

/// As the config server leaves it for first boot.
pub fn encapsulated(name: &str, spec: Value) -> String {
    machine_config(name, with(spec, json!({"config": {"ignition": {"version": "2.2.0"}}})))
        .to_string()
}

pub fn storage(sections: Value) -> Value {
    ignition(json!({"storage": sections}))
}

pub fn files(files: impl IntoIterator<Item = Value>) -> Value {
    storage(json!({"files": Vec::from_iter(files)}))
}

pub fn units(units: Value) -> Value {
    ignition(json!({"systemd": {"units": units}}))
}

pub fn users(users: Value) -> Value {
    ignition(json!({"passwd": {"users": users}}))
}

/// A config that gives `core` one SSH key. Changing that needs no drain and no reboot.
pub fn keyed(key: &str) -> Value {
    users(json!([{"name": "core", "sshAuthorizedKeys": [key]}]))
}

/// A well-formed public key, which differs for each `owner`.
pub fn ssh_key(owner: &str) -> String {
    let blob =
        [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), format!("{owner:<32}").as_bytes()].concat();
    format!("ssh-ed25519 {} {owner}", BASE64_STANDARD.encode(blob))
}

/// A config of the one file `NOTE`. Changing that needs a drain and a reboot.
pub fn noted(contents: &str) -> Value {
    files([file(NOTE, contents)])
}

pub fn file(path: &str, contents: impl AsRef<[u8]>) -> Value {
    json!({"path": path, "contents": {"source": data_url(contents)}})
}

pub fn data_url(contents: impl AsRef<[u8]>) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(contents))
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A policy under which a change to `path` restarts `unit`.
pub fn restart_policy(path: &str, unit: &str) -> String {
    json!({"files": [{"path": path, "actions": [{"type": "Restart", "restart": {"serviceName": unit}}]}]}).to_string()
}

/// The paths of the changes in a report.
pub fn changed_paths(report: &Value) -> Vec<&str> {
    report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change["path"].as_str().unwrap())
        .collect()
}

/// What a MachineConfig has at `path`, if that is in base64.
pub fn file_in(config: &Value, path: &str) -> Option<String> {
    let mut files = config["spec"]["config"]["storage"]["files"].as_array()?.iter();
    let contents = &files.find(|file| file["path"] == path)?["contents"];
    let (header, data) = contents["source"].as_str()?.split_once(',')?;
    let bytes = match header.ends_with(";base64") {
        true => BASE64_STANDARD.decode(data).ok()?,
        false => percent_encoding::percent_decode_str(data).collect(),
    };
    match contents["compression"] == "gzip" {
        true => std::io::read_to_string(flate2::read::GzDecoder::new(&bytes[..])).ok(),
        false => String::from_utf8(bytes).ok(),
    }
}

/// For the nodes that have the role of its name.
pub fn custom_pool(name: &str, configs: Value) -> Value {
    let nodes = json!({"matchLabels": {format!("node-role.kubernetes.io/{name}"): ""}});
    let spec = json!({"machineConfigSelector": configs, "nodeSelector": nodes});
    with(machine_config(name, spec), json!({"kind": "MachineConfigPool"}))
}

/// A KubeletConfig or a ContainerRuntimeConfig, for the workers.
pub fn tuning(kind: &str, name: &str, spec: Value) -> Value {
    let pools =
        json!({"matchLabels": {"pools.operator.machineconfiguration.openshift.io/worker": ""}});
    with(
        machine_config(name, with(json!({"machineConfigPoolSelector": pools}), spec)),
        json!({"kind": kind}),
    )
}
