//! A bad config undoes itself, whatever it has done to the node's daemon.

use crate::lab::*;
use crate::support::*;

const ROLLED_BACK: &str = "machine-config/rolled-back";
/// A boot must fit into it on a busy machine, and each failure takes all of it.
const TIMEOUT: &str = "--health-timeout=15s";
const TIMEOUT_WITH_KUBELET: &str = "--health-timeout=40s";
/// Nothing on a lab host has this address, and there is no route to it.
const NOWHERE: &str = "192.0.2.99";

/// The host finds the API server through this file.
fn hosts(address: &str, note: &str) -> Value {
    let table = format!("127.0.0.1 localhost\n{address} {SERVER_NAME}\n");
    files([file("/etc/hosts", table), file(NOTE, note)])
}

fn reachable(note: &str) -> Value {
    hosts("127.0.0.1", note)
}

fn breaking_the_kubelet() -> Value {
    let path = "/etc/containerd/config.toml";
    let mut config = reachable("bad");
    config["storage"]["files"].as_array_mut().unwrap().push(file(path, "nonsense"));
    config
}

impl HostNode {
    fn find_server_by_name(&self) {
        let files = &self.host.files;
        files.write(
            KUBELET_KUBECONFIG,
            files.read(KUBELET_KUBECONFIG).replace("127.0.0.1", SERVER_NAME),
        );
    }

    fn set_options(&self, options: &str) {
        self.host
            .files
            .write("/etc/sysconfig/machine-config-daemon", format!("OPTIONS={options}\n"));
    }

    /// Until it is back at `config`, and schedulable.
    #[track_caller]
    fn wait_for_rollback(&mut self, config: &str, check: &str) {
        let seen = self.wait_until("the node is rolled back", |seen| {
            seen.is("Degraded", "was rolled back, as the health check failed")
        });
        assert!(seen.annotation("reason").contains(check), "{}", seen.annotation("reason"));
        assert_eq!(seen.annotation(ROLLED_BACK), seen.annotation("desiredConfig"));
        assert_eq!((seen.annotation("currentConfig"), seen.is_cordoned()), (config, false));
        assert_eq!(self.host.files.read(NOTE), "a");
        self.host.run(&["mcdctl", "verify"]).ok();
    }
}

fn with_kubelet(cluster: std::sync::Arc<Cluster>) -> HostNode {
    let mut node = HostNode::provision(cluster, &reachable("a"));
    let table = node.host.files.read("/etc/hosts");
    node.install_kubelet();
    node.host.files.write("/etc/hosts", table);
    node.find_server_by_name();
    node
}

#[test]
#[ignore = "needs the lab"]
fn cut_off_or_with_a_broken_kubelet_a_node_undoes_it_and_its_pool_goes_no_further() {
    let lab = Installation::running(Platform::Plain);
    lab.retarget("worker", || lab.apply_config("10-node", "worker", &reachable("a")));
    let (good, mut node) = (lab.target("worker"), with_kubelet(lab.cluster.clone()));
    node.set_options(TIMEOUT_WITH_KUBELET);
    node.host.enable(DAEMON_UNIT);
    node.host.reset();
    node.wait_until("it has joined", |seen| seen.is_done_at(&good));
    node.wait_for_kubelet();
    // They come later in the order, and have room to go as soon as the first has failed.
    node.patch(json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "a"}}}));
    let others = lab.add_nodes::<2>("worker");
    let allow = |most: u32| {
        lab.patch("machineconfigpools/worker", json!({"spec": {"maxUnavailable": most}}))
    };

    for (bad, check) in [
        (hosts(NOWHERE, "bad"), "the API server"),
        (breaking_the_kubelet(), "the unit containerd.service"),
    ] {
        let reboots = node.host.reboots;
        let config = lab.retarget("worker", || lab.apply_config("10-node", "worker", &bad));
        node.wait_until("it has rebooted", |seen| {
            seen.annotation("post-config-action") == "Rebooting"
        });
        node.wait_for_rollback(&good, check);
        assert_eq!(node.host.reboots - reboots, 2);
        node.wait_for_event("RolledBack", config["metadata"]["name"].as_str().unwrap());
        allow(3);
        lab.wait_for_pool("worker", "Stalled", check);
        allow(1);
        lab.wait_for_pool("worker", "Stalled", check);
        node.wait_for_kubelet();
    }
    for seen in others.iter().map(Node::get) {
        assert!(seen.is_done_at(&good) && !seen.is_updating() && !seen.is_cordoned());
    }

    let corrected =
        lab.retarget("worker", || lab.apply_config("10-node", "worker", &reachable("c")));
    let target = lab.target("worker");
    assert_eq!(
        node.wait_until("it is Done", |seen| seen.is_done_at(&target)).annotation(ROLLED_BACK),
        ""
    );
    allow(2);
    for other in &others {
        other.wait_for_turn(&corrected);
        other.finish();
    }
    lab.wait_for_pool("worker", "Updated", &target);
}

