//! Reloads and restarts.

use std::process::{Child, Stdio};

use crate::lab::LabHost;
use crate::support::*;

/// Or that would do the recovery.
const NO_RESCUE: &str = "--health-timeout=0";

/// Starts a service that logs its file at each start and reload. It fails if the file says
/// "bad", and if it says "slow", waits for `/srv/go`.
fn start_service(host: &LabHost, unit: &str, config_file: &str) {
    let script = "#!/bin/sh\necho \"$1 $(cat \"$2\")\" >>/srv/log\n\
        if grep -q slow \"$2\"; then until [ -e /srv/go ]; do sleep 0.05; done; fi\n! grep -q bad \"$2\"\n";
    host.files
        .write("/srv/service", script)
        .chmod("/srv/service", 0o755)
        .write(config_file, "first");
    let text = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/srv/service start {config_file}\nExecReload=/srv/service reload {config_file}\n"
    );
    host.files.write(&format!("/usr/lib/systemd/system/{unit}"), text);
    host.run(&["systemctl", "start", unit]).ok();
}

fn host_with_app() -> LabHost {
    let host = LabHost::boot();
    start_service(&host, "app.service", "/etc/app.conf");
    host.files.write(POLICY, restart_policy("/etc/app.conf", "app"));
    host
}

fn app_config(contents: &str) -> Value {
    files([file("/etc/app.conf", contents)])
}

/// Returns once the restart is under way, with the process ID that the host knows mcdctl by.
fn begin_slow_update(host: &LabHost, option: &str, contents: &str) -> (Child, String) {
    let mut command = host.command(&["mcdctl", "apply", option, host.input(&app_config(contents))]);
    let child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the restart begins", || host.files.read("/srv/log").contains("slow").then_some(()));
    let holder = host.status()["unfinishedUpdate"]["runningIn"].as_str().unwrap().to_owned();
    (child, holder.strip_prefix("mcdctl (pid ").unwrap().trim_end_matches(')').into())
}

