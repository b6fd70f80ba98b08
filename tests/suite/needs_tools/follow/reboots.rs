//! The window and the FleetLock slot. A new boot ID stands for a reboot.

use super::*;
use crate::lab::loopback_address;

fn both(note: &str, owner: &str) -> Value {
    with(noted(note), key_of(owner))
}

#[test]
#[ignore = "needs git"]
fn an_update_that_needs_a_reboot_waits_whole_for_the_window_and_a_live_one_does_not() {
    let (repository, lock) = (Repository::new(), FleetLock::start());
    let settings = format!("window: {}\nfleetLock: {}/", closed_window(), lock.url());
    let host = follower(&repository, "web1", &settings);
    assert!(lock.request("pre-reboot", "another"));
    repository.push("Live", &key_of("one"));
    assert_eq!(host.pass(), "applied");
    assert!(lock.request("steady-state", "another"));

    repository.push("Both", &both("a", "two"));
    assert_eq!((&*host.pass(), &*host.key_owner(), host.exists(NOTE)), ("waiting", "one", false));
    host.mcdctl(&["status"]).ok().says("Awaiting:   the window; the next window opens on");
    assert!(lock.is_free());
    host.follow(&["--window", "00:00-24:00"]).ok().says("Applied");
    assert_eq!((&*host.key_owner(), lock.is_free()), ("two", false));
    assert_eq!(host.following()["awaiting"], Value::Null);
}

#[test]
#[ignore = "needs git"]
fn hosts_take_turns() {
    take_turns(&FleetLock::start());
}

#[test]
#[ignore = "needs git, etcd and MC_AIRLOCK"]
fn needs_airlock_hosts_take_turns() {
    take_turns(&FleetLock::airlock(loopback_address(13333)));
}

fn take_turns(lock: &FleetLock) {
    let repository = Repository::new();
    let [first, second] = ["web1", "web2"]
        .map(|name| follower(&repository, name, &format!("fleetLock: {}", lock.url())));
    repository.push("Good", &noted("good"));
    first.follow(&["--fleet-lock-group", "wrong"]).exits(1).says("unknown_group");
    assert_eq!([first.pass(), second.pass()], ["applied", "waiting"]);
    second.mcdctl(&["status"]).ok().says("Awaiting:   a FleetLock slot; all ");
    first.mcdctl(&["status"]).ok().says("holds a slot of the group default").says("as web1-");
    let before = second.stamps();
    assert_eq!([first.pass(), second.pass()], ["unchanged", "waiting"]);
    assert_eq!(second.stamps(), before);
    // The slot is given back by the name that it was taken in, and even with the source away.
    first.write(BOOT_ID, "second").write("/etc/hostname", "renamed").follow(&["/absent"]).exits(1);
    assert_eq!(second.pass(), "applied");
    second.write(BOOT_ID, "second").pass();
    assert!(lock.is_free());

    repository.push("Bad", &noted("bad"));
    first.pass();
    first.write(BOOT_ID, "third").mcdctl(&["rollback"]).ok();
    first.write(BOOT_ID, "fourth").refuses_pass("was rolled back");
    repository.push("Invalid", &json!({}));
    first.refuses_pass("config.json");
    first.apply(&with(noted("good"), key_of("by-hand")));
    first.refuses_pass("config.json");
    repository.push("Bad again", &noted("bad"));
    first.refuses_pass("was rolled back");
    assert_eq!((&*second.pass(), &*second.read(NOTE)), ("waiting", "good"));
    repository.push("Revert", &noted("good"));
    assert_eq!([second.pass(), first.pass()], ["unchanged", "applied"]);
    assert!(lock.is_free());
}

#[test]
#[ignore = "needs git"]
fn a_server_that_cannot_be_asked_gives_no_slot_and_one_that_is_not_used_is_given_back() {
    let (repository, lock, web) = (Repository::new(), FleetLock::start(), Web::start());
    let host = follower(&repository, "web1", &format!("fleetLock: {}", web.url("")));
    let secret = json!({"path": "/etc/secret", "contents": {"source": "credential:db"}});
    host.write("/etc/credstore/db", "word");
    repository.push("One", &files([secret]));
    // Only 200 is a success, and a redirect is not followed.
    for head in ["204 X", "404 X", &format!("307 X\r\nLocation: {}/v1/pre-reboot", lock.url())] {
        web.answer("/v1/pre-reboot", head, b"");
        host.refuses_pass("the server answered");
    }
    host.write(FOLLOW_SETTINGS, format!("source: {}\nfleetLock: {}", repository.url(), lock.url()));
    assert!(lock.request("pre-reboot", "another"));
    assert_eq!(host.pass(), "waiting");
    assert!(lock.request("steady-state", "another"));
    host.remove("/etc/credstore/db").refuses_pass("credential db");
    assert!(lock.is_free());
}

#[test]
#[ignore = "needs git"]
fn a_slot_is_given_back_once_its_update_is_proven_whatever_else_has_failed_or_is_waiting() {
    let (repository, lock) = (Repository::new(), FleetLock::start());
    let host = follower(&repository, "web1", &format!("fleetLock: {}", lock.url()));
    for owner in ["one", "two"] {
        repository.push("Live", &key_of(owner));
        host.pass();
    }
    host.mcdctl(&["rollback"]).ok();
    repository.push("Reboot", &both("a", "one"));
    assert_eq!((&*host.pass(), lock.is_free()), ("applied", false));
    repository.push("Another", &both("b", "one"));
    host.write(BOOT_ID, "second").follow(&["--window", &closed_window()]).ok().says("awaits");
    assert!(lock.is_free());
}

#[test]
#[ignore = "needs git"]
fn a_slot_that_cannot_be_given_back_is_reported_until_its_server_leaves_the_settings() {
    let (repository, web) = (Repository::new(), Web::start());
    let host = follower(&repository, "web1", &format!("fleetLock: {}", web.url("")));
    web.put("/v1/pre-reboot", "");
    repository.push("Reboot", &noted("a"));
    host.pass();
    host.write(BOOT_ID, "second").refuses_pass("the server answered");
    host.mcdctl(&["status"]).ok().says("the server answered");
    host.write(FOLLOW_SETTINGS, format!("source: {}", repository.url()));
    assert_eq!((&*host.pass(), &host.following()["slot"]), ("unchanged", &Value::Null));
}

#[test]
#[ignore = "needs git"]
fn a_slot_is_not_kept_for_an_update_that_was_cut_short() {
    let (repository, lock) = (Repository::new(), FleetLock::start());
    let host = follower(&repository, "web1", &format!("fleetLock: {}", lock.url()));
    host.write("/etc/credstore/large", "x".repeat(1 << 20));
    repository
        .push("Large", &files([json!({"path": NOTE, "contents": {"source": "credential:large"}})]));
    // The kernel kills the pass as it writes the file. The mirror is filled beforehand.
    host.follow(&["--dry-run"]).ok();
    let pass = host.command(&["follow"]);
    let mut limited = std::process::Command::new("prlimit");
    limited.args(["--core=0", "--fsize=100000"]).arg(pass.get_program()).args(pass.get_args());
    assert!(!limited.output().unwrap().status.success() && !lock.is_free());
    host.follow(&["--window", &closed_window()]).ok().says("awaits");
    assert!(lock.is_free());
}
