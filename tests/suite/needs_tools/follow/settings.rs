//! `follow.yaml`, and commits that would end the following.

use super::*;

#[test]
#[ignore = "needs git"]
fn a_slip_in_the_settings_stops_the_pass_and_fails_validation() {
    let repository = Repository::new();
    repository.push("One", &noted("a"));
    for (line, message) in [
        ("windw: Sat 02:00-05:00", "follow.yaml:2: windw: unknown key; write \"window\""),
        ("window:", "it has no value"),
        ("window: Sat 2-5", "is not a range of times, such as 02:00-05:00"),
        ("fleet-lock: http://a.test", "write \"fleetLock\""),
        ("fleetLock: a.test:3333", "expected the server's base URL"),
        ("fleetLockGroup: web", "it needs a FleetLock server"),
        ("fleetLock: http://a.test\nfleetLockGroup: web_1", "only letters, digits"),
        ("directory: ../etc", "inside the repository"),
        ("signers: /a\nallowUnsigned: true", "either this or signers"),
        ("healthTimeout: soon", "expected a duration"),
        ("branch: 'a:b'", "is not the name of a branch"),
    ] {
        let host = follower(&repository, "web1", line);
        host.refuses_pass(message);
        let config = files([file(FOLLOW_SETTINGS, host.read(FOLLOW_SETTINGS))]);
        host.on(&["validate"], &config).exits(1).says(message);
    }
    let host = follower(&repository, "web1", "");
    let no_name = files([file(ALLOWED_SIGNERS, ssh_key("admin"))]);
    host.on(&["validate"], &no_name).exits(1).says("allowed_signers:1: expected a name");
    host.follow(&["--window", "soon"]).exits(2).says("--window: ");
    host.follow(&["--fleet-lock-group", "a"]).exits(2).says("--fleet-lock-group: ");
    host.write(FOLLOW_SETTINGS, format!("source={}", repository.url()));
    host.refuses_pass("lines such as `source: URL`");
    host.remove(FOLLOW_SETTINGS).follow(&[]).exits(2).says("needs a SOURCE");
    host.write(FOLLOW_SETTINGS, format!("\u{feff}# Ours\r\nsource: \"{}\" \r\n", repository.url()));
    assert_eq!(host.pass(), "applied");
}

#[test]
#[ignore = "needs git"]
fn the_repository_can_manage_its_own_settings_but_not_cut_the_host_off() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let (settings, signers) = (host.read(FOLLOW_SETTINGS), host.read(ALLOWED_SIGNERS));
    let timer = std::fs::read(format!("{PROJECT}/systemd/machine-config-follow.timer")).unwrap();
    host.write("/usr/lib/systemd/system/machine-config-follow.timer", timer);
    let config = |settings: Option<&str>, signers: Option<&str>, enabled: bool| {
        let both = [(FOLLOW_SETTINGS, settings), (ALLOWED_SIGNERS, signers)];
        let present = both.into_iter().filter_map(|(path, text)| Some(file(path, text?)));
        with(
            files(present),
            units(json!([{"name": "machine-config-follow.timer", "enabled": enabled}])),
        )
    };
    let good = config(Some(&settings), Some(&signers), true);
    host.remove(FOLLOW_SETTINGS).remove(ALLOWED_SIGNERS).apply(&good);
    repository.push("Good", &good);
    repository.git(&["branch", "old"]);
    let with_setting =
        |line: &str| config(Some(&format!("{settings}{line}")), Some(&signers), true);
    let with_signer =
        |name, options| config(Some(&settings), Some(&repository.signer(name, options)), true);
    let mut masked = good.clone();
    let mask = json!({"name": "machine-config-follow.service", "mask": true});
    masked["systemd"]["units"].as_array_mut().unwrap().push(mask);
    for (bad, message) in [
        (config(None, Some(&signers), true), "follow.yaml would be removed"),
        (config(Some(&settings), None, true), "allowed_signers would be removed"),
        (config(Some(&settings), Some("# Nobody"), true), "holds no key"),
        (with_setting("windw: a"), "unknown key"),
        (with_setting("signers: /etc/none"), "there is no /etc/none"),
        (with_setting("branch: mian"), "has no branch mian"),
        (config(Some(&settings), Some(&signers), false), "timer would not be enabled"),
        (masked, "machine-config-follow.service would be masked"),
        (with_setting("directory: hots"), "directory hots: it is not in the commit"),
        (with_setting("filesDir: fils"), "filesDir fils: it is not in the commit"),
        (with_setting("branch: old"), "does not descend from"),
        (with_signer("admin", "namespace=\"git\" "), "does not allow"),
        (with_signer("admin", "namespaces=\"file\" "), "does not allow"),
        (with_signer("admin", "valid-before=\"20200101\" "), "does not allow"),
        (with_signer("next", ""), "does not allow"),
    ] {
        repository.push("Cut off", &bad);
        host.refuses_pass(message);
    }

    // A signer is replaced at once, with no reboot, and the old key then signs nothing.
    host.write(BOOT_ID, "second");
    let both = format!("{signers}\n{}", repository.signer("next", ""));
    repository.push("Add a signer", &config(Some(&settings), Some(&both), true));
    host.follow(&["--window", &closed_window()]).ok().says("Needs: nothing");
    repository.files.write("/config.json", with_signer("next", "").to_string());
    repository.commit_as(Some("next"), "Remove the first");
    assert_eq!(host.pass(), "applied");
    repository.push("Back", &good);
    host.refuses_pass("does not allow");
    repository.files.write("/config.json", empty().to_string());
    repository.commit_as(Some("next"), "Stop following");
    host.follow(&["--allow-lockout"]).ok();
    assert!(!host.exists(FOLLOW_SETTINGS));
}
