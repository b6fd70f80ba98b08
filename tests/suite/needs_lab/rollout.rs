//! From an empty cluster to a config on three hosts that really reboot.

use crate::lab::*;
use crate::support::*;

on_each_platform!(one_apply_rolls_through_three_hosts_and_a_delete_rolls_back);

fn one_apply_rolls_through_three_hosts_and_a_delete_rolls_back(platform: Platform) {
    let mut lab = Installation::running(platform);
    let mut nodes = [(); 3].map(|()| HostNode::blank(lab.cluster.clone()));
    let witness = lab.witness();
    for node in &mut nodes {
        node.host.enable(DAEMON_UNIT);
        node.host.reset();
        lab.enrol(node, "worker");
    }
    let wait_for = |nodes: &mut [HostNode; 3], count: usize, target: &str| {
        wait_until(&format!("{count} hosts are at {target}"), || {
            nodes.iter_mut().for_each(|node| node.host.tend());
            (nodes.iter().filter(|node| node.get().is_done_at(target)).count() >= count)
                .then_some(())
        });
        nodes.each_ref().map(|node| node.host.reboots)
    };
    // They have never had a config. Only OpenShift's has anything in it.
    let (first, adoption) = (lab.target("worker"), usize::from(platform == Platform::OpenShift));
    assert_eq!(wait_for(&mut nodes, 3, &first), [adoption; 3]);

    lab.controller.as_ref().unwrap().signal(rustix::process::Signal::TERM);
    lab.controller.take().unwrap().wait();
    let leader = lab.start_controller(&[SHORT_LEASE]);
    leader.wait_for_output("leading");
    lab.controller = Some(lab.start_controller(&[]));
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    let second = lab.target("worker");
    wait_for(&mut nodes, 1, &second);
    drop(leader);
    assert_eq!(wait_for(&mut nodes, 3, &second), [adoption + 1; 3]);
    assert!(nodes.iter().all(|node| node.host.files.read(NOTE) == "a"));

    lab.apply_config("90-bad", "worker", &files([json!({"path": "relative"})]));
    let pool = lab.wait_for_pool("worker", "RenderDegraded", "90-bad");
    assert!(condition(&pool, "NodeDegraded").starts_with("False"));
    assert_eq!(lab.target("worker"), second);

    lab.delete("machineconfigs/10-note");
    lab.delete("machineconfigs/90-bad");
    assert_eq!(wait_for(&mut nodes, 3, &first), [adoption + 2; 3]);
    assert!(nodes.iter().all(|node| !node.host.files.exists(NOTE)));
    lab.wait_for_pool("worker", "Updated", &first);
    assert_eq!(witness.most_out(&nodes[0]), 1);
}
