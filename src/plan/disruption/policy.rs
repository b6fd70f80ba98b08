//! The NodeDisruptionPolicy: what a change to each file or unit calls for.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::api::policy::{MachineConfiguration, StorageSection};
use crate::base::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::base::paths;
use crate::config::document::{self, Report, Text, Value};
use crate::plan::units::is_unit_name;

pub const CRIO: &str = "crio.service";
pub const KUBELET: &str = "kubelet.service";
pub const UPDATE_CA_TRUST: &str = "coreos-update-ca-trust.service";
pub const REGISTRIES: &str = "/etc/containers/registries.conf";
const MAX_ACTIONS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Reboot,
    Drain,
    DaemonReload,
    Reload(String),
    Restart(String),
    /// Restarts it only if it is active.
    TryRestart(String),
    Start(String),
    Stop(String),
    /// Reload CRI-O, after a drain if `registries.conf` changes unsafely.
    Registries,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub steps: Vec<Step>,
    /// Whether the rule is built in, and so may name units that this host does not run.
    pub is_default: bool,
}

#[derive(Clone, Debug)]
pub struct Policy {
    files: HashMap<PathBuf, Rule>,
    units: HashMap<String, Rule>,
    pub logins: Rule,
    /// Only a cluster can set these.
    pub(in crate::plan) overrides: Vec<StorageSection>,
}

