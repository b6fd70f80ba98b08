//! Plays the scheduler, the kubelets and the Deployment controller for the operator's namespace, so
//! that workloads become ready although nothing runs. The DaemonSet controller is the real one.
//! It also plays the daemons of the masters, whose updates end at once.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Api, Cluster, MCO_API, MCO_NAMESPACE, NODES, Seen, annotation_key, workload};
use crate::support::*;

/// A pod with this image never becomes ready.
pub const BROKEN_IMAGE: &str = "lab.test/broken:1";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct PlayedKubelets(Option<(Sender<()>, JoinHandle<()>)>);

pub fn operand_pods() -> String {
    format!("/api/v1/namespaces/{MCO_NAMESPACE}/pods")
}

impl PlayedKubelets {
    pub fn start(cluster: Arc<Cluster>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let api = &cluster.api;
                let masters = format!("{NODES}?labelSelector=node-role.kubernetes.io/master");
                api.list(&masters).into_iter().for_each(|node| tend_master(api, Seen(node)));
                api.list(&operand_pods()).iter().for_each(|pod| tend_pod(api, pod));
                api.list(&workload("deployments")).iter().for_each(|it| tend_deployment(api, it));
            }
        });
        Self(Some((stop, thread)))
    }
}

/// A request that loses a race is made again in the next round.
fn tend_pod(api: &Api, pod: &Value) {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let path = format!("{}/{}", operand_pods(), metadata["name"].as_str().unwrap());
    let affinity = &spec["affinity"]["nodeAffinity"];
    let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let node = &terms[0]["matchFields"][0]["values"][0];
    if metadata["deletionTimestamp"].is_string() {
        _ = api.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), None);
    } else if spec["nodeName"].is_null() && node.is_string() {
        let binding = json!({"metadata": {"name": metadata["name"]}, "target": {"name": node}});
        _ = api.send("POST", &format!("{path}/binding"), Some(&binding));
    } else if pod["status"]["phase"] != "Running" && spec["containers"][0]["image"] != BROKEN_IMAGE
    {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        _ = api.send("PATCH", &format!("{path}/status"), Some(&json!({"status": status})));
    }
}

fn tend_master(api: &Api, node: Seen) {
    let (name, desired) =
        (node.0["metadata"]["name"].as_str().unwrap(), node.annotation("desiredConfig"));
    if node.annotation("currentConfig") != desired {
        let annotations = json!({annotation_key("currentConfig"): desired});
        api.patch(&format!("{NODES}/{name}"), &json!({"metadata": {"annotations": annotations}}));
    }
    let path = format!("{MCO_API}/machineconfignodes/{name}");
    let Some(object) = api.find(&path) else {
        let spec = json!({"node": {"name": name}, "pool": {"name": "master"}, "configVersion": {"desired": desired}});
        let object = with(machine_config(name, spec), json!({"kind": "MachineConfigNode"}));
        return drop(api.send("POST", &format!("{MCO_API}/machineconfignodes"), Some(&object)));
    };
    if object["status"]["configVersion"]["desired"] != desired {
        let updated = json!({"type": "Updated", "status": "True", "reason": "Updated", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let status = json!({"conditions": [updated], "configVersion": {"desired": desired}});
        _ = api.send("PATCH", &format!("{path}/status"), Some(&json!({"status": status})));
    }
}

fn tend_deployment(api: &Api, deployment: &Value) {
    let (name, generation) =
        (&deployment["metadata"]["name"], &deployment["metadata"]["generation"]);
    if deployment["status"]["observedGeneration"] != *generation {
        let counts = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        let status = with(counts, json!({"observedGeneration": generation}));
        let path = workload(&format!("deployments/{}/status", name.as_str().unwrap()));
        _ = api.send("PATCH", &path, Some(&json!({"status": status})));
    }
}

impl Drop for PlayedKubelets {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
