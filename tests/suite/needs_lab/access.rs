//! A config that would lock the administrator out does not stay, with no check written for it.

use crate::lab::*;
use crate::support::*;

fn private(path: &str, contents: impl AsRef<[u8]>) -> Value {
    with(file(path, contents), json!({"mode": 0o600, "overwrite": true}))
}

#[track_caller]
fn assert_rolled_back(remote: &Remote, check: &str) {
    remote
        .sudo(&["mcdctl", "status"])
        .ok()
        .says("it was rolled back")
        .says(check)
        .says("Drift:      none");
}

#[test]
#[ignore = "needs the lab"]
fn what_the_hosts_checkers_reject_is_refused_before_anything_changes() {
    let remote = Remote::boot();
    let check = format!("{HEALTH_CHECKS}/check");
    let program = |text| with(file(&check, text), json!({"mode": 0o755}));
    let unit = |text: &str| json!([{"name": "app.service", "contents": text}]);
    let dropin = |text: &str| json!([{"name": "ssh.service", "dropins": [{"name": "a.conf", "contents": text}]}]);
    for (config, message) in [
        (
            files([file("/etc/ssh/sshd_config.d/a.conf", "PasswordAuthentcation no\n")]),
            "/etc/ssh/sshd_config.d/a.conf: line 1: Bad configuration option",
        ),
        (
            files([private("/etc/sudoers.d/ops", "ops ALL=(ALL NOPASSWD hush\n")]),
            "/etc/sudoers.d/ops:1:",
        ),
        (units(unit("[Service]\nExecStrat=true\n")), "no ExecStart="),
        (units(dropin("[Service]\nExecStart=/usr/sbin/sshd -D\n")), "more than one ExecStart="),
        (
            units(json!([{"name": "app@.service", "contents": "[Service]\nType=simple\n"}])),
            "no ExecStart=",
        ),
        (files([file(&check, "#!/bin/sh\n")]), "must be executable"),
        (files([program("#!/bin/zsh\n")]), "names \"/bin/zsh\""),
        (files([program("#!/bin/sh\r\ntrue\r\n")]), "names \"/bin/sh\\r\""),
        (files([program("true\n")]), "must begin with"),
    ] {
        for command in ["plan", "apply"] {
            remote
                .sudo(&["mcdctl", command, remote.host.input(&config)])
                .exits(1)
                .says(message)
                .omits("hush");
        }
    }
    assert!(!remote.host.files.exists(STATE));

    // Each of these needs something that only the same config brings.
    let good = files([
        file(
            "/etc/ssh/sshd_config.d/a.conf",
            "HostKey /etc/ssh/new_key\nMatch User git\n  PermitTTY no\n",
        ),
        private("/etc/sudoers.d/a", "User_Alias OPS = ops\n"),
        private("/etc/sudoers.d/b", "OPS ALL=(ALL) ALL\n"),
        with(file("/usr/local/bin/interpreter", "#!/bin/sh\n"), json!({"mode": 0o755})),
        program("#!/usr/local/bin/interpreter\n"),
    ]);
    let app = json!([{
        "name": "app.service",
        "contents": "[Unit]\nRequires=absent.service\n",
        "dropins": [{"name": "a.conf", "contents": "[Service]\nExecStart=/usr/local/bin/interpreter\n"}],
    }]);
    remote.apply(&["--next-boot"], &with(good, units(app))).ok();
    remote.ssh_with("admin", &["mcdctl", "status"]).exits(1).says("run it as root");
}

#[test]
#[ignore = "needs the lab"]
fn a_file_that_stops_sshd_or_sudo_is_rolled_back() {
    let mut remote = Remote::boot();
    // No checker knows the first file, and the second is valid until sshd binds. With the default
    // timeout, this would not end if the host had to wait for that.
    for (path, text) in [
        ("/etc/default/ssh", "SSHD_OPTS=--nonsense\n"),
        ("/etc/ssh/sshd_config.d/a.conf", "ListenAddress 203.0.113.1\n"),
    ] {
        remote.boot_into(&[], &files([private(path, text)]));
        assert_rolled_back(&remote, "the unit ssh.service (it has failed");
    }
    assert_eq!(remote.host.reboots, 4);
    remote.boot_into(
        &["--health-timeout=8s"],
        &files([private("/etc/pam.d/sudo", "account required pam_absent.so\n")]),
    );
    assert_rolled_back(&remote, "failed for sudo");
    remote.boot_into(&[], &files([private("/etc/sudoers.d/tty", "Defaults:root requiretty\n")]));
    assert_eq!(remote.host.files.history().last().unwrap(), "config healthy");

    let hangs = "[Unit]\nBefore=ssh.service\n[Service]\nType=oneshot\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    let config = units(json!([{"name": "hangs.service", "enabled": true, "contents": hangs}]));
    remote.boot_into(&["--health-timeout=8s"], &config);
    assert_rolled_back(&remote, "the unit ssh.service (it is starting)");
}

