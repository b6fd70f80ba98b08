//! How several inputs become one config.

use crate::support::*;

fn render(configs: &[Value]) -> Value {
    offline(&["render"], json!({"kind": "List", "items": configs}).to_string()).ok().json()
}

fn merged(first: Value, second: Value) -> Value {
    render(&[
        machine_config("b", json!({"config": second})),
        machine_config("a", json!({"config": first})),
    ])["spec"]["config"]
        .clone()
}

#[test]
fn configs_merge_in_name_order_and_a_file_lends_its_name() {
    let host = Scratch::bare();
    host.input(
        "z.yaml",
        machine_config("10-first", json!({"kernelArguments": ["first"]})).to_string(),
    );
    host.input(
        "20-second.yaml",
        "spec: {kernelArguments: [second]}\n---\nspec: {kernelArguments: [third]}",
    );
    host.input(
        "a.yaml",
        machine_config("30-last", json!({"kernelArguments": ["last"]})).to_string(),
    );
    let rendered = host.mcdctl(&["render", "a.yaml", "20-second.yaml", "z.yaml"]).ok().json();
    assert_eq!(rendered["spec"]["kernelArguments"], json!(["first", "second", "third", "last"]));
    assert_eq!(
        host.mcdctl(&["render", "z.yaml", "20-second.yaml", "a.yaml"]).ok().json(),
        rendered
    );
}

#[test]
fn os_fields() {
    let pages = ["hugepagesz=1G", "hugepages=4", "hugepagesz=2M", "hugepages=4"];
    let spec = &render(&[
        machine_config(
            "a",
            json!({"kernelArguments": pages[..2], "fips": true, "kernelType": "realtime", "osImageURL": "one", "extensions": ["x"]}),
        ),
        machine_config(
            "b",
            json!({"kernelArguments": pages[2..], "kernelType": "default", "osImageURL": "two", "extensions": ["x"]}),
        ),
        machine_config("c", json!({"osImageURL": "", "fips": false})),
    ])["spec"];
    let expected = json!({
        "config": {"ignition": {"version": "3.2.0"}}, "kernelArguments": pages, "fips": true, "kernelType": "realtime",
        "osImageURL": "two", "baseOSExtensionsContainerImage": "", "extensions": ["x", "x"],
    });
    assert_eq!(*spec, expected);
}

#[test]
fn a_later_file_inherits_all_but_compression() {
    let zipped = json!({"path": "/a", "mode": 0o600, "user": {"id": 1}, "contents": {"source": data_url(gzip("old")), "compression": "gzip"}});
    let config = merged(
        files([zipped.clone(), file("/b", "b")]),
        files([file("/c", "c"), file("/a", "new")]),
    );
    let overwriting = |entry| with(entry, json!({"overwrite": true}));
    let expected = [
        with(file("/a", "new"), json!({"mode": 0o600, "user": {"id": 1}})),
        file("/b", "b"),
        file("/c", "c"),
    ]
    .map(overwriting);
    assert_eq!(config["storage"]["files"], json!(expected));

    let config = merged(
        files([zipped.clone()]),
        files([json!({"path": "/a", "mode": 0o640, "user": {"name": "core"}})]),
    );
    assert_eq!(
        config["storage"]["files"][0],
        overwriting(with(zipped, json!({"mode": 0o640, "user": {"name": "core"}})))
    );
}

#[test]
fn an_inherited_hash_is_checked_against_the_new_contents() {
    let hash = "sha256-ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";
    let hashed = files([
        json!({"path": "/a", "contents": {"source": "data:,a", "verification": {"hash": hash}}}),
    ]);
    offline(&["validate"], format!("{hashed}{}", files([file("/a", "b")])))
        .exits(1)
        .says("inherits the hash");
}

#[test]
fn an_entry_of_another_kind_replaces() {
    let link = json!({"links": [{"path": "/a", "target": "b"}]});
    assert_eq!(merged(files([file("/a", "")]), storage(link.clone()))["storage"], link);
}

