//! What a pass applies, records, repairs and leaves alone.

use super::*;

#[test]
#[ignore = "needs git"]
fn a_commit_is_applied_and_status_and_history_name_it() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let id = repository.push("Add \u{1b}[2J a key\n\nAnd why.", &key_of("one"));
    host.follow(&["--dry-run"]).ok().says("signed by admin@example.com").says("add ");
    assert!(!host.exists(CORE_KEYS) && !host.exists(STATE));
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "one"));
    let revision =
        json!({"commit": id, "subject": "Add \u{1b}[2J a key", "signer": "admin@example.com"});
    assert_eq!(host.following()["current"], revision);
    assert_eq!(host.mcdctl(&["history", "--json"]).json()["generations"][0]["revision"], revision);
    for command in ["status", "history"] {
        let line =
            format!("commit {id:.12} \"Add \\u{{1b}}[2J a key\", signed by admin@example.com");
        host.mcdctl(&[command]).ok().says(&repository.url()).says(&line);
    }

    // A commit that changes nothing for this host makes no generation.
    repository.files.write("/README.md", "Hosts");
    let later = repository.commit("Explain");
    assert_eq!((&*host.pass(), host.history().len()), ("unchanged", 1));
    assert_eq!(host.following()["current"]["commit"], later);

    repository.files.write("/hosts/web1/own.json", files([file("/etc/own", "")]).to_string());
    repository.commit("Give web1 a file");
    host.follow(&[]).ok().says("from ./hosts/web1/own.json");
    host.write("/etc/hostname", "web2").follow(&[]).ok().says("has no folder for web2");
    assert!(!host.exists("/etc/own"));
}

#[test]
#[ignore = "needs git"]
fn an_unchanged_source_costs_no_write_whatever_became_of_its_commit() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", &format!("window: {}", closed_window()));
    let assert_no_write = |code| {
        host.follow(&[]).exits(code);
        let before = (host.stamps(), host.metadata(&format!("{STATE}/lock")).modified().unwrap());
        host.follow(&[]).exits(code);
        assert_eq!(
            (host.stamps(), host.metadata(&format!("{STATE}/lock")).modified().unwrap()),
            before
        );
    };
    repository.push("Applied", &key_of("one"));
    assert_no_write(0);
    repository.push("Waiting", &noted("a"));
    assert_no_write(0);
    repository.commit_as(None, "Unsigned");
    assert_no_write(1);
    repository.push("Rolled back", &key_of("two"));
    host.pass();
    host.mcdctl(&["rollback"]).ok();
    assert_no_write(1);
}

#[test]
#[ignore = "needs git"]
fn a_commit_that_was_rolled_back_waits_for_a_new_config_or_a_retry() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let good = repository.push("Good", &key_of("one"));
    host.pass();
    repository.push("Bad", &key_of("two"));
    host.pass();
    host.mcdctl(&["rollback"]).ok();
    host.refuses_pass("was rolled back");
    assert_eq!(host.following()["current"]["commit"], good);
    repository.commit("Unrelated");
    host.refuses_pass("was rolled back");
    host.mcdctl(&["retry"]).ok();
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "two"));
    host.mcdctl(&["rollback"]).ok();
    repository.push("Fixed", &key_of("three"));
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "three"));
    assert_eq!(host.following()["failure"], Value::Null);
}

#[test]
#[ignore = "needs git"]
fn a_hold_stops_the_passes_and_afterwards_the_host_goes_back_to_the_source() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.push("One", &key_of("one"));
    host.pass();
    host.mcdctl(&["hold", "debugging"]).ok();
    host.on(&["apply", "--force"], &key_of("mine")).ok();
    host.follow(&["--verbose"]).ok().says("debugging").omits("running git");
    assert_eq!((&*host.key_owner(), &host.following()["current"]), ("mine", &Value::Null));
    host.mcdctl(&["release"]).ok();
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "one"));
}

#[test]
#[ignore = "needs git"]
fn an_unreachable_source_leaves_the_host_as_it_is_and_status_says_since_when() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.push("One", &key_of("one"));
    host.pass();
    let [git, away] = ["/.git", "/away"].map(|name| repository.files.path(name));
    std::fs::rename(&git, &away).unwrap();
    host.write(CORE_KEYS, "drifted").refuses_pass("cannot fetch");
    let state = format!("{STATE}/follow.json");
    let since = host.following()["unreachable"]["since"].to_string();
    host.write(&state, host.read(&state).replace(&since, "86400")).refuses_pass("cannot fetch");
    host.mcdctl(&["status"]).ok().says("unreachable since 1970-01-02T00:00:00Z");
    std::fs::rename(&away, &git).unwrap();
    assert_eq!((&*host.pass(), &host.following()["unreachable"]), ("repaired", &Value::Null));
}

#[test]
#[ignore = "needs git"]
fn a_credential_that_arrives_or_changes_is_written_by_the_next_pass() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let secret = json!({"path": "/etc/secret", "contents": {"source": "credential:db"}});
    repository.push("Secret", &files([secret.clone()]));
    host.refuses_pass("credential db: the host does not have it");
    host.write("/etc/credstore/db", "first");
    assert_eq!((&*host.pass(), &*host.read("/etc/secret")), ("applied", "first"));
    // Also while a later commit waits, and as often as it changes.
    host.write(BOOT_ID, "second");
    host.write(FOLLOW_SETTINGS, host.read(FOLLOW_SETTINGS) + "window: " + &closed_window());
    repository.push("More", &files([secret, file("/etc/more", "")]));
    for value in 0..7 {
        host.write("/etc/credstore/db", value.to_string());
        assert_eq!((&*host.pass(), host.read("/etc/secret")), ("repaired", value.to_string()));
    }
    assert!(!host.exists("/etc/more"));
}

#[test]
#[ignore = "needs git"]
fn drift_is_repaired_until_it_is_clear_that_something_keeps_causing_it() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.push("One", &noted("declared"));
    host.pass();
    for _ in 0..5 {
        assert_eq!(
            (&*host.write(NOTE, "edited").pass(), &*host.read(NOTE)),
            ("repaired", "declared")
        );
    }
    host.write(NOTE, "edited").refuses_pass(&format!("something keeps changing {NOTE}"));
    host.mcdctl(&["repair"]).ok();
    assert_eq!(host.pass(), "unchanged");
    assert_eq!(host.write(NOTE, "edited").pass(), "repaired");
}

#[test]
#[ignore = "needs git"]
fn a_second_pass_at_the_same_time_is_refused() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.push("One", &key_of("one"));
    host.pass();
    let cache = std::fs::File::open(host.path("/var/cache/machine-config-daemon")).unwrap();
    cache.lock().unwrap();
    host.refuses_pass("another pass is running");
}