fn signal(host: &LabHost, name: &str, pid: &str) {
    host.run(&["sh", "-c", "kill -s \"$0\" \"$1\"", name, pid]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn the_example_restarts_chronyd_once_and_does_not_reboot() {
    let host = LabHost::boot();
    start_service(&host, "chronyd.service", "/etc/chrony.conf");
    tool("cp", &[&"-r", &EXAMPLES, &host.files.path("/etc/machine-config.d")]);
    host.run(&["mcdctl", "apply", "--reboot"])
        .ok()
        .says("Done: restart chronyd.service")
        .omits("eboot");
    host.run(&["mcdctl", "apply", "--reboot"]).ok().says("Nothing to change").omits("eboot");
    assert_eq!(
        host.files.read("/srv/log"),
        format!("start first\nstart {}", host.files.read("/etc/chrony.conf"))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_default_action_runs_only_on_an_active_unit() {
    const PATH: &str = "/etc/containers/policy.json";
    let host = LabHost::boot();
    let skipped = "Skipped: reload crio.service, as the unit is absent or inactive";
    host.apply(&[], &files([file(PATH, "absent")])).ok().says(skipped);
    start_service(&host, "crio.service", PATH);
    host.apply(&[], &files([file(PATH, "active")])).ok().says("Done: reload crio.service");
    host.apply(&[], &files([file(PATH, "bad")]))
        .exits(1)
        .says("systemctl reload -- crio.service")
        .says("undone");
    host.run(&["systemctl", "stop", "crio.service"]).ok();
    host.apply(&[], &files([file(PATH, "inactive")])).ok().says(skipped);
    assert_eq!(
        host.files.read("/srv/log"),
        "start first\nreload active\nreload bad\nreload active\n"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_restart_undoes_everything_and_revives_the_service() {
    let host = host_with_app();
    let policy =
        json!({"units": [{"name": "other.service", "actions": [{"type": "DaemonReload"}]}]});
    host.files.write(POLICY, format!("{}{policy}", restart_policy("/etc/app.conf", "app")));
    let config = |word: &str, enabled: bool| {
        let unit = units(
            json!([{"name": "other.service", "enabled": enabled, "contents": format!("# {word}\n{SERVICE}")}]),
        );
        with(
            with(app_config(word), unit),
            users(json!([{"name": "core", "sshAuthorizedKeys": [word], "passwordHash": word}])),
        )
    };
    host.apply(&[], &config("good", true)).ok();
    let managed = || ["/etc", "/home"].map(|top| Snapshot::of(&host.files.path(top)));
    let before = managed();
    host.apply(&["--yes"], &config("bad", false))
        .exits(1)
        .says("systemctl restart -- app.service")
        .says("the update was undone");
    for (found, expected) in managed().iter().zip(&before) {
        found.assert_same(expected, "after the failure");
    }
    assert_eq!(host.files.read("/srv/log"), "start first\nstart good\nstart bad\nstart good\n");
    host.run(&["systemctl", "is-active", "app.service"]).ok();
    host.run(&["mcdctl", "status"]).ok().says("applying config: failed to restart app.service");
}

#[test]
#[ignore = "needs the lab"]
fn restart_stands_in_for_the_reboot() {
    let host = host_with_app();
    host.files.remove(POLICY);
    host.apply(&["--restart", "app", "--reboot"], &app_config("second")).ok().omits("Rebooting");
    assert_eq!(
        (host.files.read("/srv/log").as_str(), &host.status()["rebootDue"]),
        ("start first\nstart second\n", &json!(false))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_restart_that_a_kill_cut_short_is_run_by_recovery() {
    for (contents, ending, last_start) in [
        ("slow", "was finished", "slow"),
        ("slow and bad", "was undone: failed to restart app.service", "first"),
    ] {
        let host = host_with_app();
        let (mut child, pid) = begin_slow_update(&host, NO_RESCUE, contents);
        signal(&host, "KILL", &pid);
        child.wait().unwrap();
        host.run(&["systemctl", "stop", "app.service"]).ok();
        host.files.write("/srv/go", "").write("/srv/log", "");
        host.run(&["mcdctl", "recover"]).ok().says(ending);
        assert!(host.files.read("/srv/log").ends_with(&format!("start {last_start}\n")));
        assert_eq!(host.files.read("/etc/app.conf"), last_start);
    }
}

#[test]
#[ignore = "needs the lab"]
fn after_a_reset_only_a_service_that_read_the_wrong_files_is_restarted() {
    for (phase, ending, log) in [
        ("activating", "was finished", "start slow\n"),
        ("switching", "was undone", "start slow\nstart first\n"),
    ] {
        let mut host = host_with_app();
        let (mut child, pid) = begin_slow_update(&host, NO_RESCUE, "slow");
        signal(&host, "KILL", &pid);
        child.wait().unwrap();
        host.reset();
        // Had the rename that ends the switch been lost, the journal would have its earlier name.
        let journal = |phase| host.files.path(&format!("{STATE}/update.{phase}"));
        std::fs::rename(journal("activating"), journal(phase)).unwrap();
        host.files.write("/srv/go", "").write("/srv/log", "");
        host.run(&["systemctl", "start", "app.service"]).ok();
        host.run(&["mcdctl", "recover"]).ok().says(ending);
        assert_eq!(host.files.read("/srv/log"), log);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_lost_connection_waits_for_the_restart() {
    let host = host_with_app();
    let (child, pid) = begin_slow_update(&host, "--health-timeout=15m", "slow");
    signal(&host, "HUP", &pid);
    host.run(&["mcdctl", "recover"]).exits(1).says(&format!("locked by mcdctl (pid {pid})"));
    host.files.write("/srv/go", "");
    assert_ne!(
        Ran::from(child.wait_with_output().unwrap()).says("Done: restart app.service").code,
        Some(0)
    );
    assert_eq!(host.status()["unfinishedUpdate"], Value::Null);
}

#[test]
#[ignore = "needs the lab"]
fn from_a_container_the_daemon_runs_the_hosts_systemctl() {
    let host = host_with_app();
    // A root with the libraries and the daemon, but no systemctl, and the host at /rootfs.
    let script = r#"set -e; cd /mnt; mkdir -p rootfs usr/lib usr/lib64 usr/local dev proc; ln -s usr/lib usr/lib64 .
        for d in usr/lib usr/lib64 usr/local dev proc; do if [ -e /$d ]; then mount --rbind /$d $d; fi; done; mount --rbind / rootfs
        exec chroot . /usr/local/bin/machine-config-daemon start --once-from "/rootfs$0""#;
    host.run(&["unshare", "--mount", "sh", "-c", script, host.input(&app_config("second"))]).ok();
    assert_eq!(host.files.read("/srv/log"), "start first\nstart second\n");
}
