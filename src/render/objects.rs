//! The objects that a render reads, and the others that only the controller does.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::objects::{ControllerSpec, Proxy, stored_by_name};
use crate::api::pool::{Pool, annotation};
use crate::base::error::{Context, Result};
use crate::config::{Input, MachineConfig, ROLE_LABEL, read_record};
use crate::kube::conditions::Conditions;
use crate::kube::selector::Selector;
use crate::kube::{Meta, null_as_default};

/// On each config that we have generated.
pub const GENERATED: &str = "machine-config/generated";

stored_by_name!(Placed, FullControllerConfig, Source, ComponentConfig);

/// An object's spec as raw JSON, parsed on demand. An invalid spec then fails only that object, and
/// not the whole watch.
#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "Box<RawValue>")]
pub struct RawSpec(String);

impl From<Box<RawValue>> for RawSpec {
    fn from(raw: Box<RawValue>) -> Self {
        Self(Box::<str>::from(raw).into())
    }
}

impl RawSpec {
    pub fn of(spec: &Value) -> Self {
        Self(spec.to_string())
    }

    fn text(&self) -> &str {
        if matches!(&*self.0, "" | "null") { "{}" } else { &self.0 }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()).context(|| "spec")
    }
}

/// A MachineConfig. Of one that was rendered, only the metadata is kept.
#[derive(PartialEq, Deserialize)]
#[serde(from = "SourceObject")]
pub struct Source {
    pub metadata: Meta,
    pub spec: Option<RawSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SourceObject {
    metadata: Meta,
    spec: RawSpec,
}

impl From<SourceObject> for Source {
    fn from(SourceObject { metadata, spec }: SourceObject) -> Self {
        let is_rendered = metadata.controller().is_some_and(|owner| owner.kind == Pool::KIND)
            || (metadata.name.starts_with("rendered-") && metadata.labels.is_empty());
        Self { metadata, spec: (!is_rendered).then_some(spec) }
    }
}

impl Source {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn role(&self) -> &str {
        self.metadata.labels.get(ROLE_LABEL).unwrap_or_default()
    }

    pub fn is_ours(&self) -> bool {
        self.metadata.annotation(GENERATED).is_some()
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind == kind)
    }

    /// Whether the Go controller made it from OpenShift's node templates.
    pub fn is_from_templates(&self) -> bool {
        let is_generated = self.is_owned_by(FullControllerConfig::KIND)
            || self.metadata.annotation(annotation::CONTROLLER_VERSION).is_some();
        self.spec.is_some() && is_generated && !self.is_ours()
    }

    pub fn input(&self) -> Input {
        let spec = self.spec.as_ref().map_or("{}", RawSpec::text);
        let bytes = format!(r#"{{"kind":"MachineConfig","spec":{spec}}}"#).into();
        Input { label: self.name().into(), default_name: self.name().into(), bytes }
    }

    /// The parsed config, or None if it is invalid. The render reports the errors.
    pub fn config(&self) -> Option<MachineConfig> {
        read_record(self.name(), self.input().bytes).ok()
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct FullControllerConfig {
    pub metadata: Meta,
    pub spec: FullControllerSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub status: ControllerStatus,
}

/// All data is in base64.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FullControllerSpec {
    #[serde(flatten)]
    pub supplied: ControllerSpec,
    #[serde(rename = "rootCAData")]
    pub root_ca: Option<String>,
    pub additional_trust_bundle: Option<String>,
    pub cloud_provider_config: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub proxy: Proxy,
    #[serde(deserialize_with = "null_as_default")]
    pub pull_secret: Meta,
    #[serde(rename = "osImageURL")]
    old_image: String,
    #[serde(rename = "baseOSContainerImage")]
    image: String,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: String,
    infra: Value,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerStatus {
    pub observed_generation: i64,
    pub conditions: Conditions,
    #[serde(deserialize_with = "null_as_default")]
    pub controller_certificates: Vec<Certificate>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    pub subject: String,
    pub signer: String,
    pub not_before: Option<String>,
    pub not_after: Option<String>,
    pub bundle_file: String,
}

impl FullControllerConfig {
    pub const KIND: &str = "ControllerConfig";

    pub fn image(&self) -> &str {
        if self.spec.image.is_empty() { &self.spec.old_image } else { &self.spec.image }
    }

    pub fn is_openshift(&self) -> bool {
        self.spec.infra.is_object()
    }

    pub fn topology(&self) -> Option<&str> {
        self.spec.infra["status"]["controlPlaneTopology"].as_str()
    }
}

/// A KubeletConfig or a ContainerRuntimeConfig.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ComponentConfig {
    pub metadata: Meta,
    pub spec: RawSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub status: ComponentConfigStatus,
}

impl ComponentConfig {
    pub fn pool_selector(&self) -> Result<Selector> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            machine_config_pool_selector: Option<Selector>,
        }
        Ok(self.spec.read::<Spec>()?.machine_config_pool_selector.unwrap_or_default())
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentConfigStatus {
    pub observed_generation: i64,
    pub conditions: Conditions,
}

/// A Pod, reduced to the node that it runs on.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Placed {
    metadata: Meta,
    pub spec: Placement,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub node_name: String,
}
