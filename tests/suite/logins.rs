//! SSH keys and password hashes.

use crate::support::*;

const CLASSIC_KEYS: &str = "/var/home/core/.ssh/authorized_keys";

fn core(fields: Value) -> Value {
    users(json!([with(json!({"name": "core"}), fields)]))
}

#[test]
fn keys_are_private_and_change_without_a_reboot() {
    let host = Scratch::coreos();
    for (keys, text) in [(json!(["one", "two\n"]), "one\ntwo\n"), (json!(["three"]), "three\n")] {
        assert_eq!(
            host.apply(&core(json!({"sshAuthorizedKeys": keys})))["disruption"]["level"],
            "none"
        );
        assert_eq!(host.read(CORE_KEYS), text);
        let modes = ["/var/home/core/.ssh", "/var/home/core/.ssh/authorized_keys.d", CORE_KEYS]
            .map(|path| host.mode(path));
        assert_eq!(modes, [0o700, 0o700, 0o600]);
    }
}

#[test]
fn dropping_the_users_revokes_everything_and_nothing_else() {
    let host = Scratch::coreos();
    host.write(CLASSIC_KEYS, "theirs\n")
        .write("/var/home/core/.ssh/authorized_keys.d/afterburn", "cloud\n");
    let original = host.tree();
    host.apply(&core(json!({"sshAuthorizedKeys": ["k"], "passwordHash": "$6$ours"})));
    assert_eq!(
        (host.read("/etc/shadow"), host.mode("/etc/shadow")),
        (SHADOW.replace("$6$before", "$6$ours"), 0o600)
    );
    assert_eq!(host.read(CLASSIC_KEYS), "theirs\n");
    host.apply(&core(json!({"passwordHash": "$6$second"})));
    assert_eq!(host.apply(&empty())["disruption"]["level"], "none");
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn a_password_field_is_never_left_empty() {
    let host = Scratch::coreos();
    host.apply(&users(json!([{"name": "ops", "passwordHash": "$6$ours"}, {"name": "core", "passwordHash": ""}, {"name": "chrony", "passwordHash": "$6$c"}])));
    assert_eq!(
        host.read("/etc/shadow"),
        "root:!:19000::::::\ncore:*:19000:0:99999:7:::\nops:$6$ours:19000::::::\nchrony:$6$c:::::::\n"
    );
    host.apply(&empty());
    assert_eq!(host.read("/etc/shadow"), SHADOW.replace("ops::", "ops:*:") + "chrony:*:::::::\n");
}

#[test]
fn other_accounts_changes_to_the_shadow_file_are_kept() {
    let host = Scratch::coreos();
    host.apply(&core(json!({"passwordHash": "$6$ours"})));
    host.write("/etc/shadow", host.read("/etc/shadow") + "newcomer:$6$n:::::::\n");
    host.mcdctl(&["verify"]).ok();
    host.apply(&empty());
    assert_eq!(host.read("/etc/shadow"), format!("{SHADOW}newcomer:$6$n:::::::\n"));
}

#[test]
fn any_existing_account_can_have_keys() {
    let host = Scratch::coreos();
    let original = host.tree();
    host.apply(&users(json!([{"name": "ops", "sshAuthorizedKeys": ["o"]}, {"name": "chrony", "sshAuthorizedKeys": ["c"]}])));
    let keys = ["/var/home/ops", "/var/lib/chrony"]
        .map(|home| host.read(&format!("{home}/.ssh/authorized_keys.d/ignition")));
    assert_eq!((keys, host.mode("/var/lib/chrony")), (["o\n", "c\n"].map(String::from), 0o700));
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn keys_move_when_the_host_goes_from_version_8_to_9() {
    let host = Scratch::coreos();
    let config = core(json!({"sshAuthorizedKeys": ["k"]}));
    host.write("/etc/os-release", "ID=\"rhcos\"\nRHEL_VERSION=\"8.6\"\n");
    host.apply(&config);
    assert_eq!((host.read(CLASSIC_KEYS).as_str(), host.exists(CORE_KEYS)), ("k\n", false));
    host.remove("/etc/os-release");
    assert_eq!(host.apply(&config)["displaced"], json!([]));
    assert_eq!((host.read(CORE_KEYS).as_str(), host.exists(CLASSIC_KEYS)), ("k\n", false));
}

#[test]
fn a_users_links_are_not_followed() {
    let config = core(json!({"sshAuthorizedKeys": ["k"]}));
    for link in ["/var/home/core/.ssh", "/var/home/core/.ssh/authorized_keys.d"] {
        let host = Scratch::coreos();
        host.write("/etc/precious/file", "").link(link, "/etc/precious");
        host.refuses(&config, &["a link that a user controls"]);
    }
    let host = Scratch::coreos();
    host.link("/var/home/core/.config", "/etc");
    host.refuses(&files([file("/home/core/.config/passwd", "")]), &["a link that a user controls"]);

    host.link(CORE_KEYS, "/etc/shadow");
    host.apply(&config);
    assert_eq!((host.read("/etc/shadow").as_str(), host.target(CORE_KEYS)), (SHADOW, None));
}

#[test]
fn a_link_planted_later_is_drift_and_is_replaced() {
    let host = Scratch::coreos();
    host.write("/etc/precious/authorized_keys.d/ignition", "precious");
    host.apply(&core(json!({"sshAuthorizedKeys": ["k"]})));
    let applied = host.tree();
    host.remove("/var/home/core/.ssh").link("/var/home/core/.ssh", "/etc/precious");
    host.mcdctl(&["verify"]).exits(3).says(".ssh: type is link, not directory");
    host.mcdctl(&["repair"]).ok();
    host.tree().assert_same(&applied, "after the repair");
}

#[test]
fn keys_that_sshd_would_not_read_are_refused_but_can_be_revoked() {
    const LINE: &str = "AuthorizedKeysFile .ssh/authorized_keys .ssh/authorized_keys.d/ignition";
    const INCLUDE: &str = "Include /etc/ssh/sshd_config.d/*.conf\n";
    let host = Scratch::coreos();
    let both = core(json!({"sshAuthorizedKeys": ["a", "b"]}));
    host.write("/etc/os-release", "ID=debian\n");
    let with_line = with(both.clone(), files([file("/etc/ssh/sshd_config.d/keys.conf", LINE)]));
    for sshd_config in [format!("#{LINE}\n"), format!("authorizedkeysfile=.ssh/a\n{INCLUDE}")] {
        host.write("/etc/ssh/sshd_config", sshd_config).refuses(&with_line, &[LINE]);
    }
    host.write("/etc/ssh/sshd_config", INCLUDE).refuses(&both, &[LINE]);
    host.on(&["apply"], &with_line).ok().omits("warning");
    host.on(&["apply"], &keyed("a")).ok().says("sshd does not read this file");
    assert_eq!(host.read(CORE_KEYS), "a\n");
}

#[test]
fn a_key_is_revoked_after_its_home_has_moved() {
    for is_linked in [true, false] {
        let host = Scratch::coreos();
        host.apply(&keyed("leaver"));
        std::fs::rename(host.path("/var/home"), host.path("/var/people")).unwrap();
        if is_linked {
            host.link("/var/home", "people");
        } else {
            host.write("/etc/passwd", host.read("/etc/passwd").replace("/home/", "/var/people/"));
        }
        host.mcdctl(&["verify"]).ok();
        host.apply(&keyed("newcomer"));
        host.apply(&empty());
        assert!(!host.exists(&CORE_KEYS.replace("/home/", "/people/")), "{is_linked}");
    }
}

fn hashed() -> Value {
    users(json!([{"name": "core", "passwordHash": "$6$ours"}]))
}

#[test]
fn the_earlier_hash_outlives_a_lost_config_and_a_supplied_shadow_file() {
    let host = Scratch::coreos();
    host.apply(&hashed());
    host.remove(CURRENT_CONFIG).apply(&empty());
    assert_eq!(host.read("/etc/shadow"), SHADOW);

    host.apply(&hashed());
    host.apply(&files([file("/etc/shadow", "supplied")]));
    assert_eq!(host.read("/etc/shadow"), "supplied");
    host.apply(&empty());
    assert_eq!(host.read("/etc/shadow"), SHADOW);
}

#[test]
fn a_hash_that_was_set_by_hand_is_kept_as_displaced() {
    let host = Scratch::coreos();
    host.apply(&hashed());
    let by_hand = SHADOW.replace("before", "theirs");
    host.write("/etc/shadow", &by_hand).mcdctl(&["repair"]).ok();
    assert_eq!(
        host.read(&format!("{STATE}/displaced/1/etc/shadow")),
        "core:$6$theirs:19000:0:99999:7:::\n"
    );
    assert_eq!(host.apply(&empty())["displaced"], json!([]));
}
