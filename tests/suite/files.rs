//! Files, directories and links.

use std::os::unix::fs::MetadataExt;

use sha2::{Digest, Sha512};

use crate::support::*;

#[test]
fn all_twelve_mode_bits_are_applied_whatever_the_umask() {
    let host = Scratch::coreos();
    let modes = [0o400, 0o666, 0o1777, 0o4755, 0o2750, 0o7777];
    let entries =
        modes.map(|mode| with(file(&format!("/etc/new/{mode:o}"), "x"), json!({"mode": mode})));
    let config = storage(
        json!({"files": entries, "directories": [{"path": "/etc/sticky", "mode": 0o1777}]}),
    );
    host.input("config.json", config.to_string());
    let mut shell = std::process::Command::new("sh");
    shell.current_dir(host.directory.path()).args([
        "-c",
        "umask 077; exec \"$0\" apply --root root config.json",
        MCDCTL,
    ]);
    run(&mut shell).ok();
    assert_eq!(modes.map(|mode| host.mode(&format!("/etc/new/{mode:o}"))), modes);
    assert_eq!([host.mode("/etc/sticky"), host.mode("/etc/new")], [0o1777, 0o755]);
    host.mcdctl(&["verify"]).ok();
}

#[test]
fn the_same_bytes_in_another_encoding_are_no_change() {
    let host = Scratch::coreos();
    let hash = format!("sha512-{:x}", Sha512::digest("a b\n"));
    let two_members = [gzip("a "), gzip("b\n")].concat();
    host.apply(&files([json!({"path": "/etc/a", "contents": {"source": data_url(two_members), "compression": "gzip", "verification": {"hash": hash}}})]));
    assert_eq!((host.read("/etc/a").as_str(), host.mode("/etc/a")), ("a b\n", 0o644));

    let stamp = host.stamps()["/etc/a"];
    let old_spec = json!({"ignition": {"version": "2.2.0"}, "storage": {"files": [{"filesystem": "root", "path": "/etc/a", "mode": 420, "contents": {"source": "data:,a%20b%0A"}}]}});
    for config in [files([file("/etc/a", "a b\n")]), old_spec] {
        let report = host.apply(&config);
        assert_eq!(
            (changed_paths(&report).len(), &report["disruption"]["level"]),
            (0, &json!("none"))
        );
        assert_eq!(host.stamps()["/etc/a"], stamp);
    }
}

#[test]
fn applying_again_writes_nothing() {
    let scenario = crash::Scenario::of_everything();
    let host = &scenario.start;
    run(&mut scenario.update(host)).ok();
    let before = host.stamps();
    run(&mut scenario.update(host)).ok().says("Needs: nothing");
    assert_eq!(host.stamps(), before);
}

#[test]
fn links_among_the_parents_are_followed_inside_the_root() {
    let host = Scratch::coreos();
    let outside = host.directory.path().join("outside");
    std::fs::create_dir(&outside).unwrap();
    host.link("/etc/absolute", outside.to_str().unwrap()).link("/etc/climbing", "../../outside");
    host.apply(&files([
        file("/opt/a", "1"),
        file("/usr/local/bin/b", "2"),
        file("/etc/absolute/c", "3"),
        file("/etc/climbing/d", "4"),
    ]));
    let found =
        ["/var/opt/a", "/var/usrlocal/bin/b", &format!("{}/c", outside.display()), "/outside/d"]
            .map(|path| host.read(path));
    assert_eq!(found, ["1", "2", "3", "4"]);
    assert_eq!(outside.read_dir().unwrap().count(), 0);
}

#[test]
fn a_link_at_the_path_itself_is_replaced() {
    let host = Scratch::coreos();
    host.write("/etc/real", "theirs").link("/etc/a", "real");
    host.apply(&files([file("/etc/a", "ours")]));
    assert_eq!((host.target("/etc/a"), host.read("/etc/real")), (None, "theirs".into()));
}

#[test]
fn a_hard_link_follows_its_target_through_changes() {
    let host = Scratch::coreos();
    for contents in ["one", "two"] {
        host.apply(&with_hard_link(contents));
        assert_eq!(
            (host.read("/etc/a").as_str(), host.metadata("/etc/a").ino()),
            (contents, host.metadata("/etc/z").ino())
        );
    }
    host.remove("/etc/a").write("/etc/a", "two");
    host.mcdctl(&["verify"]).exits(3).says("/etc/a: type is file, not hard link");
}

fn with_hard_link(contents: &str) -> Value {
    let link = json!({"path": "/etc/a", "target": "/etc/z", "hard": true});
    storage(json!({"files": [file("/etc/z", contents)], "links": [link]}))
}

#[test]
fn a_hard_link_that_becomes_a_file_stops_sharing_with_its_target() {
    let modes = json!({"path": "/etc/a", "mode": 0o600});
    for (entry, mode) in [(file("/etc/a", "same"), 0o644), (modes, 0o600)] {
        let host = Scratch::coreos();
        host.apply(&with_hard_link("same"));
        let report = host.apply(&files([entry, file("/etc/z", "same")]));
        assert_eq!(report["changes"].as_array().unwrap().len(), 1, "{report}");
        assert_eq!(report["displaced"], json!([]));
        assert_ne!(host.metadata("/etc/a").ino(), host.metadata("/etc/z").ino());
        assert_eq!((host.mode("/etc/a"), host.mode("/etc/z")), (mode, 0o644));
        assert_eq!(host.read("/etc/a"), "same");
        host.mcdctl(&["verify"]).ok();
        host.mcdctl(&["rollback"]).ok();
        assert_eq!(host.metadata("/etc/a").ino(), host.metadata("/etc/z").ino());
    }
}

