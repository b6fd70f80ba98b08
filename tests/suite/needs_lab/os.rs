//! The OS, as `mcdctl` and `pivot` update it on a host with no cluster.

use crate::lab::*;
use crate::support::*;

const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

fn host_with(prepare: impl FnOnce(&LabHost)) -> LabHost {
    let mut host = LabHost::install();
    host.make_image_based();
    prepare(&host);
    host.reset();
    host
}

fn host() -> LabHost {
    host_with(|_| {})
}

fn config(spec: Value) -> Value {
    machine_config("os", with(json!({"baseOSExtensionsContainerImage": EXTENSIONS}), spec))
}

fn arguments(arguments: &[&str]) -> Value {
    config(json!({"kernelArguments": arguments}))
}

/// Changes every part that needs no tool of its own.
fn everything() -> Value {
    let spec = json!({"osImageURL": OS_2, "kernelArguments": ["a=1"], "extensions": ["usbguard"]});
    config(with(spec, json!({"config": noted("new")})))
}

#[track_caller]
fn boot_into(host: &mut LabHost, config: &Value) -> Deployment {
    host.apply(&["--yes", "--reboot"], config).says("Rebooting");
    host.await_reboot();
    host.run(&["mcdctl", "verify"]).ok();
    host.booted()
}

fn reboot(host: &mut LabHost) {
    _ = host.run(&["systemctl", "reboot"]);
    host.await_reboot();
}

#[test]
#[ignore = "needs the lab"]
fn an_update_is_previewed_staged_booted_and_checked() {
    let mut host = host_with(|host| host.enable("machine-config-complete.service"));
    let plan = host.run(&["mcdctl", "plan", host.input(&everything())]);
    plan.ok().says(&format!("osImageURL: {OS_1} -> {OS_2}")).says("extensions: (none) -> usbguard");
    plan.says("Needs: reboot, because of osImageURL, kernelArguments, extensions");
    assert_eq!(host.staged(), None);

    host.apply(&[], &everything()).ok().says("A reboot is due;");
    let new = Deployment::of(OS_2, "a=1", "usbguard");
    assert_eq!((host.staged(), host.os_leftovers().as_str()), (Some(new.clone()), ""));
    let log = host.take_log();
    assert_eq!(log.iter().filter(|line| **line == format!("fetch {OS_2}")).count(), 1);
    let os = json!({
        "name": "RHCOS", "tool": "rpm-ostree", "rivals": [],
        "booted": {"image": OS_1, "version": "1"}, "staged": {"image": OS_2, "version": "2"},
    });
    assert_eq!((&host.status()["os"], &host.status()["rebootDue"]), (&os, &json!(true)));
    host.run(&["mcdctl", "verify"]).ok();
    host.apply(&[], &everything())
        .ok()
        .says("Nothing to change")
        .says("due from an earlier update");
    assert!(host.take_log().iter().all(|line| !line.contains("finalization")));

    reboot(&mut host);
    host.wait_until("it is checked", |host| (host.files.pending()["os"].is_null()).then_some(()));
    assert_eq!(host.deployments(), [new.clone(), Deployment::of(OS_1, "", "")]);
    assert_eq!((host.booted(), host.files.read(NOTE), host.reboots), (new, "new".into(), 1));
    host.run(&["mcdctl", "status"]).ok().says("RHCOS, registry.test/os:2 (2)").says("not due");

    // No image means the one that is there.
    assert_eq!(boot_into(&mut host, &config(json!({}))), Deployment::of(OS_2, "", ""));
}

