//! Bad input is refused with its place and cause, and changes nothing.

use std::process::Command;

use crate::support::*;

#[test]
fn invalid_configs() {
    let host = Scratch::coreos();
    let entry = |more| files([with(file("/etc/a", "a"), more)]);
    let contents = |contents| entry(json!({"contents": contents}));
    let hashed =
        |hash: String| contents(json!({"source": "data:,a", "verification": {"hash": hash}}));
    let v2 = |sections| with(sections, json!({"ignition": {"version": "2.2.0"}}));
    let cases = [
        (entry(json!({"path": "etc/a"})), "must be absolute"),
        (entry(json!({"path": null})), "files[0].path: the path is missing"),
        (entry(json!({"path": "/etc/../a"})), "canonical form"),
        (entry(json!({"path": "/etc/a/"})), "canonical form"),
        (entry(json!({"path": "/etc/a\u{0}"})), "NUL"),
        (entry(json!({"path": format!("/etc/{}", "a".repeat(256))})), "too long"),
        (entry(json!({"mode": 4755})), "did you mean 04755?"),
        (entry(json!({"mode": -1})), "outside the range"),
        (entry(json!({"mode": "644"})), "with the leading zero"),
        (entry(json!({"user": {"id": 0, "name": "root"}})), "not both"),
        (entry(json!({"group": {"id": -1}})), "out of range"),
        (entry(json!({"overwrite": true, "contents": {}})), "overwrite needs contents.source"),
        (contents(json!({"source": ""})), "/etc/a: the source is empty"),
        (
            contents(json!({"source": "gs://bucket/a"})),
            "use https, or put the contents in the config",
        ),
        (
            contents(json!({"source": "data:text/plain;charset=utf-8,a b"})),
            "/etc/a: ' ' at offset 31",
        ),
        (contents(json!({"source": "data:,[x]"})), "/etc/a: '[' at offset 6"),
        (
            contents(json!({"source": "data:,a", "compression": "xz"})),
            "the only compression is gzip",
        ),
        (contents(json!({"source": "data:,a", "compression": "gzip"})), "do not decompress"),
        (contents(json!({"source": "data:,a", "httpHeaders": [{"name": "a"}]})), "needs an http"),
        (contents(json!("text")), "expected a mapping, found text"),
        (
            hashed(format!("sha256-{}", "0".repeat(64))),
            "/etc/a: the contents do not match the hash",
        ),
        (hashed("sha512-00".into()), "128 digits"),
        (hashed("md5-00".into()), "sha512-HEX"),
        (
            with(
                hashed(format!("sha256-{}", "0".repeat(64))),
                json!({"ignition": {"version": "3.0.0"}}),
            ),
            "sha256 needs Ignition 3.1.0",
        ),
        (files([file("/etc/a", "1"), file("/etc/a", "2")]), "files[1]: /etc/a: a duplicate"),
        (files([file("/etc/a", ""), file("/etc/a/b", "")]), "lies below the file /etc/a"),
        (
            storage(
                json!({"files": [file("/etc/a/b", "")], "links": [{"path": "/etc/a", "target": "c"}]}),
            ),
            "below the link",
        ),
        (
            storage(json!({"files": [file("/etc/a", "")], "directories": [{"path": "/etc/a"}]})),
            "storage.directories too",
        ),
        (storage(json!({"links": [{"path": "/etc/a"}]})), "needs a path as its target"),
        (
            storage(json!({"links": [{"path": "/etc/a", "target": "/etc/none", "hard": true}]})),
            "does not exist",
        ),
        (
            with(
                units(json!([{"name": "a.service", "contents": SERVICE}])),
                json!({"storage": {"files": [file("/etc/systemd/system/a.service", "")]}}),
            ),
            "same path",
        ),
        (units(json!([{"name": "../a.service"}])), "may not hold /"),
        (units(json!([{"name": "a..service"}])), "may not hold /"),
        (
            units(json!([{"name": "a.service", "dropins": [{"name": "x/y.conf"}]}])),
            "dropins[0].name",
        ),
        (units(json!([{"name": "a.service", "dropins": [{"name": "y.txt"}]}])), "ends in .conf"),
        (units(json!([{"name": "a.service", "contents": "[Unit\n"}])), "does not close it"),
        (
            units(
                json!([{"name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=../../x.target\n"}]),
            ),
            "not a valid name",
        ),
        (users(json!([{"name": "core", "sshAuthorizedKeys": ["k", "k"]}])), "a duplicate"),
        (users(json!([{"name": "core", "passwordHash": "x\nroot::"}])), "may not hold a colon"),
        (v2(files([file("/etc/a", "")])), "filesystem: root"),
        (v2(json!({"networkd": {"units": [{"name": "a.network"}]}})), "networkd is unreconcilable"),
        (machine_config("a", json!({"kernelType": "fast"})), "spec.kernelType"),
        (
            machine_config("a", json!({"kernelType": "realtime", "extensions": ["kernel-devel"]})),
            "kernel-devel needs",
        ),
    ];
    for (config, message) in cases {
        host.refuses(&config, &[message]);
    }
}

