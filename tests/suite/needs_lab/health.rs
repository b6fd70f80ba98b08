//! The health gate and rollbacks, on a host with no cluster.

use super::trial::host_with_reader;
use crate::lab::*;
use crate::support::*;

const SOON: &str = "--health-timeout=2s";

fn service(name: &str, settings: &str) -> Value {
    let contents = format!("[Service]\n{settings}\n[Install]\nWantedBy=multi-user.target\n");
    json!({"name": name, "enabled": true, "contents": contents})
}

/// As the OS image's own, and enabled.
fn install_services(host: &LabHost, services: &[(&str, &str)]) {
    for (name, settings) in services {
        let name = format!("{name}.service");
        let path = format!("/usr/lib/systemd/system/{name}");
        host.files.write(&path, service(&name, settings)["contents"].as_str().unwrap());
        host.enable(&name);
    }
}

pub fn image_based() -> LabHost {
    let mut host = LabHost::install();
    host.make_image_based();
    host.reset();
    host
}

pub fn on_image(image: &str, ignition: Value) -> Value {
    machine_config("os", json!({"osImageURL": image, "config": ignition}))
}

#[track_caller]
fn reboot_for(host: &mut LabHost, arguments: &[&str]) {
    host.run(&[&["mcdctl", "--yes", "--reboot"], arguments].concat()).says("Rebooting");
    host.await_reboot();
    host.wait_for_verdict();
}

#[track_caller]
fn boot_into(host: &mut LabHost, options: &[&str], config: &Value) {
    let input = host.input(config);
    reboot_for(host, &[&["apply", "--next-boot", input], options].concat());
}

#[test]
#[ignore = "needs the lab"]
fn a_failing_program_rolls_back_and_the_config_is_not_tried_again_unasked() {
    let host = host_with_reader();
    host.add_health_check(
        "note",
        &format!("grep -q bad {NOTE} || exit 0; echo it is bad >&2; exit 1"),
    );
    host.add_health_check("failing-already", "false");
    host.add_health_check(".hidden", &format!("grep -q a {NOTE}"));
    host.files.write(&format!("{HEALTH_CHECKS}/README"), "");

    let failed = host.apply(&[SOON], &noted("bad"));
    failed.exits(1).says("failed for health.d/note").says("it is bad").says("was rolled back");
    failed.omits("failing-already");
    assert_eq!([NOTE, "/srv/read"].map(|path| host.files.read(path)), ["a", "abada"]);
    host.apply(&[], &noted("bad")).exits(1).says("nothing was changed").says("mcdctl retry");
    host.run(&["mcdctl", "status"]).ok().says("Rejected:   config");
    host.run(&["mcdctl", "retry"]).ok().says("config may be tried again");
    host.apply(&[SOON], &noted("bad")).exits(1).says("config was rolled back");
    host.run(&["touch", FORCE_FILE]).ok();
    host.apply(&["--health-timeout=0"], &noted("bad")).ok();
    assert_eq!(host.files.read(NOTE), "bad");

    // With the default timeout, this would not return if a healthy host had to wait for it.
    host.apply(&[], &noted("good")).ok().omits("rolled back");
    assert_eq!((host.files.history().pop().unwrap(), host.reboots), ("config healthy".into(), 0));

    // A check is live at once, and one that cannot be run has failed for good.
    let link = json!({"files": [file(NOTE, "good")], "links": [{"path": format!("{HEALTH_CHECKS}/link"), "target": NOTE}]});
    host.apply(&[], &storage(link)).exits(1).says("health.d/link (it cannot be run");
}

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_fails_after_the_reboot_counts_unless_it_did_before() {
    let mut host = LabHost::boot();
    let broken = |note| service("broken.service", &format!("# {note}\nExecStart=false"));
    boot_into(&mut host, &["--health-timeout=0"], &units(json!([broken("a")])));
    assert!(!host.files.exists(RESCUE_UNIT));
    let good = [broken("b"), service("app.service", "ExecStart=sleep infinity")];
    boot_into(&mut host, &[], &units(json!(good)));
    assert_eq!(host.reboots, 2);

    let crashing =
        service("app.service", "ExecStart=sh -c 'sleep 0.3; false'\nRestart=always\nRestartSec=2");
    boot_into(&mut host, &["--health-timeout=8s"], &units(json!([broken("c"), crashing])));
    host.run(&["mcdctl", "history"]).ok().says("failed for the unit app.service").omits("broken");
    host.run(&["systemctl", "is-active", "app.service"]).ok();
    host.run(&["mcdctl", "verify"]).ok();
    assert_eq!(host.reboots, 4);
}

