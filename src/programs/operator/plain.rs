//! The inputs, on a cluster that is not OpenShift. None of them becomes a file, so that a node can
//! be adopted as it is.

use std::net::IpAddr;

use serde::Deserialize;

use super::documents::SERVICES;
use super::inputs::{Inputs, Spec, ip_families};
use super::objects::Objects;
use crate::api::objects::{ConfigMap, ControllerConfig};
use crate::base::error::{Error, Result};
use crate::config::document;
use crate::kube::Resource;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "clusterIPs")]
    addresses: Vec<String>,
}

pub fn read(objects: &mut Objects) -> Result<Inputs> {
    // Treating OpenShift as plain Kubernetes would remove the pull secret and CAs from all nodes.
    let earlier = objects.get(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?;
    if earlier.is_some_and(|it| it.spec["infra"].is_object()) {
        return Err(Error::new(
            "the ControllerConfig is OpenShift's, but config.openshift.io is not served",
        ));
    }
    let mut addresses = |namespace, name| -> Result<Vec<IpAddr>> {
        let Service { spec } = objects.read(SERVICES.within(namespace), name)?.unwrap_or_default();
        Ok(spec.addresses.iter().filter_map(|address| address.parse().ok()).collect())
    };
    let spec = Spec {
        cluster_dns: addresses("kube-system", "kube-dns")?
            .first()
            .map(IpAddr::to_string)
            .unwrap_or_default(),
        ip_families: ip_families(&addresses("default", "kubernetes")?),
        platform: "none".into(),
        ..Spec::default()
    };
    let info: ConfigMap = objects
        .read(Resource::CONFIG_MAPS.within("kube-public"), "cluster-info")?
        .unwrap_or_default();
    let kubeconfig =
        info.data.get("kubeconfig").and_then(|text| document::to_json(text.clone().into()).ok());
    let published =
        kubeconfig.and_then(|it| Some(it["clusters"][0]["cluster"]["server"].as_str()?.into()));
    Ok(Inputs { spec, api_server_url: published, ..Inputs::default() })
}
