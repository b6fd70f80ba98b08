//! Whatever users do in their homes, updates go on and revocations hold.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

const SSH: &str = "/var/home/core/.ssh";

#[test]
fn a_key_file_has_no_original() {
    let by_storage = files([file(CORE_KEYS, "leaver\n")]);
    for (found, config) in
        [("leaver\n", keyed("leaver")), ("older\n", keyed("leaver")), ("leaver\n", by_storage)]
    {
        let host = Scratch::coreos();
        host.write(CORE_KEYS, found).chmod(CORE_KEYS, 0o600);
        let displaced = host.apply(&config)["displaced"].as_array().unwrap().len();
        assert_eq!(displaced, usize::from(found == "older\n"));
        host.apply(&users(json!([{"name": "core"}])));
        assert!(!host.exists(CORE_KEYS), "{found}");
    }
}

#[test]
fn an_original_that_an_earlier_release_kept_does_not_come_back() {
    let host = Scratch::coreos();
    host.apply(&keyed("leaver"));
    let record =
        |kind: &str| format!("{SHARED}/{kind}/home/core/.ssh/authorized_keys.d/ignition.mcd{kind}");
    host.remove(&record("noorig")).write(&record("orig"), "leaver\n");
    host.mcdctl(&["verify"]).ok();
    host.apply(&empty());
    assert!(!host.exists(CORE_KEYS) && !host.exists(&record("orig")));
}

#[test]
fn what_cannot_be_copied_is_renamed_and_blocks_nothing() {
    let spoilers: [fn(&Scratch); 3] = [
        |host| fs::File::create(host.path(CORE_KEYS)).unwrap().set_len(1 << 40).unwrap(),
        |host| {
            fs::create_dir(host.path(CORE_KEYS)).unwrap();
            fs::write(host.path(CORE_KEYS).join(OsStr::from_bytes(b"\xff")), "hers").unwrap();
        },
        |host| _ = tool("mkfifo", &[&host.path(CORE_KEYS)]),
    ];
    for spoil in spoilers {
        for (before, after) in
            [(keyed("a"), keyed("a")), (keyed("a"), empty()), (empty(), keyed("a"))]
        {
            let host = Scratch::coreos();
            host.apply(&before);
            host.write(CORE_KEYS, "").remove(CORE_KEYS);
            spoil(&host);
            let inode = host.metadata(CORE_KEYS).ino();
            host.on(&["plan", "--diff", "--show-secrets"], &after).ok();
            let report = host.apply(&after);
            let kept_at = report["displaced"][0]["keptAt"].as_str().unwrap();
            assert!(kept_at.starts_with("/var/home/core/"), "{kept_at}");
            assert_eq!(host.metadata(kept_at).ino(), inode);
            assert_eq!(host.exists(CORE_KEYS), after != empty());
        }
    }
}

#[test]
fn keys_follow_a_link_to_her_own_dotfiles() {
    const MOVED: &str = "/var/home/core/ssh/authorized_keys.d/ignition";
    for target in ["ssh", "/home/core/ssh"] {
        let host = Scratch::coreos();
        host.apply(&keyed("a"));
        fs::rename(host.path(SSH), host.path("/var/home/core/ssh")).unwrap();
        host.link(SSH, target).mcdctl(&["verify"]).ok();
        assert_eq!(
            changed_paths(&host.apply(&with(keyed("a"), files([file("/etc/a", "")])))),
            ["/etc/a"]
        );
        host.apply(&keyed("b"));
        assert_eq!(host.read(MOVED), "b\n");
        host.apply(&empty());
        assert_eq!((host.exists(MOVED), host.target(SSH).as_deref()), (false, Some(target)));
    }
}

#[test]
fn any_other_link_is_left_alone_until_her_keys_change() {
    let hers = |contents| files([file("/home/core/.config/a", contents)]);
    for next in [keyed("b"), empty()] {
        let host = Scratch::coreos();
        host.apply(&with(keyed("a"), hers("a")));
        host.write("/srv/ssh/authorized_keys.d/ignition", "a\n");
        host.remove(SSH).link(SSH, "/srv/ssh");
        host.remove("/var/home/core/.config").link("/var/home/core/.config", "/srv");
        let unrelated =
            with(with(keyed("a"), hers("a")), units(json!([{"name": "a.service", "mask": true}])));
        host.on(&["apply"], &unrelated)
            .ok()
            .says("is left alone, as a user has put something else");
        assert_eq!(host.target(SSH).as_deref(), Some("/srv/ssh"));
        host.refuses(&with(keyed("a"), hers("b")), &["a link that a user controls"]);

        host.apply(&next);
        assert_eq!((host.target(SSH), host.exists(CORE_KEYS)), (None, next != empty()));
        assert_eq!(host.read("/srv/ssh/authorized_keys.d/ignition"), "a\n");
    }
}