impl Default for Policy {
    fn default() -> Self {
        let restart = |unit: &str| Step::Restart(unit.into());
        let reload_crio = || vec![Step::Reload(CRIO.into())];
        let rule = |steps| Rule { steps, is_default: true };
        let files = [
            (paths::PULL_SECRET, vec![]),
            (paths::POLICY, vec![]),
            (paths::HEALTH_CHECKS, vec![]),
            (paths::FOLLOW_SETTINGS, vec![]),
            (paths::ALLOWED_SIGNERS, vec![]),
            (paths::KUBELET_CA, vec![]),
            ("/etc/nmstate/openshift", vec![]),
            (REGISTRIES, vec![Step::Registries]),
            ("/etc/containers/policy.json", reload_crio()),
            ("/etc/containers/registries.d", reload_crio()),
            ("/etc/crio/policies", reload_crio()),
            ("/etc/machine-config-daemon/no-reboot/containers-gpg.pub", reload_crio()),
            (paths::TRUST_BUNDLE, vec![restart(UPDATE_CA_TRUST), restart(CRIO)]),
            ("/etc/pki/ca-trust/source/anchors/iri-root-ca.crt", vec![restart(UPDATE_CA_TRUST)]),
            ("/etc/kubernetes/credential-providers", vec![restart(KUBELET)]),
            (
                "/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf",
                vec![Step::DaemonReload, restart(KUBELET)],
            ),
            ("/etc/iri-registry", vec![restart("iri-registry.service")]),
            ("/usr/local/bin/load-registry-image.sh", vec![restart("iri-registry.service")]),
        ];
        Self {
            files: files.into_iter().map(|(path, steps)| (path.into(), rule(steps))).collect(),
            units: [(
                "iri-registry.service".into(),
                rule(vec![Step::DaemonReload, restart("iri-registry.service")]),
            )]
            .into(),
            logins: rule(vec![]),
            overrides: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    files: Vec<FileRule>,
    units: Vec<UnitRule>,
    sshkey: Option<KeyRule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileRule {
    path: String,
    actions: Vec<WrittenAction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnitRule {
    name: String,
    actions: Vec<WrittenAction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyRule {
    actions: Vec<WrittenAction>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenAction {
    r#type: String,
    reload: Service,
    restart: Service,
    try_restart: Service,
    start: Service,
    stop: Service,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Service {
    service_name: String,
}

impl Policy {
    /// From the two parts of a MachineConfiguration.
    pub fn of_cluster(
        json: String,
        overrides: Vec<StorageSection>,
    ) -> Result<(Self, Vec<Problem>)> {
        let (policy, warnings) = Self::parse(MachineConfiguration::POLICY, json.into())?;
        Ok((Self { overrides, ..policy }, warnings))
    }

    /// Merges a policy file over the defaults. It may be bare, or a whole MachineConfiguration.
    pub fn parse(label: &str, bytes: Vec<u8>) -> Result<(Self, Vec<Problem>)> {
        let source = Source::new(label);
        let refusal = |message| Error::Refused(vec![Problem::error(&source, "", message)]);
        let text = document::decode(&bytes).map_err(refusal)?;
        let text = Text::new(&text);
        let mut policy = Self::default();
        let mut problems = Vec::new();
        for document in &text.documents().map_err(refusal)? {
            let mut report = Report::new(&text, document, source.clone());
            let (prefix, value) = match (document.get("spec"), document.get("nodeDisruptionPolicy"))
            {
                (Some(spec), _) => ("spec.nodeDisruptionPolicy.", spec.get("nodeDisruptionPolicy")),
                (None, Some(inner)) => ("nodeDisruptionPolicy.", Some(inner)),
                (None, None) => ("", Some(document)),
            };
            report.prefix = prefix;
            if value.is_none() {
                report.error("", "there is no policy here; expected spec.nodeDisruptionPolicy");
            }
            policy.overlay(document::read(value.unwrap_or(&Value::Null), &mut report), &mut report);
            problems.extend(report.finish());
        }
        Ok((policy, refuse_on_error(problems)?))
    }

    fn overlay(&mut self, written: Written, report: &mut Report<'_>) {
        for (i, FileRule { path, actions }) in written.files.into_iter().enumerate() {
            if !path.starts_with('/') {
                report.error(format_args!("files[{i}].path"), "the path must be absolute");
            }
            // In a cluster's policy, `Special` means our built-in rule for this file.
            if path == REGISTRIES && matches!(&actions[..], [only] if only.r#type == "Special") {
                continue;
            }
            put(&mut self.files, path.into(), read_rule(actions, &format!("files[{i}]"), report));
        }
        for (i, UnitRule { name, actions }) in written.units.into_iter().enumerate() {
            if !is_unit_name(&name) {
                report.error(
                    format_args!("units[{i}].name"),
                    "expected the full name of a unit, such as chronyd.service",
                );
            }
            put(&mut self.units, name, read_rule(actions, &format!("units[{i}]"), report));
        }
        if let Some(KeyRule { actions }) = written.sshkey.filter(|rule| !rule.actions.is_empty()) {
            self.logins = read_rule(actions, "sshkey", report);
        }
    }

    /// The rule of the longest path that is `path` or a directory above it, with that path's length.
    pub fn for_file(&self, path: &Path) -> Option<(usize, &Rule)> {
        path.ancestors()
            .find_map(|ancestor| Some((ancestor.as_os_str().len(), self.files.get(ancestor)?)))
    }

    pub fn for_unit(&self, name: &str) -> Option<&Rule> {
        self.units.get(name)
    }
}

/// The full name of a unit that, as systemctl allows, may lack its `.service`.
pub fn service_name(name: &str) -> Option<String> {
    [name.to_owned(), format!("{name}.service")].into_iter().find(|name| is_unit_name(name))
}

/// Adds a rule. One that repeats a default, as a cluster's policy does, still counts as built in.
fn put<K: Eq + Hash>(rules: &mut HashMap<K, Rule>, key: K, rule: Rule) {
    if rules.get(&key).is_none_or(|earlier| earlier.steps != rule.steps) {
        rules.insert(key, rule);
    }
}

fn read_rule(actions: Vec<WrittenAction>, place: &str, report: &mut Report<'_>) -> Rule {
    if actions.is_empty() || actions.len() > MAX_ACTIONS {
        report.error(
            format_args!("{place}.actions"),
            format_args!("expected 1 to {MAX_ACTIONS} actions; for no action write \"type: None\""),
        );
    }
    let mut steps = Vec::new();
    for (i, action) in actions.iter().enumerate() {
        let on_service = |service: &Service, step: fn(String) -> Step, field: &str| {
            service_name(&service.service_name)
                .map(|name| Some(step(name)))
                .ok_or(format!("{field}.serviceName must name a unit"))
        };
        let step = match action.r#type.as_str() {
            kind @ ("None" | "Reboot") if actions.len() > 1 => {
                Err(format!("{kind} must be the only action"))
            }
            "None" => Ok(None),
            "Reboot" => Ok(Some(Step::Reboot)),
            "Drain" => Ok(Some(Step::Drain)),
            "DaemonReload" => Ok(Some(Step::DaemonReload)),
            "Reload" => on_service(&action.reload, Step::Reload, "reload"),
            "Restart" => on_service(&action.restart, Step::Restart, "restart"),
            "TryRestart" => on_service(&action.try_restart, Step::TryRestart, "tryRestart"),
            "Start" => on_service(&action.start, Step::Start, "start"),
            "Stop" => on_service(&action.stop, Step::Stop, "stop"),
            other => Err(format!(
                "unknown type {other:?}; expected None, Reboot, Drain, Reload, Restart, TryRestart, Start, Stop or DaemonReload"
            )),
        };
        match step {
            Ok(step) => steps.extend(step),
            Err(message) => report.error(format_args!("{place}.actions[{i}]"), message),
        }
    }
    Rule { steps, is_default: false }
}
