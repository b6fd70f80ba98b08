//! Users and groups.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const FILES: [&str; 6] =
    ["/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/subuid", "/etc/subgid"];

/// A host with all that `useradd` reads.
pub fn host() -> Scratch {
    let host = Scratch::coreos();
    let settings = "UID_MIN 1000\nSYS_UID_MIN\t201\nHOME_MODE 0750\nPASS_MAX_DAYS 90\nUSERGROUPS_ENAB yes\n#UID_MIN 5\n";
    host.write("/etc/login.defs", settings)
        .write("/etc/default/useradd", "HOME=/var/home\nSHELL=/bin/bash\n")
        .write("/etc/gshadow", "root:::\nwheel:::core\ncore:!::\nops:!::\n")
        .write("/etc/subuid", "core:100000:65536\n")
        .write("/etc/subgid", "core:100000:65536\n")
        .write("/usr/lib/group", "chrony:x:992:\ndocker:x:980:\n")
        .write("/etc/skel/.bashrc", "rc")
        .write("/etc/skel/.config/a", "a")
        .write("/bin/bash", "")
        .write("/bin/sh", "");
    host
}

pub fn passwd(users: Value, groups: Value) -> Value {
    ignition(json!({"passwd": {"users": users, "groups": groups}}))
}

fn user(name: &str, fields: Value) -> Value {
    users(json!([with(json!({"name": name}), fields)]))
}

/// An account's line, or nothing.
pub fn line(host: &Scratch, file: &str, name: &str) -> String {
    let text = host.read(&format!("/etc/{file}"));
    text.lines().find(|line| line.starts_with(&format!("{name}:"))).unwrap_or_default().into()
}

#[track_caller]
fn assert_owner(host: &Scratch, path: &str, owner: (u32, u32)) {
    let metadata = host.metadata(path);
    assert!(!is_root() || (metadata.uid(), metadata.gid()) == owner, "{path}: {metadata:?}");
}

#[test]
fn a_user_is_made_as_useradd_would_and_can_own_files_at_once() {
    let host = host();
    let alice = json!({"name": "alice", "groups": ["wheel", "dev", "docker"], "passwordHash": "$6$hush", "sshAuthorizedKeys": ["key"]});
    let service = json!({"name": "app", "system": true, "noCreateHome": true, "homeDir": "/", "shell": "/sbin/nologin", "gecos": "An app", "primaryGroup": "dev"});
    let fixed = json!({"name": "bob", "uid": 1002, "noUserGroup": true, "noLogInit": true});
    let own = with(
        file("/home/alice/.bashrc", "own"),
        json!({"user": {"name": "alice"}, "group": {"name": "dev"}}),
    );
    let config = with(
        passwd(
            json!([alice, service, fixed]),
            json!([{"name": "dev", "gid": 2000, "passwordHash": "$6$g"}]),
        ),
        files([own]),
    );
    let before = host.stamps();
    let plan = host.on(&["plan", "--diff"], &config);
    plan.ok()
        .says("[add user alice, add user app, add user bob;")
        .says("add alice to wheel")
        .omits("hush");
    assert_eq!(host.stamps(), before);

    host.apply(&config);
    assert_eq!(line(&host, "passwd", "alice"), "alice:x:1003:1003::/var/home/alice:/bin/bash");
    assert_eq!(line(&host, "passwd", "app"), "app:x:993:2000:An app:/:/sbin/nologin");
    assert_eq!(line(&host, "passwd", "bob"), "bob:x:1002:100::/var/home/bob:/bin/bash");
    let shadow = line(&host, "shadow", "alice");
    assert!(shadow.starts_with("alice:$6$hush:2") && shadow.ends_with("::90::::"), "{shadow}");
    let groups = ["wheel", "dev", "docker"].map(|name| line(&host, "group", name));
    assert_eq!(groups, ["wheel:x:10:core,alice", "dev:x:2000:alice", "docker:x:980:alice"]);
    assert_eq!(line(&host, "gshadow", "dev"), "dev:$6$g::alice");
    assert_eq!(
        host.read("/etc/subgid"),
        "core:100000:65536\nalice:165536:65536\nbob:231072:65536\n"
    );
    assert_eq!((host.mode("/var/home/alice"), host.mode("/etc/shadow")), (0o750, 0o600));
    assert_eq!(host.read("/var/home/alice/.ssh/authorized_keys.d/ignition"), "key\n");
    assert_owner(&host, "/var/home/alice/.config/a", (1003, 1003));
    assert_owner(&host, "/var/home/alice/.bashrc", (1003, 2000));

    let stamps = host.stamps();
    host.apply(&config);
    assert_eq!(host.stamps(), stamps);
    assert_eq!(host.apply(&passwd(json!([alice]), json!([])))["displaced"], json!([]));
    assert_eq!(host.read("/var/home/alice/.bashrc"), "rc");
}

