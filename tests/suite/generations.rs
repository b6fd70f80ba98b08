//! `history`, `diff`, `why` and `rollback`.

use crate::support::crash::Scenario;
use crate::support::*;

fn named(name: &str, ignition: Value) -> Value {
    machine_config(name, json!({"config": ignition}))
}

fn with_notes(notes: &[&str]) -> Scratch {
    let host = Scratch::coreos();
    notes.iter().for_each(|note| _ = host.apply(&named(note, noted(note))));
    host
}

#[test]
fn the_last_ten_are_kept_with_who_applied_them() {
    let host = Scratch::coreos();
    host.mcdctl(&["history"]).ok().says("no generations");
    for number in 1..=12 {
        host.input(
            "config.json",
            named(&format!("c{number}"), noted(&number.to_string())).to_string(),
        );
        for _ in 0..2 {
            run(host.command(&["apply", "config.json"]).env("SUDO_USER", "core")).ok();
        }
    }
    let report = host.mcdctl(&["history", "--json"]).ok().json();
    let generations = report["generations"].as_array().unwrap();
    let numbers = Vec::from_iter(generations.iter().map(|it| it["number"].as_u64().unwrap()));
    assert_eq!((numbers, &report["current"]), (Vec::from_iter(3..=12), &json!(12)));
    let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
        - generations[9]["time"].as_u64().unwrap();
    assert!(age < PATIENCE.as_secs());
    host.mcdctl(&["history"]).ok().says("* 12  2").says("Z  c12  core (mcdctl)  applied\n");

    let kept = Snapshot::of(&host.path(&format!("{STATE}/generations")));
    assert_eq!(kept.0.len(), 20);
    assert!(kept.0.values().all(|file| file.mode & 0o077 == 0));
    host.mcdctl(&["rollback", "2"]).exits(1).says("there is no generation 2");
    host.mcdctl(&["rollback", "3"]).ok();
    assert_eq!(host.read(NOTE), "3");
}

#[test]
fn a_rollback_undoes_one_of_everything() {
    let forward = Scenario::of_everything();
    let host = forward.start.copy();
    host.mcdctl(&["repair"]).ok();
    let before = host.everything().without(&[STATE]);
    run(&mut forward.update(&host)).ok();
    host.mcdctl(&["rollback"]).ok().says("Applied config");
    host.everything().without(&[STATE]).assert_same(&before, "after the rollback");
}

#[test]
fn each_rollback_goes_further_back_and_a_number_goes_anywhere() {
    let host = with_notes(&["a", "b", "c"]);
    for note in ["b", "a"] {
        host.mcdctl(&["rollback"]).ok();
        assert_eq!(host.read(NOTE), note);
    }
    host.mcdctl(&["rollback"]).exits(1).says("no earlier generation");
    host.mcdctl(&["rollback", "3"]).ok();
    host.mcdctl(&["verify"]).ok().says("matches c");
    assert_eq!(
        host.history(),
        ["a applied", "b applied", "c rolled-back", "b rolled-back", "a rolled-back", "c applied"]
    );
    host.mcdctl(&["history"]).ok().says("applied, back to 3");
}

#[test]
fn a_provisioned_config_can_be_gone_back_to_but_not_first_boots_record() {
    let provisioned = Scratch::coreos();
    provisioned.write(NOTE, "a").write(SERVED_CONFIG, named("a", noted("a")).to_string());
    provisioned.mcdctl(&["repair"]).ok();
    provisioned.apply(&named("b", noted("b")));
    assert_eq!(provisioned.history(), ["a found", "b applied"]);
    provisioned.mcdctl(&["rollback"]).ok();
    assert_eq!(provisioned.read(NOTE), "a");

    let new = Scratch::coreos();
    new.write(CURRENT_CONFIG, encapsulated("a", json!({})));
    new.apply(&named("b", noted("b")));
    assert_eq!(new.history(), ["b applied"]);
    new.mcdctl(&["rollback"]).exits(1).says("no earlier generation");
}

#[test]
fn what_only_provisioning_can_do_is_no_bar_to_going_back() {
    let host = Scratch::coreos();
    let appended = json!({"path": "/etc/motd", "append": [{"source": "data:,more"}]});
    host.write(SERVED_CONFIG, named("a", files([appended])).to_string());
    host.apply(&named("b", noted("b")));
    host.mcdctl(&["diff", "2", "1"]).ok();
    host.mcdctl(&["rollback"]).ok();
    assert!(!host.exists(NOTE));
}

#[test]
fn diff_compares_two_and_hides_secrets() {
    let host = with_notes(&["a"]);
    let secret = with(file("/etc/secret", "hush\n"), json!({"mode": 0o600}));
    let spec = json!({"config": files([file(NOTE, "b\n"), secret]), "kernelArguments": ["x=1"]});
    host.apply(&machine_config("b", spec));
    let forward = host.mcdctl(&["diff", "1", "2"]);
    forward.ok().says("From a to b: 3 changes").says("-a\n").says("+b\n").says("x=1").omits("hush");
    assert_eq!(host.mcdctl(&["diff", "1"]).ok().stdout, forward.stdout);
    host.mcdctl(&["diff", "2", "1", "--show-secrets"]).ok().says("-hush");
    assert_eq!(changed_paths(&host.mcdctl(&["diff", "2", "2", "--json"]).ok().json()), [""; 0]);
    host.mcdctl(&["diff", "1", "9"]).exits(1).says("no generation 9");
}

