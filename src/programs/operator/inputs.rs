//! What the operator learns from a cluster, and the ControllerConfig that carries it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::documents::{Document, Kind, Operand};
use crate::api::objects::{ControllerConfig, Proxy};
use crate::api::tls_profile::Profile;
use crate::kube::MCO_API;

#[derive(Default)]
pub struct Inputs {
    pub is_openshift: bool,
    pub spec: Spec,
    /// The API server URL that new machines use.
    pub api_server_url: Option<String>,
    pub api_server_ca: Option<Vec<u8>>,
    /// The config server's address, on platforms where new machines cannot yet resolve names.
    pub server_address: Option<IpAddr>,
    /// OpenShift's TLS security profile.
    pub tls_profile: Option<Profile>,
    /// Why one input is left as it was. The others are passed on all the same.
    pub fault: Option<String>,
}

/// The ControllerConfig's spec. Empty fields are sent too, to clear values that others have set.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "rootCAData")]
    pub root_ca: Bytes,
    #[serde(rename = "kubeAPIServerServingCAData")]
    pub kubelet_ca: Bytes,
    #[serde(rename = "cloudProviderCAData")]
    pub cloud_ca: Option<Bytes>,
    #[serde(rename = "etcdCAData")]
    pub etcd_ca: Option<Bytes>,
    #[serde(rename = "etcdMetricCAData")]
    pub etcd_metric_ca: Option<Bytes>,
    pub additional_trust_bundle: Option<Bytes>,
    pub internal_registry_pull_secret: Option<Bytes>,
    pub image_registry_bundle_data: Vec<RegistryBundle>,
    pub image_registry_bundle_user_data: Vec<RegistryBundle>,
    pub cloud_provider_config: String,
    #[serde(rename = "clusterDNSIP")]
    pub cluster_dns: String,
    pub ip_families: &'static str,
    pub network_type: String,
    pub platform: String,
    pub etcd_discovery_domain: String,
    #[serde(rename = "osImageURL")]
    pub old_image: String,
    #[serde(rename = "baseOSContainerImage")]
    pub image: String,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: String,
    pub release_image: String,
    pub images: BTreeMap<&'static str, String>,
    pub proxy: Option<Proxy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<SecretName>,
    /// These are passed on as they come.
    pub infra: Value,
    pub dns: Value,
    pub network: Value,
}

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

#[derive(Serialize)]
pub struct RegistryBundle {
    pub file: String,
    pub data: Bytes,
}

#[derive(Serialize)]
pub struct SecretName {
    pub namespace: &'static str,
    pub name: &'static str,
}

impl Spec {
    /// Builds the ControllerConfig. Drops fields that the CRD `definition` lacks, or apply fails.
    pub fn object(&self, annotations: BTreeMap<String, String>, definition: &Document) -> Operand {
        let mut versions = definition.spec["versions"].as_array().into_iter().flatten();
        let schema =
            versions.find(|it| it["name"] == "v1").map(|it| &it["schema"]["openAPIV3Schema"]);
        let mut spec = json!(self);
        schema.into_iter().for_each(|schema| fit(&mut spec, &schema["properties"]["spec"]));
        let mut object =
            Operand::new(MCO_API, Kind::ControllerConfig, None, ControllerConfig::NAME);
        object.document.metadata.annotations = annotations;
        object.document.spec = spec;
        object
    }
}

fn fit(value: &mut Value, schema: &Value) {
    match (value, schema["properties"].as_object()) {
        // OpenShift's schema forbids some empty data fields. All readers treat a newline as empty.
        (Value::String(text), _) if text.is_empty() && schema["format"] == "byte" => {
            *text = BASE64_STANDARD.encode("\n")
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|item| fit(item, &schema["items"])),
        (Value::Object(members), Some(known)) => {
            members.retain(|key, member| match known.get(key) {
                Some(schema) => {
                    fit(member, schema);
                    !member.is_null() || schema["nullable"] == true
                }
                None => schema["x-kubernetes-preserve-unknown-fields"] == true,
            })
        }
        _ => {}
    }
}

/// The `ipFamilies` value for the cluster's service addresses. The first is the primary.
pub fn ip_families(addresses: &[IpAddr]) -> &'static str {
    match addresses {
        [IpAddr::V4(_), IpAddr::V6(_), ..] => "DualStack",
        [IpAddr::V6(_), IpAddr::V4(_), ..] => "DualStackIPv6Primary",
        [IpAddr::V6(_), ..] => "IPv6",
        _ => "IPv4",
    }
}

/// The tenth address of a network such as `172.30.0.0/16`.
pub fn dns_address(network: &str) -> Option<IpAddr> {
    let (address, prefix) = network.split_once('/')?;
    let tenth = |bits: u128, width: u32| {
        let free =
            width.checked_sub(prefix.parse().ok()?).filter(|free| (4..128).contains(free))?;
        Some((bits >> free << free) + 10)
    };
    Some(match address.parse().ok()? {
        IpAddr::V4(ip) => Ipv4Addr::from_bits(tenth(ip.to_bits().into(), 32)? as u32).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(tenth(ip.to_bits(), 128)?).into(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_dns_address_is_the_tenth_of_its_network() {
        let tenth = |network| super::dns_address(network).map(|address| address.to_string());
        assert_eq!(tenth("172.30.5.1/16").unwrap(), "172.30.0.10");
        assert_eq!(tenth("fd02::/112").unwrap(), "fd02::a");
        for network in ["10.0.0.0/30", "10.0.0.0/33", "::/0", "10.0.0.0", "a/8"] {
            assert_eq!(tenth(network), None, "{network}");
        }
    }
}
