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

/// An XFS filesystem of its own at `/var/opt`.
fn mount_xfs(host: &Scratch) -> Mounted {
    let image = host.directory.path().join("xfs");
    std::fs::File::create(&image).unwrap().set_len(320 << 20).unwrap();
    tool("mkfs.xfs", &[&"-q", &image]);
    Mounted::new("xfs", "loop", image, host.path("/var/opt"))
}

#[test]
#[ignore = "needs root"]
fn a_project_directory_and_an_immutable_top_are_written_below() {
    let host = Scratch::coreos();
    let top = mount_xfs(&host);
    host.write("/var/opt/quota/older", "theirs").write("/var/opt/plain/a", "theirs");
    tool("xfs_io", &[&"-c", &"chproj 7", &"-c", &"chattr +P", &host.path("/var/opt/quota")]);
    host.write("/var/opt/quota/a", "theirs");
    tool("chattr", &[&"+i", &top.0]);
    let original = host.tree();
    let paths = [
        "/opt/quota/a",
        "/opt/quota/older",
        "/opt/quota/new/a",
        "/opt/plain/a",
        "/opt/plain/new/a",
    ];
    for contents in ["1", "2"] {
        host.apply(&files(paths.map(|path| file(path, contents))));
    }
    assert!(
        tool("xfs_io", &[&"-c", &"lsproj", &host.path("/var/opt/quota/new/a")]).contains("= 7")
    );
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
#[ignore = "needs root"]
fn a_file_gets_the_acl_of_its_own_directory_and_more_is_drift() {
    let host = Scratch::coreos();
    let top = mount_xfs(&host);
    host.write("/var/opt/app/old", "").write("/var/opt/shared/old", "");
    tool("setfacl", &[&"-dm", &"u:1001:r", &top.0]);
    tool("setfacl", &[&"-dm", &"u:1002:r", &host.path("/var/opt/shared")]);
    let paths = [
        "/var/opt/app/secret",
        "/var/opt/app/new/secret",
        "/var/opt/shared/a",
        "/var/opt/shared/new/a",
    ];
    host.apply(&files(paths.map(|path| with(file(path, ""), json!({"mode": 0o640})))));
    let readers = |path| {
        let acl = tool("getfacl", &[&"-cnp", &host.path(path)]);
        Vec::from_iter(["1001", "1002"].into_iter().filter(|id| acl.contains(id)))
    };
    assert_eq!(paths.map(readers), [vec![], vec![], vec!["1002"], vec!["1002"]]);

    tool("setfacl", &[&"-m", &"u:1001:r", &host.path(paths[2])]);
    tool("setcap", &[&"cap_net_raw+p", &host.path(paths[0])]);
    host.mcdctl(&["verify"]).exits(3).says("2 paths").says("extended attributes differ");
    host.mcdctl(&["repair"]).ok();
    host.mcdctl(&["verify"]).ok();
    assert_eq!(readers(paths[2]), ["1002"]);
}