#[test]
fn why_names_the_input_and_the_last_change_even_after_a_rollback() {
    let host = Scratch::coreos();
    let apply = |tool: &str, key: &str| {
        let service = units(json!([{"name": "a.service", "enabled": true, "contents": SERVICE}]));
        host.input("10-tool.json", with(files([file("/opt/tool", tool)]), service).to_string());
        host.input("20-keys.json", keyed(key).to_string());
        host.mcdctl(&["apply", "10-tool.json", "20-keys.json"]).ok();
    };
    apply("1", "old");
    apply("2", "old");
    apply("2", "new");
    let why = |path: &str| {
        let it = host.mcdctl(&["why", path, "--json"]).ok().json();
        json!([
            it["source"]["input"],
            it["lastChange"]["action"],
            it["lastChange"]["number"],
            it["drifted"]
        ])
    };
    assert_eq!(why("/var/opt/tool"), json!(["10-tool.json", "change", 2, false]));
    assert_eq!(why(CORE_KEYS), json!(["20-keys.json", "change", 3, false]));
    assert_eq!(why(&format!("{WANTS}/a.service"))[2], 1);
    host.mcdctl(&["why", "/etc/passwd"])
        .ok()
        .says("/etc/passwd is not managed.")
        .omits("generation");

    host.mcdctl(&["rollback", "1"]).ok();
    host.write("/var/opt/tool", "by hand");
    assert_eq!(why("/opt/tool"), json!(["10-tool.json", "change", 4, true]));
    host.mcdctl(&["why", "/opt/tool"]).ok().says("changed in generation 4").says("it has drifted");
    host.apply(&empty());
    host.mcdctl(&["why", "/opt/tool"])
        .ok()
        .says("not managed")
        .says("unmanaged since generation 5");
}

#[test]
fn why_takes_a_units_name_and_verify_notices_a_foreign_dropin() {
    let host = Scratch::coreos();
    let dropins = json!([{"name": "ours.conf", "contents": "[Service]\nNice=1\n"}]);
    let unit =
        json!([{"name": "a.service", "enabled": true, "contents": SERVICE, "dropins": dropins}]);
    let quadlet = file("/etc/containers/systemd/web.container", "[Container]\nImage=a\n");
    host.apply(&with(units(unit), files([quadlet])));
    let paths = |name: &str| {
        let report = host.mcdctl(&["why", "--json", name]).ok().json();
        Vec::from_iter(report["paths"].as_array().unwrap().iter().map(|it| it["path"].clone()))
    };
    let of_a = ["a.service", "a.service.d/ours.conf", "multi-user.target.wants/a.service"];
    assert_eq!(paths("a.service"), of_a.map(|it| format!("/etc/systemd/system/{it}")));
    assert_eq!(paths("web"), ["/etc/containers/systemd/web.container"]);
    host.mcdctl(&["why", "a"]).ok().says("as part of a.service").says("added in generation 1");
    host.mcdctl(&["why", "other.timer"]).ok().says("other.timer is not managed");

    host.mcdctl(&["verify"]).ok().omits("alters");
    let foreign = [
        "/etc/systemd/system.control/a.service.d/50-CPUQuota.conf",
        "/etc/systemd/system/a.service.d/override.conf",
        "/etc/containers/systemd/web.container.d/b.conf",
    ];
    for path in foreign.into_iter().chain(["/etc/systemd/system/other.service.d/b.conf"]) {
        host.write(path, "[Service]\nNice=2\n");
    }
    let report = host.mcdctl(&["verify", "--json"]).ok().json();
    let found = report["foreignDropins"].as_array().unwrap().iter().map(|it| it["path"].clone());
    assert_eq!(Vec::from_iter(found), foreign);
    host.mcdctl(&["verify"]).ok().says("override.conf alters a.service");
}

#[test]
fn what_cannot_be_done_is_said_and_changes_nothing() {
    let host = with_notes(&["a"]);
    let before = host.stamps();
    host.on(&["apply", "--try", "5m"], &noted("b")).exits(1).says("--try needs the running host");
    host.mcdctl(&["confirm"]).exits(1).says("no update is on trial");
    host.mcdctl(&["retry"]).ok().says("No config has been rolled back");
    host.mcdctl(&["rescue"]).ok();
    let wrong: [&[&str]; 8] = [
        &["diff"],
        &["diff", "1", "2", "3"],
        &["rollback", "a"],
        &["rollback", "1", "2"],
        &["why"],
        &["apply", "--try", "0"],
        &["apply", "--try", "5"],
        &["repair", "--health-timeout", "1m"],
    ];
    wrong.iter().for_each(|arguments| _ = host.mcdctl(arguments).exits(2));
    assert_eq!(host.stamps(), before);
    host.refuses(
        &units(json!([{"name": "machine-config-rescue.service", "mask": true}])),
        &["own files"],
    );
}