#[test]
#[ignore = "needs the lab"]
fn kernel_arguments_keep_their_order_repeats_and_quotes() {
    let mut host = host();
    let pages = ["hugepagesz=1G", "hugepages=4", "hugepagesz=2M", "hugepages=4"];
    let swapped = ["hugepagesz=2M hugepages=4", "hugepagesz=1G hugepages=4"];
    for entries in [&pages[..], &swapped, &[r#" a=1 b="x y""#, "console=tty0"], &[]] {
        let booted = boot_into(&mut host, &arguments(entries));
        assert_eq!(booted, Deployment::of(OS_1, entries.join(" ").trim(), ""));
    }

    boot_into(&mut host, &arguments(&["gone", "kept"]));
    host.run(&["rpm-ostree", "kargs", "--delete=gone", "--append=mine"]).ok();
    host.run(&["systemctl", "start", "ostree-finalize-staged.service"]).ok();
    reboot(&mut host);
    host.run(&["mcdctl", "verify"]).exits(3).says(r#"kernelArguments: is "kept", not "gone kept""#);
    host.run(&["mcdctl", "complete"]).exits(3).says("not as planned");
    let booted = boot_into(&mut host, &arguments(&["kept", "new"]));
    assert_eq!(booted, Deployment::of(OS_1, "mine kept new", ""));
}

#[test]
#[ignore = "needs the lab"]
fn the_tuning_file_is_staged_and_asks_for_no_reboot() {
    let host = host();
    host.files.write("/etc/pivot/kernel-args", "ADD nosmt\nADD other\n");
    host.apply(&[], &keyed("a")).ok().says("\"other\" is not allowed").omits("eboot");
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "nosmt", "")));
    host.apply(&[], &keyed("b")).ok().omits("kernelArguments").omits("pending");
    host.run(&["mcdctl", "verify"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn the_kernel_type_and_extensions_come_and_go_even_across_a_major_version() {
    const REALTIME: &str = "kernel-rt-core kernel-rt-modules kernel-rt-modules-extra";
    let mut host = host_with(LabHost::start_from_release_8);
    for (image, kernel, extensions, packages) in [
        (OS_1, "realtime", json!([]), REALTIME.replace("core", "core kernel-rt-kvm")),
        (OS_2, "realtime", json!(["kerberos"]), format!("{REALTIME} krb5-workstation libkadm5")),
        (OS_3, "realtime", json!(["sysstat"]), format!("{REALTIME} sysstat")),
        (OS_3, "default", json!(["ipsec"]), "NetworkManager-libreswan libreswan".into()),
        (OS_3, "default", json!([]), String::new()),
    ] {
        let spec = json!({"osImageURL": image, "kernelType": kernel, "extensions": extensions});
        assert_eq!(boot_into(&mut host, &config(spec)), Deployment::of(image, "", &packages));
    }
}

#[test]
#[ignore = "needs the lab"]
fn what_cannot_be_done_is_refused_in_the_plan() {
    let host = host();
    let refuses = |spec: Value, message: &str| {
        let config = config(with(spec, json!({"config": noted("")})));
        for command in ["plan", "apply"] {
            host.run(&["mcdctl", command, host.input(&config)]).exits(1).says(message);
        }
        assert!(!host.files.exists(NOTE) && host.staged().is_none());
    };
    refuses(json!({"extensions": ["vim"]}), "spec.extensions: \"vim\" is not one of ipsec,");
    refuses(json!({"fips": true}), "spec.fips: unreconcilable");
    refuses(json!({"osImageURL": "--reboot"}), "\"--reboot\" is not an image");
    refuses(json!({"osImageURL": "docker://registry.test/os:2"}), "is not the name of an image");
    refuses(json!({"kernelArguments": ["a=\"open"]}), "has an open quote");
    refuses(json!({"kernelArguments": vec!["long"; 1000]}), "no kernel takes over");
    if cfg!(not(target_arch = "aarch64")) {
        refuses(json!({"kernelType": "64k-pages"}), "only aarch64");
    }
    host.set("no-containers", "");
    refuses(json!({"osImageURL": OS_2}), "too old for container images");

    host.files.write("/usr/lib/os-release", "ID=fedora\nVARIANT_ID=coreos\n");
    refuses(json!({"kernelType": "realtime"}), "only RHCOS and SCOS");
    refuses(json!({"extensions": ["--reboot"]}), "is not an extension");
    host.apply(&[], &config(json!({"extensions": ["libkadm5"]}))).ok();
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "", "libkadm5")));
}

#[test]
#[ignore = "needs the lab"]
fn a_failure_of_any_one_command_leaves_the_host_and_its_deployments_as_they_were() {
    let host = host();
    host.apply(&[], &noted("old")).ok();
    let etc = || Snapshot::of(&host.files.path("/etc"));
    let before = etc();
    let attempt = |line: usize| {
        host.take_log();
        host.set("store", &format!("{OS_1}\n"));
        host.set("fail-at", &line.to_string());
        let ran = host.apply(&[], &everything());
        host.unset("fail-at");
        (ran, host.take_log())
    };
    let (_, commands) = attempt(1000);
    let mut failures = 0;
    for (index, command) in
        commands.iter().enumerate().filter(|(_, line)| !line.starts_with("fetch"))
    {
        host.apply(&["--yes"], &noted("old")).ok();
        let (ran, _) = attempt(index + 1);
        // These two only ask, and no answer is an answer.
        if command.starts_with("podman image exists") || command.ends_with("--help") {
            ran.ok();
            continue;
        }
        ran.exits(1).says("injected fault").omits("mcdctl recover");
        etc().assert_same(&before, command);
        assert_eq!((host.staged(), host.os_leftovers().as_str()), (None, ""), "{command}");
        assert!(host.files.pending()["os"].is_null(), "{command}");
        failures += 1;
    }
    assert!(failures >= 18, "{commands:#?}");
}

