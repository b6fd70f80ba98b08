//! The kubelet's own settings, and its credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Host;
use crate::base::error::Result;
use crate::base::paths;
use crate::config::document::{self, Text, Value};
use crate::config::duration;
use crate::kube::{Origin, ReadFile};

/// Where OpenShift and kubeadm keep the KubeletConfiguration.
const CONFIGS: [&str; 2] = [paths::KUBELET_CONF, "/var/lib/kubelet/config.yaml"];

/// Whether the kubelet wants to be running at a shutdown, to end the last pods itself.
pub fn shuts_down_gracefully(host: &Host) -> Result<bool> {
    for path in CONFIGS {
        let Some(bytes) = host.read_file(path)? else { continue };
        let Ok(text) = document::decode(&bytes) else { continue };
        if Text::new(&text).documents().is_ok_and(|documents| documents.iter().any(has_grace)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_grace(config: &Value<'_>) -> bool {
    let period = config.get("shutdownGracePeriod").and_then(Value::as_str).map(duration::parse);
    matches!(period, Some(Ok(period)) if !period.is_zero())
        || matches!(config.get("shutdownGracePeriodByPodPriority"), Some(Value::List(periods)) if !periods.is_empty())
}

/// A kubeconfig on the host. With none named, it is the kubelet's.
pub fn credentials(host: Arc<Host>, kubeconfig: Option<PathBuf>) -> Origin {
    let read: ReadFile = Arc::new(move |path| match host.read_file(path)? {
        None if path == Path::new(paths::KUBELET_KUBECONFIG) => of_kubeadm(&host),
        found => Ok(found),
    });
    Origin::Kubeconfig(vec![kubeconfig.unwrap_or(paths::KUBELET_KUBECONFIG.into())], read)
}

pub fn has_credentials(host: &Host) -> Result<bool> {
    Ok(host.has(paths::KUBELET_KUBECONFIG)? || of_kubeadm(host)?.is_some())
}

fn of_kubeadm(host: &Host) -> Result<Option<Vec<u8>>> {
    let is_kubeconfig =
        |bytes: &Vec<u8>| document::to_json(bytes.clone()).is_ok_and(|it| it["kind"] == "Config");
    Ok(host.read_file(paths::KUBELET_CONF)?.filter(is_kubeconfig))
}
