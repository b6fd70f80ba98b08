//! Nothing unsigned is applied, and nothing that a mirror has replayed.

use super::*;

#[test]
#[ignore = "needs git"]
fn only_a_commit_that_an_allowed_key_has_signed_is_applied() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let limited = [("expired", "valid-before=\"20200101\" "), ("files", "namespaces=\"file\" ")];
    let limited = limited.map(|(name, options)| repository.signer(name, options)).concat();
    host.write(ALLOWED_SIGNERS, host.read(ALLOWED_SIGNERS) + &limited);
    let good = repository.push("Good", &key_of("one"));
    host.pass();
    repository.files.write("/config.json", key_of("intruder").to_string());
    for (signer, message) in [
        (None, "it is not signed"),
        (Some("stranger"), "allowed_signers does not allow"),
        (Some("expired"), "expired"),
        (Some("files"), "not permitted for use in signature namespace"),
    ] {
        repository.commit_as(signer, "Bad");
        host.refuses_pass(message);
        assert_eq!(host.following()["latest"]["signer"], Value::Null);
    }

    // The good commit's signature, on other contents; and one that root's keyring might vouch for.
    let object = repository.git(&["cat-file", "commit", &good]) + "\n";
    let [old, new] =
        [&good[..], "HEAD"].map(|it| repository.git(&["rev-parse", &format!("{it}^{{tree}}")]));
    for (forged, message) in [
        (object.replace(&old, &format!("{new}\nparent {good}")), "its signature is not valid"),
        (object.replace("SSH SIGNATURE", "PGP SIGNATURE"), "is not an SSH signature"),
    ] {
        repository.files.input("forged", forged);
        let id = repository.git(&["hash-object", "-w", "-t", "commit", "../forged"]);
        repository.git(&["update-ref", "HEAD", &id]);
        host.refuses_pass(message);
    }
}

#[test]
#[ignore = "needs git"]
fn running_with_no_signers_takes_an_option() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.files.write("/config.json", key_of("one").to_string());
    repository.commit_as(None, "Unsigned");
    host.remove(ALLOWED_SIGNERS).refuses_pass("nothing unsigned is applied");
    host.follow(&["--allow-unsigned"]).ok().says("unverified");
    assert_eq!(host.key_owner(), "one");
    // What the file allows for its own source, it does not allow for another.
    host.write(FOLLOW_SETTINGS, "source: /elsewhere\nallowUnsigned: true\n");
    host.follow(&[&repository.url()]).exits(1).says("nothing unsigned is applied");
}

#[test]
#[ignore = "needs git"]
fn a_file_of_signers_is_read_as_people_save_it() {
    let repository = Repository::new();
    repository.push("One", &key_of("one"));
    let line = repository.signer("admin", "namespaces=\"git\" ");
    let text = format!("\u{feff}# Signers\r\n\r\n  {}\r\n", line.trim());
    let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [text.as_bytes(), &wide, line.trim().as_bytes()] {
        let host = follower(&repository, "web1", "");
        host.remove(ALLOWED_SIGNERS).input("signers", saved).follow(&["--signers", "signers"]).ok();
    }
    let host = follower(&repository, "web1", "");
    let public_key = repository.signer("admin", "").split_once(' ').unwrap().1.to_owned();
    host.write(ALLOWED_SIGNERS, public_key)
        .refuses_pass(":1: expected a name and then a public key");
    host.write(ALLOWED_SIGNERS, "# Nobody\n").refuses_pass("holds no key");
}

