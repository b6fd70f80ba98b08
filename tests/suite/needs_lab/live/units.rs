//! The system's units, and the files that they name.

use super::*;

fn app(word: &str) -> Value {
    enabled("app.service", &service(&format!("Environment=WORD={word}")))
}

#[test]
#[ignore = "needs the lab"]
fn a_service_is_started_restarted_and_stopped_and_its_neighbour_is_left_alone() {
    let host = LabHost::boot();
    let other = enabled("other.service", &service(""));
    let beside = |unit: Value| units(json!([unit, other]));
    host.applied(&beside(app("one"))).says("start app.service, as app.service is newly enabled");
    let neighbour = host.pid("other.service");

    let ran = host.applied(&beside(app("two")));
    assert_eq!(ran.stdout.matches("Done: ").count(), 2, "{}", ran.stdout);
    assert_eq!(host.word_of("app.service"), "two");
    let dropin =
        json!({"dropins": [{"name": "a.conf", "contents": "[Service]\nEnvironment=WORD=three\n"}]});
    host.apply_live(&beside(with(app("two"), dropin)));
    assert_eq!(host.word_of("app.service"), "three");
    host.run(&["mcdctl", "rollback"]).ok().omits("reboot is due");
    assert_eq!(host.word_of("app.service"), "two");

    let pid = host.pid("app.service");
    let described =
        format!("# Hello.\n[Unit]\nDescription=New\n{}", service("Environment=WORD=two"));
    host.apply_live(&beside(enabled("app.service", &described)));
    assert_eq!(
        [host.pid("app.service"), host.property("app.service", "Description")],
        [&pid, "New"]
    );

    host.sh("systemctl stop app.service");
    host.applied(&beside(app("four"))).says("app.service is not running");
    assert_eq!(host.state("app.service"), "inactive");

    // Its stop needs a file that goes in the same update, and its process exits with an error.
    let settings = "ExecStart=\nExecStart=sh -c 'trap \"exit 3\" TERM; sleep infinity & wait'\nExecStop=/srv/stop";
    let with_stop = with(
        beside(enabled("last.service", &service(settings))),
        files([script("/srv/stop", "echo >>/srv/stops")]),
    );
    let last = &with_stop["systemd"]["units"][0];
    for gone in [
        beside(with(last.clone(), json!({"enabled": false}))),
        beside(json!({"name": "last.service", "mask": true})),
        units(json!([other])),
    ] {
        host.apply_live(&with_stop);
        host.pid("last.service");
        host.applied(&gone).says("Done: stop last.service");
        assert_eq!(host.state("last.service"), "inactive");
    }
    assert_eq!(host.files.read("/srv/stops"), "\n\n\n");
    assert_eq!((host.pid("other.service"), host.reboots), (neighbour, 0));
}

