//! `credential:NAME`, whose bytes must reach the target file and nothing else.

use crate::lab::Server;
use crate::support::*;

const STORE: &str = "/etc/credstore/db";
/// Outside `/etc`, where the ledger has digests of other files.
const TARGET: &str = "/var/lib/app/password";
const SECRETS: [&str; 2] = ["first-hunter2\n", "second-hunter2\n"];

fn secret(path: &str) -> Value {
    json!({"path": path, "contents": {"source": "credential:db"}})
}

fn host() -> Scratch {
    let host = Scratch::coreos();
    host.write(STORE, SECRETS[0]);
    host
}

/// The files that have a secret, in the clear or encoded, or its digest.
fn holders(host: &Scratch) -> Vec<String> {
    let traces = SECRETS
        .map(|it| [hash_of(it)[7..].into(), data_url(it)[13..].into(), "hunter2".to_owned()]);
    let mut found = Vec::new();
    walk(&host.root, |name, path, metadata| {
        let text = || String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
        if metadata.is_file() && traces.iter().flatten().any(|trace| text().contains(trace)) {
            found.push(name);
        }
    });
    found.sort();
    found
}

/// Runs a command as loudly as it can be run.
#[track_caller]
fn loudly(host: &Scratch, arguments: &[&str]) -> Ran {
    let ran = host.mcdctl(&[arguments, &["--verbose", "--diff", "--show-secrets"]].concat());
    ran.omits("hunter2");
    ran
}

#[test]
fn its_bytes_are_in_the_target_and_nowhere_else_through_its_whole_life() {
    let host = host();
    host.write(TARGET, "placeholder").input("none.json", empty().to_string());
    host.input("a.json", files([secret(TARGET)]).to_string());
    host.input("b.json", files([file(TARGET, "plain")]).to_string());
    host.input("c.json", files([json!({"path": TARGET, "mode": 0o644})]).to_string());
    loudly(&host, &["apply", "a.json"]).ok().says("is hidden: it holds a credential");
    assert_eq!((&*host.read(TARGET), host.mode(TARGET)), (SECRETS[0], 0o600));
    assert_eq!(holders(&host), [STORE, TARGET]);

    host.write(STORE, SECRETS[1]);
    loudly(&host, &["verify"]).exits(3).says(&format!("{TARGET}: contents differ"));
    loudly(&host, &["repair"]).ok();
    assert_eq!(host.read(TARGET), SECRETS[1]);
    host.write(TARGET, format!("{}edited by hand", SECRETS[1]));
    loudly(&host, &["repair", "--json"]).ok();
    assert_eq!(holders(&host), [STORE, TARGET]);

    for (next, text) in
        [("b.json", "plain"), ("c.json", "placeholder"), ("none.json", "placeholder")]
    {
        loudly(&host, &["apply", next]).ok();
        assert_eq!((holders(&host), &*host.read(TARGET)), (vec![STORE.into()], text), "{next}");
        loudly(&host, &["rollback"]).ok();
        assert_eq!(holders(&host), [STORE, TARGET]);
    }
    host.mcdctl(&["diff", "1", "2", "--show-secrets"]).ok().says("-(credential: db)");
}

#[test]
fn a_new_file_outside_etc_leaves_no_digest() {
    let host = host();
    host.apply(&files([secret(TARGET)]));
    assert_eq!(holders(&host), [STORE, TARGET]);
}

#[test]
fn a_file_that_had_the_secret_already_is_not_copied_and_stays() {
    let host = host();
    host.write(TARGET, SECRETS[0].trim()).chmod(TARGET, 0o640);
    host.apply(&files([secret(TARGET)]));
    host.write(STORE, SECRETS[1]).mcdctl(&["repair"]).ok();
    assert_eq!((holders(&host), host.mode(TARGET)), (vec![STORE.into(), TARGET.into()], 0o600));
    host.apply(&empty());
    assert_eq!((&*host.read(TARGET), host.mode(TARGET)), (SECRETS[1], 0o640));
    assert_eq!(holders(&host), [STORE, TARGET]);
}

#[test]
fn a_file_of_the_hosts_that_could_be_neither_copied_nor_dropped_is_refused() {
    let host = host();
    host.write(TARGET, format!("USER=app\nPASSWORD={}", SECRETS[0]));
    host.refuses(&files([secret(TARGET)]), &["has the credential in it among other text"]);
    host.apply(&files([json!({"path": TARGET, "mode": 0o600})]));
    host.refuses(&files([secret(TARGET)]), &["has the credential in it among other text"]);
    let replacing = files([secret(TARGET), file(STORE, SECRETS[1])]);
    host.remove(TARGET).refuses(&replacing, &["would replace the host's own /etc/credstore/db"]);
    host.remove(STORE).input("a.json", replacing.to_string());
    loudly(&host, &["apply", "a.json"]).ok();
}