#[test]
fn two_names_of_one_of_the_hosts_files_can_get_different_modes() {
    for modes in [[0o600, 0o644], [0o600, 0o640]] {
        let host = Scratch::coreos();
        host.write("/etc/a", "the host's").chmod("/etc/a", 0o644);
        std::fs::hard_link(host.path("/etc/a"), host.path("/etc/b")).unwrap();
        let paths = ["/etc/a", "/etc/b"];
        host.apply(&files([0, 1].map(|i| json!({"path": paths[i], "mode": modes[i]}))));
        assert_eq!(paths.map(|path| host.mode(path)), modes);
        assert_eq!(paths.map(|path| host.read(path)), ["the host's"; 2]);
        host.mcdctl(&["verify"]).ok();
    }
}

#[test]
fn a_diff_shows_the_target_of_a_hard_link_and_not_the_link() {
    let host = Scratch::coreos();
    host.apply(&with_hard_link("one\n"));
    let report = host.on(&["plan", "--diff", "--json"], &with_hard_link("two\n")).ok().json();
    let paths = report["diffs"].as_array().unwrap().iter().map(|diff| &diff["path"]);
    assert_eq!(Vec::from_iter(paths), ["/etc/z"]);
}

#[test]
fn a_path_can_change_its_type() {
    let host = Scratch::coreos();
    let original = host.tree();
    let forms = [
        files([file("/etc/x", "")]),
        files([file("/etc/x/y/z", "")]),
        storage(json!({"links": [{"path": "/etc/x", "target": "."}]})),
    ];
    for (from, to) in [(0, 1), (1, 0), (1, 2), (2, 1), (0, 2), (2, 0)] {
        host.apply(&forms[from]);
        host.apply(&forms[to]);
        let metadata = host.metadata("/etc/x");
        assert!([metadata.is_file(), metadata.is_dir(), metadata.is_symlink()][to]);
    }
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn a_directory_that_we_made_goes_only_when_it_is_empty() {
    let host = Scratch::coreos();
    host.apply(&storage(
        json!({"files": [file("/etc/a/b/ours", "")], "directories": [{"path": "/etc/declared"}]}),
    ));
    host.write("/etc/a/theirs", "").write("/etc/declared/theirs", "");
    host.apply(&empty());
    assert_eq!(
        ["/etc/a/b", "/etc/a/theirs", "/etc/declared/theirs"].map(|path| host.exists(path)),
        [false, true, true]
    );
    host.remove("/etc/a/theirs");
    host.apply(&empty());
    assert!(!host.exists("/etc/a"));
}

#[test]
fn an_existing_directory_keeps_what_the_config_does_not_set_and_gets_the_rest_back() {
    let host = Scratch::coreos();
    host.write("/etc/d/theirs", "").chmod("/etc/d", 0o750);
    for (entry, mode) in [
        (json!([{"path": "/etc/d"}]), 0o750),
        (json!([{"path": "/etc/d", "mode": 0o700}]), 0o700),
        (json!([]), 0o750),
    ] {
        host.apply(&storage(json!({"directories": entry})));
        assert_eq!(host.mode("/etc/d"), mode);
    }
}

#[test]
fn awkward_names_work_and_are_escaped() {
    let host = Scratch::coreos();
    let original = host.tree();
    let names = [
        "/etc/a b",
        "/etc/-rf",
        "/etc/new\nline",
        "/etc/\u{1b}[31m",
        "/etc/ü",
        &format!("/etc/{}", "n".repeat(255)),
    ]
    .map(String::from);
    host.on(&["apply"], &files(names.iter().map(|name| file(name, "x"))))
        .ok()
        .says("/etc/new\\nline")
        .omits("\u{1b}");
    assert!(names.iter().all(|name| host.read(name) == "x"));
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn state_is_private() {
    let host = Scratch::coreos();
    host.write("/etc/a", "theirs").write(&format!("{SHARED}/orig/left-by-go"), "");
    host.apply(&files([file("/etc/a", "ours")]));
    let modes = [CURRENT_CONFIG, &format!("{SHARED}/orig"), STATE, &format!("{STATE}/ledger.json")]
        .map(|path| host.mode(path));
    assert_eq!(modes, [0o600, 0o700, 0o700, 0o600]);
}

#[test]
fn a_mode_that_the_config_does_not_set_stays_the_hosts() {
    let host = Scratch::coreos();
    let declared = |path| storage(json!({"directories": [{"path": path}]}));
    host.write("/srv/theirs", "").apply(&declared("/srv"));
    host.chmod("/srv", 0o700).mcdctl(&["verify"]).ok();
    host.apply(&files([file("/etc/parent/ours", "")]));
    host.write("/etc/parent/theirs", "").chmod("/etc/parent", 0o700);
    host.apply(&declared("/etc/parent"));
    assert_eq!(["/srv", "/etc/parent"].map(|path| host.mode(path)), [0o700; 2]);
}

#[test]
fn a_hard_link_to_a_link_and_the_longest_name_are_applied() {
    let host = Scratch::coreos();
    let longest = format!("/etc/{}", "n".repeat(255));
    let original = host.write(&longest, "theirs").tree();
    let links = json!([{"path": "/etc/soft", "target": "passwd"}, {"path": "/etc/hard", "target": "/etc/soft", "hard": true}]);
    host.apply(&storage(json!({"files": [file(&longest, "ours")], "links": links})));
    assert_eq!(
        (host.read(&longest).as_str(), host.target("/etc/hard").as_deref()),
        ("ours", Some("passwd"))
    );
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}
