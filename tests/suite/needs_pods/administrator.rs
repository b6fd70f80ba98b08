//! What an administrator does and looks at, in more than one scenario.

use std::fs;

use crate::lab::*;
use crate::support::*;

/// On the workstation. It has each MachineConfig that a scenario has applied and not deleted.
pub const CONFIGS: &str = "configs";
pub const CHRONY_CONFIG: &str = "/etc/chrony.conf";
pub const CHRONYD: &str = "chronyd.service";

impl Kubeadm {
    #[track_caller]
    pub fn apply_config(&self, name: &str, role: &str, ignition: Value) {
        let mut config = machine_config(name, json!({"config": ignition}));
        config["metadata"]["labels"] = json!({ROLE: role});
        let directory = self.workstation.join(CONFIGS);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("{name}.json")), config.to_string()).unwrap();
        self.apply(&config);
    }

    #[track_caller]
    pub fn delete_config(&self, name: &str) {
        self.shell(&format!("kubectl delete -f {CONFIGS}/{name}.json; rm {CONFIGS}/{name}.json"));
    }

    /// Waits as a user would, and then checks that the pool's nodes are where that command said.
    #[track_caller]
    pub fn wait_for_rollout(&self, pool: &str) {
        self.shell(&format!("mcdctl wait {pool}"));
        let target = self.target(pool);
        for node in self.nodes().into_iter().filter(|node| node.name.starts_with(pool)) {
            let seen = self.node(node);
            assert!(seen.is_done_at(&target) && !seen.is_cordoned(), "{}", node.name);
            let current: Value = serde_json::from_str(&node.read(CURRENT_CONFIG).unwrap()).unwrap();
            assert_eq!(current["metadata"]["name"], target, "{}", node.name);
        }
    }

    pub fn pool(&self, name: &str) -> Value {
        self.api.get(&format!("{MCO_API}/machineconfigpools/{name}"))
    }

    pub fn target(&self, pool: &str) -> String {
        self.pool(pool)["spec"]["configuration"]["name"].as_str().unwrap().into()
    }

    /// For the workers.
    pub fn set_max_unavailable(&self, count: usize) {
        let patch = json!({"spec": {"maxUnavailable": count}});
        self.api.patch(&format!("{MCO_API}/machineconfigpools/worker"), &patch);
    }

    pub fn node(&self, node: &KubeadmNode) -> Seen {
        Seen(self.api.get(&format!("{NODES}/{}", node.name)))
    }

    /// The master's, and then the workers'.
    #[track_caller]
    pub fn boots(&self) -> [usize; 3] {
        self.nodes().map(KubeadmNode::boots)
    }

    /// Those of the operator and its operands.
    pub fn our_pods(&self) -> Vec<Value> {
        self.api.list(&format!("/api/v1/namespaces/{MCO_NAMESPACE}/pods"))
    }

    /// Until the operator, the controller and three daemons are ready, and all meet the condition.
    #[track_caller]
    pub fn wait_for_our_pods(&self, what: &str, condition: impl Fn(&Value) -> bool) {
        self.wait_until(&format!("our pods {what}"), || {
            let pods = self.our_pods();
            (pods.len() == 5 && pods.iter().all(|pod| is_ready(pod) && condition(pod)))
                .then_some(())
        });
    }

    /// Runs a command, which must succeed, in the daemon's pod on that node.
    #[track_caller]
    pub fn in_daemon_pod(&self, node: &KubeadmNode, command: &str) {
        let pods = self.our_pods();
        let pod = pods.iter().find(|pod| is_daemon(pod) && pod["spec"]["nodeName"] == node.name);
        let name = name_of(pod.unwrap());
        self.shell(&format!("kubectl -n {MCO_NAMESPACE} exec {name} -- {command}"));
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// For a pod or a Node.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready").starts_with("True")
        && object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_daemon(pod: &Value) -> bool {
    pod["metadata"]["labels"]["k8s-app"] == "machine-config-daemon"
}
