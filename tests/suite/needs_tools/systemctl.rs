//! Enablement, held against the links that the real systemctl makes in a copy of the same root.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::*;

const VENDOR: [(&str, &str); 18] = [
    ("plain.service", "WantedBy=multi-user.target"),
    (
        "many.service",
        "WantedBy=a.target b.target\nWantedBy=c.target \\\n  d.target\nRequiredBy=e.target",
    ),
    ("reset.service", "WantedBy=a.target\nWantedBy=\nWantedBy=\"b.target\""),
    ("aliased.service", "Alias=first.service second.service aliased.service\nWantedBy=a.target"),
    ("old-style.service", "Alias=a.target.wants/old-style.service"),
    ("also.service", "Also=also.socket missing.service masked.service"),
    ("also.socket", "WantedBy=sockets.target\nAlso=also.service plain.service"),
    ("static.service", ""),
    ("masked.service", "WantedBy=a.target"),
    ("dropped-in.service", "WantedBy=a.target"),
    ("data.mount", "WantedBy=local-fs.target\nAlias=other.mount"),
    ("template@.service", "WantedBy=a.target\nAlias=other@.service"),
    ("default@.service", "DefaultInstance=one\nWantedBy=a.target"),
    ("nested@.service", "WantedBy=parent@.target"),
    (
        "spec-ifier@.service",
        "WantedBy=%p.target %j-%i.target parent@%i.target\nRequiredBy=%N.target",
    ),
    ("listed@.service", "WantedBy=a.target"),
    ("upheld.service", "UpheldBy=a.target"),
    ("real.service", "WantedBy=a.target"),
];

const OTHER_NAMES: [&str; 10] = [
    "template@x.service",
    "default@two.service",
    "nested@x.service",
    "spec-ifier@x.service",
    "listed@b.service",
    "listed@z.service",
    "nickname.service",
    "linked.service",
    "admin.service",
    "dashed\\x2dname.service",
];

fn text(install: &str) -> String {
    format!("[Unit]\nDescription=Test\n[Install]\n{install}\n")
}

fn host_with_units() -> Scratch {
    let host = Scratch::coreos();
    for (name, install) in VENDOR {
        host.write(&format!("/usr/lib/systemd/system/{name}"), text(install));
    }
    host.write("/usr/lib/systemd/system/dashed\\x2dname.service", SERVICE)
        .write("/etc/systemd/system/admin.service", SERVICE);
    host.write(
        "/usr/lib/systemd/system/dropped-in.service.d/a.conf",
        text("WantedBy=hidden.target"),
    );
    host.write("/etc/systemd/system/dropped-in.service.d/a.conf", text("RequiredBy=b.target"));
    host.link("/etc/systemd/system/masked.service", "/dev/null")
        .link("/usr/lib/systemd/system/nickname.service", "real.service");
    host.write("/srv/linked.service", SERVICE)
        .link("/etc/systemd/system/linked.service", "/srv/linked.service");
    // What this machine's systemd can do, a host shows by the name of this library.
    let version = tool("systemctl", &[&"--version"]).split_whitespace().nth(1).unwrap().to_owned();
    host.write(&format!("/usr/lib/systemd/libsystemd-shared-{version}.so"), "");
    host
}

fn names() -> impl Iterator<Item = &'static str> {
    VENDOR.into_iter().map(|(name, _)| name).chain(OTHER_NAMES)
}

/// Always with `--root`, which keeps systemctl to the files there.
fn systemctl(host: &Scratch, verb: &str, unit: &str) -> bool {
    run(Command::new("systemctl").arg("--root").arg(&host.root).args([verb, "--", unit])).code
        == Some(0)
}

fn links(host: &Scratch) -> BTreeMap<String, String> {
    let paths = host.tree().0.into_keys().filter(|path| path.starts_with("/etc/systemd/"));
    paths.filter_map(|path| Some((path.clone(), host.target(&path)?))).collect()
}

