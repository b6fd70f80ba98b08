//! Pods, budgets and service accounts, in a namespace that is named after the node.

use super::Node;
use crate::support::*;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub fn controlled_by(kind: &str, name: &str) -> Value {
    json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}]})
}

impl Node {
    /// The path of a core resource in the namespace, which is made on first use.
    pub fn namespaced(&self, resource: &str) -> String {
        let (api, namespace) = (&self.cluster.api, format!("/api/v1/namespaces/{}", self.name));
        if api.find(&namespace).is_none() {
            api.create("/api/v1/namespaces", &json!({"metadata": {"name": self.name}}));
            wait_until("the namespace has its account", || {
                api.find(&format!("{namespace}/serviceaccounts/default"))
            });
        }
        format!("{namespace}/{resource}")
    }

    pub fn pod_path(&self, name: &str) -> String {
        self.namespaced(&format!("pods/{name}"))
    }

    pub fn create_pod(&self, name: &str, metadata: Value, spec: Value) -> Value {
        let metadata = with(json!({"name": name, "labels": {"app": name}}), metadata);
        let spec =
            with(json!({"nodeName": self.name, "automountServiceAccountToken": false}), spec);
        self.cluster
            .api
            .create(&self.namespaced("pods"), &json!({"metadata": metadata, "spec": spec}))
    }

    /// A pod that needs no kubelet to seem ready, nor to end.
    pub fn pretend_pod(&self, name: &str, metadata: Value) {
        let container = json!({"name": "main", "image": "none"});
        self.create_pod(
            name,
            metadata,
            json!({"containers": [container], "terminationGracePeriodSeconds": 0}),
        );
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.cluster
            .api
            .patch(&format!("{}/status", self.pod_path(name)), &json!({"status": status}));
    }

    /// Makes one, and returns the metadata of a pod of it.
    pub fn daemon_set(&self, name: &str) -> Value {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        self.cluster.api.create(
            &format!("/apis/apps/v1/namespaces/{}/daemonsets", self.name),
            &json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        );
        controlled_by("DaemonSet", name)
    }

    pub fn pods(&self) -> Vec<String> {
        let pods = self.cluster.api.list(&self.namespaced("pods"));
        pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    fn budgets(&self) -> String {
        format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", self.name)
    }

    /// Gives a ready pod the budget `keep-POD`, which allows no eviction.
    pub fn protect(&self, pod: &str) {
        let (api, name) = (&self.cluster.api, format!("keep-{pod}"));
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}});
        api.create(&self.budgets(), &json!({"metadata": {"name": name}, "spec": spec}));
        wait_until("the budget counts the pod", || {
            (api.get(&format!("{}/{name}", self.budgets()))["status"]["currentHealthy"] == 1)
                .then_some(())
        });
    }

    pub fn unprotect(&self, pod: &str) {
        self.cluster.api.delete(&format!("{}/keep-{pod}", self.budgets()));
    }

    /// A pod that holds up any drain until it is unprotected.
    pub fn block_drain(&self, pod: &str) {
        self.pretend_pod(pod, json!({}));
        self.protect(pod);
    }

    /// Makes an account that may read what the Go daemon's may, and write nothing. Returns a token.
    pub fn read_only_account(&self, name: &str) -> String {
        let (api, accounts) = (&self.cluster.api, self.namespaced("serviceaccounts"));
        api.create(&accounts, &json!({"metadata": {"name": name}}));
        let metadata = json!({"name": format!("{}-{name}", self.name)});
        let rule = json!({
            "apiGroups": ["", "machineconfiguration.openshift.io"],
            "resources": ["nodes", "machineconfigs", "controllerconfigs"],
            "verbs": ["get", "list", "watch"],
        });
        api.create(
            &format!("{RBAC}/clusterroles"),
            &json!({"metadata": metadata, "rules": [rule]}),
        );
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.name, "name": name}],
        });
        api.create(&format!("{RBAC}/clusterrolebindings"), &binding);
        let request = api.create(&format!("{accounts}/{name}/token"), &json!({}));
        request["status"]["token"].as_str().unwrap().into()
    }
}
