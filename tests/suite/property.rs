//! Random sequences of configs, from fixed seeds. `MC_SEEDS=N` runs more of them.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::*;

/// Few, so that configs collide: some nest, some are the same place, and some have an original.
const PATHS: [&str; 12] = [
    "/etc/a",
    "/etc/a/b",
    "/etc/a/b/c",
    "/etc/d/e",
    "/etc/file",
    "/etc/link",
    "/etc/directory",
    "/etc/directory/file",
    "/opt/f",
    "/var/opt/f",
    "/usr/local/bin/g",
    "/etc/systemd/system/vendor-on.service.d/x.conf",
];
const UNITS: [&str; 6] = [
    "vendor-on.service",
    "vendor-off.service",
    "admin.service",
    "admin-masked.service",
    "new.service",
    "preset-new.service",
];
const INSTALLS: [&str; 4] = [
    "WantedBy=multi-user.target",
    "RequiredBy=x.target\nAlias=alias.service",
    "Also=vendor-off.service",
    "",
];

fn original_host() -> Scratch {
    let host = Scratch::coreos();
    host.write("/etc/file", "0").chmod("/etc/file", 0o600).link("/etc/link", "file");
    host.write("/etc/directory/file", "theirs")
        .chmod("/etc/directory", 0o750)
        .write("/var/home/ops/.ssh/authorized_keys.d/afterburn", "theirs");
    rustix::fs::lsetxattr(
        host.path("/etc/directory/file"),
        "user.note",
        b"kept",
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    for path in [
        "/usr/lib/systemd/system/vendor-on.service",
        "/usr/lib/systemd/system/vendor-off.service",
        "/etc/systemd/system/admin.service",
    ] {
        host.write(path, SERVICE);
    }
    host.link(&format!("{WANTS}/vendor-on.service"), "/usr/lib/systemd/system/vendor-on.service");
    host.link("/etc/systemd/system/admin-masked.service", "/dev/null");
    host
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_config(rng: &mut Rng) -> Value {
    let (mut files, mut directories, mut links, mut units, mut users) =
        (vec![], vec![], vec![], vec![], vec![]);
    let tristate = [None, Some(true), Some(false)];
    for path in PATHS {
        let owner = pick(rng, &[None, None, Some("chrony")]);
        let common = json!({"path": path, "group": {"name": owner}});
        match rng.u8(..12) {
            0..=1 => files.push(with(
                with(file(path, rng.u8(..3).to_string()), common),
                json!({"mode": pick(rng, &[0o644, 0o600, 0o4755])}),
            )),
            2 => directories.push(with(
                common,
                json!({"mode": pick(rng, &[None, Some(0o700), Some(0o1777)]), "overwrite": true}),
            )),
            3 if rng.bool() => links
                .push(with(common, json!({"target": pick(rng, &["file", "/var/lib", "nowhere"])}))),
            3 => links.push(json!({"path": path, "target": "/etc/file", "hard": true})),
            _ => {}
        }
    }
    for name in UNITS {
        let contents = rng.bool().then(|| format!("[Install]\n{}\n", pick(rng, &INSTALLS)));
        let dropins = rng.bool().then(|| json!([{"name": "x.conf", "contents": pick(rng, &["", "[Install]\nWantedBy=y.target\n"])}]));
        let unit = json!({"name": name, "enabled": pick(rng, &tristate), "mask": pick(rng, &[None, None, None, Some(true), Some(false)]), "contents": contents, "dropins": dropins});
        units.extend((rng.u8(..5) < 2).then_some(unit));
    }
    for (name, hashes) in [("core", &[None, Some("$6$a"), Some("$6$b")][..]), ("ops", &[None])] {
        let user = json!({"name": name, "sshAuthorizedKeys": (["a", "b"][..rng.usize(..3)]), "passwordHash": pick(rng, hashes)});
        users.extend(rng.bool().then_some(user));
    }
    ignition(
        json!({"storage": {"files": files, "directories": directories, "links": links}, "systemd": {"units": units}, "passwd": {"users": users}}),
    )
}

/// Applies a config, and checks that the plan printed beforehand is exactly what happens.
/// Returns whether the config was accepted.
fn apply_as_planned(host: &Scratch, config: &Value, context: &str) -> bool {
    let (before, stamps) = (host.tree(), host.stamps());
    let planned = host.on(&["plan", "--json"], config);
    let applied = host.on(&["apply", "--json"], config);
    assert_eq!((planned.code, &planned.stderr), (applied.code, &applied.stderr), "{context}");
    if applied.code != Some(0) {
        applied.exits(1);
        assert_eq!(host.stamps(), stamps, "{context}");
        return false;
    }
    let (plan, after, new_stamps) = (planned.json(), host.tree(), host.stamps());
    assert_eq!(with(applied.json(), plan.clone()), applied.json(), "{context}");
    assert_eq!(plan["displaced"], json!([]), "{context}: nothing was edited by hand");

    let mut announced = BTreeSet::new();
    for change in plan["changes"].as_array().unwrap() {
        let path = change["resolvedPath"].as_str().or(change["path"].as_str()).unwrap();
        let presence = (before.0.contains_key(path), after.0.contains_key(path));
        let expected = (change["action"] != "add", change["action"] != "remove");
        assert!(
            presence == expected || (change["action"] == "restore" && presence.1),
            "{context}: {change}"
        );
        announced.insert(path.to_owned());
    }
    // A new inode shows a rewrite that left the same bytes.
    let rewritten = after
        .0
        .keys()
        .filter(|path| stamps.get(*path).is_some_and(|old| old.0 != new_stamps[*path].0))
        .cloned();
    assert_eq!(
        announced,
        after.differing_paths(&before).into_iter().chain(rewritten).collect(),
        "{context}"
    );
    let verified = host.mcdctl(&["verify"]);
    assert_eq!(verified.code, Some(0), "{context}: {}", verified.stdout);
    true
}

#[test]
fn the_tree_depends_only_on_the_last_config_and_the_plan_is_what_happens() {
    let original = original_host();
    let seeds = std::env::var("MC_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let host = original.copy();
        for step in 0..8 {
            let config = random_config(&mut rng);
            let context = format!("seed {seed}, step {step}, {config}");
            let fresh = original.copy();
            let is_accepted = apply_as_planned(&host, &config, &context);
            assert_eq!(is_accepted, fresh.on(&["apply"], &config).code == Some(0), "{context}");
            if is_accepted {
                host.everything()
                    .without(&[STATE])
                    .assert_same(&fresh.everything().without(&[STATE]), &context);
                accepted += 1;
            }
        }
        assert!(apply_as_planned(&host, &empty(), &format!("seed {seed}")));
        host.tree().assert_same(&original.tree(), format_args!("seed {seed}, after letting go"));
    }
    assert!(accepted >= seeds * 2, "only {accepted} configs were accepted, so little was tested");
}
