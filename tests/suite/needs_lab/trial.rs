//! `mcdctl apply --try`.

use std::process::Stdio;

use crate::lab::*;
use crate::support::*;

/// Changing `NOTE` restarts a unit that logs what it reads.
pub fn host_with_reader() -> LabHost {
    let host = LabHost::boot();
    let unit = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'cat {NOTE} >>/srv/read'\n\
        ExecStart=sh -c 'while [ -e /srv/slow ]; do sleep 0.05; done'\n"
    );
    host.files.write("/usr/lib/systemd/system/reader.service", unit);
    host.files.write(POLICY, restart_policy(NOTE, "reader"));
    host.apply(&[], &noted("a")).ok();
    host
}

#[test]
#[ignore = "needs the lab"]
fn unconfirmed_it_is_undone_and_confirmed_it_stays() {
    let mut host = host_with_reader();
    host.apply(&["--try=2s"], &noted("b")).ok();
    host.wait_for_verdict();
    assert_eq!([NOTE, "/srv/read"].map(|path| host.files.read(path)), ["a", "aba"]);
    host.run(&["mcdctl", "confirm"]).exits(1).says("no update is on trial");
    host.run(&["mcdctl", "status"])
        .ok()
        .says("rolled back, as the trial was not confirmed in time");

    host.apply(&[], &noted("b")).exits(1).says("not confirmed in time").says("mcdctl retry");
    host.run(&["mcdctl", "retry"]).ok();

    // A second trial goes back to where the first began.
    host.apply(&["--try=1h"], &noted("b")).ok().says("unless `mcdctl confirm` is run within");
    host.apply(&[], &noted("c")).exits(1).says("a config is on trial");
    let once_from = ["machine-config-daemon", "start", "--once-from", host.input(&noted("c"))];
    host.run(&once_from).exits(1).says("a config is on trial");
    host.apply(&["--try=1s"], &noted("c")).ok();
    host.wait_for_verdict();
    assert_eq!(host.files.read(NOTE), "a");

    host.apply(&["--try=1h"], &noted("d")).ok();
    assert!(host.status()["probation"]["trialSecondsLeft"].as_u64().unwrap() > 3000);
    host.run(&["mcdctl", "confirm"]).ok().says("Confirmed generation 7.");
    host.wait_for_verdict();
    assert_eq!((host.files.read(NOTE), host.reboots), ("d".into(), 0));
    let outcomes =
        ["healthy", "rolled-back", "applied", "superseded", "rolled-back", "applied", "confirmed"];
    assert_eq!(host.files.history(), outcomes.map(|outcome| format!("config {outcome}")));
    host.run(&["mcdctl", "history"]).ok().says("the end of a trial");
}

#[test]
#[ignore = "needs the lab"]
fn it_holds_when_the_session_is_killed_in_the_transaction() {
    let mut host = host_with_reader();
    host.files.write("/srv/slow", "");
    let session = ["systemd-run", "--wait", "--unit=session", "mcdctl", "apply", "--try=1s"];
    let mut apply = host.command(&[&session[..], &[host.input(&noted("b"))]].concat());
    let mut apply = apply.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the restart begins", || (host.files.read("/srv/read") == "ab").then_some(()));
    host.run(&["systemctl", "kill", "--signal=KILL", "session"]).ok();
    assert!(!apply.wait().unwrap().success());
    host.files.remove("/srv/slow");
    host.wait_for_verdict();
    assert_eq!(host.files.read(NOTE), "a");
    assert!(host.files.read("/srv/read").ends_with("ba"));
}

#[test]
#[ignore = "needs the lab"]
fn it_holds_across_a_reboot_and_reboots_only_a_host_that_has_booted_it() {
    let mut host = LabHost::boot();
    host.apply(&["--try=3s"], &noted("first")).ok().says("A reboot is due");
    host.run(&["mcdctl", "confirm"]).exits(1).says("only at the reboot");
    host.wait_for_verdict();
    assert_eq!((host.files.exists(NOTE), host.reboots), (false, 0));

    host.apply(&[], &noted("a")).ok();
    host.apply(&["--try=1h", "--reboot"], &noted("b")).says("Rebooting");
    host.await_reboot();
    host.run(&["mcdctl", "confirm"]).ok();
    host.wait_for_verdict();

    // Nothing of ours is left but the rescue.
    host.apply(&["--try=15s"], &noted("c")).ok();
    host.files.remove("/usr/local/bin/mcdctl").remove("/usr/local/bin/machine-config-daemon");
    host.reset();
    host.wait_for_verdict();
    assert_eq!((host.files.read(NOTE), host.reboots), ("b".into(), 2));
    host.files.mcdctl(&["verify"]).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_full_disk_does_not_stop_the_rollback_and_an_overdue_one_is_said() {
    let mut host = host_with_reader();
    host.apply(&["--try=4s"], &noted("b")).ok();
    host.wait_until("the clock runs", |host| {
        host.files.pending()["verification"]["clock"].as_object().map(drop)
    });
    host.run(&["systemctl", "kill", "--signal=STOP", "machine-config-rescue"]).ok();
    host.fill_disk();
    host.wait_until("it is overdue", |host| {
        host.run(&["mcdctl", "status"]).stdout.contains("overdue for its rollback").then_some(())
    });
    host.run(&["systemctl", "kill", "--signal=CONT", "machine-config-rescue"]).ok();
    host.wait_until("the files are back", |host| (host.files.read(NOTE) == "a").then_some(()));
    host.free_disk();
    host.wait_for_verdict();
}

#[test]
#[ignore = "needs the lab"]
fn an_apply_waits_for_the_end_of_a_rollback() {
    let mut host = host_with_reader();
    for round in 0..3 {
        let before = host.files.read(NOTE);
        host.apply(&["--try=1s"], &noted(&format!("tried {round}"))).ok();
        let input = host.input(&noted(&round.to_string()));
        let script =
            format!("until [ $(cat {NOTE}) = {before} ]; do :; done; mcdctl apply {input}");
        host.run(&["sh", "-c", &script]).ok();
        host.wait_for_verdict();
        assert_eq!(host.files.read(NOTE), round.to_string());
    }
}