#[test]
#[ignore = "needs the lab"]
fn after_a_kill_the_old_files_never_meet_the_new_deployment() {
    let mut host = host_with(|host| host.enable("machine-config-recover.service"));
    host.apply(&[], &noted("old")).ok();
    let kill_at = |host: &mut LabHost, pattern: &str| {
        host.pause_at(pattern);
        let apply = [
            "systemd-run",
            "--collect",
            "--unit=apply",
            "mcdctl",
            "apply",
            host.input(&everything()),
        ];
        host.run(&apply).ok();
        host.wait_until_paused();
        host.run(&["systemctl", "kill", "--signal=KILL", "apply"]).ok();
        _ = host.run(&["systemctl", "stop", "apply"]);
        host.unset("pause");
    };
    for pattern in ["download-only", "kargs --append", "^rpm-ostree install"] {
        kill_at(&mut host, pattern);
        assert_ne!(host.os_leftovers(), "", "{pattern}");
        host.run(&["mcdctl", "recover"]).ok();
        let after = (host.staged(), host.os_leftovers(), host.files.read(NOTE));
        assert_eq!(after, (None, String::new(), "old".into()), "{pattern}");
    }

    kill_at(&mut host, "^rpm-ostree install");
    host.run(&["systemctl", "start", "ostree-finalize-staged.service"]).ok();
    assert!(host.staged().is_some());
    reboot(&mut host);
    assert_eq!(
        (host.deployments(), host.os_leftovers()),
        (vec![Deployment::of(OS_1, "", "")], "".into())
    );

    kill_at(&mut host, "download-only");
    host.reset();
    assert_eq!(host.os_leftovers(), "");

    kill_at(&mut host, "--unlock");
    host.run(&["mcdctl", "recover"]).ok().says("finished");
    reboot(&mut host);
    assert_eq!((host.booted().image, host.files.read(NOTE)), (OS_2.into(), "new".into()));
}

#[test]
#[ignore = "needs the lab"]
fn an_interrupt_ends_a_download_and_clears_up() {
    let mut host = host();
    host.pause_at("download-only");
    let log = host.files.directory.path().join("apply");
    let script = r#"echo $$ >/srv/pid && exec mcdctl apply "$0""#;
    let mut apply =
        Process::start(&mut host.command(&["sh", "-c", script, host.input(&everything())]), log);
    host.wait_until_paused();
    host.run(&["sh", "-c", "kill $(cat /srv/pid)"]).ok();
    assert!(!apply.wait().success());
    assert_eq!((host.os_leftovers().as_str(), host.files.exists(NOTE)), ("", false));
}

#[test]
#[ignore = "needs the lab"]
fn before_the_reboot_an_update_can_be_replaced_or_withdrawn() {
    let mut host = host();
    boot_into(&mut host, &arguments(&["first"]));
    host.apply(&[], &config(json!({"osImageURL": OS_2, "kernelArguments": ["second"]}))).ok();
    host.apply(&[], &arguments(&["third"])).ok().omits("pending");
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "third", "")));

    host.set("fail", "fourth");
    host.apply(&[], &arguments(&["fourth"])).exits(1).says("undone");
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "third", "")));
    host.run(&["mcdctl", "verify"]).ok();

    host.apply(&[], &arguments(&["first"])).ok().says("third -> first").omits("eboot");
    assert_eq!((host.staged(), host.os_leftovers().as_str()), (None, ""));
    assert_eq!((host.deployments().len(), &host.status()["rebootDue"]), (2, &json!(false)));
}

