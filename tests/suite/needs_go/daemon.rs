//! The Go daemon and ours in turn, on one real host.

use crate::lab::*;
use crate::support::*;

const GO_UNIT: &str = "go-daemon.service";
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
    let mut node = HostNode::provision(go.cluster.clone(), &config("first"));
    node.patch(json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}}));
    // As a kubelet would. The Go daemon needs some annotation to be there.
    node.annotate("volumes.kubernetes.io/controller-managed-attach-detach", "true");
    let pod = wait_until("it has a pod", || {
        go.daemon_pods().into_iter().find(|it| it["spec"]["nodeName"] == node.name)
    });
    let mut kubeconfig = go.cluster.kubeconfig(json!({"token": go.token_of(&pod)}));
    kubeconfig["clusters"][0]["cluster"]["server"] =
        json!(format!("https://{}", node.link.address));
    let options = format!(
        "--root-mount=/ --kubeconfig=/etc/kubernetes/kubeconfig --node-name={} --kubelet-healthz-enabled=false",
        node.name
    );
    let program = "/opt/go/machine-config-daemon";
    node.host
        .options
        .push(format!("--bind-ro={}:{program}", go_path("machine-config-daemon").display()));
    node.host.files.write("/etc/kubernetes/kubeconfig", kubeconfig.to_string()).write(
        &format!("/usr/lib/systemd/system/{GO_UNIT}"),
        format!("[Service]\nPrivateMounts=yes\nExecStart={program} start {options}\n"),
    );
    for (path, line) in [("/etc/group", "core:x:1000:\n"), ("/etc/shadow", "core:*:20000::::::\n")]
    {
        node.host.files.write(path, node.host.files.read(path) + line);
    }
    node.drop_in(
        "options",
        &format!("ExecStart=\nExecStart=machine-config-daemon start {options}"),
    );
    node.host.reset();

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
