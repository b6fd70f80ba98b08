//! Taking up a host that Ignition provisioned, with no cluster.

use crate::support::*;

const BASE: &str = "/etc/machine-config.d/00-provisioned.json";

/// The host, and a config such as Butane makes.
fn provisioned() -> (Scratch, Value) {
    let config = ignition(json!({
        "kernelArguments": {"shouldExist": ["mitigations=off"]},
        "passwd": {
            "groups": [{"name": "wheel"}],
            "users": [{"name": "core", "groups": ["wheel"], "sshAuthorizedKeys": ["key"]}],
        },
        "storage": {
            "disks": [{"device": "/dev/vdb", "wipeTable": true, "partitions": [{"label": "data"}]}],
            "filesystems": [{"device": "/dev/disk/by-partlabel/data", "format": "xfs", "path": "/var/data"}],
            "files": [
                {"path": "/etc/hostname", "contents": {"compression": "gzip", "source": data_url(gzip("a\n"))}},
                {"path": "/etc/hosts", "append": [{"compression": "", "source": data_url("more\n")}]},
                {"path": "/opt/tool", "mode": 0o755, "contents": {"source": "https://files.test/tool?token=hush"}},
                {"path": "/etc/motd", "mode": 0o644},
                {"path": "/var/lib/flag"},
            ],
            "links": [{"path": "/etc/localtime", "target": "../usr/share/zoneinfo/UTC"}],
        },
        "systemd": {"units": [
            {"name": "app.service", "enabled": true, "contents": SERVICE},
            {"name": "vendor.service", "enabled": true},
        ]},
    }));
    let host = Scratch::coreos();
    host.apply(&keyed("key"));
    host.remove(STATE).remove(SHARED);
    host.write("/etc/hostname", "a\n")
        .write("/usr/etc/hostname", "default\n")
        .write("/etc/hosts", "own\nmore\n")
        .write("/var/opt/tool", "fetched")
        .write("/etc/motd", "the image's")
        .write("/var/lib/flag", "")
        .link("/etc/localtime", "../usr/share/zoneinfo/UTC")
        .write("/etc/systemd/system/app.service", SERVICE)
        .write("/usr/lib/systemd/system/vendor.service", SERVICE)
        .link(&format!("{WANTS}/app.service"), "/etc/systemd/system/app.service")
        .link(&format!("{WANTS}/vendor.service"), "/usr/lib/systemd/system/vendor.service")
        .write(
            "/etc/systemd/system-preset/20-ignition.preset",
            "enable app.service\nenable vendor.service\n",
        );
    (host, config)
}

#[test]
fn it_changes_nothing_and_lists_what_it_leaves() {
    let (host, config) = provisioned();
    let before = host.tree();
    let report = host.on(&["adopt", "--json"], &config).ok().omits("hush").json();
    let places = report["unmanaged"].as_array().unwrap().iter().map(|part| &part["place"]);
    assert_eq!(
        Vec::from_iter(places),
        [
            "storage.files[/etc/hosts]",
            "storage.files[/opt/tool]",
            "storage.disks[/dev/vdb]",
            "storage.filesystems[/dev/disk/by-partlabel/data]",
            "passwd.groups[wheel]",
            "kernelArguments",
        ]
    );
    assert_eq!(
        (&report["path"], host.mode(BASE), host.mode(CURRENT_CONFIG)),
        (&json!(BASE), 0o600, 0o600)
    );
    assert_eq!(host.mode("/etc/machine-config.d"), 0o700);
    host.on(&["adopt"], &config)
        .ok()
        .says("/opt/tool]: its contents were fetched")
        .omits("differs");

    host.mcdctl(&["verify"]).ok();
    host.mcdctl(&["apply"]).ok().says("0 changes").says("Needs: nothing");
    host.tree().without(&["/etc/machine-config.d"]).assert_same(&before, "after adopting");
}

#[test]
fn later_files_build_on_it_and_what_it_left_is_never_lost() {
    let (host, config) = provisioned();
    host.on(&["adopt"], &config).ok();
    let later = files([file("/etc/hostname", "b\n"), file("/etc/hosts", "ours\n")]);
    host.write("/etc/machine-config.d/10-later.json", later.to_string());
    let report = host.mcdctl(&["apply", "--json"]).ok().json();
    assert_eq!(changed_paths(&report), ["/etc/hostname", "/etc/hosts"]);

    let mut provisioning_only = config;
    for part in ["/storage/files", "/storage/links", "/systemd/units"] {
        *provisioning_only.pointer_mut(part).unwrap() = json!([]);
    }
    host.apply(&provisioning_only);
    assert_eq!(
        ["/etc/hostname", "/etc/hosts", "/var/opt/tool", "/etc/motd"].map(|path| host.read(path)),
        ["default\n", "own\nmore\n", "fetched", "the image's"]
    );
    assert!(
        !host.exists(&format!("{WANTS}/app.service"))
            && !host.exists(&format!("{WANTS}/vendor.service"))
    );
}

#[test]
fn it_tells_of_drift_and_leaves_that_too() {
    let (host, config) = provisioned();
    host.write("/etc/hostname", "edited\n");
    host.on(&["adopt"], &config)
        .ok()
        .says("differs already")
        .says("/etc/hostname: contents differ");
    assert_eq!(host.read("/etc/hostname"), "edited\n");
}

#[test]
fn it_refuses_a_managed_host_another_base_and_a_config_that_apply_would_refuse() {
    let (host, config) = provisioned();
    let refuses = |config: &Value, message: &str| {
        let before = host.everything().without(&[STATE]);
        host.on(&["adopt"], config).exits(1).says(message);
        host.everything().without(&[STATE]).assert_same(&before, message);
    };
    refuses(
        &files([file("/etc/machine-config-daemon/node-annotations.json", "")]),
        "daemon's own files",
    );
    refuses(&json!({"variant": "fcos", "version": "1.5.0"}), "Butane");
    host.on(&["adopt"], &noted("wrong")).ok();
    refuses(&config, "holds another config; remove it first");
    host.remove(BASE).on(&["adopt"], &config).ok();
    host.mcdctl(&["apply"]).ok();
    refuses(&config, "managed already");
    host.mcdctl(&["adopt"]).exits(2);
}
