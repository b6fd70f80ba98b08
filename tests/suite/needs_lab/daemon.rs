//! The daemon under systemd, in the units that we ship.

use crate::lab::*;
use crate::support::*;

const PENDING: &str = "MESSAGE_ID=machine-config-daemon-pending-state";

fn joined(ignition: &Value, prepare: impl FnOnce(&HostNode)) -> HostNode {
    let mut node = HostNode::provision(Cluster::shared(), ignition);
    prepare(&node);
    node.join();
    node
}

fn property(node: &HostNode, name: &str) -> String {
    node.host
        .run(&["systemctl", "show", "--value", "--property", name, DAEMON_UNIT])
        .ok()
        .stdout
        .trim()
        .into()
}

/// A service that adds `word` to `/srv/ran` when it starts.
fn service(name: &str, word: &str) -> Value {
    let contents = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'echo {word} >>/srv/ran'\n[Install]\nWantedBy=multi-user.target\n"
    );
    json!({"name": name, "enabled": true, "contents": contents})
}

#[test]
#[ignore = "needs the lab"]
fn the_watchdog_holds_through_a_long_drain() {
    let mut node = joined(&empty(), |node| node.drop_in("watchdog", "WatchdogSec=5"));
    node.host
        .run(&[
            "systemd-analyze",
            "verify",
            "--man=no",
            DAEMON_UNIT,
            "machine-config-recover.service",
        ])
        .ok()
        .omits("machine-config");
    node.block_drain("web");
    node.roll_out("b", &noted("b"));
    node.wait_for_status("keep-web");
    let fed_at =
        |node: &HostNode| property(node, "WatchdogTimestampMonotonic").parse::<u64>().unwrap();
    let (process, start) = (property(&node, "MainPID"), fed_at(&node));
    wait_until("its period has passed", || (fed_at(&node) > start + 6_000_000).then_some(()));
    assert_eq!(property(&node, "MainPID"), process);
}

#[test]
#[ignore = "needs the lab"]
fn the_kubelet_is_stopped_before_a_reboot_unless_it_shuts_down_gracefully() {
    let kubelet = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n\
        ExecStop=-sh -c 'systemctl show --value --property=SystemState >>/srv/stopped'\n[Install]\nWantedBy=multi-user.target\n";
    let mut node = joined(&empty(), |node| {
        node.host.files.write("/usr/lib/systemd/system/kubelet.service", kubelet);
        node.host.enable("kubelet.service");
    });
    node.roll_out("b", &noted("b"));
    assert_eq!(node.wait_for_done("b").annotation("post-config-action"), "");
    assert!(!node.host.files.read("/srv/stopped").contains("stopping"));
    node.wait_for_status("at ");
    node.host.run(&["journalctl", "--sync"]).ok();
    let records = node.host.journal(&[PENDING, "--output=cat", "--output-fields=PENDING"]);
    assert_eq!(records.ok().stdout, "1\n0\n");
    node.wait_for_event("PendingConfig", &node.config("b"));
    node.host.journal(&["--unit", DAEMON_UNIT]).says("journalctl --list-boots:");

    node.roll_out(
        "c",
        &files([file("/etc/kubernetes/kubelet.conf", "shutdownGracePeriod: 30s\n")]),
    );
    node.wait_for_done("c");
    assert!(node.host.files.read("/srv/stopped").ends_with("\nstopping\n"));
}

#[test]
#[ignore = "needs the lab"]
fn after_recovery_at_boot_the_units_that_run_are_the_recovered_configs() {
    let mut node = joined(&units(json!([service("a.service", "old")])), HostNode::install_gates);
    node.close_gate("applying");
    node.roll_out("b", &units(json!([service("a.service", "new"), service("b.service", "added")])));
    node.wait_at_gate("applying");
    assert!(node.host.files.exists(&format!("{WANTS}/b.service")));
    node.host.switch_off();
    node.open_gates();
    node.link.cut();
    node.host.files.write("/srv/ran", "");

    node.host.switch_on();
    node.wait_for_status("waiting for the API server");
    node.host.run(&["systemctl", "start", "multi-user.target"]).ok();
    assert_eq!((node.host.files.read("/srv/ran").as_str(), node.host.reboots), ("old\n", 1));
    node.host.run(&["mcdctl", "verify"]).ok().says(&node.config("a"));
}