#[test]
#[ignore = "needs systemctl"]
fn enable() {
    let start = host_with_units();
    let mut made = 0;
    for name in names() {
        let (ours, theirs) = (start.copy(), start.copy());
        let ran = ours.on(&["apply"], &units(json!([{"name": name, "enabled": true}])));
        let is_fine = systemctl(&theirs, "enable", name);
        assert!(
            is_fine || ran.stderr.contains(name),
            "systemctl fails at {name}, and we do not warn"
        );
        ran.ok();
        assert_eq!(links(&ours), links(&theirs), "{name}");
        made += links(&theirs).len() - links(&start).len();
    }
    assert!(made > 30, "systemctl made only {made} links");
}

#[test]
#[ignore = "needs systemctl"]
fn disable() {
    let start = host_with_units();
    for name in names() {
        systemctl(&start, "enable", name);
    }
    start.link(&format!("{WANTS}/gone.service"), "/usr/lib/systemd/system/gone.service");
    start.link(
        "/etc/systemd/system/extra.target.wants/renamed.service",
        "/usr/lib/systemd/system/plain.service",
    );
    start.link(
        "/etc/systemd/system/a.target.wants/masked.service",
        "/usr/lib/systemd/system/masked.service",
    );
    let mut removed = 0;
    for name in names().chain(["gone.service", "first.service"]) {
        let (ours, theirs) = (start.copy(), start.copy());
        ours.apply(&units(json!([{"name": name, "enabled": false}])));
        systemctl(&theirs, "disable", name);
        assert_eq!(links(&ours), links(&theirs), "{name}");
        removed += links(&start).len() - links(&theirs).len();
        ours.apply(&empty());
        ours.tree().assert_same(&start.tree(), name);
    }
    assert!(removed > 30, "systemctl removed only {removed} links");
}

#[test]
#[ignore = "needs systemctl"]
fn preset() {
    let presets: [&[(&str, &str)]; 4] = [
        &[],
        &[("/usr/lib", "disable *")],
        &[(
            "/usr/lib",
            "# comment\ndisable plain.*\nenable listed@.service a b\nenable [a-m]*.s?rvice\ndisable *",
        )],
        &[("/usr/lib", "disable *"), ("/etc", "disable a*")],
    ];
    let mut made = 0;
    for files in presets {
        let start = Scratch::coreos();
        start.remove("/usr/lib/systemd/system-preset");
        for (prefix, rules) in files {
            start.write(&format!("{prefix}/systemd/system-preset/50-test.preset"), rules);
        }
        for (name, install) in VENDOR.into_iter().filter(|(name, _)| *name != "upheld.service") {
            let (ours, theirs) = (start.copy(), start.copy());
            ours.apply(&units(json!([{"name": name, "contents": text(install)}])));
            systemctl(
                theirs.write(&format!("/etc/systemd/system/{name}"), text(install)),
                "preset",
                name,
            );
            assert_eq!(links(&ours), links(&theirs), "{name} under {files:?}");
            made += links(&theirs).len();
        }
    }
    assert!(made > 30, "systemctl made only {made} links");
}

#[test]
#[ignore = "needs systemctl"]
fn enable_over_existing_links() {
    let start = host_with_units();
    start.link(&format!("{WANTS}/plain.service"), "/usr/lib/systemd/system/plain.service");
    start.link(&format!("{WANTS}/admin.service"), "/somewhere/else.service");
    let (ours, theirs) = (start.copy(), start.copy());
    ours.apply(&units(json!([{"name": "plain.service", "enabled": true, "contents": SERVICE}, {"name": "admin.service", "enabled": true}])));
    theirs.write("/etc/systemd/system/plain.service", SERVICE);
    assert!(
        systemctl(&theirs, "enable", "plain.service")
            && systemctl(&theirs, "enable", "admin.service")
    );
    assert_eq!(links(&ours), links(&theirs));
}
