//! The kubelet's own settings.

use super::Host;
use crate::config::document::{self, Text, Value};
use crate::config::duration;
use crate::error::Result;

/// Where OpenShift and kubeadm keep the KubeletConfiguration.
const CONFIGS: [&str; 2] = [crate::paths::KUBELET_CONF, "/var/lib/kubelet/config.yaml"];

/// Whether the kubelet wants to be running at a shutdown, to end the last pods itself.
pub fn shuts_down_gracefully(host: &Host) -> Result<bool> {
    for path in CONFIGS {
        let Some(Ok(text)) = host.read_file(path)?.map(document::decode) else { continue };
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
