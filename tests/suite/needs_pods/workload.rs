//! A user's pods on the pod network, for drains to evict and faults to cut off.

use std::collections::BTreeSet;

use super::administrator::{is_ready, name_of};
use crate::lab::*;
use crate::support::*;

pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const PORT: &str = "8080";

pub struct Web<'a>(&'a Kubeadm);

impl<'a> Web<'a> {
    /// Two pods, which keep to different workers. It may be there already.
    #[track_caller]
    pub fn deploy(cluster: &'a Kubeadm) -> Self {
        let selector = json!({"matchLabels": {"app": "web"}});
        let apart = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
        let pod = json!({
            "terminationGracePeriodSeconds": 1,
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
            "containers": [{"name": "web", "image": IMAGE, "command": ["busybox", "httpd", "-f", "-p", PORT]}],
        });
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
        cluster.apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web"},
            "spec": {"replicas": 2, "selector": selector, "template": template},
        }));
        let web = Self(cluster);
        web.wait_until_it_answers();
        web
    }

    /// With the budget `keep-web`.
    pub fn keep_available(&self, count: usize) {
        self.0.apply(&json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep-web"},
            "spec": {"minAvailable": count, "selector": {"matchLabels": {"app": "web"}}},
        }));
    }

    pub fn delete_budget(&self) {
        self.0.api.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/keep-web");
    }

    fn pods(&self) -> Vec<Value> {
        self.0.api.list("/api/v1/namespaces/default/pods?labelSelector=app=web")
    }

    pub fn pod_names(&self) -> BTreeSet<String> {
        self.pods().iter().map(|pod| name_of(pod).into()).collect()
    }

    /// Waits until both pods are ready, and counts those that take a connection from the master.
    #[track_caller]
    pub fn answering(&self) -> usize {
        let pods = self.0.wait_until("both web pods are ready", || {
            let pods = self.pods();
            (pods.len() == 2 && pods.iter().all(is_ready)).then_some(pods)
        });
        let answers = |pod: &&Value| {
            let connect = format!("</dev/tcp/{}/{PORT}", pod["status"]["podIP"].as_str().unwrap());
            self.0.master.run(&["timeout", "2", "bash", "-c", &connect]).code == Some(0)
        };
        pods.iter().filter(answers).count()
    }

    #[track_caller]
    pub fn wait_until_it_answers(&self) {
        self.0.wait_until("both web pods answer", || (self.answering() == 2).then_some(()));
    }
}

/// A DaemonSet on the workers, whose pods are ready while they can reach the API server.
pub struct Agent<'a>(&'a Kubeadm);

impl<'a> Agent<'a> {
    #[track_caller]
    pub fn deploy(cluster: &'a Kubeadm) -> Self {
        let connect = ["busybox", "nc", "-w", "2", MASTER_ADDRESS, "6443", "-e", "busybox", "true"];
        let probe = json!({"exec": {"command": connect}, "periodSeconds": 3, "timeoutSeconds": 5});
        let pod = json!({
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "agent", "image": IMAGE, "readinessProbe": probe}],
        });
        let labels = json!({"app": "agent"});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        cluster.apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": "agent"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }));
        cluster.shell("kubectl rollout status daemonset/agent");
        Self(cluster)
    }

    #[track_caller]
    pub fn delete(self) {
        self.0.shell("kubectl delete daemonset/agent --cascade=foreground");
    }
}