#[test]
#[ignore = "needs the lab"]
fn an_address_that_cuts_the_host_off_is_rolled_back_and_a_move_is_not() {
    let mut remote = Remote::boot();
    let timeout = ["--health-timeout=15s"];
    for (wrong, check) in [
        (connection("198.51.10.2", GATEWAY), "the gateway (198.51.100.1 does not answer)"),
        (
            connection(REMOTE_ADDRESS, "198.51.100.11"),
            "the gateway (198.51.100.11 does not answer)",
        ),
        (connection(REMOTE_ADDRESS, ""), "the default route (there is none), the gateway"),
    ] {
        remote.boot_into(&timeout, &files([private(CONNECTION, wrong)]));
        assert_rolled_back(&remote, check);
    }

    // The new gateway ignores pings.
    remote.office.inside(|| {
        tool("ip", &[&"address", &"add", &"198.51.100.254/24", &"dev", &"lan"]);
        std::fs::write("/proc/sys/net/ipv4/icmp_echo_ignore_all", "1").unwrap();
    });
    remote.boot_into(
        &[],
        &files([private(CONNECTION, connection(REMOTE_ADDRESS, "198.51.100.254"))]),
    );
    assert_eq!(remote.host.files.history().last().unwrap(), "config healthy");
}

#[test]
#[ignore = "needs the lab"]
fn an_update_is_undone_alone_and_no_rollback_brings_back_a_revoked_key() {
    let mut remote = Remote::boot();
    let app = format!(
        "[Service]\nExecStart=sh -c '! grep -q bad {NOTE} && exec sleep infinity'\n[Install]\nWantedBy=multi-user.target\n"
    );
    remote
        .host
        .files
        .write("/usr/lib/systemd/system/app.service", app)
        .write(POLICY, restart_policy(NOTE, "app"));
    remote.host.enable("app.service");
    let keys = ["kept", "leaver"].map(|name| remote.key(name));
    let config = |keys: &[String], note: &str, options: &str| {
        let files = files([
            file(NOTE, note),
            private("/etc/default/ssh", format!("SSHD_OPTS={options}\n")),
        ]);
        with(files, users(json!([{"name": "core", "sshAuthorizedKeys": keys}])))
    };
    remote.boot_into(&[], &config(&keys, "a", ""));
    remote.ssh_with("leaver", &["true"]).ok();

    remote.apply(&["--next-boot"], &config(&keys, "a", "--nonsense")).ok().says("A reboot is due");
    remote.apply(&[], &config(&keys[..1], "a", "--nonsense")).ok();
    remote
        .apply(&[], &config(&keys[..1], "bad", "--nonsense"))
        .exits(1)
        .says("the unit app.service");
    assert_eq!(
        [NOTE, "/etc/default/ssh"].map(|path| remote.host.files.read(path)),
        ["a", "SSHD_OPTS=--nonsense\n"]
    );
    remote.sudo(&["mcdctl", "status"]).ok().says("healthy after the reboot");
    remote.sudo(&["mcdctl", "confirm"]).exits(1).says("only at the reboot");

    _ = remote.host.run(&["systemctl", "reboot"]);
    remote.host.await_reboot();
    remote.host.wait_for_verdict();
    remote.wait_for_login();
    assert_rolled_back(&remote, "the unit ssh.service");
    remote.ssh_with("kept", &["true"]).ok();
    remote.ssh_with("leaver", &["true"]).exits(255);

    remote.host.files.write(NOTE, "edited");
    remote.sudo(&["mcdctl", "repair"]).ok();
    remote.sudo(&["mcdctl", "history"]).ok().says("core (mcdctl)").says("repaired");
    remote
        .host
        .journal(&["--identifier=mcdctl"])
        .says("after an update by core (mcdctl)")
        .says("after a repair by core (mcdctl)");
}
