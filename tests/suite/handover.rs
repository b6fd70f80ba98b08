//! Hosts whose current config came from Ignition, the Go daemon or another deployment.

use crate::support::*;

/// Writes `currentconfig` as the Go daemon does: with no kind, and null for an unset list.
pub fn record_as_go(host: &Scratch, config: &Value) {
    let spec = json!({"config": config, "kernelArguments": null, "extensions": null, "osImageURL": "", "kernelType": "", "fips": false});
    host.write(
        CURRENT_CONFIG,
        json!({"metadata": {"name": "rendered-old", "creationTimestamp": null}, "spec": spec})
            .to_string(),
    );
}

#[test]
fn what_ignition_wrote_gives_way_to_the_os_default_or_to_nothing() {
    let config = files([file("/etc/defaulted", "ignition"), file("/etc/added", "ignition")]);
    for record in [CURRENT_CONFIG, SERVED_CONFIG] {
        let host = Scratch::coreos();
        host.write("/etc/defaulted", "ignition")
            .write("/usr/etc/defaulted", "os")
            .write("/etc/added", "ignition");
        host.write(record, machine_config("served", json!({"config": config})).to_string());
        host.mcdctl(&["verify"]).ok().says("matches served");
        host.apply(&files([file("/etc/defaulted", "b"), file("/etc/added", "b")]));
        host.apply(&empty());
        assert_eq!(
            (host.read("/etc/defaulted").as_str(), host.exists("/etc/added")),
            ("os", false)
        );
    }
}

#[test]
fn the_go_daemons_records_are_honoured() {
    let host = Scratch::coreos();
    let config = files([file("/etc/backed-up", "go"), file("/usr/local/marked", "go")]);
    record_as_go(&host, &config);
    host.write("/etc/backed-up", "go")
        .write(&format!("{SHARED}/orig/etc/backed-up.mcdorig"), "theirs");
    host.write("/var/usrlocal/marked", "go")
        .write(&format!("{SHARED}/noorig/usr/local/marked.mcdnoorig"), "");
    let before = host.tree();
    assert_eq!(host.apply(&config)["disruption"]["level"], "none");
    host.tree().assert_same(&before, "after taking over");
    host.apply(&empty());
    assert_eq!(
        (host.read("/etc/backed-up").as_str(), host.exists("/var/usrlocal/marked")),
        ("theirs", false)
    );
}

#[test]
fn a_stale_marker_does_not_cost_the_administrator_a_file() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs").write(&format!("{SHARED}/noorig/etc/a.mcdnoorig"), "");
    host.apply(&files([file("/etc/a", "ours")]));
    host.apply(&empty());
    assert_eq!(host.read("/etc/a"), "theirs");
}

#[test]
fn inherited_units_return_to_their_presets() {
    let host = Scratch::coreos();
    let config = units(json!([
        {"name": "own.service", "enabled": true, "contents": SERVICE},
        {"name": "vendor.service", "enabled": true},
        {"name": "preset-off.service", "enabled": false},
        {"name": "masked.service", "mask": true},
    ]));
    record_as_go(&host, &config);
    host.write("/usr/lib/systemd/system/vendor.service", SERVICE)
        .write("/usr/lib/systemd/system/preset-off.service", SERVICE);
    host.write("/etc/systemd/system/own.service", SERVICE)
        .link("/etc/systemd/system/masked.service", "/dev/null");
    host.link(&format!("{WANTS}/own.service"), "/etc/systemd/system/own.service");
    host.link(&format!("{WANTS}/vendor.service"), "/usr/lib/systemd/system/vendor.service");
    host.mcdctl(&["verify"]).ok();

    let direct = host.copy();
    assert_eq!(changed_paths(&host.apply(&config)), [""; 0]);
    for host in [host, direct] {
        host.apply(&empty());
        let left: Vec<_> = host
            .tree()
            .0
            .into_keys()
            .filter(|path| path.starts_with("/etc/systemd/system/"))
            .collect();
        assert_eq!(left, [WANTS.into(), format!("{WANTS}/preset-off.service")]);
    }
}

#[test]
fn an_inherited_login_is_revoked_and_locked() {
    let host = Scratch::coreos();
    record_as_go(
        &host,
        &users(json!([{"name": "core", "sshAuthorizedKeys": ["k"], "passwordHash": "$6$before"}])),
    );
    // Written while the host ran version 8.
    host.write("/var/home/core/.ssh/authorized_keys", "k\n");
    host.apply(&empty());
    assert!(!host.exists("/var/home/core/.ssh/authorized_keys"));
    assert_eq!(host.read("/etc/shadow"), SHADOW.replace("$6$before", "*"));
}

#[test]
fn a_file_that_the_go_daemon_gave_back_is_not_ours_any_more() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs");
    host.apply(&files([file("/etc/a", "ours")]));
    record_as_go(&host, &empty());
    host.write("/etc/a", "theirs").remove(&format!("{SHARED}/orig"));
    host.apply(&empty());
    assert_eq!(host.read("/etc/a"), "theirs");
}

#[test]
fn after_booting_an_older_deployment_the_disk_is_trusted() {
    let host = Scratch::coreos();
    host.write("/etc/theirs", "theirs").write("/var/opt/theirs", "theirs");
    let first = files([file("/etc/first", "1")]);
    host.apply(&first);
    let older = host.copy();
    host.apply(&files(
        ["/etc/first", "/etc/theirs", "/opt/added", "/opt/edited", "/opt/theirs"]
            .map(|path| file(path, "2")),
    ));
    host.write("/var/opt/edited", "by hand").remove("/etc");
    std::fs::rename(older.path("/etc"), host.path("/etc")).unwrap();

    host.mcdctl(&["verify"]).exits(3).says("/opt/added: unwanted").omits("/etc/");
    host.on(&["apply"], &first).ok().says("/var/opt/theirs: was managed under another deployment");
    let found = ["/etc/first", "/etc/theirs", "/var/opt/edited", "/var/opt/theirs"]
        .map(|path| host.read(path));
    assert_eq!(
        (found, host.exists("/var/opt/added")),
        (["1", "theirs", "by hand", "2"].map(String::from), false)
    );
}

#[test]
fn a_damaged_currentconfig_can_be_removed_without_losing_track() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs");
    let original = host.tree();
    host.apply(&files([file("/etc/a", "ours"), file("/etc/b", "ours")]));
    host.write(CURRENT_CONFIG, "{\"spec\": ");
    host.refuses(&empty(), &[CURRENT_CONFIG, "remove the file and apply again"]);
    host.remove(CURRENT_CONFIG);
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn a_config_that_we_would_refuse_can_still_be_replaced() {
    let host = Scratch::coreos();
    let unchecked = json!({"path": "/etc/a", "contents": {"source": "data:,a b", "verification": {"hash": "sha512-0"}}});
    record_as_go(
        &host,
        &files([unchecked, file("/run/machine-config-daemon-force", ""), file("/../b", "")]),
    );
    host.write("/etc/a", "a b");
    host.apply(&files([file("/etc/a", "fixed")]));
    assert_eq!(host.read("/etc/a"), "fixed");
}