#[test]
#[ignore = "needs the lab"]
fn a_lost_deployment_is_staged_once_more_and_then_given_up() {
    let mut host = host_with(|host| host.enable("machine-config-complete.service"));
    let settles = |host: &mut LabHost, reboots| {
        host.wait_until("it settles", |host| {
            (host.reboots == reboots && host.files.pending()["os"].is_null()).then_some(())
        });
        host.wait_until_up();
    };
    host.apply(&[], &config(json!({"osImageURL": OS_3, "config": noted("old")}))).ok();
    host.switch_on();
    settles(&mut host, 1);
    assert_eq!(host.booted().image, OS_3);

    host.set("fail", "finalize-staged");
    _ = host.apply(&["--reboot"], &everything());
    // Two for the deployment, and one for the file that comes back.
    settles(&mut host, 4);
    assert_eq!(
        (host.booted().image, host.files.read(NOTE), host.staged()),
        (OS_3.into(), "old".into(), None)
    );
    let status = host.run(&["mcdctl", "status"]);
    status
        .ok()
        .says("did not boot in 2 attempts")
        .says("in the previous boot, error: injected fault");
    host.run(&["mcdctl", "verify"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_first_config_and_an_adopted_one_are_gone_back_from_when_staging_again_fails() {
    for is_adopted in [false, true] {
        let mut host = host();
        if is_adopted {
            let appended =
                files([json!({"path": "/etc/motd", "append": [{"source": "data:,more"}]})]);
            host.run(&["mcdctl", "adopt", host.input(&appended)]).ok();
        }
        host.apply(&[], &everything()).ok();
        host.reset();
        host.set("fail", "podman create");
        for _ in 0..3 {
            host.run(&["mcdctl", "complete"]).exits(1).says("injected fault");
            assert!(host.files.exists(NOTE));
        }
        host.run(&["mcdctl", "complete"])
            .exits(1)
            .says("could not be staged again")
            .says("files are back");
        assert!(!host.files.exists(NOTE) && host.files.pending()["os"].is_null());
    }
}

#[test]
#[ignore = "needs the lab"]
fn what_was_to_go_is_still_drift_after_another_deployment_took_the_place_of_ours() {
    let mut host = host();
    boot_into(&mut host, &arguments(&["old"]));
    host.apply(&[], &arguments(&[])).ok();
    let replace = "rpm-ostree cleanup -p && rpm-ostree kargs --append=theirs";
    host.run(&["sh", "-c", replace]).ok();
    reboot(&mut host);
    host.run(&["mcdctl", "complete"]).exits(3);
    host.run(&["mcdctl", "verify"]).exits(3).says(r#"kernelArguments: is "old", not """#);
    host.run(&["mcdctl", "repair"]).ok();
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "theirs", "")));
}

#[test]
#[ignore = "needs the lab"]
fn once_from_adds_to_the_os_and_keeps_an_image_that_the_cluster_built() {
    let host = host();
    host.files.write(CURRENT_CONFIG, config(json!({"osImageURL": OS_2})).to_string());
    host.files.write(&format!("{SHARED}/currentimage"), OS_1);
    let input = host.input(&arguments(&["added"]));
    host.run(&["machine-config-daemon", "start", "--skip-reboot", "--once-from", input]).ok();
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "added", "")));
}

#[test]
#[ignore = "needs the lab"]
fn an_os_that_was_changed_by_hand_is_drift_and_is_repaired() {
    let mut host = host();
    host.apply(&[], &config(json!({"osImageURL": OS_1}))).ok().omits("eboot");
    let pivot = host.run(&["machine-config-daemon", "pivot", OS_3]);
    pivot.ok().says("will count as drift").says("staged for the next reboot");
    reboot(&mut host);
    let drift = host.run(&["mcdctl", "verify", "--json"]).exits(3).json();
    assert_eq!(drift["os"], json!([{"field": "osImageURL", "from": OS_3, "to": OS_1}]));

    host.run(&["rpm-ostree", "kargs", "--append=mine"]).ok();
    host.run(&["touch", "/run/ostree/lab-transaction"]).ok();
    host.run(&["mcdctl", "repair"]).exits(1).says("busy with another transaction");
    host.run(&["rm", "/run/ostree/lab-transaction"]).ok();
    assert!(host.staged().is_some());
    host.run(&["mcdctl", "repair"]).ok().says("replaces a pending deployment");
    assert_eq!(host.staged(), Some(Deployment::of(OS_1, "", "")));
}

#[test]
#[ignore = "needs the lab"]
fn pivot_takes_the_hosts_pullspec_and_keeps_it_until_that_has_worked() {
    const PULLSPEC: &str = "/etc/pivot/image-pullspec";
    let host = host_with(|host| host.set("old-ostree", ""));
    let pivot = |argument| host.run(&["machine-config-daemon", "pivot", argument]);
    pivot("-P").exits(1).says("names no image");
    pivot(OS_1).ok().says("booted already");
    host.files.write(PULLSPEC, "registry.test/os:none\n");
    pivot("-P").exits(1).says("manifest unknown");
    assert_eq!(host.take_log().iter().filter(|line| line.contains("os:none")).count(), 3);
    host.files.write(PULLSPEC, host.files.read(PULLSPEC).replace("none", "2"));
    pivot("--from-etc-pullspec").ok();
    assert_eq!((host.staged().unwrap().image, host.os_leftovers()), (OS_2.into(), "".into()));
    assert!(!host.files.exists(PULLSPEC) && !host.files.exists(CURRENT_CONFIG));

    host.take_log();
    pivot(OS_3).ok();
    assert_eq!(host.take_log().iter().filter(|line| line.starts_with("fetch")).count(), 1);
    pivot(OS_1).ok().says("booted already");
    assert_eq!(host.staged(), None);
}

