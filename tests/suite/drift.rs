//! `verify`, `repair` and `status`.

use crate::support::*;

fn managed_host() -> (Scratch, Value) {
    let host = Scratch::coreos();
    host.write("/usr/lib/systemd/system/off.service", SERVICE);
    let config = ignition(json!({
        "storage": {
            "files": (["/etc/edited", "/etc/chmodded", "/etc/sub/deleted", "/etc/retyped"].map(|path| file(path, "ours\n"))),
            "links": [{"path": "/etc/link", "target": "a"}],
        },
        "systemd": {"units": [{"name": "on.service", "enabled": true, "contents": SERVICE}, {"name": "off.service", "enabled": false}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["k"], "passwordHash": "$6$ours"}]},
    }));
    host.apply(&config);
    (host, config)
}

fn tamper(host: &Scratch) {
    host.write("/etc/edited", "edit\n").chmod("/etc/chmodded", 0o4755).remove("/etc/sub");
    host.remove("/etc/retyped")
        .write("/etc/retyped/inside", "precious")
        .remove("/etc/link")
        .link("/etc/link", "b");
    host.remove(&format!("{WANTS}/on.service"))
        .link(&format!("{WANTS}/off.service"), "/usr/lib/systemd/system/off.service");
    host.write(CORE_KEYS, "intruder\n").write("/etc/shadow", SHADOW);
}

#[test]
fn verify_lists_all_drift_and_writes_nothing() {
    let (host, _) = managed_host();
    tamper(&host);
    let before = host.stamps();
    let ran = host.mcdctl(&["verify", "--diff"]);
    for finding in [
        "/etc/edited: contents differ",
        "/etc/chmodded: mode is 04755, not 0644",
        "/etc/sub/deleted: missing",
        "/etc/retyped: type is directory, not file",
        "/etc/link: target is b, not a",
        "on.service: missing, so the enablement",
        "off.service: unwanted, so the enablement",
        "authorized_keys.d/ignition: contents differ",
        "the password hash of core differs",
        "-edit\n+ours\n",
    ] {
        ran.exits(3).says(finding);
    }
    ran.omits("intruder").omits("$6$");
    let report = host.mcdctl(&["verify", "--json"]).exits(3).json();
    assert_eq!(
        (&report["drifted"], &report["changes"][0]["source"]["input"]),
        (&json!(true), &json!("config.json"))
    );
    assert_eq!(
        host.mcdctl(&["status", "--json"]).ok().json()["drift"]["changes"],
        report["changes"]
    );
    assert_eq!(host.stamps(), before);
}

#[test]
fn repair_puts_it_right_and_keeps_what_it_displaces() {
    let (host, _) = managed_host();
    let applied = host.everything().without(&[STATE]);
    tamper(&host);
    let untouched = host.stamps()["/etc/systemd/system/on.service"];
    host.mcdctl(&["repair"])
        .ok()
        .says(&format!("/etc/edited is kept at {STATE}/displaced/1/etc/edited"));
    host.everything().without(&[STATE]).assert_same(&applied, "after the repair");
    assert_eq!(host.stamps()["/etc/systemd/system/on.service"], untouched);

    host.write("/etc/edited", "again\n").mcdctl(&["repair"]).ok();
    let kept = ["1/etc/edited", "1/etc/retyped/inside", &format!("1{CORE_KEYS}"), "2/etc/edited"]
        .map(|path| host.read(&format!("{STATE}/displaced/{path}")));
    assert_eq!(kept, ["edit\n", "precious", "intruder\n", "again\n"]);
}

#[test]
fn reapplying_compares_with_the_disk_but_never_empties_a_directory() {
    let (host, config) = managed_host();
    host.write("/etc/systemd/system/on.service", "edited");
    assert_eq!(changed_paths(&host.apply(&config)), ["/etc/systemd/system/on.service"]);
    host.remove("/etc/retyped").write("/etc/retyped/inside", "");
    host.refuses(&config, &["/etc/retyped", "run `mcdctl repair`"]);
}

#[test]
fn an_entry_that_cannot_be_reached_is_drift_too() {
    let (host, _) = managed_host();
    host.remove("/etc/sub").write("/etc/sub", "");
    host.mcdctl(&["verify"]).exits(3).says("/etc/sub/deleted: /etc/sub is a file, not a directory");
}

#[test]
fn an_unmanaged_root_is_reported_and_left_empty() {
    let host = Scratch::bare();
    host.mcdctl(&["verify"]).ok().says("No config has been applied");
    host.mcdctl(&["recover"]).ok().says("nothing to recover");
    host.mcdctl(&["repair"]).exits(1).says("nothing to repair");
    let expected = json!({"config": null, "rebootDue": false, "rebootBecause": [], "drift": {"changes": [], "problems": []}, "unfinishedUpdate": null, "lastError": null, "probation": null, "rejected": null, "hold": null, "displaced": 0, "cluster": null});
    assert_eq!(host.mcdctl(&["status", "--json"]).ok().json(), expected);
    assert!(host.everything().0.is_empty());
}
