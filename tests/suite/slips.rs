//! Mistakes that Ignition and the Go programs let through, and that must not reach a host.

use crate::handover::record_as_go;
use crate::inputs::CLEAN;
use crate::support::*;

#[test]
fn a_slip_is_refused_with_its_line_and_what_to_write() {
    let host = Scratch::coreos();
    host.apply(&files([file("/etc/a", "before")]));
    let stamps = host.stamps();
    let user = "    passwd:\n      users:\n        - name: core\n          KEY: [k]\n    storage:";
    let cases = [
        (
            "420",
            "755",
            ":13 (sample): spec.config.storage.files[0].mode: /etc/a: mode 755 is decimal, and means 01363 in octal; write 0755",
        ),
        ("420", "644", "write 0644, or 420 in JSON"),
        ("420", "600", "write 0600"),
        ("420", "400", "write 0400"),
        (
            "mode:",
            "mdoe:",
            ":13 (sample): spec.config.storage.files[0].mdoe: unknown key \"mdoe\"; write \"mode\"",
        ),
        ("mode:", "permissions:", "write \"mode\""),
        ("contents:\n            source", "content:\n            source", "write \"contents\""),
        (
            "contents: |",
            "content: |",
            "units[0].content: unknown key \"content\"; write \"contents\"",
        ),
        (
            "            source",
            "          source",
            "move it to spec.config.storage.files.contents.source",
        ),
        ("      files:", "      file:", "write \"files\""),
        (
            "    storage:",
            "    volumes:",
            "the keys here are ignition, kernelArguments, passwd, storage",
        ),
        ("    storage:", &user.replace("KEY", "sshAuthorizedKey"), "write \"sshAuthorizedKeys\""),
        (
            "    storage:",
            &user.replace("KEY", "ssh_authorized_keys"),
            "write \"sshAuthorizedKeys\"",
        ),
        (
            "    storage:",
            "      storage: {files: [{path: /b}]}\n    storage:",
            "wrong level; move it to spec.config.storage",
        ),
        ("    storage:", "    extensions: [usbguard]\n    storage:", "move it to spec.extensions"),
        (
            "    storage:",
            "    networkd: {units: [{name: a}]}\n    storage:",
            "/etc/systemd/network",
        ),
        ("enabled:", "enable:", "write \"enabled\""),
        ("fips: false", "kernelArgs: [a]", "write \"kernelArguments\""),
        ("fips: false", "passwd: {users: [{name: core}]}", "move it to spec.config.passwd"),
        (
            "fips: false",
            "kernelArguments: ['a=\"b']",
            ":6 (sample): spec.kernelArguments[0]: \"a=\\\"b\" has an open quote",
        ),
        ("fips: false", "kernelArguments: [a, \"b\\nc\"]", "[1]: \"b\\nc\" holds a line break"),
        ("fips: false", "kernelArguments: [\"b\\0\"]", "control character"),
        ("fips: false", "osImageURL: --reboot", "spec.osImageURL: \"--reboot\" is not an image"),
        ("fips: false", "extensions: [--uninstall=x]", "is not an extension"),
        (
            "  name: sample\n",
            "  name: sample\n  spec: {fips: true}\n",
            "metadata.spec: this key is at the wrong level",
        ),
        ("name: sample", "lables: {a: b}", "write \"labels\""),
        (
            "name: sample",
            "labels: {machineconfiguration.openshift.io/rol: master}",
            "write machineconfiguration.openshift.io/role",
        ),
        ("kind: MachineConfig", "kind: Machineconfig", "write MachineConfig"),
    ];
    for (from, to, message) in cases {
        host.input("slip.yaml", CLEAN.replace(from, to));
        host.mcdctl(&["apply", "slip.yaml"]).exits(1).says("slip.yaml:").says(message);
        host.once_from("slip.yaml", &[]).exits(1).says(message);
    }
    assert_eq!(host.stamps(), stamps);
}

