//! Entries that give no contents: files with only a mode, and empty drop-ins.

use std::os::unix::fs::MetadataExt;

use crate::handover::record_as_go;
use crate::support::*;

fn with_mode(path: &str, mode: u32) -> Value {
    files([json!({"path": path, "mode": mode})])
}

#[test]
fn the_contents_stay_and_are_no_drift() {
    let host = Scratch::coreos();
    let (accounts, inode) = (host.read("/etc/passwd"), host.metadata("/etc/passwd").ino());
    host.apply(&with_mode("/etc/passwd", 0o444));
    assert_eq!((host.mode("/etc/passwd"), host.metadata("/etc/passwd").ino()), (0o444, inode));

    let accounts = accounts + "new:x:1002:1002::/home/new:/bin/sh\n";
    host.chmod("/etc/passwd", 0o644).write("/etc/passwd", &accounts);
    host.mcdctl(&["verify"]).exits(3).says("mode is 0644, not 0444").omits("contents");
    host.mcdctl(&["repair"]).ok().omits("kept at");
    host.apply(&empty());
    assert_eq!((host.read("/etc/passwd"), host.mode("/etc/passwd")), (accounts, 0o644));
}

#[test]
fn a_missing_file_is_made_empty_and_goes_only_if_it_still_is() {
    let host = Scratch::coreos();
    host.apply(&files([
        json!({"path": "/var/log/a"}),
        json!({"path": "/var/log/b", "mode": 0o600}),
    ]));
    assert_eq!((host.read("/var/log/a"), host.mode("/var/log/b")), (String::new(), 0o600));
    host.write("/var/log/b", "a line").mcdctl(&["verify"]).ok();
    host.apply(&empty());
    assert_eq!((host.exists("/var/log/a"), host.read("/var/log/b").as_str()), (false, "a line"));
    host.link("/etc/link", "passwd").refuses(&with_mode("/etc/link", 0o600), &["has a link here"]);
}

#[test]
fn it_keeps_what_an_earlier_config_or_ignition_wrote() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs").apply(&files([file("/etc/a", "ours")]));
    host.apply(&with_mode("/etc/a", 0o600));
    assert_eq!((host.read("/etc/a").as_str(), host.mode("/etc/a")), ("ours", 0o600));
    host.apply(&empty());
    assert_eq!((host.read("/etc/a").as_str(), host.mode("/etc/a")), ("theirs", 0o644));

    let host = Scratch::coreos();
    host.write("/etc/a", "theirs").write("/usr/etc/a", "default");
    host.on(&["adopt"], &with_mode("/etc/a", 0o644)).ok().omits("differs");
    host.apply(&with_mode("/etc/a", 0o640));
    host.apply(&empty());
    assert_eq!(host.read("/etc/a"), "theirs");
}

#[test]
fn the_shadow_file_can_have_a_mode_and_a_hash() {
    let host = Scratch::coreos();
    let hashed = users(json!([{"name": "core", "passwordHash": "$6$ours"}]));
    host.apply(&with(with_mode("/etc/shadow", 0o640), hashed));
    assert_eq!(
        (host.read("/etc/shadow"), host.mode("/etc/shadow")),
        (SHADOW.replace("before", "ours"), 0o640)
    );
    host.apply(&with_mode("/etc/shadow", 0o640));
    host.apply(&empty());
    assert_eq!((host.read("/etc/shadow").as_str(), host.mode("/etc/shadow")), (SHADOW, 0o600));
}

#[test]
fn an_empty_dropin_is_written_and_costs_a_reboot_only_if_it_hides_another() {
    const DROPIN: &str = "/etc/systemd/system/a.service.d/10-a.conf";
    let config =
        units(json!([{"name": "a.service", "dropins": [{"name": "10-a.conf", "contents": ""}]}]));
    for (has_vendors, level) in [(false, "none"), (true, "reboot")] {
        let host = Scratch::coreos();
        if has_vendors {
            host.write(&DROPIN.replace("/etc", "/usr/lib"), "[Service]\nNice=1\n");
        }
        record_as_go(&host, &config);
        host.mcdctl(&["verify"]).ok();
        assert_eq!(host.apply(&config)["disruption"]["level"], level);
        assert_eq!(host.read(DROPIN), "");
        host.remove(DROPIN).mcdctl(&["verify"]).exits(if has_vendors { 3 } else { 0 });
        host.mcdctl(&["repair"]).ok();
        assert_eq!(host.apply(&empty())["displaced"], json!([]));
        assert!(!host.exists(DROPIN));
    }
}

#[test]
fn an_empty_dropin_also_hides_one_that_the_config_has_written() {
    for (directory, level) in [
        ("service.d", "reboot"),
        ("a-.service.d", "reboot"),
        ("a-b@.service.d", "reboot"),
        ("other.service.d", "none"),
    ] {
        let host = Scratch::coreos();
        let path = format!("/etc/systemd/system/{directory}/10-a.conf");
        let mut config = files([file(&path, "[Service]\nNice=1\n")]);
        host.apply(&config);
        let dropins = json!([{"name": "10-a.conf", "contents": ""}]);
        config["systemd"] = json!({"units": [{"name": "a-b@c.service", "dropins": dropins}]});
        assert_eq!(host.apply(&config)["disruption"]["level"], level, "{directory}");
    }
}

#[test]
fn a_rollback_to_it_takes_back_the_contents_that_the_update_gave() {
    let host = Scratch::coreos();
    host.write("/etc/a", "good").apply(&with_mode("/etc/a", 0o644));
    host.apply(&files([with(file("/etc/a", "secret"), json!({"mode": 0o600}))]));
    host.mcdctl(&["rollback"]).ok();
    assert_eq!((host.read("/etc/a").as_str(), host.mode("/etc/a")), ("good", 0o644));
}