#[test]
fn a_path_that_is_not_utf_8_is_right_or_refused_by_name() {
    let host = Scratch::coreos();
    let odd = OsStr::from_bytes(b"/var/home/caf\xe9");
    host.write("/etc/passwd", [b"core:x:1000:1000::", odd.as_bytes(), b":/bin/sh\n"].concat());
    host.refuses(&keyed("a"), &["\"/var/home/caf\\xE9", "is not UTF-8"]);

    std::os::unix::fs::symlink(odd, host.path("/etc/link")).unwrap();
    host.refuses(&files([file("/etc/link/a", "")]), &["/etc/link/a: leads to", "is not UTF-8"]);
    host.apply(&storage(
        json!({"links": [{"path": "/etc/link", "target": "/var/home/caf\u{fffd}"}]}),
    ));
    assert_ne!(fs::read_link(host.path("/etc/link")).unwrap(), odd);
    host.apply(&empty());
    assert_eq!(fs::read_link(host.path("/etc/link")).unwrap(), odd);
}

#[test]
fn a_key_is_revoked_wherever_she_has_moved_it_meanwhile() {
    let rename = |host: &Scratch, from, to| fs::rename(host.path(from), host.path(to)).unwrap();
    for config in [keyed("a"), files([file(CORE_KEYS, "a\n")])] {
        // Away, and back after an update.
        let host = Scratch::coreos();
        host.apply(&config);
        rename(&host, SSH, "/var/opt/ssh");
        host.link(SSH, "/var/opt/ssh").on(&["apply"], &config).ok();
        rename(host.remove(SSH), "/var/opt/ssh", SSH);
        host.apply(&empty());
        assert!(!host.exists(CORE_KEYS));

        // Behind a link.
        host.apply(&config);
        rename(&host, SSH, "/var/home/core/ssh");
        host.link(SSH, "ssh").apply(&empty());
        assert!(!host.exists(CORE_KEYS));
    }
    // A copy has taken the place of the link.
    let host = Scratch::coreos();
    let owner = host.write("/var/home/core/ssh/config", "").metadata("/var/home/core").uid();
    std::os::unix::fs::chown(host.path("/var/home/core/ssh"), Some(owner), None).unwrap();
    host.link(SSH, "ssh").apply(&keyed("a"));
    host.remove(SSH).write(CORE_KEYS, "a\n").apply(&empty());
    assert!(!host.exists(CORE_KEYS));
    // Only its mode is still managed.
    host.apply(&keyed("a"));
    host.apply(&files([json!({"path": CORE_KEYS, "mode": 0o600})]));
    assert_eq!(host.read(CORE_KEYS), "");
}

#[test]
fn what_she_puts_at_another_entrys_path_blocks_nothing() {
    const HERS: &str = "/var/home/core/x";
    let host = Scratch::coreos();
    let mode_only = files([json!({"path": HERS, "mode": 0o600})]);
    host.apply(&with(mode_only.clone(), keyed("a")));
    host.remove(HERS)
        .link(HERS, "dotfiles/x")
        .on(&["apply"], &mode_only)
        .ok()
        .says("is left alone");
    assert!(!host.exists(CORE_KEYS));

    host.remove(HERS).apply(&files([file(HERS, "ours")]));
    host.apply(&noted("bad"));
    host.write(&format!("{HERS}/kept"), "hers").mcdctl(&["rollback"]).ok().says("is left alone");
    assert!(!host.exists(NOTE));

    for next in
        [files([file(&format!("{HERS}/y"), "")]), storage(json!({"directories": [{"path": HERS}]}))]
    {
        let host = Scratch::coreos();
        host.apply(&files([file(HERS, "ours")]));
        host.remove(HERS).write(&format!("{HERS}/y"), "hers").apply(&next);
        assert_eq!(host.read("/var/home/core/.x.displaced-1/y"), "hers");
    }
}

#[test]
fn her_large_files_are_never_copied_and_our_large_originals_never_lost() {
    const HERS: &str = "/var/home/core/x";
    let host = Scratch::coreos();
    host.write(HERS, "small").apply(&with(files([file(HERS, "ours")]), keyed("a")));
    let large = "a".repeat(2 << 20);
    host.write(&format!("{SHARED}/orig{HERS}.mcdorig"), &large)
        .write(&format!("{CORE_KEYS}.mcdorig"), &large);
    assert_eq!(host.apply(&with(files([file(HERS, "ours")]), keyed("b")))["displaced"], json!([]));
    host.apply(&empty());
    assert!(host.read(HERS) == large);

    // It stays hidden from others, though its private directory goes.
    let private = json!([{"path": "/var/home/core/app", "mode": 0o700}]);
    host.apply(&storage(
        json!({"directories": private, "files": [file("/var/home/core/app/token", "")]}),
    ));
    host.write("/var/home/core/app/token", &large).apply(&empty());
    assert_eq!(host.mode("/var/home/core/.token.displaced-1"), 0o700);
    assert!(host.read("/var/home/core/.token.displaced-1/token") == large);
}