#[test]
fn an_unknown_key_that_loses_nothing_gets_a_warning() {
    for (from, to, message) in [
        ("overwrite: true", "filesystem: root", "filesystem: unknown key, ignored"),
        ("overwrite: true", "comment: for the auditors", "comment: unknown key, ignored"),
        ("    storage:", "    networkd: {}\n    storage:", "networkd: unknown key, ignored"),
        ("    storage:", "    osImageURL: ''\n    storage:", "osImageURL: unknown key, ignored"),
        ("spec:", "x-defaults: {mode: 420}\nspec:", "x-defaults: unknown key, ignored"),
        ("enabled", "Enabled", "read as \"enabled\""),
        (
            "    storage:",
            "    kernelArguments: {shouldExist: [a]}\n    storage:",
            "unknown key in Ignition 3.2.0, ignored; it needs 3.3.0",
        ),
        ("WantedBy", "#WantedBy", "has no [Install] section"),
    ] {
        offline(&["validate"], CLEAN.replace(from, to)).ok().says(message);
    }
    offline(&["validate"], keyed(&ssh_key("a")[..40]).to_string()).ok().says("cut short");
}

#[test]
fn a_value_that_the_current_config_has_is_no_reason_to_refuse() {
    let host = Scratch::coreos();
    let mut ignition = files([with(file("/etc/a", "a"), json!({"mode": 400}))]);
    ignition["ignition"]["config"] = json!({"merge": [{"source": "s3://bucket/child"}]});
    record_as_go(&host, &ignition);
    host.write("/etc/a", "a").chmod("/etc/a", 400);
    ignition["storage"]["files"].as_array_mut().unwrap().push(file("/etc/b", "b"));
    host.on(&["apply"], &ignition).ok().says("warning").says("mode 400 is decimal");
    host.once_from("config.json", &[]).ok();
    ignition["storage"]["files"][1]["mode"] = json!(400);
    host.refuses(&ignition, &["error: config.json:1: storage.files[1].mode"]);
}

fn parent_of(key: &str, reference: Value) -> Value {
    let mut parent = files([file("/etc/a", "parent"), file("/etc/b", "parent")]);
    parent["ignition"]["config"] = json!({key: reference});
    parent
}

fn child(config: &Value) -> Value {
    json!({"source": data_url(config.to_string())})
}

#[test]
fn children_merge_over_their_parent_in_order_or_replace_it() {
    let host = Scratch::coreos();
    let first = with(files([file("/etc/b", "first"), file("/etc/c", "first")]), keyed("k"));
    let mut second = empty();
    second["ignition"]["config"] = json!({"merge": [child(&files([file("/etc/c", "nested")]))]});
    let second = json!({"source": data_url(gzip(second.to_string())), "compression": "gzip"});
    host.apply(&parent_of("merge", json!([child(&first), second])));
    let found = ["/etc/a", "/etc/b", "/etc/c", CORE_KEYS].map(|path| host.read(path));
    assert_eq!(found, ["parent", "first", "nested", "k\n"]);

    host.apply(&parent_of("replace", child(&first)));
    assert_eq!((host.exists("/etc/a"), host.read("/etc/c").as_str()), (false, "first"));
}

#[test]
fn a_child_that_cannot_be_had_is_an_error() {
    let host = Scratch::coreos();
    let wrong_hash = json!({"verification": {"hash": format!("sha256-{}", "0".repeat(64))}});
    let deep = (0..10).fold(empty(), |inner, _| parent_of("replace", child(&inner)));
    for (reference, message) in [
        (json!({"source": "s3://bucket/child"}), "s3: sources are not fetched"),
        (json!({"source": "data:,"}), "expected one Ignition or Butane config"),
        (with(child(&empty()), wrong_hash), "do not match the hash"),
        (
            child(&files([json!({"path": "/etc/c", "mode": 755})])),
            "merge[0].source.storage.files[0].mode",
        ),
        (child(&files([file("/etc/a/below", "")])), "once merged: /etc/a/below: lies below"),
        (child(&deep), "deeper than the limit of 10"),
    ] {
        host.refuses(&parent_of("merge", json!([reference])), &[message]);
    }
    let children = (0..=1000).map(|i| child(&files([file(&format!("/etc/{i}"), "")])));
    host.refuses(&parent_of("merge", children.collect()), &["limit of 1000 child configs"]);
}

#[test]
fn limits_hold_for_the_merged_config_and_not_for_the_hosts_own() {
    let host = Scratch::coreos();
    let keys = |range: std::ops::Range<u32>| {
        let keys = Vec::from_iter(range.map(|number| number.to_string()));
        users(json!([{"name": "core", "sshAuthorizedKeys": keys}]))
    };
    host.input("a.json", keys(0..50_001).to_string())
        .input("b.json", keys(50_001..100_002).to_string());
    host.mcdctl(&["apply", "a.json", "b.json"]).exits(1).says("limit of 100000 entries");
    record_as_go(&host, &keys(0..100_002));
    host.apply(&empty());
}
