//! A Node object, and the controller's part in updating it.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;

use super::{Cluster, MCO_API};
use crate::support::*;

pub const NODES: &str = "/api/v1/nodes";
pub const KUBELET_KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
pub const KUBELET_IDENTITY: &str = "/var/lib/kubelet/pki/client.pem";
pub const INITIAL_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
pub const FORCE_FILE: &str = "/run/machine-config-daemon-force";

pub struct Node {
    pub cluster: Arc<Cluster>,
    pub name: String,
}

/// One version of the object.
pub struct Seen(pub Value);

/// The full name of an annotation. Those without a prefix are the Go programs'.
pub fn annotation_key(name: &str) -> String {
    if name.contains('/') {
        name.into()
    } else {
        format!("machineconfiguration.openshift.io/{name}")
    }
}

impl Node {
    pub fn register(cluster: Arc<Cluster>) -> Self {
        Self::register_as(cluster, json!({}))
    }

    pub fn register_as(cluster: Arc<Cluster>, metadata: Value) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        // So that their names sort as they were made, which is the order of their turns.
        let name = format!("node-{:04}", NEXT.fetch_add(1, Ordering::Relaxed));
        cluster.api.create(NODES, &json!({"metadata": with(metadata, json!({"name": name}))}));
        Self { cluster, name }
    }

    pub fn user(&self) -> String {
        format!("system:node:{}", self.name)
    }

    /// Gives the host its kubelet's kubeconfig, for an API server at `server`.
    pub fn issue_credentials(&self, host: &Scratch, server: SocketAddr) {
        let subject = format!("/O=system:nodes/CN={}", self.user());
        let identity =
            self.cluster.authority.issue(&self.name, &subject, &format!("DNS:{}", self.name));
        host.write(KUBELET_IDENTITY, identity.certificate + &identity.key);
        let user = json!({"client-certificate": "pki/client.pem", "client-key": KUBELET_IDENTITY});
        let mut kubeconfig = self.cluster.kubeconfig(user);
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{server}"));
        host.write(KUBELET_KUBECONFIG, serde_yaml::to_string(&kubeconfig).unwrap());
    }

    /// Leaves the host as the config server and Ignition would, at the config labelled `a`.
    pub fn provision(&self, host: &Scratch, spec: Value) {
        let config = self.publish_spec("a", spec);
        host.apply(&config);
        host.remove(STATE);
        for record in [CURRENT_CONFIG.into(), format!("{SHARED}/orig"), format!("{SHARED}/noorig")]
        {
            _ = fs::remove_file(host.path(&record))
                .or_else(|_| fs::remove_dir_all(host.path(&record)));
        }
        let name = self.config("a");
        let [current, desired, state] =
            ["currentConfig", "desiredConfig", "state"].map(annotation_key);
        host.write(
            INITIAL_ANNOTATIONS,
            json!({current: name, desired: name, state: "Done"}).to_string(),
        );
        host.write(SERVED_CONFIG, config.to_string());
    }

    /// The name of one of this node's rendered configs.
    pub fn config(&self, label: &str) -> String {
        format!("rendered-{}-{label}", self.name)
    }

    pub fn config_path(&self, label: &str) -> String {
        format!("{MCO_API}/machineconfigs/{}", self.config(label))
    }

    pub fn publish(&self, label: &str, ignition: &Value) -> Value {
        self.publish_spec(label, json!({"config": ignition}))
    }

    pub fn publish_spec(&self, label: &str, spec: Value) -> Value {
        let config = machine_config(&self.config(label), spec);
        self.cluster.api.create(&format!("{MCO_API}/machineconfigs"), &config)
    }

    pub fn desire(&self, label: &str) {
        self.annotate("desiredConfig", &self.config(label));
    }

    pub fn roll_out(&self, label: &str, ignition: &Value) {
        self.publish(label, ignition);
        self.desire(label);
    }

    pub fn annotate(&self, name: &str, value: &str) {
        self.patch(json!({"metadata": {"annotations": {annotation_key(name): value}}}));
    }

    pub fn cordon(&self, is_cordoned: bool) {
        self.patch(json!({"spec": {"unschedulable": is_cordoned}}));
    }

    pub fn patch(&self, patch: Value) {
        self.cluster.api.patch(&format!("{NODES}/{}", self.name), &patch);
    }

    pub fn get(&self) -> Seen {
        Seen(self.cluster.api.get(&format!("{NODES}/{}", self.name)))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&Seen) -> bool) -> Seen {
        wait_until(what, || Some(self.get()).filter(&condition))
    }

    #[track_caller]
    pub fn wait_for_done(&self, label: &str) -> Seen {
        self.wait_until(&format!("the node is Done at {label}"), |seen| {
            seen.is_done_at(&self.config(label))
        })
    }

    #[track_caller]
    pub fn wait_for(&self, state: &str, reason: &str) -> Seen {
        self.wait_until(&format!("the node is {state}: {reason}"), |seen| seen.is(state, reason))
    }

    pub fn watch(&self) -> Receiver<Value> {
        self.cluster.api.watch(NODES, &self.name)
    }

    /// Each version that a watch has seen, up to the present one.
    pub fn versions(&self, watch: &Receiver<Value>) -> Vec<Seen> {
        let version = |seen: &Seen| seen.0["metadata"]["resourceVersion"].clone();
        let (mut versions, present) = (Vec::new(), version(&self.get()));
        while versions.last().is_none_or(|seen| version(seen) != present) {
            versions.push(Seen(watch.recv_timeout(PATIENCE).unwrap()));
        }
        versions
    }

    /// The states that those were in.
    pub fn story(&self, watch: &Receiver<Value>) -> Vec<String> {
        let mut story = Vec::from_iter(self.versions(watch).iter().map(|seen| {
            let cordon = if seen.is_cordoned() { ", cordoned" } else { "" };
            format!("{}{cordon}", seen.annotation("state"))
        }));
        story.dedup();
        story
    }

    /// The daemon's, oldest first.
    fn events(&self) -> Vec<Value> {
        let selector = format!("involvedObject.name={},source=machineconfigdaemon", self.name);
        let mut events = self.cluster.api.list(&format!("/api/v1/events?fieldSelector={selector}"));
        events.sort_by_key(|event| event["metadata"]["name"].to_string());
        events
    }

    pub fn count_events(&self, reason: &str) -> usize {
        self.events().iter().filter(|event| event["reason"] == reason).count()
    }

    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, message: &str) -> Value {
        let is_it = |event: &Value| {
            event["reason"] == reason && event["message"].as_str().unwrap().contains(message)
        };
        wait_until(&format!("there is an event {reason}: {message}"), || {
            self.events().into_iter().find(is_it)
        })
    }
}

impl Seen {
    pub fn annotation(&self, name: &str) -> &str {
        self.0["metadata"]["annotations"][annotation_key(name)].as_str().unwrap_or_default()
    }

    pub fn is_cordoned(&self) -> bool {
        self.0["spec"]["unschedulable"] == true
    }

    pub fn is(&self, state: &str, reason: &str) -> bool {
        self.annotation("state") == state && self.annotation("reason").contains(reason)
    }

    pub fn is_done_at(&self, config: &str) -> bool {
        ["state", "currentConfig", "reason"].map(|name| self.annotation(name))
            == ["Done", config, ""]
    }
}