#[test]
fn a_managed_file_that_was_given_the_secret_by_hand_is_not_displaced() {
    let host = host();
    host.apply(&files([file(TARGET, "PASSWORD=")]));
    host.write(TARGET, format!("PASSWORD={}", SECRETS[0])).apply(&files([secret(TARGET)]));
    assert_eq!(holders(&host), [STORE, TARGET]);
}

#[test]
fn a_hand_edit_with_no_secret_is_still_kept() {
    let host = host();
    host.apply(&files([file(TARGET, "plain")]));
    host.write(TARGET, "edited");
    let report = host.apply(&files([secret(TARGET)]));
    assert_eq!(host.read(report["displaced"][0]["keptAt"].as_str().unwrap()), "edited");
}

#[test]
fn it_can_follow_other_text_and_come_from_a_store_that_the_config_fills() {
    let host = Scratch::coreos();
    let butane = "variant: fcos\nversion: 1.5.0\nstorage:\n  files:\n\
        \x20 - {path: /etc/a.env, contents: {inline: PASSWORD=}, append: [{source: 'credential:db'}]}\n\
        \x20 - {path: /etc/credstore/db, contents: {inline: word}}\n";
    host.input("a.bu", butane).mcdctl(&["apply", "a.bu"]).ok();
    assert_eq!((&*host.read("/etc/a.env"), host.mode("/etc/a.env")), ("PASSWORD=word", 0o600));
}

#[test]
fn one_that_cannot_be_read_refuses_an_update_but_no_rollback() {
    let (host, config) = (Scratch::coreos(), files([secret(TARGET)]));
    host.refuses(
        &config,
        &["credential db: the host does not have it; put it in /etc/credstore/db"],
    );
    host.write(STORE, "").refuses(&config, &["/etc/credstore/db is empty"]);
    host.write(STORE, "x".repeat((1 << 20) + 1)).refuses(&config, &["at most 1 MiB"]);
    host.write(STORE, SECRETS[0]).write("/etc/credstore.encrypted/db", "sealed");
    host.refuses(&config, &["remove one"]);
    host.remove(STORE).refuses(&config, &["only the running host can decrypt it"]);

    host.remove("/etc/credstore.encrypted").write(STORE, SECRETS[0]).apply(&config);
    host.apply(&files([secret(TARGET), file("/etc/other", "")]));
    host.remove(STORE).mcdctl(&["verify"]).exits(3).says("does not have it").omits("unwanted");
    host.mcdctl(&["rollback"]).ok().says("is left as it is");
    assert_eq!((holders(&host), host.exists("/etc/other")), (vec![TARGET.into()], false));
}

#[test]
fn what_would_let_it_out_is_refused() {
    let host = host();
    let from = |contents: Value| files([json!({"path": TARGET, "contents": contents})]);
    let hashed = json!({"source": "credential:db", "verification": {"hash": hash_of("")}});
    for (config, message) in [
        (from(json!({"source": "credential:../shadow"})), "write credential:NAME"),
        (from(json!({"source": "credential://db"})), "write credential:NAME"),
        (from(json!({"source": "credential:"})), "write credential:NAME"),
        (from(json!({"source": "Credential:db"})), "in lower case"),
        (from(hashed), "takes no hash"),
        (from(json!({"source": "credential:db", "compression": "gzip"})), "as it is"),
        (
            files([json!({"path": TARGET, "append": [{"source": "credential:db"}]})]),
            "give contents too",
        ),
        (files([secret("/etc/systemd/system/a.service.d/a.conf")]), "LoadCredential="),
        (files([secret("/etc/sysctl.d/a.conf")]), "may be logged"),
        (files([secret("/etc/shadow")]), "may be logged"),
        (files([secret(POLICY)]), "may be logged"),
        (
            json!({"ignition": {"version": "3.4.0", "config": {"merge": [{"source": "credential:db"}]}}}),
            "expected a URL",
        ),
    ] {
        host.refuses(&config, &[message]);
        host.on(&["validate"], &config).exits(1).says(message);
    }
    let link = json!([{"path": "/var/lib/app/twin", "target": TARGET, "hard": true}]);
    host.refuses(
        &storage(json!({"files": [secret(TARGET)], "links": link})),
        &["holds a credential"],
    );
    let open = files([with(secret("/etc/open"), json!({"mode": 0o644}))]);
    host.on(&["plan", "--diff"], &open).ok().says("every user can read it").omits("hunter2");
}

#[test]
fn the_config_server_refuses_it_by_name() {
    let server = Server::of(&files([secret(TARGET)]));
    assert_eq!(server.config("master", "3.4.0").status, 500);
    let log = server.log();
    assert!(log.contains(&format!("{TARGET}: the credential db cannot be served")), "{log}");
}
