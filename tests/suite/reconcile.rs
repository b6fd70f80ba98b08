//! What only provisioning can do.

use crate::handover::record_as_go;
use crate::support::*;

fn provisioning_only() -> Vec<(Value, &'static str)> {
    let core = |fields| users(json!([with(json!({"name": "core"}), fields)]));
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
        (
            files([json!({"path": "/etc/group", "append": [{"source": "data:,x"}]})]),
            "storage.files[/etc/group].append",
        ),
        (ignition(json!({"kernelArguments": {"shouldExist": ["a"]}})), "kernelArguments"),
        (ignition(json!({"passwd": {"groups": [{"name": "new"}]}})), "passwd.groups[new]"),
        (
            ignition(json!({"passwd": {"groups": [{"name": "wheel", "gid": 11}]}})),
            "passwd.groups[wheel]",
        ),
        (
            users(json!([{"name": "newcomer", "sshAuthorizedKeys": ["k"]}])),
            "passwd.users[newcomer]",
        ),
        (core(json!({"uid": 5})), "passwd.users[core].uid"),
        (core(json!({"shell": "/bin/zsh"})), "passwd.users[core].shell"),
        (core(json!({"groups": ["wheel", "ops"]})), "passwd.users[core].groups"),
        (core(json!({"homeDir": "/srv"})), "passwd.users[core].homeDir"),
        (core(json!({"shouldExist": false})), "passwd.users[core].shouldExist"),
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
fn a_provisioned_disk_cannot_be_dropped_and_an_appended_file_is_never_removed() {
    let host = Scratch::coreos();
    let disks = json!({"disks": [{"device": "/dev/a"}]});
    record_as_go(
        &host,
        &storage(with(
            disks.clone(),
            json!({"files": [{"path": "/etc/group", "append": [{"source": "data:,x"}]}]}),
        )),
    );
    host.refuses(&empty(), &["storage.disks[/dev/a]: unreconcilable"]);
    assert_eq!(changed_paths(&host.apply(&storage(disks))), [""; 0]);
}

#[test]
fn a_host_without_core_skips_its_keys() {
    let config = users(json!([{"name": "core", "sshAuthorizedKeys": ["k"]}]));
    Scratch::bare()
        .on(&["apply"], &config)
        .ok()
        .says("its keys and password are skipped")
        .says("0 changes");
}
