//! What stood at a path comes back when the config lets go.

use rustix::fs::{XattrFlags, lsetxattr};

use crate::support::*;

const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

#[test]
fn bytes_links_modes_times_and_xattrs_come_back() {
    let host = Scratch::coreos();
    host.write("/etc/file", "theirs").chmod("/etc/file", 0o4750).link("/etc/link", "/nowhere");
    host.write("/etc/default", "os").write("/usr/etc/default", "os");
    lsetxattr(host.path("/etc/file"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    let (original, modified) = (host.tree(), host.metadata("/etc/file").modified().unwrap());
    // The last version differs from the original in its extended attributes alone.
    for contents in ["a", "b", "theirs"] {
        let paths = ["/etc/file", "/etc/link", "/etc/default", "/etc/new/file"];
        host.apply(&files(paths.map(|path| with(file(path, contents), json!({"mode": 0o4750})))));
    }
    host.on(&["apply"], &empty()).ok().says("restore /etc/link").says("remove  /etc/new/file");
    host.tree().assert_same(&original, "after letting go");
    assert_eq!(host.metadata("/etc/file").modified().unwrap(), modified);
    assert_eq!(host.path(SHARED).read_dir().unwrap().count(), 1, "only currentconfig is left");
}

#[test]
fn an_original_that_was_the_os_default_gives_way_to_todays() {
    let host = Scratch::coreos();
    let paths =
        ["changed", "dropped", "added", "edited", "marked"].map(|name| format!("/etc/{name}"));
    for path in paths.iter().filter(|path| *path != "/etc/added") {
        host.write(path, "first").write(&format!("/usr{path}"), "first");
    }
    host.write("/etc/edited", "theirs");
    lsetxattr(host.path("/etc/marked"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    host.apply(&files(paths.iter().map(|path| file(path, "ours"))));

    for path in &paths {
        host.write(&format!("/usr{path}"), "second");
    }
    host.remove("/usr/etc/dropped").mcdctl(&["verify"]).ok();
    host.apply(&empty());
    let left = paths.map(|path| if host.exists(&path) { host.read(&path) } else { "gone".into() });
    assert_eq!(left, ["second", "gone", "second", "theirs", "first"]);
}

#[test]
fn records_are_in_the_go_format_and_out_of_scanned_directories() {
    let host = Scratch::coreos();
    host.write("/etc/kubernetes/manifests/pod.yaml", "theirs");
    host.apply(&files([
        file("/etc/kubernetes/manifests/pod.yaml", "ours"),
        file("/usr/local/bin/new", "ours"),
    ]));
    assert_eq!(
        host.read(&format!("{SHARED}/orig/etc/kubernetes/manifests/pod.yaml.mcdorig")),
        "theirs"
    );
    assert_eq!(host.read(&format!("{SHARED}/noorig/usr/local/bin/new.mcdnoorig")), "");
    assert_eq!(host.path("/etc/kubernetes/manifests").read_dir().unwrap().count(), 1);
}

#[test]
fn an_update_leaves_a_marker_for_each_file_with_no_original_and_no_other() {
    let host = Scratch::coreos();
    let marker = |name: &str| format!("{SHARED}/noorig/etc/{name}.mcdnoorig");
    let apply = |names: &[&str], text| {
        host.apply(&files(names.iter().map(|name| file(&format!("/etc/{name}"), text))))
    };
    apply(&["kept", "lost", "link", "in-the-way", "gone/file"], "old");
    let written = host.metadata(&marker("kept")).modified().unwrap();
    host.remove(&marker("lost")).remove(&marker("link")).link(&marker("link"), "/nowhere");

    // The last one's marker needs a directory where an old marker is.
    let names = ["kept", "lost", "link", "in-the-way.mcdnoorig/file"];
    apply(&names, "new");
    assert!(names.iter().all(|name| host.metadata(&marker(name)).is_file()));
    assert_eq!(host.metadata(&marker("kept")).modified().unwrap(), written);
    assert_eq!(host.path(&format!("{SHARED}/noorig/etc")).read_dir().unwrap().count(), names.len());
}

#[test]
fn an_original_survives_a_new_spelling_of_its_path() {
    let host = Scratch::coreos();
    host.write("/var/usrlocal/a", "theirs");
    host.apply(&files([file("/usr/local/a", "ours")]));
    assert_eq!(changed_paths(&host.apply(&files([file("/var/usrlocal/a", "ours")]))), [""; 0]);
    host.apply(&empty());
    assert_eq!(host.read("/var/usrlocal/a"), "theirs");
}

#[test]
fn an_old_backup_beside_a_file_is_taken_in() {
    let host = Scratch::coreos();
    host.write("/etc/a", "written long ago").write("/etc/a.mcdorig", "first");
    host.apply(&files([file("/etc/a", "ours")]));
    assert!(!host.exists("/etc/a.mcdorig"));
    assert_eq!(host.read(&format!("{STATE}/displaced/1/etc/a")), "written long ago");
    host.apply(&empty());
    assert_eq!(host.read("/etc/a"), "first");
}

#[test]
fn a_managed_file_is_not_mistaken_for_a_backup() {
    let host = Scratch::coreos();
    let original = host.tree();
    host.apply(&files([file("/etc/a.mcdorig", "ours"), file("/etc/a", "ours")]));
    assert_eq!(host.read("/etc/a.mcdorig"), "ours");
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn an_old_pull_secret_is_never_kept() {
    let host = Scratch::coreos();
    host.write(PULL_SECRET, "dummy-secret");
    host.apply(&files([file(PULL_SECRET, "real")]));
    assert!(host.everything().0.values().all(|item| !item.body.contains("dummy-secret")));
    host.apply(&empty());
    assert!(!host.exists(PULL_SECRET));
}

#[test]
fn a_hand_edit_is_kept_when_an_update_replaces_or_removes_it() {
    let host = Scratch::coreos();
    host.apply(&files(
        ["/etc/changed", "/etc/removed", "/etc/untouched"].map(|path| file(path, "one")),
    ));
    host.write("/etc/changed", "edit 1").write("/etc/removed", "edit 2");
    let report = host.apply(&files([file("/etc/changed", "two"), file("/etc/untouched", "two")]));
    let kept = report["displaced"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| host.read(item["keptAt"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(kept), ["edit 1", "edit 2"]);
}

#[test]
fn an_original_with_no_way_back_is_kept_aside() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs");
    host.apply(&files([file("/etc/a", "ours")]));
    host.remove("/etc/a").write("/etc/a/newer", "also theirs");
    host.apply(&empty());
    assert_eq!(
        [host.read("/etc/a/newer"), host.read(&format!("{STATE}/displaced/1/etc/a"))],
        ["also theirs", "theirs"]
    );
}

#[test]
fn an_original_comes_back_after_its_directory_has_moved() {
    let host = Scratch::coreos();
    host.write("/etc/app/a", "theirs")
        .apply(&files([file("/etc/app/a", ""), file("/etc/app/new/b", "")]));
    std::fs::rename(host.path("/etc/app"), host.path("/var/app")).unwrap();
    host.link("/etc/app", "../var/app").apply(&empty());
    assert_eq!((host.read("/var/app/a").as_str(), host.exists("/var/app/new")), ("theirs", false));
}

#[test]
fn a_file_that_an_older_backup_outranks_is_kept_even_if_it_is_adopted_unchanged() {
    let host = Scratch::coreos();
    host.write("/etc/x", "mine")
        .write("/etc/x.mcdorig", "old")
        .apply(&files([file("/etc/x", "mine")]));
    host.apply(&empty());
    assert_eq!(
        [host.read("/etc/x"), host.read(&format!("{STATE}/displaced/1/etc/x"))],
        ["old", "mine"]
    );
}
