//! Owners, with privilege and without.

use std::os::unix::fs::{MetadataExt, chown, lchown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

fn owner(host: &Scratch, path: &str) -> (u32, u32) {
    (host.metadata(path).uid(), host.metadata(path).gid())
}

#[test]
#[ignore = "needs root"]
fn owners_are_set_by_id_or_name_checked_and_given_back() {
    let host = Scratch::coreos();
    host.write("/etc/named", "theirs");
    chown(host.path("/etc/named"), Some(7), Some(8)).unwrap();
    let original = host.tree();
    let chrony = json!({"user": {"name": "chrony"}, "group": {"name": "chrony"}});
    let config = ignition(json!({
        "storage": {
            "files": [with(with(file("/etc/named", ""), chrony.clone()), json!({"mode": 0o6755})), with(file("/etc/numbered", ""), json!({"user": {"id": 5}}))],
            "directories": [with(json!({"path": "/etc/directory"}), chrony.clone())],
            "links": [with(json!({"path": "/etc/link", "target": "passwd"}), chrony)],
        },
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["k"]}]},
    }));
    host.apply(&config);
    assert_eq!(
        ["/etc/named", "/etc/directory", "/etc/link"].map(|path| owner(&host, path)),
        [(994, 992); 3]
    );
    assert_eq!(
        (owner(&host, "/etc/numbered"), owner(&host, "/etc/passwd"), host.mode("/etc/named")),
        ((5, 0), (0, 0), 0o6755)
    );
    assert_eq!(
        ["/var/home/core/.ssh", "/var/home/core/.ssh/authorized_keys.d", CORE_KEYS]
            .map(|path| owner(&host, path)),
        [(1000, 1000); 3]
    );

    chown(host.path("/etc/numbered"), Some(6), None).unwrap();
    host.mcdctl(&["verify"]).exits(3).says("/etc/numbered: owner is 6:0, not 5:0");
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
#[ignore = "needs root"]
fn a_link_that_a_service_account_could_have_placed_is_not_followed() {
    for owned in ["/var/lib/app", "/var/lib/app/data"] {
        let host = Scratch::coreos();
        host.link("/var/lib/app/data", "/etc");
        lchown(host.path(owned), Some(994), None).unwrap();
        host.refuses(
            &files([file("/var/lib/app/data/passwd", "")]),
            &["a link that a user controls"],
        );
    }
}

#[test]
#[ignore = "needs root"]
fn unprivileged_it_skips_ownership_and_says_so() {
    const NOBODY: u32 = 65534;
    let host = Scratch::coreos();
    host.input(
        "a.json",
        files([with(file("/etc/a", "a"), json!({"user": {"name": "core"}}))]).to_string(),
    );
    // The build directory may be closed to other users.
    tool("cp", &[&MCDCTL, &host.directory.path()]);
    tool("chown", &[&"-hR", &format!("{NOBODY}:{NOBODY}"), &host.directory.path()]);
    let unprivileged = |arguments: &[&str]| {
        let mut command = Command::new(host.directory.path().join("mcdctl"));
        run(command
            .current_dir(host.directory.path())
            .uid(NOBODY)
            .gid(NOBODY)
            .args(["--root", "root"])
            .args(arguments))
    };
    unprivileged(&["apply", "a.json"]).ok().says("Skipped: ownership");
    assert_eq!(owner(&host, "/etc/a"), (NOBODY, NOBODY));
    unprivileged(&["verify"]).ok().says("Owners were not checked");
}

#[test]
#[ignore = "needs root"]
fn parents_in_a_home_are_its_users_if_the_file_is() {
    let host = Scratch::coreos();
    let of_core = |path| with(file(path, ""), json!({"user": {"name": "core"}}));
    host.apply(&files([
        file("/home/core/.config/of-root", ""),
        of_core("/home/core/.config/app/a"),
        of_core("/etc/app/a"),
        of_core("/home/ops/app/a"),
    ]));
    let parents =
        ["/var/home/core/.config", "/var/home/core/.config/app", "/etc/app", "/var/home/ops/app"];
    assert_eq!(
        parents.map(|path| owner(&host, path)),
        [(1000, 1000), (1000, 1000), (0, 0), (0, 0)]
    );
}
