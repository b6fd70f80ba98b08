//! Taking up a host that Ignition provisioned, with no cluster.

use crate::accounts::line;
use crate::butane::butane;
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
                {"path": "/opt/blob", "contents": {"source": "s3://bucket/blob"}},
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
        .chmod("/var/opt/tool", 0o755)
        .write("/var/opt/blob", "blob")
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
            "storage.files[/opt/blob]",
            "storage.disks[/dev/vdb]",
            "storage.filesystems[/dev/disk/by-partlabel/data]",
        ]
    );
    assert_eq!(
        (&report["path"], host.mode(BASE), host.mode(CURRENT_CONFIG)),
        (&json!(BASE), 0o600, 0o600)
    );
    assert_eq!(host.mode("/etc/machine-config.d"), 0o700);
    host.on(&["adopt"], &config)
        .ok()
        .says("/opt/blob]: its source cannot be fetched")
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
        ["/etc/hostname", "/etc/hosts", "/var/opt/blob", "/etc/motd"].map(|path| host.read(path)),
        ["default\n", "own\n", "blob", "the image's"]
    );
    assert!(!host.exists("/var/opt/tool"));
    host.mcdctl(&["rollback", "1"]).ok();
    assert_eq!([host.read("/etc/hosts"), host.read("/var/opt/tool")], ["own\nmore\n", "fetched"]);
    host.mcdctl(&["rollback", "3"]).ok();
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
    refuses(&json!({"variant": "fcos", "version": "1.5.0", "storge": [1]}), "unknown key");
    host.on(&["adopt"], &noted("wrong")).ok();
    refuses(&config, "holds another config; remove it first");
    host.remove(BASE).on(&["adopt"], &config).ok();
    host.mcdctl(&["apply"]).ok();
    refuses(&config, "managed already");
    host.mcdctl(&["adopt"]).exits(2);
}

const SOURCE: &str = "storage: {files: [{path: /etc/hostname, contents: {local: files/name}}], trees: [{local: tree}]}";

#[test]
fn a_butane_file_on_the_host_stays_its_source() {
    let host = provisioned().0;
    host.write("/var/home/core/host.bu", butane(SOURCE))
        .write("/var/home/core/files/name", "a\n")
        .write("/var/home/core/tree/etc/motd", "the image's");
    let source = "root/var/home/core/host.bu";
    host.mcdctl(&["adopt", source])
        .ok()
        .says("It is a link to /var/home/core/host.bu")
        .omits("differs");
    host.mcdctl(&["apply"]).ok().says("0 changes");
    for (name, arguments) in [("b\n", &["apply", source][..]), ("c\n", &["apply"])] {
        host.write("/var/home/core/files/name", name).mcdctl(arguments).ok();
        assert_eq!(host.read("/etc/hostname"), name);
    }
    // By either path it is one config, so a timer neither adds a generation nor undoes a rollback.
    host.mcdctl(&["apply", source]).ok();
    host.mcdctl(&["rollback"]).ok();
    for arguments in [&["apply", source][..], &["apply"]] {
        host.mcdctl(arguments).exits(1).says("was rolled back");
    }
    assert_eq!(host.read("/etc/hostname"), "b\n");
}

#[test]
fn one_that_would_not_last_is_copied_with_its_local_files() {
    for directory in ["elsewhere", "root/tmp"] {
        let host = provisioned().0;
        let parent = butane("ignition: {config: {merge: [{local: sub/child.bu}]}}");
        host.input(&format!("{directory}/host.bu"), &parent)
            .input(&format!("{directory}/sub/child.bu"), butane(SOURCE))
            .input(&format!("{directory}/files/name"), "a\n")
            .input(&format!("{directory}/tree/etc/motd"), "the image's")
            .input("root/tmp/other", "")
            .chmod("/tmp", 0o1777);
        for _ in 0..2 {
            host.mcdctl(&["adopt", &format!("{directory}/host.bu")]).ok();
        }
        std::fs::remove_dir_all(host.directory.path().join(directory)).unwrap();
        assert_eq!(host.read("/etc/machine-config.d/.provisioned/host.bu"), parent);
        host.mcdctl(&["apply"]).ok().says("0 changes").omits("warning");
    }
}