#[test]
fn a_dropped_user_is_locked_and_keeps_home_and_id() {
    let host = host();
    let config =
        user("alice", json!({"groups": ["wheel", "docker"], "sshAuthorizedKeys": ["key"]}));
    assert_eq!(host.apply(&config)["disruption"]["level"], "none");
    let accounts = FILES.map(|file| host.read(file));
    host.write("/var/home/alice/work", "hers");

    host.on(&["apply"], &empty()).ok().says("lock user alice");
    assert!(
        line(&host, "passwd", "alice").ends_with("/nologin")
            && line(&host, "shadow", "alice").ends_with(":1:")
    );
    assert_eq!(
        [line(&host, "group", "wheel"), line(&host, "group", "docker")],
        ["wheel:x:10:core", ""]
    );
    assert!(!host.exists("/var/home/alice/.ssh") && host.exists("/var/home/alice/work"));
    host.refuses(&user("eve", json!({"uid": 1002})), &["the UID 1002 is alice's"]);
    if is_root() {
        let eve = user("eve", json!({"homeDir": "/var/home/alice", "sshAuthorizedKeys": ["key"]}));
        host.refuses(&eve, &["/var/home/alice belongs to the UID 1002"]);
    }
    host.write("/etc/passwd", &accounts[0]).mcdctl(&["verify"]).exits(3).says("lock user alice");
    host.apply(&config);
    assert_eq!(FILES.map(|file| host.read(file)), accounts);
}

#[test]
fn a_removed_users_ids_are_never_given_to_another() {
    let host = host();
    host.apply(&user("alice", json!({"groups": ["wheel"]})));
    host.write("/var/home/alice/work", "hers");
    let original = FILES.map(|file| self::host().read(file));
    host.apply(&user("alice", json!({"shouldExist": false})));
    assert_eq!(FILES.map(|file| host.read(file)), original);
    assert_eq!(
        (host.read("/var/home/alice/work"), host.mode("/var/home/alice")),
        ("hers".into(), 0o700)
    );
    assert_owner(&host, "/var/home/alice", (0, 0));

    host.refuses(&user("bob", json!({"uid": 1002})), &["the UID 1002 was alice's"]);
    host.apply(&user("bob", json!({})));
    assert_eq!(line(&host, "passwd", "bob"), "bob:x:1003:1003::/var/home/bob:/bin/bash");
    assert_eq!(
        [line(&host, "subuid", "bob"), line(&host, "passwd", "alice")],
        ["bob:231072:65536", ""]
    );
    host.apply(&user("alice", json!({})));
    assert!(line(&host, "passwd", "alice").starts_with("alice:x:1002:1002:"));
    assert_eq!(
        (line(&host, "subuid", "alice"), host.mode("/var/home/alice")),
        ("alice:165536:65536".into(), 0o750)
    );
    assert_owner(&host, "/var/home/alice", (1002, 1002));
}

