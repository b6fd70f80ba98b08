//! The inputs, as OpenShift publishes them.

use std::collections::BTreeMap;

use base64::prelude::*;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::{Value, json};

use super::args::Options;
use super::documents::{DNSES, IMAGES, INFRASTRUCTURES, Kind, NETWORKS, Operand, PROXIES, THE_ONE};
use super::inputs::{Bytes, Inputs, RegistryBundle, SecretName, Spec, dns_address, ip_families};
use super::objects::Objects;
use super::registry_secret;
use crate::api::objects::{ConfigMap, Proxy, Secret};
use crate::api::tls_profile::ApiServer;
use crate::base::error::{Context, Error, Result};
use crate::kube::{MCO_NAMESPACE, Resource, null_as_default};
use crate::render::settings;
use crate::sys::pem;

const CONFIG: &str = "openshift-config";
const MANAGED: &str = "openshift-config-managed";
const PULL_SECRET: &str = "pull-secret";
const BUNDLE: &str = "ca-bundle.crt";

/// The key in the ControllerConfig, and that in images.json.
const IMAGE_KEYS: [(&str, &str); 9] = [
    ("machineConfigOperator", "machineConfigOperator"),
    ("apiServerWatcherKey", "machineConfigOperator"),
    ("infraImageKey", "infraImage"),
    ("keepalivedImage", "keepalivedImage"),
    ("corednsImage", "corednsImage"),
    ("haproxyImage", "haproxyImage"),
    ("baremetalRuntimeCfgImage", "baremetalRuntimeCfgImage"),
    ("kubeRbacProxyImage", "kubeRbacProxy"),
    ("dockerRegistryImage", "dockerRegistryImage"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<Spec: Default, Status: Default> {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: String,
    key: String,
}

/// What we read of the specs of Infrastructure, Network, Proxy and Image.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SettingSpec {
    cloud_config: Reference,
    #[serde(deserialize_with = "null_as_default")]
    service_network: Vec<String>,
    network_type: String,
    #[serde(rename = "trustedCA", alias = "additionalTrustedCA")]
    trusted_ca: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Infrastructure {
    platform: String,
    platform_status: Value,
    etcd_discovery_domain: String,
    #[serde(rename = "apiServerInternalURI")]
    internal_url: Option<String>,
    #[serde(rename = "apiServerURL")]
    url: Option<String>,
}

pub fn is_served(objects: &mut Objects) -> Result<bool> {
    objects.is_served(INFRASTRUCTURES, THE_ONE)
}

pub fn pull_secret(objects: &mut Objects) -> Result<Value> {
    let secret: Option<Secret> = objects.read(Resource::SECRETS.within(CONFIG), PULL_SECRET)?;
    let found =
        secret.ok_or_else(|| Error::new("it does not exist")).and_then(|it| it.docker_config());
    found.context(|| format!("the pull secret {CONFIG}/{PULL_SECRET}"))
}

/// The CAs of all registries in one ConfigMap, which the cluster's other operators read.
pub fn merged_registry_cas(spec: &Spec) -> Operand {
    let bundles =
        spec.image_registry_bundle_data.iter().chain(&spec.image_registry_bundle_user_data);
    let data = bundles.map(|it| (it.file.clone(), String::from_utf8_lossy(&it.data.0).into()));
    Operand::new("v1", Kind::ConfigMap, Some(MANAGED), "merged-trusted-image-registry-ca")
        .with("data", Value::Object(data.collect()))
}

pub fn read(objects: &mut Objects, options: &Options) -> Result<Inputs> {
    let mut reader = Reader(objects);
    let infra: Object<SettingSpec, Infrastructure> =
        reader.required(INFRASTRUCTURES, "Infrastructure")?;
    let network: Object<SettingSpec, Value> = reader.required(NETWORKS, "Network")?;
    let proxy: Object<SettingSpec, Proxy> = reader.0.read(PROXIES, THE_ONE)?.unwrap_or_default();
    let image: Object<SettingSpec, Value> = reader.0.read(IMAGES, THE_ONE)?.unwrap_or_default();

    let os = reader.required_map(MCO_NAMESPACE, "machine-config-osimageurl")?.data;
    let listed = if options.images.is_empty() { reader.images()? } else { options.images.clone() };
    options.check_release("images.json", listed.get("releaseVersion"))?;
    options.check_release("the ConfigMap machine-config-osimageurl", os.get("releaseVersion"))?;
    // As with the Go operator, streams are then the only source of images.
    let has_streams = reader.0.is_served(Resource::OS_IMAGE_STREAMS, THE_ONE)?;
    let os_image = |key| os.get(key).filter(|_| !has_streams).cloned().unwrap_or_default();
    let networks = network.spec.service_network.iter().map(|network| dns_address(network));
    let addresses = networks.collect::<Option<Vec<_>>>().filter(|addresses| !addresses.is_empty());
    let addresses =
        addresses.ok_or_else(|| Error::new("the Network cluster has no usable serviceNetwork"))?;
    let (cloud_provider_config, cloud_ca) = reader.cloud(&infra.spec.cloud_config)?;
    let Infrastructure { platform, platform_status, etcd_discovery_domain, internal_url, url } =
        infra.status;
    let platform =
        platform_status["type"].as_str().into_iter().chain([&*platform]).find(|it| !it.is_empty());
    let migration = &network.status["migration"]["mtu"];
    let images =
        IMAGE_KEYS.iter().filter_map(|(ours, theirs)| Some((*ours, listed.get(*theirs)?.clone())));

    let pull_secret = pull_secret(reader.0).ok();
    let (registry_secret, fault) = registry_secret::merge(reader.0, pull_secret.as_ref())?;

    let spec = Spec {
        root_ca: reader.server_ca()?,
        internal_registry_pull_secret: registry_secret.map(Bytes),
        kubelet_ca: reader.kubelet_ca()?,
        cloud_ca,
        etcd_ca: reader.bundle(CONFIG, "etcd-serving-ca", BUNDLE)?,
        etcd_metric_ca: reader.bundle(CONFIG, "etcd-metric-serving-ca", BUNDLE)?,
        additional_trust_bundle: reader.trust_bundle(&proxy.spec.trusted_ca.name)?,
        image_registry_bundle_data: reader.registries(MANAGED, "image-registry-ca")?,
        image_registry_bundle_user_data: reader.registries(CONFIG, &image.spec.trusted_ca.name)?,
        cloud_provider_config,
        cluster_dns: addresses[0].to_string(),
        ip_families: ip_families(&addresses),
        network_type: network.status["networkType"]
            .as_str()
            .map_or(network.spec.network_type, String::from),
        platform: platform.unwrap_or("none").to_lowercase(),
        etcd_discovery_domain,
        old_image: os_image("osImageURL"),
        image: os_image("baseOSContainerImage"),
        extensions_image: os_image("baseOSExtensionsContainerImage"),
        release_image: String::new(),
        images: images.collect(),
        proxy: Some(proxy.status).filter(|proxy| *proxy != Proxy::default()),
        pull_secret: Some(SecretName { namespace: CONFIG, name: PULL_SECRET }),
        infra: reader.embedded(INFRASTRUCTURES, "Infrastructure")?,
        dns: reader.embedded(DNSES, "DNS")?,
        network: if migration.is_null() { Value::Null } else { json!({"mtuMigration": migration}) },
    };
    let api_server_ca = reader.bundle(MANAGED, "kube-apiserver-server-ca", BUNDLE)?.map(|it| it.0);
    let api_server_url = [internal_url, url].into_iter().flatten().find(|url| !url.is_empty());
    let server_address =
        ["baremetal", "openstack", "ovirt", "vsphere"].iter().find_map(|platform| {
            platform_status[platform]["apiServerInternalIPs"][0].as_str()?.parse().ok()
        });
    let api_server: Option<ApiServer> =
        reader.0.read(settings::Kind::ApiServer.resource(), THE_ONE)?;
    let tls_profile = api_server.map(|it| it.spec.profile());
    Ok(Inputs {
        is_openshift: true,
        spec,
        api_server_url,
        api_server_ca,
        server_address,
        tls_profile,
        fault,
    })
}

fn absent(namespace: &str, name: &str) -> Error {
    Error::new(format!("there is no ConfigMap {namespace}/{name}"))
}

struct Reader<'a>(&'a mut Objects);

impl Reader<'_> {
    fn required<T: serde::de::DeserializeOwned>(
        &mut self,
        resource: Resource<'_>,
        kind: &str,
    ) -> Result<T> {
        self.0
            .read(resource, THE_ONE)?
            .ok_or_else(|| Error::new(format!("there is no {kind} {THE_ONE}")))
    }

    /// A cluster config object to embed, without the metadata that changes on its own.
    fn embedded(&mut self, resource: Resource<'_>, kind: &str) -> Result<Value> {
        let Some(found) = self.0.get(resource, THE_ONE)? else { return Ok(Value::Null) };
        let [spec, status] =
            [&found.spec, &found.status].map(|part| part.as_object().cloned().unwrap_or_default());
        Ok(json!({
            "apiVersion": "config.openshift.io/v1",
            "kind": kind,
            "metadata": {"name": THE_ONE},
            "spec": spec,
            "status": status,
        }))
    }

    fn map(&mut self, namespace: &str, name: &str) -> Result<Option<ConfigMap>> {
        if name.is_empty() {
            Ok(None)
        } else {
            self.0.read(Resource::CONFIG_MAPS.within(namespace), name)
        }
    }

    fn required_map(&mut self, namespace: &str, name: &str) -> Result<ConfigMap> {
        self.map(namespace, name)?.ok_or_else(|| absent(namespace, name))
    }

    /// If the ConfigMap exists, it must have the key.
    fn bundle(&mut self, namespace: &str, name: &str, key: &str) -> Result<Option<Bytes>> {
        let Some(map) = self.map(namespace, name)? else { return Ok(None) };
        let bytes = entry(&map, key).and_then(|it| it.ok_or_else(|| Error::new("it is missing")));
        Ok(Some(Bytes(bytes.context(|| format!("{key} in the ConfigMap {namespace}/{name}"))?)))
    }

    /// What the Go operator's pod has as images.json.
    fn images(&mut self) -> Result<BTreeMap<String, String>> {
        let map = self.map(MCO_NAMESPACE, "machine-config-operator-images")?.unwrap_or_default();
        let json = map.data.get("images.json").map_or("{}", String::as_str);
        serde_json::from_str(json)
            .context(|| "images.json in the ConfigMap machine-config-operator-images")
    }

    /// The authority of the config server's certificate. The first is there once that was rotated.
    fn server_ca(&mut self) -> Result<Bytes> {
        match self.bundle(MCO_NAMESPACE, "machine-config-server-ca", BUNDLE)? {
            Some(rotated) => Ok(rotated),
            None => self
                .bundle("kube-system", "root-ca", "ca.crt")?
                .ok_or_else(|| absent("kube-system", "root-ca")),
        }
    }

    fn kubelet_ca(&mut self) -> Result<Bytes> {
        const SIGNER: &str = "kube-apiserver-to-kubelet-signer";
        let initial = self.bundle(CONFIG, "initial-kube-apiserver-server-ca", BUNDLE)?;
        let is_installed = initial.is_none() || self.map("kube-system", "bootstrap")?.is_some();
        if is_installed
            && let Some(managed) = self.bundle(MANAGED, "kube-apiserver-client-ca", BUNDLE)?
        {
            return Ok(managed);
        }
        let initial = initial.ok_or_else(|| absent(MANAGED, "kube-apiserver-client-ca"))?;
        let newer = self.bundle(
            "openshift-kube-apiserver-operator",
            "kube-apiserver-to-kubelet-client-ca",
            BUNDLE,
        )?;
        let (Some(newer), Ok(certificates)) = (newer, pem::certificates(&initial.0)) else {
            return Ok(initial);
        };
        let current = |it: &CertificateDer<'_>| match pem::summary(it)
            .is_some_and(|it| it.subject.contains(SIGNER))
        {
            true => [newer.0.trim_ascii_end(), b"\n"].concat(),
            false => pem::encode(it).into(),
        };
        Ok(Bytes(certificates.iter().flat_map(current).collect()))
    }

    fn trust_bundle(&mut self, named: &str) -> Result<Option<Bytes>> {
        const USERS: &str = "user-ca-bundle";
        let mut all = Vec::new();
        for name in [USERS].into_iter().chain(Some(named).filter(|it| !["", USERS].contains(it))) {
            match self.bundle(CONFIG, name, BUNDLE)? {
                None if name == named => return Err(absent(CONFIG, name)),
                None => {}
                Some(Bytes(bundle)) => {
                    pem::certificates(&bundle)
                        .context(|| format!("the ConfigMap {CONFIG}/{name}"))?;
                    all.extend(all.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
                    all.extend(bundle);
                }
            }
        }
        Ok((!all.is_empty()).then_some(Bytes(all)))
    }

    fn cloud(&mut self, Reference { name, key }: &Reference) -> Result<(String, Option<Bytes>)> {
        let (mut map, key) = match self.map(MANAGED, "kube-cloud-config")? {
            Some(managed) => (managed, "cloud.conf"),
            None if name.is_empty() => return Ok(Default::default()),
            None => match self.required_map(CONFIG, name)? {
                map if map.data.contains_key(key) => (map, key.as_str()),
                _ => return Err(Error::new(format!("the ConfigMap {CONFIG}/{name} has no {key}"))),
            },
        };
        let authority = map.data.remove("ca-bundle.pem").filter(|it| !it.is_empty());
        Ok((map.data.remove(key).unwrap_or_default(), authority.map(|it| Bytes(it.into()))))
    }

    fn registries(&mut self, namespace: &str, name: &str) -> Result<Vec<RegistryBundle>> {
        let (map, mut bundles) = (self.map(namespace, name)?.unwrap_or_default(), Vec::new());
        for file in map.keys() {
            let data = entry(&map, file)
                .context(|| format!("{file} in the ConfigMap {namespace}/{name}"))?;
            let data = data.filter(|it| !it.is_empty()).map(Bytes);
            bundles.extend(data.map(|data| RegistryBundle { file: file.clone(), data }));
        }
        Ok(bundles)
    }
}

/// As the Go operator reads a certificate: it may be binary, in base64, or plain.
fn entry(map: &ConfigMap, key: &str) -> Result<Option<Vec<u8>>> {
    let decoded = |text: &String| {
        BASE64_STANDARD
            .decode(text.replace(['\r', '\n'], ""))
            .unwrap_or_else(|_| text.clone().into())
    };
    Ok(map.binary(key)?.or(map.data.get(key).map(decoded)))
}
