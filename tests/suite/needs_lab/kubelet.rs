//! The daemon beside a real kubelet, with real pods.

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn a_file_change_goes_through_cordon_eviction_reboot_and_uncordon() {
    let mut node = HostNode::provision(Cluster::shared(), &noted("a"));
    node.install_kubelet();
    node.join();
    node.run_pod("web", json!({}), json!({"terminationGracePeriodSeconds": 1}));
    node.protect("web");
    let (watch, first_boot) = (node.watch(), node.host.boot_id());
    let runs_pod = |host: &LabHost| {
        let tasks = host.run(&["ctr", "--namespace=k8s.io", "tasks", "list"]);
        tasks.ok().stdout.contains("RUNNING")
    };

    node.roll_out("b", &with(noted("a"), keyed("key")));
    node.wait_for_done("b");
    node.roll_out("c", &with(noted("c"), keyed("key")));
    assert!(node.wait_for("Working", "keep-web").is_cordoned());
    node.wait_for_status("/web cannot be evicted: The disruption budget keep-web");
    assert!(runs_pod(&node.host) && node.host.boot_id() == first_boot);
    assert_eq!(node.host.files.read(NOTE), "a");

    node.unprotect("web");
    node.wait_for_done("c");
    assert_eq!(
        node.story(&watch),
        ["Done", "Working", "Done", "Working", "Working, cordoned", "Done"]
    );
    assert_eq!((node.host.reboots, node.pods().len()), (1, 0));
    assert_eq!(node.host.files.read(NOTE), "c");
    node.host.run(&["mcdctl", "verify"]).ok();
    node.wait_for_event("Reboot", &format!("Node will reboot into config {}", node.config("c")));
}
