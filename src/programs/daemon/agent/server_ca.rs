//! Gives the kubelet a new certificate authority for the API server.

use base64::prelude::*;

use super::context::Context;
use super::sync_result::SyncResult;
use crate::api::objects::ConfigMap;
use crate::base::error::{Context as _, Error, Result};
use crate::base::paths;
use crate::config::document::{Text, Value};
use crate::config::{Mode, document};
use crate::kube::{MCO_NAMESPACE, Resource};
use crate::plan::KUBELET;
use crate::sys::pem;

const CONFIG_MAP: &str = ConfigMap::SERVER_CA.0;
const KEY: &str = ConfigMap::SERVER_CA.1;

/// Both kubeconfigs change in one transaction, which is undone if the kubelet fails to restart.
pub fn rotate(cx: &Context) -> SyncResult<()> {
    let found =
        cx.cluster.client.get(&Resource::CONFIG_MAPS.within(MCO_NAMESPACE).named(CONFIG_MAP))?;
    let bundle = bundle_in(found.unwrap_or_default())
        .context(|| format!("{KEY} in the ConfigMap {CONFIG_MAP}"))?;
    cx.edit("the API server's new certificate authority", |edits| {
        for path in [paths::BOOTSTRAP_KUBECONFIG, paths::KUBELET_KUBECONFIG] {
            let Some(old) = edits.read(path)? else { continue };
            let old = document::decode(&old).context(|| path)?;
            if let Some(new) = with_bundle(&old, &bundle).context(|| path)? {
                edits.write(path, new.into(), Mode::PRIVATE_FILE)?;
                if path == paths::KUBELET_KUBECONFIG {
                    edits.then_restart(KUBELET);
                }
            }
        }
        Ok(())
    })?;
    Ok(())
}

fn bundle_in(map: ConfigMap) -> Result<Vec<u8>> {
    let bundle = map.binary(KEY)?.or_else(|| Some(map.data.get(KEY)?.clone().into()));
    let bundle = bundle.ok_or_else(|| Error::new("it does not exist"))?;
    pem::certificates(&bundle)?;
    Ok(bundle)
}

/// The kubeconfig with `bundle` as its first cluster's, unless that has all of it already.
/// Everything else in the text stays as it is.
fn with_bundle(kubeconfig: &str, bundle: &[u8]) -> Result<Option<String>> {
    let text = Text::new(kubeconfig);
    let documents = text.documents().map_err(Error::new)?;
    let encoded = match documents.first().and_then(|top| top.get("clusters")) {
        Some(Value::List(clusters)) => clusters
            .first()
            .and_then(|entry| entry.get("cluster")?.get("certificate-authority-data")?.as_str()),
        _ => None,
    };
    let encoded = encoded.filter(|encoded| !encoded.is_empty() && kubeconfig.contains(encoded));
    let encoded = encoded.ok_or_else(|| {
        Error::new("its first cluster has no certificate-authority-data on one line")
    })?;
    let trusted = pem::certificates(&BASE64_STANDARD.decode(encoded).context(|| "not base64")?)?;
    let has_new_certificate =
        pem::certificates(bundle)?.iter().any(|certificate| !trusted.contains(certificate));
    Ok(has_new_certificate
        .then(|| kubeconfig.replacen(encoded, &BASE64_STANDARD.encode(bundle), 1)))
}