#[test]
#[ignore = "needs git"]
fn an_older_or_unrelated_commit_is_refused() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let old = repository.push("Old", &key_of("revoked"));
    let applied = repository.push("Revoke", &key_of("one"));
    host.pass();
    let refusal = format!("does not descend from {applied:.12}");
    repository.git(&["reset", "--hard", &old]);
    host.refuses_pass(&refusal);
    repository.push("Sibling", &key_of("revoked"));
    host.refuses_pass(&refusal);
    // Neither another URL nor a lost mirror makes the host forget.
    host.remove("/var/cache");
    host.follow(&[repository.files.root.to_str().unwrap()]).exits(1).says(&refusal);
    assert_eq!(host.key_owner(), "one");

    repository.git(&["merge", "--no-commit", "--strategy=ours", &applied]);
    repository.push("Join the histories", &key_of("two"));
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "two"));

    repository.git(&["checkout", "--orphan", "new"]);
    repository.push("Unrelated", &key_of("three"));
    host.refuses_pass("does not descend");
    host.follow(&["--allow-downgrade"]).ok();
    repository.push("Next", &key_of("four"));
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "four"));

    // With a commit that is refused, the option changes nothing.
    repository.git(&["checkout", "--orphan", "invalid"]);
    repository.push("Invalid", &json!({}));
    host.follow(&["--allow-downgrade"]).exits(1);
    repository.git(&["checkout", "new"]);
    repository.push("Five", &key_of("five"));
    assert_eq!(host.pass(), "applied");

    // The option holds for an update that a later pass carries out.
    repository.git(&["checkout", "--orphan", "newer"]);
    repository.push("Waiting", &noted("a"));
    host.follow(&["--allow-downgrade", "--window", &closed_window()]).ok().says("awaits");
    assert_eq!(host.pass(), "applied");
}

#[test]
#[ignore = "needs git"]
fn a_commit_that_was_never_applied_may_be_amended() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let first = repository.push("One", &key_of("one"));
    host.pass();
    repository.push("Typo", &json!({"ignitoin": {}}));
    host.refuses_pass("config.json");
    repository.git(&["reset", "--hard", &first]);
    repository.push("Two", &key_of("two"));
    assert_eq!(host.pass(), "applied");
}

#[test]
#[ignore = "needs git"]
fn what_the_signature_does_not_cover_is_refused() {
    let (repository, web) = (Repository::new(), Web::start());
    let host = follower(&repository, "web1", "");
    let unhashed = json!({"source": "https://127.0.0.1:1/a"});
    let parent =
        |child: &Value| json!({"ignition": {"version": "3.4.0", "config": {"merge": [child]}}});
    for config in [files([json!({"path": "/etc/a", "contents": unhashed})]), parent(&unhashed)] {
        repository.push("Unhashed", &config);
        host.refuses_pass("the signature covers a fetched source only by its hash");
    }
    repository.push("Hashed", &parent(&web.put("/child", key_of("one").to_string())));
    assert_eq!(host.pass(), "applied");

    host.input("outside.json", key_of("intruder").to_string());
    repository
        .files
        .link("/link.json", host.directory.path().join("outside.json").to_str().unwrap());
    repository.commit("Link");
    host.refuses_pass("link.json: it leads out of the repository");
}

#[test]
#[ignore = "needs git"]
fn one_config_at_a_url_needs_a_signature_beside_it_and_is_not_replayed() {
    let (keys, web) = (Repository::new(), Web::start());
    let host = follower(&keys, "web1", "");
    host.write(FOLLOW_SETTINGS, format!("source: {}?token=hunter2", web.url("/host.ign")));
    let [one, two] = ["one", "two"].map(|owner| key_of(owner).to_string());
    host.refuses_pass("the server has no such config");
    web.put("/host.ign", &one);
    host.refuses_pass(&format!("there is no {}", web.url("/host.ign.sig")));
    for (signature, message) in [
        (keys.sign("stranger", "file", &one), "does not allow"),
        (keys.sign("admin", "git", &one), "in the namespace \"file\""),
        (keys.sign("admin", "file", &two), "its signature is not valid"),
        ("<html>Not found</html>".into(), "is not an SSH signature"),
    ] {
        web.put("/host.ign.sig", signature);
        host.refuses_pass(message);
    }
    let publish = |text: &str| {
        web.put("/host.ign", text);
        web.put("/host.ign.sig", keys.sign("admin", "file", text).replace('\n', "\r\n"));
    };
    for text in [&one, &two] {
        publish(text);
        assert_eq!(host.pass(), "applied");
    }
    host.mcdctl(&["status"]).ok().says("signed by admin@example.com").omits("hunter2");
    web.requests();
    let before = host.stamps();
    assert_eq!((&*host.pass(), web.requests().len(), host.stamps()), ("unchanged", 1, before));
    publish(&one);
    host.refuses_pass("has had it before");
    publish(&(one + "\n"));
    assert_eq!((&*host.pass(), &*host.key_owner()), ("applied", "one"));
}
