//! Holding, retrying, repairing and uninstalling through the Node, with no access to the host.

use std::process::Command;

use crate::lab::*;
use crate::support::*;

const HOLD: &str = "machine-config/hold";
const REQUEST: &str = "machine-config/request";
const RESPONSE: &str = "machine-config/response";
const IDLE: &str = "uninstalled, and doing nothing more";
const RESCUE: [&str; 3] = [
    "/etc/systemd/system/machine-config-rescue.service",
    "/var/lib/machine-config-daemon/rescue",
    "/etc/systemd/system/sysinit.target.wants/machine-config-rescue.service",
];

impl Node {
    /// From a workstation.
    pub fn remotely(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(MCDCTL);
        command.env_clear().env("KUBECONFIG", self.cluster.admin_kubeconfig());
        run(command.args(arguments).args(["--node", &self.name]))
    }

    /// Returns the outcome and the message.
    #[track_caller]
    pub fn ask(&self, id: &str, action: &str) -> String {
        self.annotate(REQUEST, &json!({"id": id, "action": action}).to_string());
        wait_until("the daemon answers", || {
            let response: Value = serde_json::from_str(self.get().annotation(RESPONSE)).ok()?;
            let [outcome, message] = ["outcome", "message"].map(|key| response[key].as_str());
            (response["id"] == id).then(|| format!("{}: {}", outcome.unwrap(), message.unwrap()))
        })
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_hold_is_placed_and_released_on_either_side() {
    let mut node = ScratchNode::join(&keyed("a"));
    let is_held = |host: &Scratch| !host.mcdctl(&["status", "--json"]).json()["hold"].is_null();
    node.remotely(&["hold", "chasing", "a bug"]).ok().says("Held");
    node.roll_out("b", &keyed("b"));
    node.files.mcdctl(&["status"]).ok().says(": chasing a bug");
    wait_until("the daemon has seen the config", || {
        node.files.exists(&format!("{STATE}/desired.json")).then_some(())
    });
    assert_eq!(node.files.read(CORE_KEYS), "a\n");
    node.files.mcdctl(&["release"]).ok().says("Released");
    assert_eq!(node.wait_for_done("b").annotation(HOLD), "");

    node.files.mcdctl(&["hold"]).ok();
    node.wait_until("the hold shows", |seen| !seen.annotation(HOLD).is_empty());
    node.remotely(&["release"]).ok().says("Released");
    assert!(!is_held(&node.files));
    node.remotely(&["release"]).ok().says("no hold");

    node.annotate(HOLD, "");
    wait_until("a hold with no note holds", || is_held(&node.files).then_some(()));
    node.remotely(&["release"]).ok().says("Released");

    // A daemon that was away obeys before it does anything else.
    node.daemon = None;
    node.remotely(&["hold", "--timeout=1s"]).exits(1).says("has not answered in 1 second");
    node.roll_out("c", &keyed("c"));
    node.start(&[]);
    node.wait_for_log("held by");
    assert!(is_held(&node.files) && node.files.read(CORE_KEYS) == "b\n");
    node.cluster.kubectl(&["annotate", "node", &node.name, &format!("{HOLD}-")]).ok();
    node.wait_for_done("c");
}

#[test]
#[ignore = "needs a cluster"]
fn a_repair_is_carried_out_once_and_a_request_that_is_not_answered_is_withdrawn() {
    let mut node = ScratchNode::join(&keyed("ours"));
    node.files.write(CORE_KEYS, "theirs\n");
    node.wait_for("Degraded", "unexpected on-disk state");
    node.remotely(&["repair"]).ok().says("repaired").says("authorized_keys");
    node.wait_for_done("a");

    node.daemon = None;
    node.files.write(CORE_KEYS, "theirs\n");
    node.start(&[]);
    node.wait_for("Degraded", "unexpected on-disk state");

    node.daemon = None;
    node.remotely(&["repair", "--timeout=1s"]).exits(1).says("the request is withdrawn");
    assert_eq!(node.get().annotation(REQUEST), "");
    node.annotate(REQUEST, r#"{"id": "1", "action": "retry"}"#);
    node.remotely(&["repair"]).exits(1).says("has yet to answer a request to retry");
    assert_eq!(node.files.read(CORE_KEYS), "theirs\n");
}

#[test]
#[ignore = "needs a cluster"]
fn a_retry_ends_a_rejection_and_nonsense_is_refused() {
    let node = ScratchNode::join(&keyed("a"));
    node.remotely(&["retry"]).ok().says("no config has been rolled back");
    node.remotely(&["hold"]).ok();
    node.roll_out("b", &keyed("b"));
    let mut rejection: Value =
        serde_json::from_str(include_str!("../../formats/1/rejected.json")).unwrap();
    for (key, value) in [("config", json!(node.config("b"))), ("digest", json!(""))] {
        rejection[key] = value;
    }
    rejection["image"] = Value::Null;
    node.files.write(&format!("{STATE}/rejected.json"), rejection.to_string());
    node.remotely(&["release"]).ok();
    node.wait_for("Degraded", "was rolled back");
    let message = format!("{} may be tried again", node.config("b"));
    assert_eq!(
        node.remotely(&["retry", "--json"]).ok().json(),
        json!({"node": node.name, "outcome": "done", "message": message})
    );
    node.wait_for_done("b");

    let response = node.ask("1", "reboot");
    assert!(response.starts_with("refused: ") && response.contains("`reboot`"), "{response}");
    let stranger = Node::register(node.cluster.clone());
    stranger.remotely(&["retry"]).exits(1).says("no daemon has reported");
    let absent = Node { name: "absent".into(), ..stranger };
    absent.remotely(&["hold"]).exits(1).says("there is no Node \"absent\"");
}

#[test]
#[ignore = "needs a cluster"]
fn uninstalling_abandons_a_drain_and_leaves_the_daemon_idle() {
    let mut node = ScratchNode::join(&noted("a"));
    node.files.write(RESCUE[0], "").write(RESCUE[1], "").link(RESCUE[2], RESCUE[0]);
    node.block_drain("web");
    node.roll_out("b", &noted("b"));
    node.wait_for_activity("keep-web");
    let record = node.files.read(CURRENT_CONFIG);
    assert!(node.ask("1", "uninstall").starts_with("done: "));
    let seen = node.get();
    assert_eq!((seen.is_cordoned(), seen.annotation("machine-config/cordon")), (false, ""));
    assert!(RESCUE.iter().all(|path| !node.files.exists(path)));
    node.remotely(&["hold"]).exits(1).says("has been uninstalled");

    node.unprotect("web");
    node.start(&["-v=4"]);
    node.wait_for_log(IDLE);
    assert_eq!(node.get().0["metadata"], seen.0["metadata"]);
    node.patch(json!({"metadata": {"annotations": null}}));
    node.wait_for_log("ignoring a change of the Node");
    assert_eq!(node.get().0["metadata"]["annotations"], Value::Null);
    assert_eq!([node.files.read(NOTE), node.files.read(CURRENT_CONFIG)], ["a".into(), record]);
    assert_eq!(node.files.mcdctl(&["status", "--json"]).ok().json()["cluster"], Value::Null);
}

#[test]
#[ignore = "needs a cluster"]
fn uninstalling_is_refused_until_an_update_is_proven_and_keeps_another_cordon() {
    let mut node = ScratchNode::join(&noted("a"));
    node.cordon(true);
    node.roll_out("b", &noted("b"));
    node.wait_for_due_reboot("b");
    let why = format!("the update to {} is waiting for its reboot", node.config("b"));
    assert_eq!(node.ask("1", "uninstall"), format!("refused: {why}; nothing was changed"));
    node.reboot_into("b");
    assert!(node.ask("2", "uninstall").starts_with("done: "));
    node.wait_for_log(IDLE);
    assert!(node.get().is_cordoned());
}
