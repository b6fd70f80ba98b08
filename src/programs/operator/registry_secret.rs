//! The credentials with which nodes pull OS images: the pull secret, and those for the cluster's own
//! registry.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::documents::{CLUSTER_OPERATORS, DNSES, Named, SERVICE_ACCOUNTS, THE_ONE};
use super::objects::Objects;
use crate::api::objects::{ControllerConfig, Secret, typed};
use crate::base::error::{Context, Result};
use crate::kube::{MCO_NAMESPACE, Resource, null_as_default};

const OWN_REGISTRY: &str = "image-registry.openshift-image-registry.svc:5000";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DockerConfig {
    #[serde(deserialize_with = "null_as_default")]
    auths: BTreeMap<String, Credential>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Credential {
    #[serde(skip_serializing_if = "String::is_empty")]
    username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    password: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    email: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    auth: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceAccount {
    image_pull_secrets: Vec<Named>,
}

/// None if the cluster has no registry of its own. Nodes then pull with the kubelet's secret.
pub fn merge(
    objects: &mut Objects,
    pull_secret: Option<&serde_json::Value>,
) -> Result<Option<Vec<u8>>> {
    if objects.get(CLUSTER_OPERATORS, "image-registry")?.is_none() {
        return Ok(None);
    }
    let live: ControllerConfig =
        objects.read(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?.unwrap_or_default();
    let live =
        live.spec.internal_registry_pull_secret.and_then(|it| BASE64_STANDARD.decode(it).ok());
    let Some(pull_secret) = pull_secret else { return Ok(live) };
    let puller = objects.read(SERVICE_ACCOUNTS.within(MCO_NAMESPACE), "machine-os-puller")?;
    let ServiceAccount { image_pull_secrets } = puller.unwrap_or_default();
    let mut merged = DockerConfig::default();
    for Named { name } in image_pull_secrets {
        let Some(secret) =
            objects.read::<Secret>(Resource::SECRETS.within(MCO_NAMESPACE), &name)?
        else {
            continue;
        };
        let json = serde_json::from_str(&secret.text(".dockercfg")).unwrap_or_default();
        merged
            .auths
            .extend(typed::<BTreeMap<_, _>>(&json).context(|| format!("the Secret {name}"))?);
    }
    merged.auths.extend(typed::<DockerConfig>(pull_secret).context(|| "the pull secret")?.auths);
    let dns = objects.get(DNSES, THE_ONE)?.unwrap_or_default();
    if let Some((credential, domain)) =
        merged.auths.get(OWN_REGISTRY).cloned().zip(dns.spec["baseDomain"].as_str())
    {
        merged
            .auths
            .insert(format!("default-route-openshift-image-registry.apps.{domain}"), credential);
    }

    // Keep the bytes that the nodes have, if they mean the same.
    let kept =
        live.filter(|it| serde_json::from_slice::<DockerConfig>(it).is_ok_and(|it| it == merged));
    Ok(Some(kept.unwrap_or_else(|| serde_json::json!(merged).to_string().into())))
}