#[test]
#[ignore = "needs the lab"]
fn timers_paths_sockets_and_templates_follow_their_files() {
    let host = LabHost::boot();
    let config = |number: u32| {
        let logs = |name: &str| {
            let contents = format!(
                "[Service]\nType=oneshot\nExecStart=sh -c 'rm -f /srv/in*; touch /srv/%N.{number}'\n"
            );
            json!({"name": name, "contents": contents})
        };
        let timer =
            format!("[Timer]\nOnCalendar=20{number}0-01-01\n[Install]\nWantedBy=timers.target\n");
        units(json!([
            logs("tick.service"),
            enabled("tick.timer", &timer),
            logs("watch.service"),
            enabled("watch.path", &format!("[Path]\nPathExists=/srv/in{number}\n{ENABLED}")),
            enabled("web.socket", &format!("[Socket]\nListenStream=/run/web{number}\n{ENABLED}")),
            enabled("web.service", &service("")),
            {"name": "job@.service", "contents": service(&format!("Environment=WORD=%i{number}"))},
            {"name": "job@a.service", "enabled": true},
            {"name": "job@b.service", "enabled": true},
        ]))
    };
    host.apply_live(&config(8));
    host.sh("systemctl start job@byhand.service && systemctl stop job@b.service");
    host.apply_live(&config(9));

    assert!(host.property("tick.timer", "NextElapseUSecRealtime").contains("2090"));
    host.files.write("/srv/in9", "");
    wait_until("the path unit fires", || host.files.exists("/srv/watch.9").then_some(()));
    assert!(!host.files.exists("/srv/tick.8") && !host.files.exists("/srv/tick.9"));
    let inode = host.sh("awk '$NF == \"/run/web9\" { print $7 }' /proc/net/unix");
    let open = host.sh(&format!("readlink /proc/{}/fd/3", host.pid("web.service")));
    assert_eq!(open, format!("socket:[{inode}]"));
    assert_eq!(
        ["a", "byhand"].map(|it| host.word_of(&format!("job@{it}.service"))),
        ["a9", "byhand9"]
    );
    assert_eq!(host.state("job@b.service"), "inactive");

    host.apply_live(&empty());
    for unit in [
        "tick.timer",
        "watch.path",
        "web.socket",
        "web.service",
        "job@a.service",
        "job@byhand.service",
    ] {
        assert_eq!(host.state(unit), "inactive", "{unit}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_file_that_a_unit_names_restarts_that_unit_alone() {
    let host = LabHost::boot();
    let cases = [
        ("env", "EnvironmentFile=-/etc/first", "/etc/first"),
        ("program", "ExecStartPre=second", "/usr/local/bin/second"),
        (
            "argument",
            "ExecStart=\nExecStart=sh -c 'exec sleep infinity' --dir=/etc/third",
            "/etc/third/a/b",
        ),
        ("credential", "LoadCredential=a:/etc/%N.key", "/etc/credential.key"),
        ("stored", "LoadCredential=fifth", "/etc/credstore/fifth"),
    ];
    let config = |changed: usize| {
        let all = cases
            .map(|(name, settings, _)| enabled(&format!("{name}.service"), &service(settings)));
        let texts =
            cases.iter().enumerate().map(|(i, it)| script(it.2, &format!("WORD={}", i < changed)));
        with(units(json!(all)), files(texts))
    };
    let pids = || cases.map(|(name, ..)| host.pid(&format!("{name}.service")));
    host.apply_live(&config(0));
    for (i, (name, ..)) in cases.iter().enumerate() {
        let before = pids();
        host.applied(&config(i + 1))
            .says(&format!("{name}.service names it"))
            .omits("reload systemd");
        let restarted = Vec::from_iter((0..cases.len()).filter(|it| before[*it] != pids()[*it]));
        assert_eq!(restarted, [i]);
    }
    assert_eq!(host.word_of("env.service"), "true");

    let before = pids();
    host.sh("chmod 600 /etc/first && chown core /etc/systemd/system/env.service");
    host.run(&["mcdctl", "repair"]).ok().says("Needs: nothing");
    assert_eq!(pids(), before);
}

#[test]
#[ignore = "needs the lab"]
fn what_cannot_be_sure_waits_for_a_reboot_and_the_plan_says_why() {
    let host = LabHost::boot();
    let once =
        |settings: &str| format!("{settings}\n[Service]\nType=oneshot\nExecStart=true\n{ENABLED}");
    let requiring = format!("[Unit]\nRequires=app.service\n{}", service(""));
    for (name, text) in [
        ("client", requiring),
        ("last", once("[Service]\nExecStartPost=systemctl reboot")),
        ("backup", once("[Service]\nExecStart=tar cf /dev/null /etc/backed-up")),
        ("ended", format!("[Service]\nExecStart=true\n{ENABLED}")),
        ("lead", format!("[Unit]\nWants=member.service\n{}", service(""))),
        ("member", service("")),
        ("firewall", once("[Service]\nRemainAfterExit=yes")),
    ] {
        host.files.write(&format!("/usr/lib/systemd/system/{name}.service"), text);
    }
    host.files.write("/etc/systemd/system/backup.service.d/a.conf", "");
    let base = [app("one"), enabled("setup.service", &once(""))];
    host.apply_live(&units(json!(base)));
    host.sh("systemctl start client lead firewall && systemctl stop member");
    host.sh("systemctl enable ended && systemctl start --wait ended");
    let plus = |unit: Value| units(json!([base[0], base[1], unit]));
    let new = |text: &str| plus(enabled("new.service", text));
    let dropin = |name: &str| {
        plus(
            json!({"name": name, "dropins": [{"name": "a.conf", "contents": "[Service]\nNice=1\n"}]}),
        )
    };
    let beside = |path: &str| with(units(json!(base)), files([file(path, "[Service]\nNice=1\n")]));
    let mount = format!("[Mount]\nWhat=tmpfs\nWhere=/srv\nType=tmpfs\n{ENABLED}");
    for (config, reason) in [
        (beside("/etc/unknown.conf"), "no rule covers it"),
        (beside("/etc/modprobe.d/a.conf"), "does not affect a loaded module"),
        (beside("/etc/systemd/system/service.d/a.conf"), "applies to many units"),
        (new(&once("[Unit]\nDefaultDependencies=no")), "early in the boot"),
        (new(&once("[Unit]\nConditionFirstBoot=yes")), "only at certain boots"),
        (new(&once("[Unit]\nBefore=app.service")), "must run before app.service"),
        (new(&once("[Unit]\nConflicts=app.service")), "conflicts with app.service"),
        (new(&once("[Service]\nExecStartPost=/bin/systemctl --no-block reboot")), "may reboot"),
        (plus(enabled("srv.mount", &mount)), "may be using it"),
        (dropin("systemd-logind.service"), "would not survive its restart"),
        (
            units(json!([base[0], enabled("setup.service", &once("[Service]\nNice=1"))])),
            "once at each boot",
        ),
        (units(json!([base[1]])), "client.service would stop with it"),
        (units(json!([base[0]])), "once at each boot"),
        (
            with(
                new("[Service]\nExecStart=/srv/setup\n[Install]\nWantedBy=multi-user.target"),
                files([script("/srv/setup", "rpm-ostree install vim")]),
            ),
            "may reboot or update",
        ),
        (new(&once("[Unit]\nWants=last.service")), "it starts last.service, which may reboot"),
        (beside("/etc/backed-up/a"), "no rule covers it"),
        (dropin("ended.service"), "once at each boot"),
        (dropin("lead.service"), "would start member.service, which is stopped"),
        (plus(json!({"name": "firewall.service", "mask": true})), "no ExecStop= to take back"),
    ] {
        host.assert_reboot_for(&config, reason);
    }
    let caller =
        "[Service]\nExecStart=mcdctl plan /root/config.json\nStandardOutput=file:/srv/plan\n";
    host.files.write("/usr/lib/systemd/system/caller.service", caller).write("/srv/plan", "");
    host.input(&dropin("caller.service"));
    host.sh("systemctl start --wait caller.service");
    assert!(host.files.read("/srv/plan").contains("this update runs in it"));

    // The reboot takes the place of the restart, and a later restart must not bring the change in.
    let waiting = with(units(json!([app("two"), base[1]])), files([file("/etc/unknown.conf", "")]));
    host.apply(&[], &waiting).ok().says("A reboot is due").omits("Done:");
    let later = with(waiting, units(json!([app("three"), base[1]])));
    host.assert_reboot_for(&later, "an earlier change to /etc/systemd/system/app.service waits");
    assert_eq!(host.word_of("app.service"), "one");
}

#[test]
#[ignore = "needs the lab"]
fn a_failure_is_undone_by_the_reverse_actions() {
    let host = LabHost::boot_with_sysctls();
    const TTL: &str = "/proc/sys/net/ipv4/ip_default_ttl";
    host.apply_live(&units(json!([app("one"), enabled("old.service", &service(""))])));
    for (last, message) in [
        ("Type=exec\nExecStart=/absent", "failed to start z.service"),
        ("ExecStart=false", "was rolled back"),
    ] {
        let wanting = format!("[Unit]\nWants=helper.service\n{}", service(""));
        let all = json!([
            app("two"),
            enabled("new.service", &wanting),
            {"name": "helper.service", "contents": "[Service]\nExecStart=sleep infinity\nExecStop=/srv/stop\n"},
            enabled("z.service", &format!("[Service]\n{last}\n{ENABLED}")),
        ]);
        let others = [
            file("/etc/sysctl.d/a.conf", "net.ipv4.ip_default_ttl = 9"),
            script("/srv/stop", "echo >>/srv/stops"),
        ];
        host.apply(&["--yes"], &with(units(all), files(others))).exits(1).says(message);
        assert_eq!([host.word_of("app.service"), host.sh(&format!("cat {TTL}"))], ["one", "64"]);
        let states = ["old", "new", "helper", "z"].map(|it| host.state(&format!("{it}.service")));
        assert_eq!(states, ["active", "inactive", "inactive", "inactive"]);
        assert_eq!(host.status()["rebootDue"], false);
    }
    assert_eq!((host.files.read("/srv/stops").as_str(), host.reboots), ("\n\n", 0));
}

#[test]
#[ignore = "needs the lab"]
fn units_start_in_their_own_order_and_a_rollback_reboots_for_what_no_stop_takes_back() {
    let mut host = LabHost::boot();
    host.add_health_check("open", "test ! -e /run/closed");
    host.apply_live(&units(json!([app("one")])));
    let config = |command: &str| {
        let before = format!(
            "[Unit]\nBefore=app.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={command}\n{ENABLED}"
        );
        units(json!([
            enabled(
                "app.service",
                &service(&format!("EnvironmentFile=-/run/word\nEnvironment=A={}", command.len()))
            ),
            enabled("prepare.service", &before)
        ]))
    };
    host.apply_live(&config("sh -c 'echo WORD=prepared >/run/word'"));
    assert_eq!(host.word_of("app.service"), "prepared");

    _ = host.apply(&["--health-timeout=3s"], &config("touch /run/closed"));
    host.await_reboot();
    host.wait_for_verdict();
    host.sh("test ! -e /run/closed");
    assert_eq!((host.word_of("app.service").as_str(), host.reboots), ("prepared", 1));
}

#[test]
#[ignore = "needs the lab"]
fn recovery_starts_again_what_was_stopped_before_a_kill() {
    let host = LabHost::boot();
    host.apply_live(&units(json!([enabled("app.service", &service("ExecStop=-/srv/stop"))])));
    let kill = "#!/bin/sh\nrm $0; for p in /proc/[0-9]*; do ! grep -qx mcdctl $p/comm || kill -9 ${p#/proc/}; done\n";
    host.files.write("/srv/stop", kill).chmod("/srv/stop", 0o755);
    assert_ne!(host.apply(&["--yes", "--health-timeout=0"], &empty()).code, Some(0));
    wait_until("the stop ends", || (host.state("app.service") == "inactive").then_some(()));
    host.run(&["mcdctl", "recover"]).ok().says("was undone");
    assert_eq!(host.state("app.service"), "active");
}

#[test]
#[ignore = "needs the lab"]
fn the_policy_and_next_boot_override_what_is_inferred() {
    let mut host = LabHost::boot();
    let config = |word: &str, env: &str| {
        let settings = format!(
            "Environment=WORD={word}\nEnvironmentFile=/etc/env\nExecReload=touch /srv/reloaded"
        );
        let idle =
            |name| json!({"name": name, "contents": "[Service]\nExecStart=sleep infinity\n"});
        let all = json!([
            enabled("app.service", &service(&settings)),
            idle("a.service"),
            idle("b.service"),
            idle("c.service")
        ]);
        with(units(all), files([file("/etc/env", env), file("/etc/motd", env)]))
    };
    host.apply_live(&config("one", "A=1"));
    host.sh("systemctl start a.service");
    let pid = host.pid("app.service");
    let policy = "
units: [{name: app.service, actions: [{type: Reload, reload: {serviceName: app}}]}]
files:
- path: /etc/motd
  actions:
  - {type: Start, start: {serviceName: b}}
  - {type: Stop, stop: {serviceName: a}}
  - {type: TryRestart, tryRestart: {serviceName: c}}";
    host.files.write(POLICY, policy);
    host.applied(&config("one", "A=2")).says("Skipped: restart c.service");
    assert_eq!(
        ["a", "b", "c"].map(|it| host.state(&format!("{it}.service"))),
        ["inactive", "active", "inactive"]
    );
    assert!(host.files.exists("/srv/reloaded"));

    host.apply(&["--next-boot"], &config("two", "A=3")).ok().says("A reboot is due").omits("Done:");
    assert_eq!(host.pid("app.service"), pid);
    _ = host.run(&["systemctl", "reboot"]);
    host.await_reboot();
    assert_eq!(host.word_of("app.service"), "two");
}