#[test]
#[ignore = "needs the lab"]
fn so_it_does_when_it_is_cut_off_and_its_daemon_is_a_pod() {
    let mut node = with_kubelet(Cluster::shared());
    node.host.files.remove("/usr/lib/systemd/system/machine-config-recover.service");
    node.host.reset();
    node.run_daemon_pod(&[TIMEOUT_WITH_KUBELET]);
    let (role, account) = (&node.name, format!("--serviceaccount={}:daemon", node.name));
    let rights = ["--verb=get,list", "--resource=pods,daemonsets"];
    node.cluster.kubectl(&[&["create", "clusterrole", role], &rights[..]].concat()).ok();
    node.cluster
        .kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, &account])
        .ok();
    node.wait_for_done("a");
    node.roll_out("b", &hosts(NOWHERE, "bad"));
    node.wait_until("it reboots", |seen| seen.annotation("post-config-action") == "Rebooting");
    node.wait_for_rollback(&node.config("a"), "the API server");
    node.roll_out("d", &reachable("d"));
    assert!(!node.wait_for_done("d").is_cordoned());
    assert_eq!(node.host.reboots, 3);
}

fn image_based(options: &str) -> HostNode {
    let spec = json!({"osImageURL": OS_1, "config": noted("a")});
    let node = HostNode::provision_with(Cluster::shared(), spec);
    node.host.make_image_based();
    node.set_options(options);
    node
}

#[test]
#[ignore = "needs the lab"]
fn an_image_that_fails_its_check_or_lacks_the_daemon_is_left_with_no_registry() {
    let mut node = image_based(TIMEOUT);
    node.host.add_health_check("image", &format!("! {}", is_booted(OS_2)));
    node.drop_in("rpm", &format!("ExecCondition=sh -c '! {}'", is_booted(OS_3).replace('$', "$$")));
    node.join();
    node.host.set("fail", &format!("rebase.*{OS_1}"));
    for (label, image, check) in [("b", OS_2, "health.d/image"), ("c", OS_3, "the daemon")] {
        node.publish_spec(label, json!({"osImageURL": image, "config": noted(label)}));
        node.desire(label);
        node.wait_until("it reboots", |seen| seen.annotation("post-config-action") == "Rebooting");
        node.wait_for_rollback(&node.config("a"), check);
        assert_eq!(node.host.deployments(), [OS_1, image].map(|it| Deployment::of(it, "", "")));
    }

    node.host.files.remove(HEALTH_CHECKS);
    node.publish_spec("d", json!({"osImageURL": OS_2, "config": noted("d")}));
    node.desire("d");
    node.wait_for_done("d");
    assert_eq!(node.host.booted().image, OS_2);
}

