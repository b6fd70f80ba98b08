//! Each spec version gets all of a config, or an error that names what it cannot hold.

use crate::lab::*;
use crate::support::*;

/// As much as spec 2.2 can be given, and later fields that only state their defaults.
pub fn portable() -> Value {
    let hash = format!("sha512-{}", "ab".repeat(64));
    let mut config = ignition(json!({
        "passwd": {
            "users": [{"name": "core", "sshAuthorizedKeys": ["key"], "shouldExist": true}],
            "groups": [{"name": "lab", "gid": 5}],
        },
        "storage": {
            "disks": [{"device": "/dev/b", "partitions": [{"label": "data", "resize": false, "shouldExist": true}]}],
            "raid": [{"name": "md", "level": "raid1", "devices": ["/dev/c", "/dev/d"]}],
            "filesystems": [
                {"device": "/dev/b1", "format": "xfs", "path": "/var/data", "wipeFilesystem": true, "options": ["-f"]},
                {"device": "/dev/b2", "format": "swap"},
            ],
            "directories": [{"path": "/var/data"}],
            "files": [
                {"path": "/var/data/a", "contents": {"source": "https://files.test/a", "verification": {"hash": hash}}},
                {"path": "/var/database", "mode": 0o600, "overwrite": true, "user": {"name": "core"},
                    "contents": {"source": "data:,a"}, "append": [{"source": "data:,b"}]},
                {"path": "/etc/appended", "mode": 0o640, "append": [{"source": "data:,c"}]},
                {"path": "/etc/touched", "mode": 0o644},
            ],
            "links": [{"path": "/var/data/b", "target": "/var/data/a", "hard": true}, {"path": "/etc/b", "target": "/var/data/a"}],
        },
        "systemd": {"units": [{"name": "a.service", "enabled": false, "dropins": [{"name": "a.conf", "contents": "[Unit]"}]}]},
    }));
    config["ignition"]["config"] = json!({"merge": [{"source": "https://files.test/more"}]});
    config
}

fn without_appended(answer: &Answer) -> Value {
    let mut config = answer.json();
    let files = config["storage"]["files"].as_array_mut().unwrap();
    files.truncate(files.len() - 4);
    config
}

#[test]
fn spec_3_gets_the_config_as_it_is() {
    let server = Server::of(&portable());
    for version in ["3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"] {
        let mut expected = portable();
        expected["ignition"]["version"] = version.into();
        if version < "3.2" {
            expected["passwd"]["users"][0].as_object_mut().unwrap().remove("shouldExist");
            expected["storage"]["disks"][0]["partitions"][0]
                .as_object_mut()
                .unwrap()
                .remove("resize");
        }
        assert_eq!(without_appended(&server.config("master", version)), expected, "{version}");
    }
}

#[test]
fn spec_2_gets_the_same_meaning_in_its_own_words() {
    let source = portable();
    let database = |more| {
        with(
            json!({"filesystem": "root", "path": "/var/database", "mode": 0o600, "user": {"name": "core"}}),
            more,
        )
    };
    let expected = json!({
        "ignition": {"version": "2.2.0", "config": {"append": [{"source": "https://files.test/more"}]}},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["key"]}], "groups": source["passwd"]["groups"]},
        "storage": {
            "disks": [{"device": "/dev/b", "partitions": [{"label": "data"}]}],
            "raid": source["storage"]["raid"],
            "filesystems": [
                {"name": "/var/data", "mount": {"device": "/dev/b1", "format": "xfs", "wipeFilesystem": true, "options": ["-f"]}},
                {"name": "1", "mount": {"device": "/dev/b2", "format": "swap"}},
            ],
            "directories": [{"filesystem": "/var/data", "path": "/", "mode": 0o755, "overwrite": false}],
            "files": [
                {"filesystem": "/var/data", "path": "/a", "mode": 0o644, "overwrite": false, "contents": source["storage"]["files"][0]["contents"]},
                database(json!({"overwrite": true, "contents": {"source": "data:,a"}})),
                database(json!({"overwrite": false, "append": true, "contents": {"source": "data:,b"}})),
                {"filesystem": "root", "path": "/etc/appended", "mode": 0o640, "overwrite": false, "append": true, "contents": {"source": "data:,c"}},
                {"filesystem": "root", "path": "/etc/touched", "mode": 0o644, "overwrite": false, "append": true, "contents": {"source": "data:,"}},
            ],
            "links": [
                {"filesystem": "/var/data", "path": "/b", "target": "/a", "hard": true, "overwrite": false},
                {"filesystem": "root", "path": "/etc/b", "target": "/var/data/a", "overwrite": false},
            ],
        },
        "systemd": source["systemd"],
    });
    assert_eq!(without_appended(&Server::of(&source).config("master", "2.2.0")), expected);
}

#[test]
fn a_spec_2_config_is_raised() {
    let old = json!({"ignition": {"version": "2.2.0"}, "storage": {"files": [with(file(NOTE, "a"), json!({"filesystem": "root"}))]}});
    let answer = Server::of(&old).config("master", "3.1.0");
    assert_eq!(answer.entry(NOTE), Some(with(file(NOTE, "a"), json!({"overwrite": true}))));
}

