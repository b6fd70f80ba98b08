//! The objects that more than one of our programs reads.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::policy::MachineConfiguration;
use super::pool::Pool;
use crate::base::error::{Context, Error, Result};
use crate::kube::{Meta, null_as_default};

pub fn typed<T: DeserializeOwned>(object: &Value) -> Result<T> {
    // serde's own message may quote a value, which may be a secret.
    T::deserialize(object).map_err(|_| Error::new("a field has the wrong type"))
}

/// Implements `kube::Object` for types that have `metadata`, so that a `Store` can cache them.
macro_rules! stored_by_name {
    ($($type:ty),*) => {$(
        impl crate::kube::Object for $type {
            fn name(&self) -> &str {
                &self.metadata.name
            }
        }
    )*};
}
pub(crate) use stored_by_name;

stored_by_name!(Bare, ConfigMap, ControllerConfig, MachineConfiguration, Pool, Secret);

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ControllerConfig {
    pub metadata: Meta,
    pub spec: ControllerSpec,
}

impl ControllerConfig {
    pub const NAME: &str = "machine-config-controller";
}

/// The ControllerConfig's condition types.
pub mod template_condition {
    pub const RUNNING: &str = "TemplateControllerRunning";
    pub const COMPLETED: &str = "TemplateControllerCompleted";
    pub const FAILING: &str = "TemplateControllerFailing";
}

/// All data is in base64.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerSpec {
    #[serde(rename = "kubeAPIServerServingCAData")]
    pub kubelet_ca: Option<String>,
    #[serde(rename = "cloudProviderCAData")]
    pub cloud_ca: Option<String>,
    pub internal_registry_pull_secret: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub image_registry_bundle_data: Vec<RegistryBundle>,
    #[serde(deserialize_with = "null_as_default")]
    pub image_registry_bundle_user_data: Vec<RegistryBundle>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RegistryBundle {
    pub file: String,
    pub data: Option<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxy {
    http_proxy: String,
    https_proxy: String,
    no_proxy: String,
}

impl Proxy {
    /// The proxy environment variables that are not empty.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let all = [
            ("HTTP_PROXY", &self.http_proxy),
            ("HTTPS_PROXY", &self.https_proxy),
            ("NO_PROXY", &self.no_proxy),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Secret {
    pub metadata: Meta,
    data: BTreeMap<String, String>,
    string_data: BTreeMap<String, String>,
}

impl Secret {
    /// Empty if the key is absent, or holds no text.
    pub fn text(&self, key: &str) -> String {
        let decoded = || String::from_utf8(BASE64_STANDARD.decode(self.data.get(key)?).ok()?).ok();
        self.string_data.get(key).cloned().or_else(decoded).unwrap_or_default()
    }

    pub fn docker_config(&self) -> Result<Value> {
        const KEY: &str = ".dockerconfigjson";
        let config = serde_json::from_str(&self.text(KEY)).ok().filter(Value::is_object);
        config.ok_or_else(|| Error::new(format!("it has no JSON at {KEY}")))
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl ConfigMap {
    /// The name and key of the ConfigMap that holds the API server's CA bundle.
    pub const SERVER_CA: (&str, &str) = ("kubeconfig-data", "ca-bundle.crt");

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.data.keys().chain(self.binary_data.keys())
    }

    pub fn binary(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let decoded = self.binary_data.get(key).map(|encoded| BASE64_STANDARD.decode(encoded));
        decoded.transpose().context(|| "not base64")
    }
}

/// Any object, for its metadata alone.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Bare {
    pub metadata: Meta,
}