#[test]
#[ignore = "needs the lab"]
fn a_node_is_done_after_a_reboot_that_empties_run() {
    let mut node = joined(&noted("a"), |_| {});
    node.roll_out("b", &files([file("/run/app/a", "b")]));
    assert!(!node.wait_for_done("b").is_cordoned());
    assert_eq!(
        (node.host.run(&["cat", "/run/app/a"]).stdout.as_str(), node.host.reboots),
        ("b", 1)
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_stop_waits_for_the_transaction() {
    let mut node = joined(&keyed("a"), HostNode::install_gates);
    node.close_gate("applying");
    node.roll_out("b", &keyed("b"));
    node.wait_at_gate("applying");
    node.host.run(&["systemctl", "stop", "--no-block", DAEMON_UNIT]).ok();
    let reaches =
        |state| wait_until(state, || (property(&node, "SubState") == state).then_some(()));
    reaches("stop-sigterm");
    node.open_gates();
    reaches("dead");
    assert_eq!(property(&node, "Result"), "success");
    for event in ["AddSigtermProtection", "RemoveSigtermProtection", "GotSigtermDuringUpdate"] {
        node.wait_for_event(event, "transaction");
    }
    let status = node.host.status();
    assert_eq!(
        (&status["config"], &status["unfinishedUpdate"]),
        (&json!(node.config("b")), &Value::Null)
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_host_that_loses_its_config_at_each_boot_is_not_rebooted_for_ever() {
    let mut node = joined(&noted("a"), |_| {});
    // As a host does that falls back to its old deployment.
    node.host.run(&["cp", "-a", CURRENT_CONFIG, NOTE, "/srv"]).ok();
    node.drop_in(
        "forget",
        &format!(
            "ExecStartPre=cp /srv/currentconfig {CURRENT_CONFIG}\nExecStartPre=cp /srv/note {NOTE}"
        ),
    );
    node.roll_out("b", &noted("b"));
    node.wait_for("Degraded", "has rebooted 3 times");
    assert_eq!(node.host.reboots, 3);
    node.desire("a");
    assert!(!node.wait_for_done("a").is_cordoned());
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_write_clears_with_its_cause_and_a_failed_restart_on_retry() {
    const SMALL: &str = "/srv/small/file";
    let config = |contents: &str| {
        files([file(POLICY, restart_policy(SMALL, "reader.service")), file(SMALL, contents)])
    };
    let mut node = joined(&config("a"), |node| {
        let reader = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart=test -e /srv/may-start\n";
        node.host.files.write("/usr/lib/systemd/system/reader.service", reader);
    });
    let mount = "mount -t tmpfs -o size=64k tmpfs /mnt && cp /srv/small/file /mnt && mount --bind /mnt /srv/small";
    node.host.run(&["sh", "-c", mount]).ok();
    let is_old = |node: &HostNode| node.host.run(&["cat", SMALL]).stdout == "a";
    node.roll_out("b", &config(&"b".repeat(100_000)));
    let seen = node.wait_for("Degraded", "No space left on device");
    assert!(seen.annotation("reason").contains(SMALL) && is_old(&node));
    assert_eq!(seen.annotation("currentConfig"), node.config("a"));

    node.host.run(&["mount", "-o", "remount,size=1m", "/srv/small"]).ok();
    let seen =
        node.wait_for("Degraded", "was rolled back, as systemd failed to restart reader.service");
    assert_eq!(seen.annotation("machine-config/rolled-back"), node.config("b"));
    node.wait_for_event("FailedServiceRestart", "reader.service");
    wait_until("the file is back", || is_old(&node).then_some(()));
    node.host.files.write("/srv/may-start", "");
    node.host.run(&["mcdctl", "retry"]).ok();
    node.wait_for_done("b");
    node.wait_for_event("ServiceRestart", "reader.service");
    assert_eq!(node.host.reboots, 0);
}

#[test]
#[ignore = "needs the lab"]
fn it_waits_for_a_go_daemon_to_go_and_then_finishes_its_update() {
    let mut node = joined(&noted("a"), |_| {});
    let go = "cp /bin/sh /srv/machine-config-daemon && systemd-run --unit=go /srv/machine-config-daemon -c 'sleep infinity; :' start";
    node.host.run(&["sh", "-c", go]).ok();
    wait_until("it runs", || {
        node.host
            .run(&["systemctl", "status", "go"])
            .stdout
            .contains("sleep infinity\n")
            .then_some(())
    });
    let config = node.publish("b", &noted("b"));
    node.desire("b");
    node.wait_for_status("the Go daemon (pid");
    assert_eq!((node.host.files.read(NOTE).as_str(), node.get().is_cordoned()), ("a", false));

    node.cordon(true);
    node.host.files.write(NOTE, "b").write(CURRENT_CONFIG, config.to_string());
    let record = format!(
        "{PENDING}\nMESSAGE={}\nBOOT_ID={}PENDING=1\n",
        node.config("b"),
        node.host.boot_id()
    );
    run_with_input(&mut node.host.command(&["logger", "--journald"]), record).ok();
    node.host.run(&["journalctl", "--sync"]).ok();
    node.host.run(&["systemctl", "stop", "go"]).ok();
    assert!(!node.wait_for_done("b").is_cordoned());
    assert_eq!(node.host.reboots, 1);
}

#[test]
#[ignore = "needs the lab"]
fn a_login_shows_on_the_node() {
    let mut node = joined(&empty(), |_| {});
    let open_session = |host: &LabHost, class: &str| {
        let setting = format!("--setenv=XDG_SESSION_CLASS={class}");
        host.run(&[
            "systemd-run",
            "--property=PAMName=login",
            "--uid=root",
            &setting,
            "sleep",
            "infinity",
        ])
        .ok();
        let find =
            ["grep", "-rqxs", "-D", "skip", &format!("CLASS={class}"), "/run/systemd/sessions"];
        wait_until("the session is open", || (host.run(&find).code == Some(0)).then_some(()));
    };
    open_session(&node.host, "background");
    node.roll_out("b", &keyed("key"));
    assert_eq!(node.wait_for_done("b").annotation("ssh"), "");
    open_session(&node.host, "user");
    node.wait_until("the login shows", |seen| seen.annotation("ssh") == "accessed");

    assert!(node.metrics().contains("\nssh_accessed 1\n"));

    // One that came while the daemon was not running is found in the journal.
    node.host.run(&["systemctl", "stop", DAEMON_UNIT]).ok();
    node.annotate("ssh", "");
    node.host.run(&["systemctl", "start", DAEMON_UNIT]).ok();
    node.wait_until("the login shows again", |seen| seen.annotation("ssh") == "accessed");
}

#[test]
#[ignore = "needs the lab"]
fn a_policy_may_restart_the_daemon_itself() {
    let config =
        |contents| files([file(POLICY, restart_policy(NOTE, DAEMON_UNIT)), file(NOTE, contents)]);
    let mut node = joined(&config("a"), |_| {});
    let first = property(&node, "InvocationID");
    node.roll_out("b", &config("b"));
    node.wait_for_done("b");
    wait_until("it is restarted", || (property(&node, "InvocationID") != first).then_some(()));
}

#[test]
#[ignore = "needs the lab"]
fn an_update_that_fails_after_its_drain_is_tried_ever_less_often() {
    let policy = json!({"files": [{"path": "/mnt", "actions": [{"type": "Drain"}]}]});
    let node = joined(&empty(), |_| {});
    node.host.run(&["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", "/mnt"]).ok();
    node.roll_out(
        "b",
        &files([file(POLICY, policy.to_string()), file("/mnt/large", "b".repeat(100_000))]),
    );
    let failures = wait_until("it has failed four times", || {
        let query = ["MESSAGE_ID=c47e92d0b6a84f1d9e35a07b8d61f2ac", "--output=short-unix"];
        let log = node.host.journal(&query).stdout;
        let times = log.lines().map(|line| line.split(' ').next()?.parse::<f64>().ok());
        times.collect::<Option<Vec<_>>>().filter(|times| times.len() >= 4)
    });
    assert!(failures[3] - failures[2] >= 2.0, "{failures:?}");
}

#[test]
#[ignore = "needs the lab"]
fn a_transaction_that_a_kill_cut_short_is_undone_without_a_cluster() {
    let mut node = joined(&noted("a"), HostNode::install_gates);
    node.close_gate("applying");
    node.roll_out("b", &noted("b"));
    node.wait_at_gate("applying");
    node.host.files.remove(KUBELET_KUBECONFIG);
    node.kill_daemon();
    node.open_gates();
    node.wait_for_status(KUBELET_KUBECONFIG);
    assert_eq!(node.host.files.read(NOTE), "a");
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_reload_has_its_event_and_so_has_one_that_works() {
    let reload = json!({"type": "Reload", "reload": {"serviceName": "app.service"}});
    let policy = file(POLICY, json!({"files": [{"path": NOTE, "actions": [reload]}]}).to_string());
    let app = "[Service]\nExecStart=sleep infinity\nExecReload=grep -qv bad /etc/lab/note\n";
    let mut node = joined(&noted("a"), |node| {
        _ = node.host.files.write("/usr/lib/systemd/system/app.service", app)
    });
    node.host.run(&["systemctl", "start", "app.service"]).ok();
    node.roll_out("b", &files([policy.clone(), file(NOTE, "bad")]));
    node.wait_for_event("FailedServiceReload", "app.service");
    node.roll_out("c", &files([policy, file(NOTE, "good")]));
    node.wait_for_done("c");
    node.wait_for_event("ServiceReload", &node.config("c"));
}

#[test]
#[ignore = "needs the lab"]
fn a_reboot_that_fails_is_reported_and_may_be_done_by_hand() {
    let mut node = joined(&empty(), |node| {
        _ = node.host.files.link("/usr/local/bin/systemd-run", "/usr/bin/false")
    });
    node.roll_out("b", &noted("b"));
    assert!(node.wait_for("Degraded", "reboot the host by hand").is_cordoned());
    assert!(node.metrics().contains("\nmcd_reboots_failed_total 1\n"));
    node.host.reset();
    assert!(!node.wait_for_done("b").is_cordoned());
}

#[test]
#[ignore = "needs the lab"]
fn an_owner_that_differs_at_takeover_only_warns() {
    let node = joined(&noted("a"), |node| {
        std::os::unix::fs::chown(node.host.files.path(NOTE), Some(1000), None).unwrap()
    });
    node.wait_for_event("DifferencesAtTakeover", "owner mismatch for file: \"/etc/lab/note\"");
}
