//! First boot and `pivot` where there is no OS to update.

use std::process::Command;

use crate::support::*;

fn daemon(host: &Scratch, arguments: &[&str]) -> Ran {
    run(Command::new(DAEMON).args(arguments).arg("--root-mount").arg(&host.root))
}

fn first_boot(host: &Scratch, options: &[&str]) -> Ran {
    daemon(host, &[&["firstboot-complete-machineconfig"], options].concat())
}

#[test]
fn it_removes_nothing_that_ignition_wrote_and_repeats_safely() {
    for is_served in [true, false] {
        let host = Scratch::coreos();
        host.write(NOTE, "a");
        if is_served {
            host.write(
                SERVED_CONFIG,
                machine_config("first", json!({"config": noted("a")})).to_string(),
            );
        }
        let provisioned = host.tree();
        host.write(
            ENCAPSULATED_CONFIG,
            encapsulated("first", json!({"osImageURL": "registry.test/os:2"})),
        );
        first_boot(&host, &["--persist-nics"]).ok();
        assert!(host.exists(ENCAPSULATED_CONFIG));

        first_boot(&host, &[]).ok().says("are not applied: the root is not the running host");
        first_boot(&host, &[]).ok().says("complete already");
        host.tree().assert_same(&provisioned, "after first boot");
        host.mcdctl(&["verify"]).ok().says("matches first");
        // Only a config that named the file can let go of it.
        host.apply(&empty());
        assert_eq!(host.exists(NOTE), !is_served);
    }
}

#[test]
fn mode_bits_that_ignition_dropped_go_back_on_what_is_otherwise_right() {
    let host = Scratch::coreos();
    let special = |path| with(file(path, "ours"), json!({"mode": 0o4755}));
    let config = storage(json!({
        "files": [special("/opt/tool"), special("/etc/edited"), special("/etc/other")],
        "directories": [{"path": "/var/drop", "mode": 0o1777}],
    }));
    host.write("/var/opt/tool", "ours").write("/etc/edited", "theirs").write("/etc/other", "ours");
    host.chmod("/var/opt/tool", 0o755).chmod("/etc/edited", 0o755);
    host.write("/var/drop/kept", "").chmod("/var/drop", 0o777);
    host.write(SERVED_CONFIG, machine_config("first", json!({"config": config})).to_string());
    host.write("/srv/first.json", encapsulated("first", json!({})));

    first_boot(&host, &["--machineconfig-file=/srv/first.json"]).ok();
    let modes =
        ["/var/opt/tool", "/var/drop", "/etc/edited", "/etc/other"].map(|path| host.mode(path));
    assert_eq!(modes, [0o4755, 0o1777, 0o755, 0o644]);
    assert_eq!(
        (host.read("/var/opt/tool").as_str(), host.exists("/srv/first.json")),
        ("ours", false)
    );
}

#[test]
fn bad_input_is_explained_and_kept() {
    let host = Scratch::coreos();
    host.write(ENCAPSULATED_CONFIG, "{\"spec\": ");
    first_boot(&host, &[]).exits(1).says(ENCAPSULATED_CONFIG);
    assert!(host.exists(ENCAPSULATED_CONFIG));
    first_boot(&host, &["--machineconfig-file=/none"]).exits(1).says("the host has no /none");
    first_boot(&host, &["--machineconfig-file=relative"]).exits(2);

    for wrong in [&["pivot"][..], &["pivot", ""], &["pivot", "a", "-P"], &["pivot", "a", "b"]] {
        daemon(&host, wrong).exits(2);
    }
    daemon(&host, &["pivot", "registry.test/os:2"]).exits(1).says("not the running host");
}
