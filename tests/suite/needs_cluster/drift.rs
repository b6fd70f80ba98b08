//! The drift monitor, and the ways out of drift.

use std::fs;

use rustix::process::Signal;

use crate::lab::*;
use crate::support::*;

const MISMATCH: &str = "content mismatch for file \"/etc/lab/note\"";

fn guarded(ignition: &Value) -> ScratchNode {
    let node = ScratchNode::join(ignition);
    node.wait_for_event("ConfigDriftMonitorStarted", "");
    node
}

#[test]
#[ignore = "needs a cluster"]
fn drift_degrades_the_node_until_it_is_put_back() {
    let node = guarded(&noted("a"));
    node.files.write(NOTE, "edited");
    let reason =
        format!("unexpected on-disk state validating against {}: {MISMATCH}", node.config("a"));
    node.wait_for("Degraded", &reason);
    node.wait_for_event("ConfigDriftDetected", MISMATCH);
    assert!(!node.metrics().contains("\nmcd_config_drift 0\n"));
    assert_eq!(node.files.read(NOTE), "edited");

    node.files.write(NOTE, "a");
    node.wait_for_done("a");
    node.wait_for_metric("\nmcd_config_drift 0\n");
}

#[test]
#[ignore = "needs a cluster"]
fn modes_links_and_keys_are_watched_too_and_repair_clears_them() {
    let service = units(json!([{"name": "a.service", "enabled": true, "contents": SERVICE}]));
    let node = guarded(&with(with(noted("a"), service), keyed("key")));
    let link = format!("{WANTS}/a.service");
    let edits: [(&str, &dyn Fn()); 3] = [
        ("mode mismatch for file: \"/etc/lab/note\"", &|| _ = node.files.chmod(NOTE, 0o600)),
        (&link, &|| _ = node.files.remove(&link)),
        ("/home/core/.ssh/authorized_keys.d/ignition", &|| {
            _ = node.files.write(CORE_KEYS, "another\n")
        }),
    ];
    for (reason, edit) in edits {
        edit();
        node.wait_for("Degraded", reason);
        node.files.mcdctl(&["repair"]).ok();
        node.wait_for_done("a");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_watch_survives_a_replaced_directory() {
    let node = guarded(&noted("a"));
    let host = &node.files;
    host.write("/etc/new/note", "a");
    fs::rename(host.path("/etc/lab"), host.path("/etc/old")).unwrap();
    node.wait_for("Degraded", "\"/etc/lab/note\" is missing");
    fs::rename(host.path("/etc/new"), host.path("/etc/lab")).unwrap();
    node.wait_for_done("a");
    host.write(NOTE, "edited");
    node.wait_for("Degraded", MISMATCH);
}

#[test]
#[ignore = "needs a cluster"]
fn the_watch_survives_a_queue_that_overflows() {
    let node = guarded(&noted("a"));
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let daemon = node.daemon.as_ref().unwrap();
    daemon.signal(Signal::STOP);
    // The kernel merges an event with an equal one before it.
    let noise = ["/etc/lab/even", "/etc/lab/odd"];
    for path in noise.iter().cycle().take(limit.trim().parse::<usize>().unwrap() + 1) {
        node.files.write(path, "x");
    }
    node.files.write(NOTE, "edited");
    daemon.signal(Signal::CONT);
    node.wait_for("Degraded", MISMATCH);
}

#[test]
#[ignore = "needs a cluster"]
fn drift_blocks_an_update_unless_that_supersedes_it() {
    let mut node = guarded(&noted("a"));
    node.files.write(NOTE, "edited");
    node.wait_for("Degraded", MISMATCH);
    node.roll_out("b", &with(noted("a"), keyed("key")));
    node.wait_for_activity(MISMATCH);
    wait_until("the daemon has looked at b", || {
        node.files.exists(&format!("{STATE}/desired.json")).then_some(())
    });
    assert!(!node.files.exists(CORE_KEYS) && node.get().is("Degraded", MISMATCH));

    node.roll_out("c", &noted("c"));
    node.reboot_into("c");
    assert_eq!(node.files.read(NOTE), "c");
}

#[test]
#[ignore = "needs a cluster"]
fn the_force_file_applies_the_same_config_over_drift() {
    const UNIT: &str = "/etc/systemd/system/a.service";
    let mut node = ScratchNode::join(&units(json!([{"name": "a.service", "contents": SERVICE}])));
    node.daemon = None;
    node.files.write(UNIT, "edited");
    node.start(&[]);
    node.wait_for("Degraded", UNIT);
    node.wait_for_event("OnDiskStateValidationFailed", UNIT);
    node.files.write(FORCE_FILE, "");
    node.wait_for_due_reboot("a");
    assert!(node.get().is_cordoned() && !node.files.exists(FORCE_FILE));
    node.reboot_into("a");
    assert_eq!(node.files.read(UNIT), SERVICE);
}

#[test]
#[ignore = "needs a cluster"]
fn keys_move_when_the_os_wants_them_elsewhere() {
    const OLD_KEYS: &str = "/var/home/core/.ssh/authorized_keys";
    let release = |version| format!("ID=rhcos\nVARIANT_ID=coreos\nRHEL_VERSION={version}\n");
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.files.write("/usr/lib/os-release", release("8.6"));
    node.start(&[]);
    node.wait_for_done("a");
    node.roll_out("b", &keyed("key"));
    node.wait_for_done("b");
    assert_eq!(node.files.read(OLD_KEYS), "key\n");

    node.daemon = None;
    node.files.write("/usr/lib/os-release", release("9.2"));
    node.files.mcdctl(&["hold"]).ok();
    node.start(&[]);
    node.wait_for_activity("held by");
    assert!(node.files.exists(OLD_KEYS), "a hold suspends repairs");
    node.files.mcdctl(&["release"]).ok();
    node.wait_for_log(&format!("at {}\n", node.config("b")));
    node.wait_for_done("b");
    assert_eq!(
        (node.files.read(CORE_KEYS).as_str(), node.files.exists(OLD_KEYS)),
        ("key\n", false)
    );
}

#[test]
#[ignore = "needs a cluster"]
fn drift_that_is_first_found_before_an_update_has_its_own_event() {
    let mut node = ScratchNode::join(&noted("a"));
    node.daemon = None;
    node.files.write(NOTE, "edited");
    node.roll_out("b", &with(noted("a"), keyed("key")));
    node.start(&[]);
    node.wait_for_event("PreflightConfigDriftCheckFailed", MISMATCH);
    assert!(!node.files.exists(CORE_KEYS));
}

#[test]
#[ignore = "needs a cluster"]
fn with_repair_it_is_put_back_until_something_keeps_changing_it() {
    let node = ScratchNode::join_with(&["--on-drift=repair"], &noted("a"));
    let (host, watch) = (&node.files, node.watch());
    let edit = |text: &str| {
        host.input("edit", text);
        fs::rename(host.directory.path().join("edit"), host.path(NOTE)).unwrap();
    };
    for number in 1..=5 {
        edit(&format!("edit {number}"));
        wait_until("it is put back", || (host.read(NOTE) == "a").then_some(()));
    }
    node.wait_for_event("ConfigDriftRepaired", MISMATCH);
    assert_eq!(host.read(&format!("{STATE}/displaced/1{NOTE}")), "edit 1");
    assert_eq!(node.story(&watch), ["Done"]);

    edit("again");
    let seen = node.wait_for("Degraded", "something keeps changing /etc/lab/note");
    assert!(seen.annotation("reason").contains(MISMATCH) && host.read(NOTE) == "again");
    edit("a");
    node.wait_for_done("a");
    assert_eq!(host.history().len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_repair_that_fails_does_not_count_towards_giving_up() {
    let node = ScratchNode::join_with(&["--on-drift=repair"], &noted("a"));
    let history = format!("{STATE}/history.json");
    node.files.write(&history, r#"{"version": 2}"#);
    for mode in 0o601..=0o606 {
        node.files.chmod(NOTE, mode);
        let seen = node.wait_for("Degraded", &format!("found {mode:04o}"));
        assert!(seen.annotation("reason").starts_with("repairing"));
    }
    node.files.remove(&history).chmod(NOTE, 0o607);
    node.wait_for_done("a");
    assert_eq!(node.files.mode(NOTE), 0o644);
}