#[test]
fn the_daemons_own_files() {
    let host = Scratch::coreos();
    host.link("/etc/alias", "machine-config-daemon");
    let shared = [
        "currentconfig",
        "currentimage",
        "state.json",
        "node-annotations.json",
        "orig/a",
        "noorig",
        "currentimage/a",
    ];
    let paths =
        shared.iter().flat_map(|name| [format!("{SHARED}/{name}"), format!("/etc/alias/{name}")]);
    let others = [
        "/run/machine-config-daemon-force",
        "/var/run/machine-config-daemon-force",
        "/var/lib/machine-config-daemon/a",
        SHARED,
    ];
    for path in paths.chain(others.map(String::from)) {
        host.refuses(&files([file(&path, "")]), &[&path, "the daemon's own files"]);
    }
    host.apply(&files([file(&format!("{SHARED}/no-reboot/key.pub"), "")]));
}

#[test]
fn everything_that_the_host_rules_out_is_listed_before_any_write() {
    let host = Scratch::coreos();
    host.write("/etc/x", "a file").write("/etc/d/theirs", "").link("/etc/loop", "loop");
    let config = files([
        file("/etc/fine", ""),
        with(file("/etc/owned", ""), json!({"user": {"name": "nobody-here"}})),
        file("/etc/x/y", ""),
        file("/etc/d", ""),
        file("/etc/loop/a", ""),
        file("/usr/local/a", ""),
        file("/var/usrlocal/a", ""),
    ]);
    let messages = [
        "config.json: /etc/owned: the host has no user named \"nobody-here\"",
        "config.json: /etc/x/y: /etc/x is a file, not a directory",
        "config.json: /etc/d: a directory is in the way",
        "config.json: /etc/loop/a: too many levels of links",
        "config.json: /var/usrlocal/a: is the same path on this host as /usr/local/a",
    ];
    host.refuses(&config, &messages);
    host.refuses(
        &storage(json!({"directories": [{"path": "/opt"}]})),
        &["the host has a link here"],
    );
}

/// Runs `validate` in an address space too small for what the input expands to.
fn validate_confined(input: impl AsRef<[u8]>) -> Ran {
    run_with_input(Command::new("prlimit").args(["--as=400000000", MCDCTL, "validate", "-"]), input)
}

#[test]
fn oversized_inputs() {
    validate_confined(vec![b' '; (64 << 20) + 1]).exits(1).says("larger than the limit of 64 MiB");
    run(Command::new(MCDCTL).args(["validate", "/dev/zero"]))
        .exits(1)
        .says("larger than the limit of 64 MiB");
}

#[test]
fn gzip_bombs() {
    let zeros = |megabytes| json!({"source": data_url(gzip(vec![0; 1 << 20]).repeat(megabytes)), "compression": "gzip"});
    let config = |sizes: &[usize]| {
        files(
            sizes
                .iter()
                .enumerate()
                .map(|(i, size)| json!({"path": format!("/{i}"), "contents": zeros(*size)})),
        )
    };
    validate_confined(config(&[1024]).to_string())
        .exits(1)
        .says("expands beyond the limit of 256 MiB");
    validate_confined(config(&[200, 57]).to_string())
        .exits(1)
        .says("/1: expands beyond the limit of 256 MiB");
    validate_confined(config(&[200, 56]).to_string()).ok();
}

#[test]
fn alias_bombs() {
    let nested: String = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    validate_confined(format!("a0: &a0 x\n{nested}")).exits(1).says("limit");
    let flat = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(1000));
    validate_confined(flat).exits(1).says("expands beyond the limit of 256 MiB");
}

#[test]
fn deep_nesting() {
    // The object and its metadata are two levels.
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2));
    for wrap in [
        |inner| format!("{{\"spec\": {{}}, \"metadata\": {{\"a\": {inner}}}}}"),
        |inner: String| format!("spec: {{}}\nmetadata:\n  a: {inner}"),
    ] {
        validate_confined(wrap(nested(128))).ok();
        validate_confined(wrap(nested(129))).exits(1).says("nesting deeper than the limit of 128");
        validate_confined(wrap(nested(5_000_000)))
            .exits(1)
            .says("nesting deeper than the limit of 128");
    }
}

#[test]
fn too_many_entries() {
    let paths = |prefix: &str, count| {
        Vec::from_iter((0..count).map(|i| json!({"path": format!("/{prefix}{i}")})))
    };
    validate_confined(files(paths("f", 100_000)).to_string()).ok();
    validate_confined(files(paths("f", 100_001)).to_string())
        .exits(1)
        .says("limit of 100000 entries");
    let mixed = storage(json!({"files": paths("f", 50_001), "directories": paths("d", 50_000)}));
    validate_confined(mixed.to_string()).exits(1).says("limit of 100000 entries");
    validate_confined("- a\n".repeat(10_000_000)).exits(1).says("limit of 100000 entries");
    let keys: String = (0..3_000_000).map(|i| format!("k{i}: 1\n")).collect();
    validate_confined(keys).exits(1).says("limit of 3000000 keys and values");
}
