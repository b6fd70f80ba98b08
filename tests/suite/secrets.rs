//! What is shown of secrets, and for how long they are kept.

use crate::support::*;

#[test]
fn a_diff_is_hidden_unless_everyone_could_read_the_file_there() {
    let host = Scratch::coreos();
    host.write("/root/.netrc", "hush").chmod("/root", 0o700);
    host.write("/etc/closed/a", "hush").chmod("/etc/closed", 0o750);
    let config = |secret: &str, open: &str| {
        let paths = ["/root/.netrc", "/etc/closed/a", "/etc/declared/below/a"];
        let entries =
            paths.map(|path| file(path, secret)).into_iter().chain([file("/etc/open", open)]);
        let directories = json!([{"path": "/etc/declared", "mode": 0o700}]);
        storage(json!({"files": Vec::from_iter(entries), "directories": directories}))
    };
    host.on(&["plan", "--diff"], &config("hush1", "shown")).ok().says("+shown").omits("hush");
    host.on(&["plan", "--diff", "--show-secrets"], &config("hush1", "")).ok().says("+hush1");
    host.apply(&config("hush1", ""));
    host.apply(&config("hush2", "shown"));
    host.mcdctl(&["diff", "1"]).ok().says("+shown").omits("hush");
    host.input("old.json", empty().to_string());
    let ran = host.on(&["plan", "--diff", "--from", "old.json"], &config("hush", ""));
    ran.ok().says("/root/.netrc is hidden").says("/etc/declared/below/a is hidden");
}

#[test]
fn a_diffs_header_is_escaped() {
    let ran = Scratch::coreos().on(&["plan", "--diff"], &files([file("/etc/a\n\u{1b}\u{7}b", "")]));
    ran.ok().omits("\u{1b}").omits("\u{7}").omits("/etc/a\n");
}

#[test]
fn displaced_copies_go_with_their_generation() {
    let host = Scratch::coreos();
    let count = || host.mcdctl(&["status", "--json"]).ok().json()["displaced"].clone();
    host.apply(&noted("0"));
    host.write(NOTE, "edited").mcdctl(&["repair"]).ok();
    for number in 1..=12 {
        host.write(NOTE, "edited").apply(&noted(&number.to_string()));
        assert_eq!(count(), (number + 1).min(10));
    }
    assert!(
        host.exists(&format!("{STATE}/displaced/13{NOTE}"))
            && !host.exists(&format!("{STATE}/displaced/3"))
    );
    host.mcdctl(&["status"]).ok().says("Displaced:  10 files");
}

#[test]
fn prune_leaves_no_trace_of_a_secret_that_has_left_the_config() {
    let host = Scratch::coreos();
    let holders =
        || run(std::process::Command::new("grep").args(["-rl", "hush"]).arg(&host.root)).stdout;
    host.apply(&files([json!({"path": NOTE, "contents": {"source": "data:,hush"}})]));
    host.write(NOTE, "hush, edited").apply(&noted("harmless"));
    assert_eq!(holders().lines().count(), 2);
    host.mcdctl(&["prune"]).exits(1).says("pass --yes");
    host.mcdctl(&["prune", "--yes"]).ok().says("Removed 1 earlier generation and 1 displaced file");
    assert_eq!((holders().as_str(), host.history().len()), ("", 1));
    host.mcdctl(&["prune"]).ok();
    host.apply(&empty());
    host.mcdctl(&["rollback"]).ok();
    assert_eq!(host.read(NOTE), "harmless");
}