#[test]
#[ignore = "needs the lab"]
fn a_pull_secret_serves_even_when_it_comes_with_the_update() {
    let host = host();
    let secret = |token: &str| json!({"auths": {"registry.test": {"auth": token}}}).to_string();
    let needing = |image, token| {
        [image, EXTENSIONS].into_iter().for_each(|image| host.put_in_image(image, "token", token));
        json!({"osImageURL": image, "extensions": ["usbguard"]})
    };
    host.files.write(PULL_SECRET, secret("first"));
    host.apply(&[], &config(needing(OS_2, "first"))).ok();
    let files = json!({"config": files([file(PULL_SECRET, secret("second"))])});
    host.apply(&["--verbose"], &config(with(needing(OS_3, "second"), files))).ok().omits("second");
    host.run(&["readlink", "/run/ostree/auth.json"]).says(PULL_SECRET);
    assert_eq!((host.staged().unwrap().image, host.os_leftovers()), (OS_3.into(), "".into()));
}

#[test]
#[ignore = "needs the lab"]
fn fips_is_toggled_where_there_is_a_tool_and_is_taken_back_with_its_update() {
    const CRYPTO: &str = "/etc/crypto-policies/config";
    let mut host = host_with(LabHost::install_fips_tool);
    let fips = |is_on: bool| config(json!({"fips": is_on}));
    host.set("fail", "--unlock");
    host.apply(&[], &fips(true)).exits(1).says("undone");
    host.unset("fail");
    assert_eq!((host.files.read(CRYPTO), host.staged()), ("DEFAULT\n".into(), None));
    host.apply(&[], &fips(true)).ok();
    host.apply(&[], &fips(false)).ok();
    assert_eq!((host.files.read(CRYPTO), host.staged()), ("DEFAULT\n".into(), None));

    assert_eq!(boot_into(&mut host, &fips(true)), Deployment::of(OS_1, "fips=1", ""));
    assert_eq!(host.files.read(CRYPTO), "FIPS\n");
    assert_eq!(boot_into(&mut host, &fips(false)), Deployment::of(OS_1, "", ""));
}

#[test]
#[ignore = "needs the lab"]
fn rivals_for_the_image_are_named_until_the_config_stops_them() {
    let timer = "bootc-fetch-apply-updates.timer";
    let host = host_with(|host| {
        host.set("driver", "");
        host.files
            .link(&format!("{WANTS}/zincati.service"), "/usr/lib/systemd/system/zincati.service");
        host.files.link(
            &format!("/usr/lib/systemd/system/default.target.wants/{timer}"),
            &format!("../{timer}"),
        );
    });
    host.apply(&[], &arguments(&["a"])).ok().omits("compete");
    let pinned = json!({"osImageURL": OS_2});
    host.apply(&[], &config(pinned.clone()))
        .exits(1)
        .says("zincati.service would compete")
        .says(timer);

    let off = file("/etc/zincati/config.d/90-off.toml", "[updates]\nenabled = false\n");
    let stopped = with(files([off]), units(json!([{"name": timer, "mask": true}])));
    host.apply(&[], &config(with(pinned.clone(), json!({"config": stopped}))))
        .ok()
        .omits("compete");

    // The current config names an image already.
    host.apply(&["--yes"], &config(pinned)).ok().says("zincati.service would compete");
    assert_eq!(host.status()["os"]["rivals"], json!(["zincati.service", timer]));
}

#[test]
#[ignore = "needs the lab"]
fn ignitions_kernel_arguments_are_added_removed_and_undone() {
    let mut host = host();
    let own = host.booted().arguments;
    let (others, forbidden) = own.rsplit_once(' ').unwrap();
    let wanted = json!({"shouldExist": ["a=1 b"], "shouldNotExist": [forbidden, "absent"]});
    let booted = boot_into(&mut host, &ignition(json!({"kernelArguments": wanted})));
    assert_eq!(booted.arguments, format!("{others} a=1 b"));
    assert_eq!(boot_into(&mut host, &empty()).arguments, own);
    host.run(&["mcdctl", "rollback", "1", "--yes", "--reboot"]).ok();
    host.await_reboot();
    assert_eq!(host.booted().arguments, booted.arguments);
    host.run(&["mcdctl", "verify"]).ok();
}