#[test]
fn units_and_keys_merge_by_name() {
    let first = json!([{"name": "a.service", "enabled": true, "contents": SERVICE, "dropins": [{"name": "1.conf", "contents": "#1"}]}]);
    let second = json!([{"name": "a.service", "enabled": false, "dropins": [{"name": "2.conf"}, {"name": "1.conf", "contents": ""}]}]);
    let expected = json!([{"name": "a.service", "enabled": false, "contents": SERVICE, "dropins": [{"name": "1.conf", "contents": ""}, {"name": "2.conf"}]}]);
    assert_eq!(merged(units(first), units(second))["systemd"]["units"], expected);

    let keys = |keys: &[&str]| users(json!([{"name": "core", "sshAuthorizedKeys": keys}]));
    assert_eq!(
        merged(keys(&["a", "b"]), keys(&["c", "a"]))["passwd"],
        keys(&["a", "b", "c"])["passwd"]
    );
}

#[test]
fn spec_2_is_translated() {
    let entry = |path: &str, source: &str| json!({"filesystem": "root", "path": path, "contents": {"source": source, "verification": {}}});
    let old = json!({
        "ignition": {"version": "2.2.0", "config": {}}, "networkd": {},
        "storage": {"files": [with(entry("/a", "data:,1"), json!({"mode": 0o600})), entry("/etc//x/../b", ""), entry("/a", "data:,2")]},
        "systemd": {"units": [
            {"name": "a.service", "contents": "#old", "dropins": [{"name": "1.conf", "contents": "#old"}, {"name": "2.conf", "contents": "#old"}]},
            {"name": "a.service", "enable": true, "mask": false, "contents": "", "dropins": [{"name": "2.conf", "contents": "#new"}]},
        ]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["a", "b"]}, {"name": "core", "sshAuthorizedKeys": ["b", "c"]}]},
    });
    let expected = json!({
        "ignition": {"version": "3.2.0"},
        "storage": {"files": [
            {"path": "/etc/b", "overwrite": true, "contents": {"source": "data:,"}},
            {"path": "/a", "overwrite": true, "contents": {"source": "data:,2"}},
        ]},
        "systemd": {"units": [{"name": "a.service", "enabled": true, "dropins": [{"name": "2.conf", "contents": "#new"}, {"name": "1.conf", "contents": "#old"}]}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["b", "c", "a"]}]},
    });
    assert_eq!(offline(&["render", "--ignition"], old.to_string()).ok().json(), expected);
}

#[test]
fn provisioning_sections_survive_in_the_lowest_version_that_holds_them() {
    for (sections, version) in [
        (
            json!({"storage": {"disks": [{"device": "/dev/a", "partitions": [{"number": 1, "sizeMiB": 5, "resize": true}]}]}}),
            "3.2.0",
        ),
        (json!({"kernelArguments": {"shouldExist": ["a"]}}), "3.3.0"),
        (
            json!({"storage": {"luks": [{"name": "a", "device": "/dev/a", "openOptions": ["-x", "-x"]}]}}),
            "3.4.0",
        ),
        (
            json!({"storage": {"luks": [{"name": "a", "device": "/dev/a", "cex": {"enabled": true}}]}}),
            "3.5.0",
        ),
    ] {
        let at = |version: &str| with(sections.clone(), json!({"ignition": {"version": version}}));
        assert_eq!(
            offline(&["render", "--ignition"], at("3.6.0").to_string()).ok().json(),
            at(version)
        );
    }
}

#[test]
fn what_ignition_would_refuse_is_refused_even_if_only_the_merge_has_it() {
    let disk =
        |partitions| storage(json!({"disks": [{"device": "/dev/a", "partitions": partitions}]}));
    let labelled = || disk(json!([{"number": 1, "label": "a"}]));
    for (first, second, fault) in [
        (labelled(), disk(json!([{"number": 1, "shouldExist": false}])), "has only a number"),
        (labelled(), disk(json!([{"number": 2, "label": "a"}])), "a: a duplicate"),
        (
            disk(json!([{"label": "a"}])),
            disk(json!([{"number": 1, "shouldExist": false}])),
            "each needs a number",
        ),
    ] {
        for alone in [&first, &second] {
            offline(&["validate"], alone.to_string()).ok();
        }
        offline(&["validate"], format!("{first}\n{second}"))
            .exits(1)
            .says("the merged config")
            .says(fault);
    }
    let both =
        ignition(json!({"kernelArguments": {"shouldExist": ["a"], "shouldNotExist": ["a"]}}));
    offline(&["validate"], both.to_string()).exits(1).says("a: a duplicate");
}