#[test]
fn a_bare_apply_does_not_undo_a_pushed_config() {
    let host = Scratch::coreos();
    host.write("/etc/machine-config.d/own.json", noted("own").to_string()).mcdctl(&["apply"]).ok();
    run_with_input(&mut host.command(&["apply", "-"]), noted("pushed").to_string()).ok();
    let assert_guarded = || {
        host.mcdctl(&["status"]).ok().says("From:       standard input");
        host.mcdctl(&["plan"]).ok().says("apply would refuse this");
        host.mcdctl(&["apply", "--yes"]).exits(1).says("came from standard input");
        assert_eq!(host.read(NOTE), "pushed");
    };
    assert_guarded();
    host.mcdctl(&["apply", "root/etc/machine-config.d"]).ok();
    host.write("/etc/machine-config.d/own.json", noted("later").to_string())
        .mcdctl(&["apply"])
        .ok();
    host.mcdctl(&["rollback", "2"]).ok();
    host.mcdctl(&["retry"]).ok();
    assert_guarded();
    // Once the directory says the same, there is nothing to undo.
    host.write("/etc/machine-config.d/own.json", noted("pushed").to_string())
        .mcdctl(&["apply"])
        .ok();
    host.mcdctl(&["status"]).ok().omits("From:");
}

#[test]
fn what_release_0_1_0_left_out_of_its_adoption_stays() {
    let (host, config) = provisioned();
    let mut base = config.clone();
    base["storage"]["files"].as_array_mut().unwrap().drain(1..4);
    base["passwd"]["groups"] = json!([]);
    let mut record = config;
    record["storage"]["files"][2]["contents"]["verification"] = json!({"hash": hash_of("fetched")});
    let as_stored =
        |config| machine_config("00-provisioned", json!({"config": config})).to_string();
    host.write(BASE, as_stored(base)).write(CURRENT_CONFIG, as_stored(record));
    host.mcdctl(&["apply"]).ok().says("0 changes");
}

#[test]
fn a_plain_apply_tells_ignitions_work_from_the_administrators() {
    let (host, mut config) = provisioned();
    host.write(
        "/etc/passwd",
        host.read("/etc/passwd") + "alice:x:1002:1001::/home/alice:/bin/sh\n",
    )
    .write("/etc/shadow", format!("{SHADOW}alice:*:19000::::::\n"))
    .write("/var/home/alice/.ssh/authorized_keys.d/ignition", "hers\n")
    .write("/etc/later", "the installer's")
    .write("/etc/.ignition-result.json", "{}")
    .write("/etc/by-hand", "own");
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
    std::fs::File::open(host.path("/etc/by-hand")).unwrap().set_modified(later).unwrap();
    host.refuses(
        &storage(json!({"disks": config["storage"]["disks"]})),
        &["storage.disks[/dev/vdb]", "run `mcdctl adopt`"],
    );
    let before = host.tree();

    let storage = &mut config["storage"];
    (storage["disks"], storage["filesystems"]) = (json!([]), json!([]));
    let hosts = storage["files"][1].clone();
    storage["files"] =
        json!([file("/etc/hostname", "edited\n"), hosts, file("/etc/by-hand", "ours")]);
    config["passwd"]["users"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "alice", "sshAuthorizedKeys": ["new"]}));
    host.apply(&config);
    assert_eq!(host.read("/etc/hosts"), "own\nmore\n");
    assert_eq!(host.history(), ["provisioned found", "config applied"]);
    let undone = host.copy();
    undone.mcdctl(&["rollback"]).ok();
    let homes = ["/var/home/alice"];
    undone.tree().without(&homes).assert_same(&before.without(&homes), "after a rollback");
    assert_eq!(undone.read("/var/home/alice/.ssh/authorized_keys.d/ignition"), "hers\n");

    host.apply(&files([file("/etc/later", "ours")]));
    host.apply(&empty());
    let paths = ["/etc/hostname", "/etc/hosts", "/etc/by-hand"];
    assert_eq!(paths.map(|path| host.read(path)), ["default\n", "own\n", "own"]);
    assert_eq!(host.read("/etc/later"), "the installer's");
    for path in
        ["/etc/localtime", "/etc/systemd/system/app.service", &format!("{WANTS}/vendor.service")]
    {
        assert!(!host.exists(path), "{path}");
    }
    assert!(
        line(&host, "passwd", "alice").ends_with("nologin")
            && line(&host, "passwd", "core").ends_with("bash")
    );
}