#[test]
fn a_rollback_undoes_each_kind_of_change() {
    let sorted = |host: &Scratch| {
        FILES.map(|file| {
            std::collections::BTreeSet::from_iter(host.read(file).lines().map(String::from))
        })
    };
    for config in [
        user("alice", json!({"groups": ["wheel", "docker"], "passwordHash": "a"})),
        passwd(json!([{"name": "ops", "groups": ["dev"]}]), json!([{"name": "dev"}])),
        user(
            "core",
            json!({"groups": ["wheel", "ops"], "shell": "/bin/sh", "gecos": "B", "passwordHash": "a"}),
        ),
        user("core", json!({"uid": 1500, "primaryGroup": "wheel", "homeDir": "/var/core"})),
        user("core", json!({"shouldExist": false})),
        passwd(
            json!([]),
            json!([{"name": "wheel", "shouldExist": false}, {"name": "ops", "gid": 1600, "passwordHash": "a"}]),
        ),
    ] {
        let host = host();
        host.write("/var/home/core/work", "").apply(&empty());
        let before = sorted(&host);
        host.apply(&config);
        assert_ne!(sorted(&host), before, "{config}");
        host.mcdctl(&["rollback"]).ok();
        assert_eq!(sorted(&host), before, "{config}");
        assert_owner(&host, "/var/home/core", (1000, 1000));
        assert_owner(&host, "/var/home/ops", (1001, 1001));
        host.mcdctl(&["verify"]).ok();
    }
}

#[test]
fn an_account_of_the_hosts_own_gets_back_what_the_config_changed() {
    let host = host();
    let before = FILES.map(|file| host.read(file));
    host.apply(&user("core", json!({"groups": ["wheel", "ops"], "shell": "/bin/sh"})));
    host.apply(&user(
        "core",
        json!({"groups": ["wheel", "ops"], "shell": "/bin/bash", "gecos": "B"}),
    ));
    host.apply(&empty());
    assert_eq!(FILES.map(|file| host.read(file)), before);

    // To take a group off the list revokes it, though the host gave it.
    host.apply(&user("core", json!({"groups": ["wheel"]})));
    host.apply(&user("core", json!({})));
    assert_eq!(
        [line(&host, "group", "wheel"), line(&host, "gshadow", "wheel")],
        ["wheel:x:10:", "wheel:::"]
    );
}

#[test]
fn a_new_id_takes_the_users_files_along_and_needs_a_reboot() {
    let host = host();
    host.apply(&user("alice", json!({"sshAuthorizedKeys": ["key"]})));
    host.write("/var/home/alice/roots", "");
    let config = user("alice", json!({"uid": 1500, "sshAuthorizedKeys": ["key"]}));
    assert_eq!(host.apply(&config)["disruption"]["level"], "reboot");
    for path in ["", "/.config/a", "/.ssh", "/.ssh/authorized_keys.d/ignition"] {
        assert_owner(&host, &format!("/var/home/alice{path}"), (1500, 1002));
    }
    assert_owner(&host, "/var/home/alice/roots", (0, 0));
    host.input("old.json", user("alice", json!({"sshAuthorizedKeys": ["key"]})).to_string());
    host.on(&["plan", "--diff", "--from", "old.json"], &config)
        .ok()
        .says("Needs: reboot")
        .says("+  \"uid\": 1500");
}

#[test]
fn only_what_the_config_sets_is_drift() {
    let host = host();
    host.apply(&user("alice", json!({"groups": ["wheel"], "shell": "/bin/sh"})));
    let edit =
        |file: &str, old: &str, new: &str| _ = host.write(file, host.read(file).replace(old, new));
    edit("/etc/passwd", "1002::", "1002:Alice:");
    edit("/etc/group", "ops:x:1001:", "ops:x:1001:alice");
    host.mcdctl(&["verify"]).ok();
    let wanted = FILES.map(|file| host.read(file));
    edit("/etc/passwd", "alice:/bin/sh", "alice:/bin/bash");
    edit("/etc/group", "core,alice", "core");
    host.mcdctl(&["verify"]).exits(3).says("would add alice to wheel").says("set shell of alice");
    host.mcdctl(&["why", "/etc/group"]).ok().says("for the config's accounts");
    host.mcdctl(&["repair"]).ok();
    assert_eq!(FILES.map(|file| host.read(file)), wanted);
}