#[test]
fn what_a_version_cannot_hold_is_an_error_that_names_the_field() {
    const VERSIONS: [&str; 7] = ["2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"];
    let meta = |more| json!({"ignition": more});
    let in_storage = |list: &str, item: Value| json!({"storage": {list: [item]}});
    let luks = |more| in_storage("luks", with(json!({"name": "a", "device": "/dev/a"}), more));
    let partition = |more| {
        in_storage(
            "disks",
            json!({"device": "/dev/a", "partitions": [with(json!({"number": 1}), more)]}),
        )
    };
    let fetched = |contents| in_storage("files", json!({"path": "/a", "contents": contents}));
    let headed = json!({"source": "https://files.test/a?hush", "httpHeaders": [{"name": "a", "value": "hush"}]});
    let server = Server::of(&empty());
    for (since, field, mut config) in [
        ("3.5.0", "cex", luks(json!({"cex": {"enabled": true}}))),
        ("3.4.0", "discard", luks(json!({"discard": true}))),
        ("3.4.0", "openOptions", luks(json!({"openOptions": ["a"]}))),
        (
            "3.4.0",
            "advertisement",
            luks(
                json!({"clevis": {"tang": [{"url": "http://tang.test", "thumbprint": "a", "advertisement": "{}"}]}}),
            ),
        ),
        ("3.4.0", "files[/a].mode", in_storage("files", json!({"path": "/a", "mode": 0o4755}))),
        (
            "3.4.0",
            "directories[/a].mode",
            in_storage("directories", json!({"path": "/a", "mode": 0o1777})),
        ),
        ("3.4.0", "contents.source", fetched(json!({"source": "arn:aws:s3:::hush/a"}))),
        ("3.3.0", "kernelArguments", json!({"kernelArguments": {"shouldNotExist": ["a"]}})),
        (
            "3.3.0",
            "format",
            in_storage("filesystems", json!({"device": "/dev/a", "format": "none"})),
        ),
        ("3.2.0", "storage.luks", luks(json!({"discard": false}))),
        (
            "3.2.0",
            "users[0].shouldExist",
            json!({"passwd": {"users": [{"name": "a", "shouldExist": false}]}}),
        ),
        (
            "3.2.0",
            "groups[0].shouldExist",
            json!({"passwd": {"groups": [{"name": "a", "shouldExist": false}]}}),
        ),
        ("3.2.0", "resize", partition(json!({"resize": true}))),
        ("3.2.0", "contents.source", fetched(json!({"source": "gs://hush/a"}))),
        ("3.1.0", "ignition.proxy", meta(json!({"proxy": {"httpProxy": "http://hush.test"}}))),
        (
            "3.1.0",
            "merge[0].compression",
            meta(
                json!({"config": {"merge": [{"source": "https://files.test", "compression": "gzip"}]}}),
            ),
        ),
        ("3.1.0", "replace.httpHeaders", meta(json!({"config": {"replace": headed}}))),
        ("3.1.0", "contents.httpHeaders", fetched(headed.clone())),
        (
            "3.1.0",
            "append.httpHeaders",
            in_storage("files", json!({"path": "/a", "append": [headed]})),
        ),
        (
            "3.1.0",
            "verification.hash",
            fetched(
                json!({"source": "https://files.test", "verification": {"hash": format!("sha256-{}", "a".repeat(64))}}),
            ),
        ),
        (
            "3.1.0",
            "mountOptions",
            in_storage(
                "filesystems",
                json!({"device": "/dev/a", "format": "xfs", "mountOptions": ["ro"]}),
            ),
        ),
        ("3.0.0", "files[/a], with no mode", in_storage("files", json!({"path": "/a"}))),
        ("3.0.0", "sizeMiB", partition(json!({"sizeMiB": 1}))),
        ("3.0.0", "startMiB", partition(json!({"startMiB": 1}))),
        ("3.0.0", "wipePartitionEntry", partition(json!({"wipePartitionEntry": true}))),
        ("3.0.0", "shouldExist", partition(json!({"shouldExist": false}))),
        ("3.0.0", "no format", in_storage("filesystems", json!({"device": "/dev/a"}))),
    ] {
        config["ignition"]["version"] = "3.5.0".into();
        server.save(
            "/machine-configs/first.yaml",
            &machine_config("first", json!({"config": config})),
        );
        for version in VERSIONS {
            let Answer { status, body, .. } = server.config("master", version);
            assert_eq!(
                status,
                if version < since { 500 } else { 200 },
                "{field} in {version}: {body}"
            );
            // Below some version the whole section is what is lacking.
            let is_named =
                body.contains(field) || (version < "3.2" && body.contains("storage.luks"));
            assert!(
                status == 200 || (is_named && !body.contains("hush")),
                "{field} in {version}: {body}"
            );
        }
    }
}
