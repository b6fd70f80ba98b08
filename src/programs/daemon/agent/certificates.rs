//! Writes the certificates and the registry secret that the ControllerConfig carries. They rotate
//! apart from any config, with no drain and no reboot.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::*;

use super::context::Context;
use super::server_ca;
use super::sync_result::{SyncError, SyncResult};
use crate::api::node::annotation;
use crate::api::objects::{ControllerConfig, ControllerSpec, RegistryBundle};
use crate::base::error::{Context as _, Error, Result};
use crate::base::paths::{self, REGISTRY_CAS, REGISTRY_SECRET};
use crate::config::Mode;
use crate::kube::Resource;
use crate::plan::ClusterFile;

#[derive(Default)]
pub struct Certificates {
    source: Option<ControllerConfig>,
    /// Why they could not be written. It makes the node `Degraded`, and holds up no update.
    pub failure: Option<String>,
}

impl Certificates {
    /// Stores the ControllerConfig from the watch, and returns whether it has changed.
    pub fn observe(&mut self, config: Option<ControllerConfig>) -> bool {
        std::mem::replace(&mut self.source, config) != self.source
    }
}

impl ControllerSpec {
    fn files(&self, has_registry_directory: bool) -> Result<Vec<ClusterFile>> {
        let fixed = [&self.kubelet_ca, &self.cloud_ca, &self.internal_registry_pull_secret];
        let mut sources =
            BTreeMap::from_iter(paths::CLUSTER_FILES.map(PathBuf::from).into_iter().zip(fixed));
        let bundles =
            self.image_registry_bundle_data.iter().chain(&self.image_registry_bundle_user_data);
        for RegistryBundle { file, data } in bundles.filter(|_| has_registry_directory) {
            // The key of a ConfigMap cannot hold the colon before a port.
            let registry = file.replace("..", ":");
            if matches!(registry.as_str(), "" | ".") || registry.contains(['/', '\0']) {
                return Err(Error::new(format!("{file:?} is not the name of a registry")));
            }
            sources.insert(Path::new(REGISTRY_CAS).join(registry).join("ca.crt"), data);
        }
        let mut files = Vec::new();
        for (path, data) in sources {
            let data = BASE64_STANDARD.decode(data.as_deref().unwrap_or_default());
            let mut bytes = data.context(|| format!("the data for {}", path.display()))?;
            match bytes.last() {
                _ if bytes.trim_ascii().is_empty() => continue,
                Some(&last) if last != b'\n' && !path.starts_with(REGISTRY_CAS) => {
                    bytes.push(b'\n')
                }
                _ => {}
            }
            let mode =
                if path == Path::new(REGISTRY_SECRET) { Mode::PRIVATE_FILE } else { Mode::FILE };
            files.push(ClusterFile { path, bytes, mode });
        }
        Ok(files)
    }
}

impl Certificates {
    pub fn write(&mut self, cx: &mut Context, is_first: bool) -> SyncResult<()> {
        // The first validation must know which files are not the config's, and the watch may lag.
        if is_first && self.source.is_none() {
            match cx.cluster.client.get(&Resource::CONTROLLER_CONFIGS.named(ControllerConfig::NAME))
            {
                Err(error) if error.is_forbidden() => {
                    log::warn!("writing no certificates: {error}")
                }
                found => self.source = found?,
            }
        }
        self.failure = match self.source.clone().map(|source| write_files(cx, &source)) {
            Some(Err(SyncError::Failure { reason, .. })) => {
                Some(format!("following the ControllerConfig {}: {reason}", ControllerConfig::NAME))
            }
            Some(Err(transient)) => return Err(transient),
            Some(Ok(())) | None => None,
        };
        Ok(())
    }
}

fn write_files(
    cx: &mut Context,
    ControllerConfig { metadata, spec }: &ControllerConfig,
) -> SyncResult<()> {
    let files = spec.files(cx.host.has(REGISTRY_CAS)?)?;
    cx.edit("the cluster's certificates", |edits| edits.write_cluster_files(&files))?;
    if let Some(rotation) = metadata.annotation(annotation::SERVICE_CA_ROTATE) {
        if rotation == "true"
            && cx.cluster.node.annotation(annotation::OBSERVED_SERVER_CA) != Some("true")
        {
            server_ca::rotate(cx)?;
        }
        cx.cluster.annotate(annotation::OBSERVED_SERVER_CA, Some(rotation))?;
    }
    Ok(cx
        .cluster
        .annotate(annotation::SYNCED_CONTROLLER_CONFIG, Some(&metadata.resource_version))?)
}
