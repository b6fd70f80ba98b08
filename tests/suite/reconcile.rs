//! What only provisioning can do.

use crate::handover::record_as_go;
use crate::support::*;

fn provisioning_only() -> Vec<(Value, &'static str)> {
    vec![
        (
            storage(json!({"disks": [{"device": "/dev/a", "wipeTable": true}]})),
            "storage.disks[/dev/a]",
        ),
        (
            storage(json!({"filesystems": [{"device": "/dev/a", "format": "xfs"}]})),
            "storage.filesystems[/dev/a]",
        ),
        (
            storage(json!({"raid": [{"name": "md", "level": "raid1", "devices": ["/dev/a"]}]})),
            "storage.raid[md]",
        ),
        (
            storage(json!({"luks": [{"name": "secret", "device": "/dev/a"}]})),
            "storage.luks[secret]",
        ),
    ]
}

#[test]
fn a_change_is_refused_by_the_fields_name() {
    let host = Scratch::coreos();
    for (config, field) in provisioning_only() {
        host.refuses(&config, &[&format!("config.json: {field}: unreconcilable")]);
    }
}

#[test]
fn repeating_what_the_host_was_provisioned_with_is_no_change() {
    for (config, field) in provisioning_only() {
        let host = Scratch::coreos();
        record_as_go(&host, &config);
        let before = host.tree();
        host.apply(&config);
        host.tree().assert_same(&before, field);
    }
}

#[test]
fn so_is_what_the_hosts_accounts_already_show() {
    let core = json!({"name": "core", "uid": 1000, "gecos": "Admin", "homeDir": "/home/core", "shell": "/bin/bash", "primaryGroup": "core", "groups": ["wheel"], "shouldExist": true});
    let passwd = json!({"users": [core, {"name": "gone", "shouldExist": false}], "groups": [{"name": "chrony", "gid": 992}]});
    assert_eq!(
        changed_paths(&Scratch::coreos().apply(&ignition(json!({"passwd": passwd})))),
        [""; 0]
    );
}

#[test]
fn a_provisioned_disk_cannot_be_dropped_or_changed() {
    let host = Scratch::coreos();
    record_as_go(&host, &storage(json!({"disks": [{"device": "/dev/a"}]})));
    for config in [empty(), storage(json!({"disks": [{"device": "/dev/a", "wipeTable": true}]}))] {
        host.refuses(&config, &["storage.disks[/dev/a]: unreconcilable"]);
    }
}

#[test]
fn the_administrator_can_say_that_the_host_has_the_storage() {
    let host = Scratch::coreos();
    host.apply(&empty());
    for (config, _) in provisioning_only() {
        host.refuses(&config, &["pass --accept-storage"]);
        host.on(&["apply", "--accept-storage"], &config).ok();
        host.on(&["apply"], &config).ok().omits("warning");
    }
}