#[test]
#[ignore = "needs the lab"]
fn a_control_plane_node_keeps_its_image_and_goes_back_in_all_else() {
    let mut node = image_based(TIMEOUT);
    node.patch(json!({"metadata": {"labels": {"node-role.kubernetes.io/master": ""}}}));
    node.host.add_health_check("image", &is_booted(OS_1));
    node.join();
    node.publish_spec(
        "b",
        json!({"osImageURL": OS_2, "kernelArguments": ["x=1"], "config": noted("b")}),
    );
    node.desire("b");
    let seen = node.wait_for("Degraded", "the image stays, as this is a control-plane node");
    assert!(seen.annotation("reason").contains("health.d/image") && seen.is_cordoned());
    assert_eq!(
        (node.host.booted(), node.host.files.read(NOTE)),
        (Deployment::of(OS_2, "", ""), "a".into())
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_new_host_is_not_gated_and_an_outage_is_not_held_against_a_config() {
    let mut node = HostNode::provision(Cluster::shared(), &noted("a"));
    node.set_options("--health-timeout=8s");
    node.host.add_health_check("note", &format!("! grep -q first {NOTE}"));
    node.roll_out("first", &noted("first"));
    node.host.enable(DAEMON_UNIT);
    node.host.reset();
    node.wait_for_done("first");

    node.roll_out("b", &noted("b"));
    node.wait_until("it reboots", |seen| seen.annotation("post-config-action") == "Rebooting");
    node.link.cut();
    let blameless = format!("{} blameless", node.config("b"));
    node.host.wait_until("it is pardoned", |host| {
        host.files.history().contains(&blameless).then_some(())
    });
    assert_eq!(node.host.files.read(NOTE), "first");
    node.link.mend();
    node.wait_for_done("b");
    assert_eq!(node.host.files.history()[0], format!("{} applied", node.config("first")));
}

#[test]
#[ignore = "needs the lab"]
fn with_no_reboot_it_is_tried_again_on_retry_on_the_force_file_or_once_edited() {
    let config = |note| files([file(POLICY, restart_policy(NOTE, "reader")), file(NOTE, note)]);
    let mut node = HostNode::provision(Cluster::shared(), &config("a"));
    node.host.files.write(
        "/usr/lib/systemd/system/reader.service",
        "[Service]\nType=oneshot\nExecStart=true\n",
    );
    node.host.add_health_check("note", &format!("! grep -q bad {NOTE}"));
    node.set_options("--health-timeout=5s");
    node.join();
    let watch = node.watch();
    node.roll_out("b", &config("bad"));
    let failed = format!("{} rolled-back", node.config("b"));
    let asks: [&[&str]; 3] = [&["true"], &["mcdctl", "retry"], &["touch", FORCE_FILE]];
    for (ask, (attempts, reboots)) in asks.into_iter().zip([(1, 0), (2, 0), (3, 2)]) {
        node.host.run(ask).ok();
        node.host.wait_until("it has failed", |host| {
            (host.files.history().iter().filter(|it| **it == failed).count() == attempts)
                .then_some(())
        });
        node.wait_for_rollback(&node.config("a"), "health.d/note");
        assert_eq!(node.host.reboots, reboots);
    }
    // Drift lengthens the reason, which is no news of a rollback.
    node.host.files.write(NOTE, "edited");
    node.wait_for("Degraded", "content mismatch");
    node.host.files.write(NOTE, "a");
    node.wait_until("the drift is gone", |seen| !seen.is("Degraded", "mismatch"));

    node.cluster.api.patch(&node.config_path("b"), &json!({"spec": {"config": config("b")}}));
    node.wait_for_done("b");
    assert_eq!(node.host.files.read(NOTE), "b");
    node.wait_for_event("NodeDone", &node.config("b"));
    assert_eq!(node.count_events("RolledBack"), 3);

    // The pool stays halted through each try.
    let versions = node.versions(&watch);
    let mut halts =
        Vec::from_iter(versions.iter().map(|it| !it.annotation(ROLLED_BACK).is_empty()));
    halts.dedup();
    assert_eq!(halts, [false, true, false]);
}

#[test]
#[ignore = "needs the lab"]
fn a_daemon_that_is_stuck_is_not_taken_for_the_go_daemon() {
    let mut node = HostNode::provision(Cluster::shared(), &keyed("a"));
    node.host.add_health_check("key", "! grep -qr slow /home/core/.ssh || test -e /srv/ready");
    node.set_options("--health-timeout=5s");
    node.join();
    node.roll_out("b", &keyed("slow"));
    node.wait_for_status("waiting for health.d/key");
    node.host.run(&["systemctl", "kill", "--kill-whom=main", "--signal=STOP", DAEMON_UNIT]).ok();
    node.host.files.write("/srv/ready", "");
    node.host.wait_for_verdict();
    node.host.run(&["mcdctl", "history"]).ok().says("the health check failed for the daemon");
}

#[test]
#[ignore = "needs the lab"]
fn a_kubeconfig_that_only_the_daemon_can_see_gives_way_to_the_kubelets() {
    let mut node = HostNode::provision(Cluster::shared(), &reachable("a"));
    node.find_server_by_name();
    node.drop_in("pod", "BindPaths=/:/rootfs");
    node.set_options(&format!(
        "{TIMEOUT} --root-mount=/rootfs --kubeconfig=/rootfs{KUBELET_KUBECONFIG}"
    ));
    node.join();
    node.roll_out("b", &hosts(NOWHERE, "bad"));
    node.wait_for_rollback(&node.config("a"), "the API server");
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_is_no_longer_ready_is_rolled_back_with_no_reboot() {
    const CNI: &str = "/etc/cni/net.d/none.conf";
    let mut node = with_kubelet(Cluster::shared());
    node.set_options(TIMEOUT_WITH_KUBELET);
    node.join();
    node.wait_until_ready();
    node.host.files.write(POLICY, restart_policy(CNI, "containerd.service"));
    let mut config = reachable("a");
    config["storage"]["files"].as_array_mut().unwrap().push(file(CNI, "{"));
    node.roll_out("b", &config);
    node.wait_for_rollback(&node.config("a"), "the Node (it is not Ready");
    assert_eq!(node.host.reboots, 0);
}

#[test]
#[ignore = "needs the lab"]
fn a_config_that_is_waiting_when_a_node_boots_may_not_break_its_kubelet() {
    let mut node = with_kubelet(Cluster::shared());
    node.set_options(TIMEOUT_WITH_KUBELET);
    node.join();
    node.wait_until_ready();
    // As on real hardware, the kubelet starts later than the 10 seconds that any service gets.
    node.host.files.write(
        "/etc/systemd/system/kubelet.service.d/slow.conf",
        format!("[Service]\nExecStartPre=sh -c 'grep -q bad {NOTE} || sleep 13'\n"),
    );
    let mut config = reachable("bad");
    config["storage"]["files"].as_array_mut().unwrap().push(file(KUBELET_CONFIG, "nonsense"));
    node.host.run(&["systemctl", "stop", DAEMON_UNIT]).ok();
    node.roll_out("b", &config);
    node.host.reset();
    node.wait_for_rollback(&node.config("a"), "the unit kubelet.service");
}

#[test]
#[ignore = "needs the lab"]
fn a_pod_that_is_no_longer_ready_fails_the_gate() {
    let mut node = with_kubelet(Cluster::shared());
    node.set_options("--health-timeout=50s");
    node.host.files.write(
        POLICY,
        json!({"files": [{"path": NOTE, "actions": [{"type": "Drain"}]}]}).to_string(),
    );
    node.join();
    // With the default period and threshold, it takes 20 to 30 seconds to fail.
    let probe = json!({"exec": {"command": ["/bin/busybox", "grep", "-qv", "bad", format!("/host{NOTE}")]}});
    let container = json!({"readinessProbe": probe, "volumeMounts": [{"name": "etc", "mountPath": "/host/etc"}]});
    let spec = json!({"volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]});
    node.read_only_account("proxy");
    node.run_pod_as("proxy", node.daemon_set("proxy"), container, spec);
    node.wait_until_ready();
    node.roll_out("b", &reachable("bad"));
    node.wait_until("it is drained", Seen::is_cordoned);
    node.wait_until("other pods get their chance", |seen| {
        seen.is("Working", "") && !seen.is_cordoned()
    });
    node.wait_for_rollback(&node.config("a"), "/proxy (it is not Ready)");
}

#[test]
#[ignore = "needs the lab"]
fn a_pod_with_no_probe_that_keeps_crashing_after_a_slow_boot_fails_the_gate() {
    let mut node = with_kubelet(Cluster::shared());
    node.set_options("--health-timeout=60s");
    // As on real hardware, the kubelet starts later than the 20 seconds that it has for a report.
    node.host.files.write(
        "/etc/systemd/system/kubelet.service.d/slow.conf",
        format!("[Service]\nExecStartPre=sh -c '! grep -q bad {NOTE} || sleep 21'\n"),
    );
    node.join();
    let script = format!(
        "B=/bin/busybox; $B grep -q bad /host{NOTE} && exec $B sleep 1; exec $B sleep 9999"
    );
    let container = json!({
        "command": ["/bin/busybox", "sh", "-c", script],
        "volumeMounts": [{"name": "etc", "mountPath": "/host/etc"}],
    });
    let spec = json!({"volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]});
    node.read_only_account("proxy");
    node.run_pod_as("proxy", node.daemon_set("proxy"), container, spec);
    node.wait_until_ready();
    wait_until("the pod has been up for long enough to count as stable", || {
        let pod = node.cluster.api.get(&node.pod_path("proxy"));
        let started =
            pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"].as_str();
        (jiff::Timestamp::now().duration_since(started?.parse().ok()?).as_secs() >= 10)
            .then_some(())
    });
    node.roll_out("b", &reachable("bad"));
    node.wait_for_rollback(&node.config("a"), "/proxy (");
}
