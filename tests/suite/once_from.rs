//! `machine-config-daemon`.

use std::process::Command;

use crate::inputs::serve_once;
use crate::support::*;

#[test]
fn it_only_adds() {
    let host = Scratch::coreos();
    let original = host.tree();
    let first = ignition(json!({
        "storage": {"files": [file("/etc/first", "1"), with(file("/etc/both", "1"), json!({"mode": 0o600}))]},
        "systemd": {"units": [{"name": "a.service", "enabled": true, "contents": SERVICE}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["k"]}]},
    }));
    host.input("first.ign", first.to_string())
        .once_from("first.ign", &[])
        .ok()
        .says("a reboot is due, and is skipped");
    let after_first = host.tree();
    let second = machine_config(
        "second",
        json!({"config": files([file("/etc/second", "2"), file("/etc/both", "2")])}),
    );
    host.input("second.yaml", second.to_string()).once_from("second.yaml", &["--skip-reboot"]).ok();
    assert_eq!(
        Vec::from_iter(host.tree().differing_paths(&after_first)),
        ["/etc/both", "/etc/second"]
    );
    assert_eq!(host.mode("/etc/both"), 0o644);
    host.mcdctl(&["verify"]).ok().says("matches second");

    host.apply(&empty());
    host.tree().assert_same(&original, "after mcdctl lets go");
}

#[test]
fn repeating_it_writes_nothing() {
    let host = Scratch::coreos();
    let config = with(
        files([file("/etc/a", "")]),
        units(json!([{"name": "a.service", "dropins": [{"name": "empty.conf"}]}])),
    );
    host.input(
        "a.json",
        machine_config("a", json!({"config": config, "kernelArguments": ["a", "a"]})).to_string(),
    );
    host.once_from("a.json", &[]).ok().says("are not applied");
    let before = host.stamps();
    host.once_from("a.json", &[]).ok();
    assert_eq!(host.stamps(), before);
}

#[test]
fn ignition_from_a_url_ends_first_boot() {
    let host = Scratch::coreos();
    host.write(ENCAPSULATED_CONFIG, "{}");
    let (url, _server) = serve_once("200 OK", files([file("/etc/a", "a")]).to_string());
    host.once_from(&url, &[]).ok();
    assert_eq!((host.read("/etc/a").as_str(), host.exists(ENCAPSULATED_CONFIG)), ("a", false));
}

#[test]
fn bad_input_changes_nothing() {
    let host = Scratch::bare();
    let config =
        files([file("/etc/a", ""), with(file("/etc/b", ""), json!({"group": {"name": "none"}}))]);
    host.input("bad.json", config.to_string())
        .once_from("bad.json", &[])
        .exits(1)
        .says("bad.json: /etc/b");
    assert!(host.everything().0.is_empty());
}

#[test]
fn the_go_flags_are_accepted() {
    let host = Scratch::bare();
    host.input("a.json", empty().to_string());
    let flags = "--v=2 -v 2 -v=2 --v 2 --logtostderr --logtostderr=true --alsologtostderr=false --log_file /x --vmodule=a=1 --stderrthreshold 2 \
        --node-name n --kubeconfig= --kubelet-healthz-enabled=false --kubelet-healthz-endpoint e --metrics-url :1 --payload-version=4 \
        --tls-cipher-suites a,b --tls-min-version VersionTLS12 --skip-reboot=true";
    host.once_from("a.json", &Vec::from_iter(flags.split_whitespace())).ok();
    host.once_from("a.json", &["--skip-reboot=maybe"]).exits(2);
    host.once_from("a.json", &["--no-such-flag"]).exits(2);
    let version = run(Command::new(DAEMON).args(["--v=2", "version"]));
    assert!(version.ok().stdout.starts_with(concat!(
        "MachineConfigDaemon v",
        env!("CARGO_PKG_VERSION"),
        "-"
    )));
}