#[test]
fn what_was_revoked_before_the_first_apply_goes() {
    let host = Scratch::coreos();
    host.write("/usr/etc/sudoers", "root\n").write("/etc/sudoers", "root\nalice\nbob\n");
    host.write("/etc/group", "wheel:x:10:core,ops\nops:x:1001:core\nadm:x:4:ops\n")
        .write(CORE_KEYS, "kept\n")
        .write("/var/home/ops/.ssh/authorized_keys.d/ignition", "key\n")
        .write("/etc/.ignition-result.json", "{}");
    let sudoers = json!({"path": "/etc/sudoers", "append": [{"source": data_url("alice\n")}]});
    host.apply(&with(
        files([sudoers]),
        users(json!([{"name": "ops", "groups": ["adm"]}, {"name": "core", "gecos": "B"}])),
    ));
    assert_eq!([host.read(CORE_KEYS), line(&host, "group", "ops")], ["kept\n", "ops:x:1001:core"]);
    assert_eq!(
        [host.read("/etc/sudoers"), line(&host, "group", "wheel")],
        ["root\nalice\n", "wheel:x:10:core"]
    );
}

#[test]
fn what_release_0_1_0_accepted_and_left_unmanaged_is_taken_over() {
    let host = Scratch::coreos();
    host.write("/etc/hosts", "own\nmore")
        .write("/etc/.ignition-result.json", r#"{"provisioningDate": "2022-01-08T12:00:00Z"}"#);
    let hosts = json!({"path": "/etc/hosts", "append": [{"source": "data:,more"}]});
    let config = with(
        files([hosts]),
        users(json!([{"name": "ops"}, {"name": "core", "groups": ["wheel"]}])),
    );
    let record = machine_config("old", json!({"config": config})).to_string();
    let digest = hash_of(&record).replace("sha256-", "");
    let ledger = json!({"version": 1, "configDigest": digest, "entries": {}, "directories": [], "passwords": {}, "reboot": null});
    host.write(CURRENT_CONFIG, record).write(&format!("{STATE}/ledger.json"), ledger.to_string());
    host.mcdctl(&["verify"]).ok();
    assert_eq!(changed_paths(&host.apply(&config)), [""; 0]);
    host.apply(&empty());
    assert_eq!(
        [host.read("/etc/hosts"), line(&host, "group", "wheel")],
        ["own\n", "wheel:x:10:core"]
    );
    assert!(line(&host, "passwd", "ops").ends_with("nologin"));
}

#[test]
fn a_butane_file_that_is_in_place_is_read_once_and_an_edited_copy_is_kept() {
    let text = butane("storage: {files: [{path: /etc/hosts, append: [{inline: \"more\\n\"}]}]}");
    let host = provisioned().0;
    host.write("/etc/machine-config.d/host.bu", &text);
    host.mcdctl(&["adopt", "root/etc/machine-config.d/host.bu"]).ok();
    host.mcdctl(&["apply"]).ok().says("0 changes");

    let host = provisioned().0;
    host.input("host.bu", &text).mcdctl(&["adopt", "host.bu"]).ok();
    host.write("/etc/machine-config.d/.provisioned/host.bu", text + "# edited\n");
    host.mcdctl(&["adopt", "host.bu"]).exits(1).says("holds another version");
    host.mcdctl(&["apply", "root/etc/machine-config.d"]).ok().says("0 changes");
}

#[test]
fn a_source_that_only_ignition_fetches_may_stay_in_the_butane_file() {
    let host = provisioned().0;
    let text = |source: &str| {
        butane(&format!(
            "storage: {{files: [{{path: /opt/blob, contents: {{source: '{source}'}}}}]}}"
        ))
    };
    host.input("host.bu", text("http://files.test/blob"));
    host.mcdctl(&["adopt", "host.bu"]).exits(1).says("give verification.hash");
    host.input("host.bu", text("s3://bucket/blob"));
    host.mcdctl(&["adopt", "host.bu"]).ok().says("[/opt/blob]: its source cannot be fetched");
    host.mcdctl(&["apply", "host.bu"]).ok().says("0 changes").says("warning");
    host.input("host.bu", text("s3://bucket/other"));
    host.mcdctl(&["apply", "host.bu"]).exits(1).says("s3: sources are not fetched");
}
