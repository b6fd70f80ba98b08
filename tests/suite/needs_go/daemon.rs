//! The Go daemon and ours in turn, on one real host.

use crate::lab::*;
use crate::support::*;

const KEYS: &str = "/home/core/.ssh/authorized_keys.d/ignition";

#[test]
#[ignore = "needs MC_GO"]
fn each_goes_on_where_the_other_has_stopped_and_reports_the_same() {
    let go = GoCluster::running(&[]);
    // As in every config that the Go controller renders, the file has `overwrite`.
    let config = |owner: &str| {
        with(
            files([with(file(NOTE, "a"), json!({"overwrite": true}))]),
            json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [ssh_key(owner)]}]}}),
        )
    };
    let mut node = go.host_with_both_daemons(&config("first"));

    let (path, mut reports) = (format!("machineconfignodes/{}", node.name), Vec::new());
    for (unit, label) in [(GO_UNIT, "b"), (DAEMON_UNIT, "c"), (GO_UNIT, "d")] {
        node.host.run(&["systemctl", "start", unit]).ok();
        node.wait_until("it has joined", |seen| seen.annotation("state") == "Done");
        node.roll_out(label, &config(label));
        node.wait_for_done(label);
        let keys = node.host.run(&[
            "sh",
            "-c",
            &format!("cat {KEYS} /home/core/.ssh/authorized_keys || true"),
        ]);
        keys.says(&ssh_key(label));
        let versions = json!({"current": node.config(label), "desired": node.config(label)});
        let status = wait_until(&format!("{unit} reports {label}"), || {
            Some(go.wait_for_condition(&path, "Updated", "True")["status"].take())
                .filter(|it| it["configVersion"] == versions)
        });
        let set =
            status["conditions"].as_array().unwrap().iter().filter(|it| it["status"] != "False");
        reports.push(Vec::from_iter(set.map(|it| it["type"].clone())));
        node.host.run(&["systemctl", "stop", unit]).ok();
    }
    assert_eq!((reports, node.host.reboots), (vec![vec![json!("Updated")]; 3], 0));
}