#[test]
#[ignore = "needs the lab"]
fn files_or_an_image_that_keep_the_host_rebooting_are_undone_before_they_can_act() {
    let mut host = image_based();
    // It strikes before any daemon is up, and so before rpm-ostree could answer.
    let unit = format!(
        "[Unit]\nDefaultDependencies=no\nAfter=sysinit.target\nBefore=basic.target dbus.socket\nFailureAction=reboot-force\n\
        [Service]\nType=oneshot\nExecStart=sh -c '! grep -q bad {NOTE} && ! {}'\n[Install]\nWantedBy=basic.target\n",
        is_booted(OS_2).replace('$', "$$")
    );
    host.files.write("/usr/lib/systemd/system/watchdog.service", unit);
    host.enable("watchdog.service");
    boot_into(&mut host, &[], &on_image(OS_1, noted("a")));
    for (config, reboots) in [(on_image(OS_1, noted("bad")), 5), (on_image(OS_2, noted("b")), 6)] {
        let before = host.reboots;
        boot_into(&mut host, &[], &config);
        assert_eq!((host.files.read(NOTE), host.booted().image), ("a".into(), OS_1.into()));
        assert_eq!(host.reboots - before, reboots);
        host.run(&["mcdctl", "status"])
            .ok()
            .says("the host keeps rebooting")
            .says("Drift:      none");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_boot_that_ends_in_the_emergency_shell_is_undone() {
    let mut host = LabHost::boot();
    let mount = "[Mount]\nWhat=/missing\nWhere=/srv/data\nType=ext4\n[Install]\nRequiredBy=local-fs.target\n";
    let config = units(json!([{"name": "srv-data.mount", "enabled": true, "contents": mount}]));
    boot_into(&mut host, &["--health-timeout=5s"], &config);
    host.run(&["mcdctl", "history"]).ok().says("failed for the boot");
    assert_eq!(host.reboots, 2);
}

#[test]
#[ignore = "needs the lab"]
fn rollback_switches_with_no_registry() {
    let mut host = image_based();
    host.files.write("/var/lib/tool", "theirs");
    host.run(&["usermod", "--password=$6$theirs", "root"]).ok();
    // It names no image, so only the history knows which it ran on.
    let first = on_image("", files([file(NOTE, "a"), file("/var/lib/tool", "a")]));
    boot_into(&mut host, &[], &first);
    let etc = |host: &LabHost| Snapshot::of(&host.files.path("/etc"));
    let before = etc(&host);
    let second = storage(json!({
        "files": [file(NOTE, "b"), file("/etc/added/file", "")],
        "directories": [{"path": "/etc/yum.repos.d", "mode": 0o700}],
    }));
    let password = users(json!([{"name": "root", "passwordHash": "$6$b"}]));
    boot_into(&mut host, &[], &on_image(OS_2, with(second, password)));
    assert_eq!(host.files.read("/var/lib/tool"), "theirs");
    host.files.remove("/sysroot/lab/registry");

    host.run(&["mcdctl", "rollback"]).ok().says("A reboot is due");
    // A plan for the same config leaves the switch as it is.
    reboot_for(&mut host, &["repair"]);
    let [old, new] = [OS_1, OS_2].map(|image| Deployment::of(image, "", ""));
    assert_eq!((host.booted(), host.deployments(), host.reboots), (old.clone(), vec![old, new], 4));
    assert_eq!([NOTE, "/var/lib/tool"].map(|path| host.files.read(path)), ["a", "a"]);
    etc(&host).assert_same(&before, "after the rollback");
    host.run(&["mcdctl", "verify"]).ok();
    host.apply(&["--yes"], &empty()).ok();
    assert_eq!(host.files.read("/var/lib/tool"), "theirs");
    assert!(!host.files.exists(&format!("{STATE}/carried")));
}

#[test]
#[ignore = "needs the lab"]
fn a_deployment_that_is_gone_is_staged_again_and_a_failed_switch_changes_nothing() {
    let mut host = image_based();
    host.apply(&[], &on_image("", noted("a"))).ok();
    boot_into(&mut host, &[], &on_image(OS_2, noted("b")));
    boot_into(&mut host, &[], &on_image(OS_3, noted("c")));
    host.set("fail", "rpm-ostree rollback");
    host.run(&["mcdctl", "rollback"]).exits(1).says("injected fault; the update was undone");
    host.unset("fail");
    assert_eq!((host.files.read(NOTE), host.deployments().len()), ("c".into(), 2));

    host.run(&["mcdctl", "rollback", "1"]).ok();
    // The power cut loses what was staged.
    host.reset();
    reboot_for(&mut host, &["complete"]);
    assert_eq!((host.files.read(NOTE), host.booted().image), ("a".into(), OS_1.into()));
}

#[test]
#[ignore = "needs the lab"]
fn a_power_cut_before_the_switch_does_not_end_the_rollback() {
    let mut host = image_based();
    host.add_health_check("image", &is_booted(OS_1));
    boot_into(&mut host, &[], &on_image(OS_1, noted("a")));
    host.pause_at("rpm-ostree rollback");
    host.apply(&["--reboot", "--health-timeout=8s"], &on_image(OS_2, noted("b"))).says("Rebooting");
    host.wait_until_paused();
    host.switch_off();
    host.unset("pause");
    host.switch_on();
    host.wait_for_verdict();
    assert_eq!((host.files.read(NOTE), host.booted().image), ("a".into(), OS_1.into()));
    assert!(host.files.pending()["os"].is_null());
    host.run(&["mcdctl", "verify"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_rollback_that_never_boots_does_not_bring_the_bad_config_back() {
    let mut host = image_based();
    host.enable("machine-config-complete.service");
    host.add_health_check(
        "image",
        &format!("{} || ! touch /sysroot/lab/fall-back", is_booted(OS_1)),
    );
    boot_into(&mut host, &[], &on_image(OS_1, noted("a")));
    boot_into(&mut host, &["--health-timeout=8s"], &on_image(OS_2, noted("b")));
    assert_eq!((host.files.read(NOTE), host.booted().image), ("a".into(), OS_2.into()));
    host.run(&["mcdctl", "verify"]).exits(3).says("osImageURL");
    assert!(host.files.pending()["os"].is_null());
}

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_applies_the_config_at_boot_does_not_wait_for_that_boot() {
    let mut host = LabHost::boot();
    let unit = service("apply.service", "Type=oneshot\nExecStart=mcdctl apply /root/config.json");
    boot_into(&mut host, &[], &units(json!([unit])));
    assert_eq!(host.files.history(), ["config healthy"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_renews_a_trial_at_boot_does_not_wait_for_that_boot() {
    let mut host = LabHost::boot();
    let unit =
        service("apply.service", "Type=oneshot\nExecStart=mcdctl apply --try=1h /root/config.json");
    host.apply(&["--try=1h", "--next-boot", "--reboot"], &units(json!([unit]))).ok();
    host.await_reboot();
    host.run(&["systemctl", "is-failed", "apply.service"]).exits(1);
    host.run(&["mcdctl", "confirm"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn an_update_that_is_made_during_a_boot_may_not_break_a_unit_that_starts_later() {
    let mut host = LabHost::install();
    install_services(
        &host,
        &[
            (
                "apply",
                "Type=oneshot\nExecStart=sh -c 'mcdctl apply --reboot --next-boot /root/once.json; \
             rm /root/once.json; sleep infinity'\n[Unit]\nConditionPathExists=/root/once.json",
            ),
            ("slow", "Type=oneshot\nExecStart=sleep 4\n[Unit]\nAfter=apply.service"),
            ("app", "Type=exec\nExecStart=sleep infinity\n[Unit]\nAfter=slow.service"),
        ],
    );
    let broken = json!([{"name": "a.conf", "contents": "[Service]\nUser=nobody-at-all\n"}]);
    let config = units(json!([{"name": "app.service", "dropins": broken}]));
    host.files.write("/root/once.json", config.to_string());
    host.switch_on();
    host.await_reboot();
    host.wait_for_verdict();
    host.run(&["mcdctl", "history"]).ok().says("failed for the unit app.service");
    host.run(&["systemctl", "is-active", "app.service"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn an_update_that_the_boot_waits_for_does_not_fail_an_earlier_one_that_waits_for_the_boot() {
    let mut host = LabHost::install();
    install_services(
        &host,
        &[
            (
                "apply",
                "Type=oneshot\nExecStart=mcdctl apply --health-timeout=30s /root/next.json\n\
                 [Unit]\nConditionPathExists=/root/next.json",
            ),
            ("app", "ExecStart=sleep infinity\n[Unit]\nAfter=apply.service"),
        ],
    );
    host.reset();
    host.files.write("/root/next.json", with(noted("a"), keyed("key")).to_string());
    boot_into(&mut host, &[], &noted("a"));
    assert_eq!(host.files.history().pop().unwrap(), "next healthy");
    assert_eq!(host.reboots, 1);
}

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_ends_well_is_turned_off_or_had_failed_causes_no_rollback() {
    let mut host = LabHost::install();
    let wanted = "[Install]\nWantedBy=multi-user.target\n";
    let waits = format!("sh -c 'until grep -q b {NOTE}; do sleep 0.1; done");
    for (name, text) in [
        ("finishes", format!("[Service]\nExecStart={waits}'")),
        ("polls", "[Service]\nExecStart=sleep 1\nRestart=always\nRestartSec=1".into()),
        ("failed", "[Service]\nExecStart=false".into()),
        (
            "crashes",
            "[Service]\nExecStart=sh -c 'sleep 0.2; false'\nRestart=always\nRestartSec=3".into(),
        ),
        (
            "skipped",
            format!("[Unit]\nConditionPathExists=!{NOTE}\n[Service]\nExecStart=sleep infinity"),
        ),
        ("disabled", "[Service]\nExecStart=sleep infinity".into()),
        ("masked", "[Service]\nExecStart=sleep infinity".into()),
        ("replaced", "[Service]\nExecStart=sleep infinity".into()),
    ] {
        host.files
            .write(&format!("/usr/lib/systemd/system/{name}.service"), format!("{text}\n{wanted}"));
        host.enable(&format!("{name}.service"));
    }
    host.files
        .write("/usr/lib/systemd/system/by-hand.service", "[Service]\nExecStart=sleep infinity\n");
    host.reset();
    host.run(&["systemctl", "start", "by-hand"]).ok();
    host.run(&[
        "systemd-run",
        "sh",
        "-c",
        &format!("until grep -q b {NOTE}; do sleep 0.1; done; false"),
    ])
    .ok();
    host.wait_until("it has crashed", |host| {
        (host.run(&["systemctl", "show", "--value", "-pSubState", "crashes"]).stdout
            == "auto-restart\n")
            .then_some(())
    });
    let once =
        "Type=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/systemctl disable once.service";
    let changed = json!([
        {"name": "disabled.service", "enabled": false},
        {"name": "masked.service", "mask": true},
        service("successor.service", "ExecStart=sleep infinity\n[Unit]\nConflicts=replaced.service"),
        service("once.service", once),
    ]);
    let config = with(noted("b"), units(changed));
    boot_into(&mut host, &["--health-timeout=20s"], &config);
    assert_eq!((host.files.history(), host.reboots), (vec!["config healthy".into()], 1));

    host.run(&["mcdctl", "verify"]).ok().says("once.service has disabled itself");
    host.run(&["mcdctl", "repair"]).ok();
    host.apply(&[], &with(config, keyed("key"))).ok().says("stays disabled");
    host.run(&["systemctl", "is-enabled", "once"]).exits(1);
}

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_the_boot_leaves_out_counts_and_status_says_what_is_awaited() {
    let mut host = LabHost::install();
    let app = "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    host.files.write("/usr/lib/systemd/system/app.service", app);
    host.files.write(
        "/usr/lib/systemd/system/prepare.service",
        "[Service]\nType=oneshot\nExecStart=false\n",
    );
    host.enable("app.service");
    host.reset();
    let needs = json!([{"name": "a.conf", "contents": "[Unit]\nRequires=prepare.service\nAfter=prepare.service\n"}]);
    let config = units(json!([{"name": "app.service", "dropins": needs}]));
    host.apply(&["--next-boot", "--reboot"], &config).ok();
    host.await_reboot();
    let status = host.wait_until("it waits", |host| {
        Some(host.run(&["mcdctl", "status"])).filter(|ran| {
            ran.stdout.contains("waiting for the unit app.service (the boot has not started it)")
        })
    });
    status.says("turns out healthy within 1");

    // A later update that needs no reboot does not make up for it.
    let config = with(config, keyed("key"));
    host.apply(&[SOON], &config).exits(1).says("app.service (the boot has not started it)");
}

#[test]
#[ignore = "needs the lab"]
fn a_gated_update_is_refused_if_the_rescue_cannot_start() {
    let host = LabHost::boot();
    host.files.write(
        "/etc/systemd/system/machine-config-rescue.service.d/a.conf",
        "[Service]\nExecStartPre=false\n",
    );
    host.apply(&[], &noted("a"))
        .exits(1)
        .says("the rescue cannot be started")
        .says("nothing was changed");
    assert!(!host.files.exists(NOTE));
    host.apply(&["--health-timeout=0"], &noted("a")).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_one_shot_service_that_ran_well_before_counts() {
    let mut host = LabHost::install();
    let unit = format!(
        "[Service]\nType=oneshot\nExecStart=test ! -e {NOTE}\n[Install]\nWantedBy=multi-user.target\n"
    );
    host.files.write("/usr/lib/systemd/system/setup.service", unit);
    host.enable("setup.service");
    host.reset();
    boot_into(&mut host, &[], &noted("a"));
    host.run(&["mcdctl", "history"]).ok().says("failed for the unit setup.service");
}

#[test]
#[ignore = "needs the lab"]
fn a_service_that_is_starting_counts_only_if_it_comes_up() {
    let mut host = LabHost::install();
    // Once a boot has started it, each takes until the update is under way to start again.
    let slow = "ExecStartPre=sh -c 'test ! -e /run/slow || sleep 4'";
    let fails = format!("test ! -e /run/slow -a ! -e {NOTE}");
    for (name, last_step) in [
        ("works", format!("! grep -q bad {NOTE}")),
        ("fails", fails.clone()),
        ("hangs", format!("{fails} || {{ test ! -e /run/slow || sleep infinity; false; }}")),
    ] {
        let settings =
            format!("{slow}\nExecStartPre=sh -c '{last_step}'\nExecStart=sleep infinity");
        install_services(&host, &[(name, &settings)]);
    }
    host.reset();
    let mut restart_and_apply = |units: &[&str], note| {
        host.run(&["touch", "/run/slow"]).ok();
        host.run(&[&["systemctl", "restart", "--no-block"], units].concat()).ok();
        boot_into(&mut host, &[], &noted(note));
        (host.reboots, host.run(&["mcdctl", "history"]))
    };
    let (reboots, history) = restart_and_apply(&["works", "fails", "hangs"], "good");
    history.ok().omits("failed");
    assert_eq!(reboots, 1);
    let (reboots, history) = restart_and_apply(&["works"], "bad");
    history.ok().says("failed for the unit works.service");
    assert_eq!(reboots, 3);
}
