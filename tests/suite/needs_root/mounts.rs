//! Roots that are made of several mounts, as a CoreOS host is.

use crate::support::crash::{Scenario, settled};
use crate::support::*;

#[test]
#[ignore = "needs root"]
fn an_update_spans_etc_and_var_with_everything_else_read_only() {
    let scenario = Scenario::of_everything();
    let host = scenario.start.copy();
    let _top = Mounted::bound(host.root.clone(), "ro");
    let _writable = ["/etc", "/var"].map(|path| {
        let mounted = Mounted::bound(host.path(path), "rw");
        tool("mount", &[&"-o", &"remount,bind,rw", &mounted.0]);
        mounted
    });
    run(&mut scenario.update(&host)).ok();
    settled(&host).assert_same(&scenario.new, "after the update");

    let config =
        files([file("/etc/fine", ""), file("/usr/bin/tool", ""), file("/usr/lib/os-release", "")]);
    host.refuses(
        &config,
        &[
            "config.json: /usr/bin/tool: cannot write in /usr: Read-only",
            "/usr/lib/os-release: cannot write in /usr/lib",
        ],
    );
    host.refuses(
        &storage(json!({"links": [{"path": "/var/a", "target": "/etc/passwd", "hard": true}]})),
        &["on another mount"],
    );
}

#[test]
#[ignore = "needs root"]
fn mount_points_and_immutable_files_are_refused() {
    let host = Scratch::coreos();
    host.write("/etc/mounted", "").write("/etc/immutable", "");
    let _mounted = Mounted::bound(host.path("/etc/mounted"), "rw");
    tool("chattr", &[&"+i", &host.path("/etc/immutable")]);
    let ran = host.on(&["plan"], &files([file("/etc/mounted", "x"), file("/etc/immutable", "x")]));
    tool("chattr", &[&"-i", &host.path("/etc/immutable")]);
    ran.exits(1).says("/etc/mounted: is a mount point").says("/etc/immutable: is immutable");
}

#[test]
#[ignore = "needs root"]
fn a_full_filesystem_is_named_and_leaves_the_old_config_whole() {
    let host = Scratch::coreos();
    let _small = Mounted::new("tmpfs", "size=64k", "tmpfs", host.path("/var/opt"));
    let config =
        |size| files([file("/etc/a", "x".repeat(size)), file("/opt/big", "x".repeat(size))]);
    host.apply(&config(1));
    let before = settled(&host);
    host.on(&["apply"], &config(1 << 20))
        .exits(1)
        .says("writing /var/opt/big: No space left on device");
    settled(&host).assert_same(&before, "after the failure");
    let status = host.mcdctl(&["status", "--json"]).ok().json();
    assert!(status["lastError"]["message"].as_str().unwrap().contains("/var/opt/big"));
}
