//! The credentials with which nodes pull OS images: the pull secret, and those for the cluster's own
//! registry.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "null_as_default")]
    username: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "null_as_default")]
    password: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "null_as_default")]
    email: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "null_as_default")]
    auth: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceAccount {
    image_pull_secrets: Vec<Named>,
}

/// The secret, and why it is left as it was, if it is. There is none if the cluster has no registry of
/// its own. Nodes then pull with the kubelet's secret.
pub fn merge(
    objects: &mut Objects,
    pull_secret: Option<&Value>,
) -> Result<(Option<Vec<u8>>, Option<String>)> {
    if objects.get(CLUSTER_OPERATORS, "image-registry")?.is_none() {
        return Ok((None, None));
    }
    let live: ControllerConfig =
        objects.read(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?.unwrap_or_default();
    let live =
        live.spec.internal_registry_pull_secret.and_then(|it| BASE64_STANDARD.decode(it).ok());
    // The controller reports that.
    let Some(pull_secret) = pull_secret else { return Ok((live, None)) };
    let puller = objects.read(SERVICE_ACCOUNTS.within(MCO_NAMESPACE), "machine-os-puller")?;
    let (ServiceAccount { image_pull_secrets }, mut secrets) =
        (puller.unwrap_or_default(), Vec::new());
    for Named { name } in image_pull_secrets {
        secrets.extend(objects.read::<Secret>(Resource::SECRETS.within(MCO_NAMESPACE), &name)?);
    }
    let dns = objects.get(DNSES, THE_ONE)?.unwrap_or_default();
    Ok(match merged(&secrets, pull_secret, dns.spec["baseDomain"].as_str()) {
        Err(error) => {
            (live, Some(format!("the credentials for OS pulls cannot be merged: {error}")))
        }
        Ok(merged) => {
            // Keep the bytes that the nodes have, if they mean the same.
            let kept = live.filter(|it| {
                serde_json::from_slice::<DockerConfig>(it).is_ok_and(|it| it == merged)
            });
            (Some(kept.unwrap_or_else(|| json!(merged).to_string().into())), None)
        }
    })
}

fn merged(secrets: &[Secret], pull_secret: &Value, domain: Option<&str>) -> Result<DockerConfig> {
    let mut auths = BTreeMap::new();
    for secret in secrets {
        let json = serde_json::from_str(&secret.text(".dockercfg")).unwrap_or_default();
        auths.extend(
            typed::<BTreeMap<_, _>>(&json)
                .context(|| format!("the Secret {}", secret.metadata.name))?,
        );
    }
    auths.extend(typed::<DockerConfig>(pull_secret).context(|| "the pull secret")?.auths);
    if let Some((credential, domain)) = auths.get(OWN_REGISTRY).cloned().zip(domain) {
        auths.insert(format!("default-route-openshift-image-registry.apps.{domain}"), credential);
    }
    Ok(DockerConfig { auths })
}
