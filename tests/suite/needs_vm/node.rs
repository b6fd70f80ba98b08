//! The daemon, against a real API server.

use super::*;
use crate::lab::*;

with_each_tool!(a_node_takes_an_argument_and_then_an_image: bootc);

fn a_node_takes_an_argument_and_then_an_image(tools: &[&str]) {
    let mut joined = GuestNode::join(Cluster::shared(), tools);
    let layer = joined.guest.registry.publish(OS_2, |_| {});
    for (reboots, label, image) in [(1, "b", OS_1), (2, "c", OS_2)] {
        let spec = json!({"osImageURL": image, "kernelArguments": ["a=1"], "config": noted("a")});
        joined.node.publish_spec(label, spec);
        joined.node.block_drain(label);
        joined.node.desire(label);
        let blocked = joined.wait_until("the drain is blocked", |it| it.is("Working", "keep-"));
        assert!(blocked.is_cordoned());
        joined.guest.sh(NOTHING_IS_STAGED).ok();
        assert_eq!(joined.guest.registry.requests_for(&layer), usize::from(image == OS_2));

        let before = stagings(&joined.guest);
        joined.node.unprotect(label);
        assert!(!joined.wait_for_done(label).is_cordoned());
        let GuestNode { guest, node, .. } = &joined;
        assert_eq!((stagings(guest) - before, guest.machine.reboots), (1, reboots));
        assert_eq!([guest.image(), guest.arguments()], [image, "a=1"]);
        assert_eq!(node.pods(), [""; 0]);
        guest.assert_clean();
    }
    assert_eq!(joined.guest.registry.requests_for(&layer), 1);
}

/// How many commands that stage a deployment the daemon has logged.
fn stagings(guest: &Guest) -> usize {
    let log = guest.output(&format!("journalctl --output=cat --unit {DAEMON_UNIT}"));
    let stages =
        |line: &&str| line.contains(" --lock-finalization") || line.contains("bootc switch");
    log.lines().filter(|line| line.starts_with("running ")).filter(stages).count()
}
