//! Nodes whose daemons the test plays, and a witness of how many are out at once.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;

use super::{Installation, NODES, Node, Platform, Seen, annotation_key};
use crate::support::*;

impl Installation {
    /// On plain Kubernetes a worker has no label.
    fn labels(&self, role: &str) -> Value {
        let role = match (self.platform, role) {
            (Platform::OpenShift, _) => {
                return json!({format!("node-role.kubernetes.io/{role}"): "", "kubernetes.io/os": "linux"});
            }
            (_, "master") => "control-plane",
            (_, "worker") => return json!({}),
            _ => role,
        };
        json!({format!("node-role.kubernetes.io/{role}"): ""})
    }

    pub fn enrol(&self, node: &Node, role: &str) {
        node.patch(json!({"metadata": {"labels": self.labels(role)}}));
    }

    /// `Done` at their pool's target.
    pub fn add_nodes<const N: usize>(&self, role: &str) -> [Node; N] {
        let target = self.target(role);
        let [current, desired, state] =
            ["currentConfig", "desiredConfig", "state"].map(annotation_key);
        let annotations = json!({current: target, desired: target, state: "Done"});
        let metadata = json!({"labels": self.labels(role), "annotations": annotations});
        [(); N].map(|()| Node::register_as(self.cluster.clone(), metadata.clone()))
    }

    pub fn witness(&self) -> Witness {
        Witness { versions: self.cluster.api.watch_all(NODES), disrupted: BTreeSet::new() }
    }
}

impl Node {
    pub fn finish(&self) {
        let [current, state, reason] = ["currentConfig", "state", "reason"].map(annotation_key);
        let annotations =
            json!({current: self.get().annotation("desiredConfig"), state: "Done", reason: ""});
        self.patch(json!({"metadata": {"annotations": annotations}}));
    }

    pub fn set_ready(&self, status: &str) {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        self.cluster.api.patch(&format!("{NODES}/{}/status", self.name), &patch);
    }

    #[track_caller]
    pub fn wait_for_turn(&self, config: &Value) -> Seen {
        let name = &config["metadata"]["name"];
        self.wait_until(&format!("{} is given {name}", self.name), |seen| {
            name == seen.annotation("desiredConfig")
        })
    }
}

impl Seen {
    pub fn is_updating(&self) -> bool {
        let desired = self.annotation("desiredConfig");
        !desired.is_empty() && !self.is_done_at(desired)
    }

    pub fn is_tainted(&self) -> bool {
        self.0["spec"]["taints"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| it["key"] == "UpdateInProgress")
    }
}

/// Every version of every node.
pub struct Witness {
    versions: Receiver<Value>,
    disrupted: BTreeSet<String>,
}

impl Witness {
    /// Of the versions that have come since the last call. A node that is only degraded is serving.
    pub fn most_disrupted(&mut self) -> usize {
        let counts = self.versions.try_iter().map(Seen).map(|seen| {
            let name = seen.0["metadata"]["name"].to_string();
            let is_moving = seen.annotation("desiredConfig") != seen.annotation("currentConfig");
            match is_moving || seen.is_cordoned() {
                true => self.disrupted.insert(name),
                false => self.disrupted.remove(&name),
            };
            self.disrupted.len()
        });
        counts.max().unwrap_or_default()
    }

    /// Up to the present, which `any` node's watch is made to reach.
    pub fn most_out(self, any: &Node) -> usize {
        any.annotate("test/witness", "end");
        let (mut out, mut most) = (BTreeSet::new(), 0);
        loop {
            let seen = Seen(self.versions.recv_timeout(PATIENCE).unwrap());
            let name = seen.0["metadata"]["name"].to_string();
            if seen.is_updating() || seen.is_cordoned() {
                out.insert(name);
            } else {
                out.remove(&name);
            }
            most = most.max(out.len());
            if seen.annotation("test/witness") == "end" {
                return most;
            }
        }
    }
}