#[test]
fn going_back_restores_an_owner_that_the_last_config_had_removed() {
    let host = Scratch::coreos();
    host.apply(&files([with(file(NOTE, "a"), json!({"user": {"name": "ops"}}))]));
    host.on(&["apply"], &files([file("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")])).ok();
    host.mcdctl(&["rollback"]).ok();
    host.mcdctl(&["verify"]).ok();
}

#[test]
fn a_damaged_history_or_ledger_is_restored_from_the_generations() {
    let host = Scratch::coreos();
    let shadow = host.read("/etc/shadow");
    let password = users(json!([{"name": "core", "passwordHash": "$6$secret"}]));
    host.apply(&named("a", noted("a")));
    host.apply(&named("b", with(noted("b"), password)));
    host.write(&format!("{STATE}/history.json"), "{").write(&format!("{STATE}/ledger.json"), "");
    host.mcdctl(&["status"]).ok().says("history.json is damaged").says("ledger.json is damaged");
    host.apply(&named("c", noted("c")));
    assert_eq!(host.history(), ["a superseded", "b found", "c applied"]);
    assert_eq!(host.read("/etc/shadow"), shadow);
    host.mcdctl(&["prune", "--yes"]).ok().omits("damaged");
    assert_eq!(Snapshot::of(&host.path(&format!("{STATE}/generations"))).0.len(), 2);
}

#[test]
fn only_what_needs_a_damaged_record_fails() {
    let host = with_notes(&["a", "b"]);
    for name in ["rejected.json", "hold.json", "last-error.json"] {
        host.write(&format!("{STATE}/{name}"), "{");
    }
    host.mcdctl(&["status"])
        .ok()
        .says("Config:     b")
        .says("rejected.json")
        .says("hold.json")
        .says("last-error.json");
    host.mcdctl(&["history"]).ok();
    host.on(&["apply"], &noted("c")).exits(1).says("hold.json").says("mcdctl release");
    host.mcdctl(&["release"]).ok();
    host.on(&["apply"], &noted("c")).exits(1).says("rejected.json").says("mcdctl retry");
    host.copy().mcdctl(&["rollback"]).ok();
    host.mcdctl(&["retry"]).ok();
    host.apply(&noted("c"));
}

#[test]
fn a_timer_does_not_bring_back_what_was_rolled_back_nor_ignore_a_hold() {
    let host = with_notes(&["a", "b", "c"]);
    for _ in 0..2 {
        host.mcdctl(&["rollback"]).ok();
        host.on(&["apply"], &named("c", noted("c")))
            .exits(1)
            .says("c was rolled back")
            .says("mcdctl retry");
    }
    host.apply(&named("d", noted("d")));
    host.on(&["apply"], &named("b", noted("b"))).exits(1).says("b was rolled back");
    host.mcdctl(&["retry"]).ok();
    host.mcdctl(&["hold", "debugging"]).ok();
    host.on(&["apply"], &named("c", noted("c"))).exits(1).says("debugging").says("mcdctl release");
    host.once_from("config.json", &[]).exits(1).says("debugging");
    assert_eq!(host.read(NOTE), "d");
    host.on(&["apply", "--force"], &named("c", noted("c"))).ok();
}

#[test]
fn an_update_with_a_restart_is_undone_with_that_restart() {
    let host = with_notes(&["a"]);
    let level = |arguments: &[&str]| {
        host.copy().mcdctl(arguments).ok().json()["disruption"]["level"].clone()
    };
    host.on(&["apply", "--restart=app"], &noted("b")).ok();
    assert_eq!(level(&["rollback", "--json"]), "reload");
    host.apply(&with(noted("b"), storage(json!({"directories": [{"path": "/etc/other"}]}))));
    assert_eq!(level(&["rollback", "--json", "1"]), "reboot");
}

#[test]
fn a_rollback_does_not_run_a_run_once_unit_again() {
    let host = Scratch::coreos();
    let link = "/etc/systemd/system/multi-user.target.wants/once.service";
    let contents =
        "[Service]\nExecStart=/usr/local/bin/once\n[Install]\nWantedBy=multi-user.target\n";
    let script = files([file("/usr/local/bin/once", "#!/bin/sh\nsystemctl disable once\n")]);
    host.apply(&with(
        script,
        units(json!([{"name": "once.service", "enabled": true, "contents": contents}])),
    ));
    host.remove(link).mcdctl(&["verify"]).ok().says("once.service has disabled itself");
    host.apply(&empty());
    host.mcdctl(&["rollback"]).ok().says("stays disabled");
    assert!(!host.exists(link));
    host.mcdctl(&["verify"]).ok();
}
