//! State in each released format, from `tests/formats`, must go on working. Never edit a sample.

use crate::support::*;

const STAGE: &str = "/.machine-config-0123456789abcdef";

#[test]
fn ledger_1() {
    let host = Scratch::coreos();
    host.write("/etc/app/theirs", "")
        .chmod("/etc/app", 0o750)
        .write(&format!("{WANTS}/theirs.service"), "");
    host.write("/proc/sys/kernel/random/boot_id", "boot-one\n");
    let original = host.tree();
    host.write("/var/opt/app/tool", "tool")
        .chmod("/etc/app", 0o700)
        .write("/etc/shadow", SHADOW.replace("before", "ours"));
    host.write("/etc/systemd/system/app.service", "[Install]\nWantedBy=multi-user.target\n");
    host.link(&format!("{WANTS}/app.service"), "/etc/systemd/system/app.service");
    host.write(CURRENT_CONFIG, include_bytes!("../formats/1/currentconfig"));
    host.write(&format!("{STATE}/ledger.json"), include_bytes!("../formats/1/ledger.json"));

    host.mcdctl(&["status"])
        .ok()
        .says("sample-config")
        .says("due, because of /etc/app")
        .says("Drift:      none");
    host.on(&["apply"], &empty())
        .ok()
        .says("remove  /opt/app/tool  [from sample.yaml (sample-config)");
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn journal_1_in_each_phase() {
    for (phase, is_new) in
        [("switching", false), ("reverting", false), ("activating", true), ("committed", true)]
    {
        let host = Scratch::coreos();
        host.write("/etc/replaced", "old")
            .write("/etc/removed", "old")
            .write("/etc/app/theirs", "")
            .chmod("/etc/app", 0o750);
        let old = host.tree();
        host.write("/etc/added", "new")
            .write("/etc/replaced", "new")
            .remove("/etc/removed")
            .chmod("/etc/app", 0o700);
        let new = host.tree();
        host.write(&format!("{STAGE}/1.old"), "old").write(&format!("{STAGE}/2.old"), "old");
        host.write(&format!("{STATE}/update.{phase}"), include_bytes!("../formats/1/journal.json"));

        host.mcdctl(&["recover"]).ok().says("sample-config");
        host.tree().assert_same(if is_new { &new } else { &old }, phase);
    }
}

#[test]
fn last_error_1() {
    let host = Scratch::bare();
    host.write(&format!("{STATE}/last-error.json"), include_bytes!("../formats/1/last-error.json"));
    host.mcdctl(&["status"])
        .ok()
        .says("applying sample-config: writing /etc/a: No space left on device");
}

#[test]
fn cluster_desired_and_hold_1() {
    let host = Scratch::coreos();
    host.write(&format!("{STATE}/cluster.json"), include_bytes!("../formats/1/cluster.json"));
    host.write(&format!("{STATE}/desired.json"), include_bytes!("../formats/1/desired.json"));
    host.write(&format!("{STATE}/hold.json"), include_bytes!("../formats/1/hold.json"));
    let status = host.mcdctl(&["status"]);
    status
        .ok()
        .says("sample-node")
        .says("Working: a budget blocks")
        .says("held by root: debugging");
    let plan = host.mcdctl(&["plan", "--desired", "--json"]).ok().json();
    assert_eq!(
        (changed_paths(&plan), &plan["disruption"]["level"]),
        (vec!["/etc/a"], &json!("drain"))
    );
}

#[test]
fn supplied_1() {
    const PATH: &str = "/etc/kubernetes/kubelet-ca.crt";
    let host = Scratch::coreos();
    host.write(PATH, "supplied\n");
    host.write(&format!("{STATE}/supplied.json"), include_bytes!("../formats/1/supplied.json"));
    host.apply(&files([file(PATH, "from the config")]));
    assert_eq!(host.read(PATH), "supplied\n");
}

#[test]
fn state_from_a_later_release_is_left_alone() {
    for name in ["ledger.json", "update.switching"] {
        let host = Scratch::coreos();
        host.apply(&empty());
        host.write(&format!("{STATE}/{name}"), r#"{"version": 2}"#);
        host.refuses(
            &files([file("/etc/a", "")]),
            &[name, "format version 2", "use a newer release"],
        );
    }
}

#[test]
fn history_probation_and_rejected_1() {
    let host = Scratch::coreos();
    host.write(&format!("{STATE}/history.json"), include_bytes!("../formats/1/history.json"));
    host.write(
        &format!("{STATE}/generations/1.config.json"),
        include_bytes!("../formats/1/currentconfig"),
    );
    host.write(
        &format!("{STATE}/generations/1.ledger.json"),
        include_bytes!("../formats/1/ledger.json"),
    );
    host.write(&format!("{STATE}/rejected.json"), include_bytes!("../formats/1/rejected.json"));
    host.write(
        &format!("{STATE}/probation.json"),
        include_bytes!("../formats/1/probation-condemned.json"),
    );
    host.mcdctl(&["status"]).ok().says("is being rolled back").says("Rejected:   sample-config");
    host.mcdctl(&["confirm"]).exits(1).says("too late");
    host.mcdctl(&["history"]).ok().says("sample-8");
    host.copy().mcdctl(&["rescue"]).ok().says("nothing is rolled back");

    // An update is unproven only while it is the latest.
    let mut history: Value =
        serde_json::from_str(include_str!("../formats/1/history.json")).unwrap();
    history["generations"].as_array_mut().unwrap().truncate(2);
    host.write(&format!("{STATE}/history.json"), history.to_string());
    host.mcdctl(&["rescue"]).ok().says("rolling sample-2 back to sample-config");
    host.mcdctl(&["history"]).ok().says("back to 1");
    assert_eq!(host.read("/var/opt/app/tool"), "tool");
}
