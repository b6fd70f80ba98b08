//! Administering a running node with no login: from a pod, and through the API.

use crate::lab::*;
use crate::support::*;

const RESCUE_UNIT: &str = "/etc/systemd/system/machine-config-rescue.service";

/// Runs `mcdctl` in a root that has the libraries and our programs, but no systemctl.
fn in_pod(host: &LabHost, mounts_host: bool, arguments: &[&str]) -> Ran {
    let script = r#"set -e; mount -t tmpfs pod /mnt; cd /mnt; mkdir -p usr/lib usr/lib64 usr/local dev proc; ln -s usr/lib usr/lib64 .
        for d in usr/lib usr/lib64 usr/local dev proc; do if [ -e /$d ]; then mount --rbind /$d $d; fi; done
        if $0; then mkdir rootfs; mount --rbind / rootfs; fi
        KUBERNETES_SERVICE_HOST=127.0.0.1 exec chroot . /usr/local/bin/mcdctl "$@""#;
    let mounts_host = mounts_host.to_string();
    host.run(&[&["unshare", "--mount", "sh", "-c", script, &mounts_host], arguments].concat())
}

#[test]
#[ignore = "needs the lab"]
fn in_a_pod_mcdctl_acts_on_the_node_or_refuses() {
    let host = LabHost::boot();
    let unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n";
    host.files.write("/etc/systemd/system/app.service", unit);
    host.files.write(POLICY, restart_policy(NOTE, "app.service"));
    host.apply(&[], &noted("ours")).ok();

    for command in ["hold", "release", "retry", "verify", "status", "repair"] {
        in_pod(&host, false, &[command]).exits(1).says("this pod has no host at /rootfs");
    }
    in_pod(&host, true, &["hold", "from a pod"]).ok();
    host.run(&["mcdctl", "status"]).ok().says("from a pod");
    in_pod(&host, true, &["release"]).ok().says("Released");
    for repair in [&["repair"][..], &["repair", "--root", "/rootfs/"]] {
        host.files.write(NOTE, "theirs");
        in_pod(&host, true, &["verify"]).exits(3).says(NOTE);
        in_pod(&host, true, repair).ok().says("Done: restart app.service");
        assert_eq!(host.files.read(NOTE), "ours");
    }
}

#[test]
#[ignore = "needs the lab"]
fn uninstalling_waits_for_the_health_gate_and_then_removes_the_rescue() {
    let mut node = HostNode::provision(Cluster::shared(), &keyed("a"));
    let options = "OPTIONS=--kubelet-healthz-enabled=false\n";
    node.host.files.write("/etc/sysconfig/machine-config-daemon", options);
    let check = "/etc/machine-config-daemon/health.d/check";
    let script =
        "#!/bin/sh\n! grep -qx b /home/core/.ssh/authorized_keys* -r || test -e /srv/well\n";
    node.host.files.write(check, script).chmod(check, 0o755);
    node.join();
    node.roll_out("b", &keyed("b"));
    node.wait_for_status("checking the health of the node");
    let refusal = node.ask("1", "uninstall");
    assert!(refusal.starts_with("refused: ") && refusal.contains("health checks"), "{refusal}");
    assert!(node.host.files.exists(RESCUE_UNIT));

    node.host.files.write("/srv/well", "");
    node.wait_for_done("b");
    assert!(node.ask("2", "uninstall").starts_with("done: "));
    node.wait_for_status("uninstalled");
    let show = ["systemctl", "show", "--property=LoadState", "machine-config-rescue.service"];
    node.host.run(&show).ok().says("not-found");
    assert!(!node.host.files.exists(&format!("{STATE}/rescue")));
    node.host.run(&["mcdctl", "verify"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn in_a_pod_under_kubeadm_the_daemon_does_not_wait_for_the_services_address() {
    let mut node = HostNode::provision(Cluster::shared(), &empty());
    let files = &node.host.files;
    let kubeconfig = files.read(KUBELET_KUBECONFIG).replace(": pki/", ": /var/lib/kubelet/pki/");
    files.remove(KUBELET_KUBECONFIG).write("/etc/kubernetes/kubelet.conf", kubeconfig);
    files.write("/srv/account/token", node.read_only_account("pod"));
    files.write("/srv/account/ca.crt", node.cluster.authority.certificate());
    node.drop_in(
        "pod",
        "BindReadOnlyPaths=/srv/account:/run/secrets/kubernetes.io/serviceaccount
        Environment=KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=1",
    );
    node.join();
    let requests = node.cluster.requests_by(&format!("system:serviceaccount:{}:pod", node.name));
    assert!(requests.contains(&format!("watch nodes {}", node.name)), "{requests:?}");
}
