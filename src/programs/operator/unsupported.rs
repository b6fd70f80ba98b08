//! What an OpenShift cluster may ask of the Go programs, and ours do not do.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::documents::{CONFIG, THE_ONE};
use super::inputs::{Inputs, Spec};
use super::objects::Objects;
use crate::api::objects::{Bare, ControllerConfig};
use crate::api::policy::{DAEMON_FEATURES, MachineConfiguration};
use crate::base::error::Result;
use crate::config::sha256;
use crate::kube::Resource;

/// On the ControllerConfig: a digest of each setting that is in the templates' configs and that we do
/// not follow, from when the Go controller last ran.
pub const FROZEN_SETTINGS: &str = "machine-config/frozen-settings";

/// One line for each feature that is in use.
pub fn features(objects: &mut Objects, inputs: &Inputs) -> Result<Vec<String>> {
    let others = [
        ("on-cluster image builds", "MachineOSConfig", Resource::OS_CONFIGS),
        (
            "signature policies for one namespace",
            "ImagePolicy",
            Resource::new(CONFIG, "imagepolicies"),
        ),
    ];
    let mut used = Vec::from_iter(inputs.fault.clone());
    for (feature, kind, resource) in others.into_iter().chain(DAEMON_FEATURES) {
        let user = objects.first_name(resource)?;
        used.extend(
            user.map(|name| format!("{feature} are not supported, and there is the {kind} {name}")),
        );
    }
    let configuration =
        objects.read::<MachineConfiguration>(Resource::MACHINE_CONFIGURATIONS, THE_ONE)?;
    if configuration.is_some_and(|it| it.manages_boot_images()) {
        used.push("boot image updates are not supported; in the MachineConfiguration cluster, give managedBootImages the mode None".into());
    }
    if !inputs.spec.network.is_null() {
        used.push("an MTU migration is not supported, and the Network cluster has one".into());
    }
    Ok(used)
}

#[derive(Default)]
pub struct FrozenSettings {
    /// The value for `FROZEN_SETTINGS`.
    pub record: String,
    /// One line for each that has changed since.
    pub changes: Vec<String>,
}

impl FrozenSettings {
    pub fn read(objects: &mut Objects, inputs: &Inputs, has_go_controller: bool) -> Result<Self> {
        let controller_config: Bare =
            objects.read(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?.unwrap_or_default();
        let recorded =
            controller_config.metadata.annotation(FROZEN_SETTINGS).filter(|_| !has_go_controller);
        let recorded = BTreeMap::from_iter(
            recorded.unwrap_or_default().split(' ').filter_map(|it| it.split_once('=')),
        );
        let (mut record, mut changes) = (Vec::new(), Vec::new());
        for (plural, spec) in frozen(objects, inputs)? {
            let digest = format!("{:.12}", sha256(spec.to_string().as_bytes()));
            let frozen = recorded.get(plural).copied().unwrap_or(&digest);
            if frozen != digest {
                changes.push(format!("{plural}.config.openshift.io/{THE_ONE} has changed, and nodes do not get all of that; undo that, or go back to the Go operator"));
            }
            record.push(format!("{plural}={frozen}"));
        }
        Ok(Self { record: record.join(" "), changes })
    }
}

/// By the plural of the setting's kind: the part of it that matters.
fn frozen(objects: &mut Objects, inputs: &Inputs) -> Result<Vec<(&'static str, Value)>> {
    let mut spec = |plural| -> Result<Value> {
        Ok(objects
            .get(Resource::new(CONFIG, plural), THE_ONE)?
            .map(|it| it.spec.clone())
            .unwrap_or_default())
    };
    let mut frozen = vec![("schedulers", json!(spec("schedulers")?["mastersSchedulable"] == true))];
    for plural in ["criocredentialproviderconfigs", "featuregates", "nodes"] {
        frozen.push((plural, spec(plural)?));
    }
    if objects.get(Resource::MACHINE_CONFIGS, "00-worker")?.is_some() {
        let Spec { ip_families, cluster_dns, network_type, infra, proxy, .. } = &inputs.spec;
        frozen.extend([
            ("networks", json!([ip_families, cluster_dns, network_type])),
            ("infrastructures", json!([inputs.api_server_url, infra["status"]["platformStatus"]])),
            // We follow its values. But the units of a first boot have none unless it was there.
            ("proxies", json!(proxy.is_some())),
        ]);
    }
    Ok(frozen)
}