#[test]
fn what_would_break_an_account_is_refused() {
    let host = host();
    let group = |fields| passwd(json!([]), json!([fields]));
    for (config, message) in [
        (
            user("a", json!({"groups": ["whel"]})),
            "passwd.users[a]: the host has no group named \"whel\"",
        ),
        (user("a", json!({"primaryGroup": "5"})), "no group named \"5\""),
        (user("a", json!({"uid": 994})), "the UID 994 is chrony's"),
        (user("a", json!({"uid": -1})), "out of range"),
        (user("a b", json!({})), "a new account's name"),
        (user("a", json!({"gecos": "a:b"})), "may not hold a colon"),
        (user("a", json!({"shell": "zsh"})), "must be absolute"),
        (user("a", json!({"homeDir": STATE})), "cannot be a home"),
        (user("a", json!({"homeDir": "home"})), "must be absolute"),
        (
            with(
                user("ops", json!({"groups": ["docker"]})),
                files([
                    json!({"path": "/etc/group", "append": [{"source": "data:,docker:x:980:core%0A"}]}),
                ]),
            ),
            "writes a line for docker",
        ),
        (user("wheel", json!({})), "a group named wheel exists; give a primaryGroup"),
        (user("ops", json!({"shell": "/bin/zhs"})), "the host has no /bin/zhs"),
        (user("chrony", json!({"gecos": "a"})), "belongs to the OS image"),
        (user("root", json!({"shouldExist": false})), "cannot be removed"),
        (group(json!({"name": "ops", "shouldExist": false})), "the primary group of ops"),
        (group(json!({"name": "docker", "gid": 5})), "belongs to the OS image"),
        (group(json!({"name": "dev", "gid": 10})), "the GID 10 is wheel's"),
        (
            with(user("a", json!({})), files([file("/etc/passwd", "")])),
            "both this file, and accounts",
        ),
    ] {
        host.refuses(&config, &[message]);
    }
}

#[test]
fn a_host_without_core_skips_its_keys_unless_the_config_describes_the_account() {
    let host = Scratch::bare();
    host.on(&["apply"], &keyed("k"))
        .ok()
        .says("its keys and password are skipped")
        .says("0 changes");
    host.apply(&user("core", json!({"shouldExist": true, "sshAuthorizedKeys": ["k"]})));
    assert_eq!(host.read("/home/core/.ssh/authorized_keys.d/ignition"), "k\n");
}

#[test]
fn a_primary_group_that_is_dropped_is_left() {
    let host = host();
    let reserved =
        json!({"path": "/etc/subuid", "append": [{"source": "data:,containers:165536:65536%0A"}]});
    host.apply(&with(user("alice", json!({"primaryGroup": "wheel"})), files([reserved])));
    host.apply(&user("alice", json!({})));
    assert!(line(&host, "passwd", "alice").starts_with("alice:x:1002:1002:"));
    assert_eq!(line(&host, "subuid", "alice"), "alice:231072:65536");
}

#[test]
fn a_rollback_over_several_updates_gives_back_what_the_host_had() {
    let listed = user("core", json!({"groups": ["wheel", "docker"]}));
    let removed = user("ops", json!({"shouldExist": false}));
    for configs in [
        vec![listed.clone(), user("core", json!({}))],
        vec![listed.clone(), user("core", json!({})), listed],
        vec![removed.clone(), empty()],
        vec![removed, user("ops", json!({"groups": ["wheel"]}))],
    ] {
        let host = host();
        host.apply(&empty());
        let lines = || {
            [("group", "wheel"), ("passwd", "ops"), ("shadow", "ops"), ("group", "ops")]
                .map(|(file, name)| line(&host, file, name))
        };
        let before = lines();
        configs.iter().for_each(|config| _ = host.apply(config));
        host.mcdctl(&["rollback", "1"]).ok();
        assert_eq!(lines(), before, "{configs:?}");
        assert_owner(&host, "/var/home/ops", (1001, 1001));
        host.mcdctl(&["verify"]).ok();
    }
}
