//! Whether a Node is Ready, and the pods that stay on it through a drain.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::kube::conditions::Conditions;
use crate::kube::{ApiResult, Client, Meta, Resource};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Meta,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Conditions,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

/// Ready counts only if the kubelet has said so in this boot.
pub fn why_not_ready(
    client: &Client,
    node: &str,
    boot_id: Option<&str>,
) -> ApiResult<Option<String>> {
    let Object { status, .. } = client.get(&Resource::NODES.named(node))?.unwrap_or_default();
    Ok(
        match status.conditions.get("Ready").filter(|_| boot_id == Some(&status.node_info.boot_id))
        {
            None => Some("the kubelet has not reported in this boot".into()),
            Some(ready) if ready.is_true() => None,
            Some(ready) => Some(format!("it is not Ready: {}", ready.message)),
        },
    )
}

/// Whether each static pod, and each DaemonSet's pod, is Ready. The key is `NAMESPACE/NAME`, with the
/// DaemonSet's name, as a shutdown may end its pod.
pub fn host_pods(client: &Client, node: &str) -> ApiResult<BTreeMap<String, bool>> {
    let mut is_ready = BTreeMap::new();
    for Object { metadata, status } in
        client.list(&Resource::PODS.where_field("spec.nodeName", node))?
    {
        let name = match metadata.controller() {
            Some(owner) if owner.kind == "DaemonSet" => &owner.name,
            Some(owner) if owner.kind == "Node" => &metadata.name,
            _ => continue,
        };
        *is_ready.entry(format!("{}/{name}", metadata.namespace)).or_default() |=
            status.conditions.is_true("Ready");
    }
    Ok(is_ready)
}
