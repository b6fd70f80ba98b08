//! Configs that break a node.

use super::administrator::*;
use super::workload::{Agent, Web};
use crate::lab::*;
use crate::support::*;

/// Long enough for a kubelet to start on a busy machine, so that the right check fails.
const SHORT_TIMEOUT: &str = "--health-timeout=40s";
const USUAL_TIMEOUT: &str = "--health-timeout=15m";

/// Through the operator's `--daemon-option`. Of two values for an option, the later one counts.
fn set_daemon_option(cluster: &Kubeadm, option: &str) {
    let arguments = |pod: &Value| pod["spec"]["containers"][0]["args"].as_array().unwrap().clone();
    let has_option = |pod: &Value| !is_daemon(pod) || arguments(pod).last().unwrap() == option;
    if cluster.our_pods().iter().all(has_option) {
        return;
    }
    let operator =
        format!("/apis/apps/v1/namespaces/{MCO_NAMESPACE}/deployments/machine-config-operator");
    let path = "/spec/template/spec/containers/0/args/-";
    let value = format!("--daemon-option={option}");
    cluster.api.patch(&operator, &json!([{"op": "add", "path": path, "value": value}]));
    cluster.wait_for_our_pods("have the option", has_option);
}

/// One worker takes the config, which writes `path`, and goes back because of `check`.
fn assert_rolled_back(cluster: &Kubeadm, config: Value, path: &str, check: &str) {
    set_daemon_option(cluster, SHORT_TIMEOUT);
    let web = Web::deploy(cluster);
    let good = cluster.target("worker");
    let contents = cluster.workers.each_ref().map(|worker| worker.read(path));
    let mut boots = cluster.boots();

    cluster.apply_config("90-bad", "worker", config);
    run(cluster.command("mcdctl").args(["wait", "worker", "--timeout=8m"]))
        .exits(1)
        .says("was rolled back");
    let is_degraded = |node: &&KubeadmNode| cluster.node(node).is("Degraded", "was rolled back");
    let index = cluster.nodes().iter().position(is_degraded).unwrap();
    let seen = cluster.node(cluster.nodes()[index]);
    assert!(seen.annotation("reason").contains(check), "{}", seen.annotation("reason"));
    assert_eq!(seen.annotation("currentConfig"), good);
    web.wait_until_it_answers();
    assert_eq!(cluster.workers.each_ref().map(|worker| worker.read(path)), contents);
    // Into the config, and out of it.
    boots[index] += 2;
    assert_eq!(cluster.boots(), boots);
    cluster.wait_until("the pool is stalled", || {
        condition(&cluster.pool("worker"), "Stalled").starts_with("True").then_some(())
    });

    cluster.delete_config("90-bad");
    cluster.wait_for_rollout("worker");
    assert_eq!(cluster.target("worker"), good);
    assert_eq!(cluster.boots(), boots);
}

/// With no kubelet the daemon's pod does not start, so this is the rescue's work.
pub fn a_config_that_kills_the_kubelet_is_rolled_back(cluster: &Kubeadm) {
    let contents = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag\n";
    let drop_in = json!({"name": "90-bad.conf", "contents": contents});
    let config = units(json!([{"name": "kubelet.service", "dropins": [drop_in]}]));
    let path = "/etc/systemd/system/kubelet.service.d/90-bad.conf";
    assert_rolled_back(cluster, config, path, "kubelet");
}

pub fn a_config_that_breaks_the_cni_is_rolled_back(cluster: &Kubeadm) {
    let path = "/etc/cni/net.d/10-bridge.conflist";
    assert_rolled_back(cluster, files([file(path, "{")]), path, "the Node (it is not Ready");
}

fn breaking_forwarding() -> Value {
    let contents = "[Unit]\nBefore=kubelet.service\n\
        [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=iptables --policy FORWARD DROP\n\
        [Install]\nWantedBy=multi-user.target\n";
    units(json!([{"name": "firewall.service", "enabled": true, "contents": contents}]))
}

pub fn a_config_that_breaks_forwarding_is_rolled_back_if_a_daemonset_fails(cluster: &Kubeadm) {
    let agent = Agent::deploy(cluster);
    let path = "/etc/systemd/system/firewall.service";
    assert_rolled_back(cluster, breaking_forwarding(), path, "default/agent");
    agent.delete();
}

/// With no such pod the gate notices nothing, so the config reaches every worker.
pub fn a_config_that_breaks_forwarding_unnoticed_can_be_withdrawn(cluster: &Kubeadm) {
    let assert_policy = |policy: &str| {
        for worker in &cluster.workers {
            worker.run(&["iptables", "--list-rules", "FORWARD"]).ok().says(policy);
        }
    };
    set_daemon_option(cluster, USUAL_TIMEOUT);
    let web = Web::deploy(cluster);
    cluster.set_max_unavailable(2);

    cluster.apply_config("90-firewall", "worker", breaking_forwarding());
    cluster.wait_for_rollout("worker");
    assert_policy("-P FORWARD DROP");
    assert_eq!(web.answering(), 0);

    cluster.delete_config("90-firewall");
    cluster.wait_for_rollout("worker");
    assert_policy("-P FORWARD ACCEPT");
    web.wait_until_it_answers();
    cluster.set_max_unavailable(1);
}
