//! The well-known places. Those that need a kernel of their own are in `needs_vm::live`.

use super::*;
use crate::lab::{CONNECTION, GATEWAY, REMOTE_ADDRESS, Remote, connection};

#[test]
#[ignore = "needs the lab"]
fn a_sysctl_is_set_and_gets_its_earlier_value_back() {
    let host = LabHost::boot_with_sysctls();
    let ttl = || host.sh("cat /proc/sys/net/ipv4/ip_default_ttl");
    let one = |text: &str| files([file("/etc/sysctl.d/50-a.conf", text)]);
    host.apply_live(&one("\u{feff}# Saved on Windows.\r\nnet.ipv4.ip_default_ttl = 70\r\n"));
    assert_eq!(ttl(), "70");
    let both = |text: &str| {
        files([
            file("/etc/sysctl.d/50-a.conf", text),
            file("/etc/sysctl.d/60-b.conf", "net/ipv4/ip_default_ttl=80"),
        ])
    };
    host.apply_live(&both("net.ipv4.ip_default_ttl=70"));
    host.applied(&both("net.ipv4.ip_default_ttl=71")).says("Needs: nothing");
    assert_eq!(ttl(), "80");
    host.apply(&["--yes"], &one("net.ipv4.ip_default_ttl=many"))
        .exits(1)
        .says("failed to set net.ipv4.ip_default_ttl");
    assert_eq!(ttl(), "80");
    host.apply_live(&empty());
    assert_eq!(ttl(), "64");

    host.files.write("/etc/sysctl.d/50-a.conf", "net.ipv4.tcp_syn_retries=2");
    host.assert_reboot_for(&one(""), "the earlier value of net.ipv4.tcp_syn_retries is unknown");
    host.files.remove("/etc/sysctl.d/50-a.conf");
    for (text, reason) in [
        ("net.ipv4.conf.*.rp_filter=1", "not the name of one setting"),
        ("net/../../etc/passwd=1", "not the name of one setting"),
        ("net.ipv4.absent=1", "has no net.ipv4.absent"),
        ("kernel.modules_disabled=1", "be set back"),
        ("\u{feff}net.ipv4.ip_default_ttl=1", "byte order mark"),
        ("net.ipv4.conf.default.send_redirects=0", "only to new interfaces"),
        ("vm.swappiness=1", "cannot be set now"),
    ] {
        host.assert_reboot_for(&one(text), reason);
    }
}

#[test]
#[ignore = "needs the lab"]
fn debians_own_tools_and_services_take_their_files() {
    let host = LabHost::boot_with_podman();
    host.sh("systemctl start chronyd.service");
    host.sh(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -keyout /dev/null -out /srv/ca.crt",
    );
    let is_trusted = || host.run(&["openssl", "verify", "/srv/ca.crt"]).code == Some(0);
    let over = |path: &str, text: &str| with(file(path, text), json!({"overwrite": true}));
    let zone = json!({"path": "/etc/localtime", "target": "../usr/share/zoneinfo/Asia/Tokyo", "overwrite": true});
    let texts = [
        file("/etc/sysusers.d/app.conf", "u app 777\n"),
        file("/etc/tmpfiles.d/app.conf", "d /var/lib/app 0750 app app\n"),
        over("/etc/chrony.conf", "local stratum 7\n"),
        file("/etc/systemd/journald.conf.d/app.conf", "[Journal]\nMaxLevelStore=notice\n"),
        file("/usr/local/share/ca-certificates/lab.crt", host.files.read("/srv/ca.crt")),
        over("/etc/hostname", "renamed\n"),
    ];
    let config = storage(json!({"files": texts, "links": [zone]}));
    assert!(!is_trusted());
    host.apply_live(&config);
    assert_eq!(
        host.sh("stat -c '%u %a' /var/lib/app; uname -n; date +%Z"),
        "777 750\nrenamed\nJST"
    );
    host.run(&["chronyc", "tracking"]).ok().says("Stratum         : 7");
    host.sh("echo dropped | systemd-cat -t lab -p info; echo kept | systemd-cat -t lab -p err");
    let logged = wait_until("the journal has the line", || {
        Some(host.sh("journalctl -qt lab -o cat")).filter(|text| text.contains("kept"))
    });
    assert_eq!((logged.as_str(), is_trusted()), ("kept", true));
    host.run(&["mcdctl", "verify"]).ok();

    for (path, text, message) in [
        ("/etc/chrony.conf", "lokal stratum 7\n", "Invalid directive"),
        ("/etc/sysusers.d/app.conf", "x app\n", "Unknown command"),
    ] {
        host.apply(&["--yes"], &files([file(path, text)]))
            .exits(1)
            .says("would not accept")
            .says(message);
    }
    for (text, reason) in [("r! /srv/a", "only at boot"), ("w /srv/a - - - - 1", "taken back")] {
        host.assert_reboot_for(&files([file("/etc/tmpfiles.d/app.conf", text)]), reason);
    }
    host.run(&["mcdctl", "rollback", "--yes"]).exits(1).says("no earlier generation");
    host.apply_live(&files([over("/etc/hostname", "renamed\n")]));
    assert!(!is_trusted());
    host.run(&["chronyc", "tracking"]).ok().omits("Stratum         : 7");

    // A boot would not rebuild the trust store.
    host.apply(&["--next-boot"], &config).ok().says("A reboot is due");
    assert!(is_trusted());
}

#[test]
#[ignore = "needs the lab"]
fn sshd_sudo_and_the_network_change_over_ssh_and_a_lockout_is_undone() {
    let mut remote = Remote::boot();
    let private =
        |path: &str, text: &str| with(file(path, text), json!({"mode": 0o600, "overwrite": true}));
    let read_at_use = [
        private("/etc/sudoers.d/ops", "Defaults env_keep += WORD\n"),
        file("/etc/profile.d/word.sh", "export WORD=profile\n"),
        with(
            file("/etc/hosts", "127.0.0.1 localhost\n192.0.2.7 peer\n"),
            json!({"overwrite": true}),
        ),
    ];
    let sshd = remote.host.pid("ssh.service");
    remote.apply(&[], &files(read_at_use)).ok().says("Needs: nothing");
    remote
        .ssh_with("admin", &["bash -lc 'sudo printenv WORD; getent hosts peer'"])
        .ok()
        .says("profile\n192.0.2.7");
    assert_eq!(remote.host.pid("ssh.service"), sshd);

    let sshd = |text: &str| private("/etc/ssh/sshd_config.d/a.conf", text);
    let good = [
        sshd("SetEnv WORD=sshd\n"),
        private("/etc/NetworkManager/conf.d/a.conf", "[logging]\nlevel=ERR\n"),
    ];
    remote.apply(&[], &files(good.clone())).ok().omits("reboot is due");
    remote.ssh_with("admin", &["printenv WORD"]).ok().says("sshd");
    remote.sudo(&["nmcli general logging"]).ok().says("ERR");
    remote
        .apply(&[], &files([sshd("ListenAddress 203.0.113.1\n"), good[1].clone()]))
        .exits(1)
        .says("ssh.service");
    remote.ssh_with("admin", &["printenv WORD"]).ok().says("sshd");

    let profile = |text: String| files(good.iter().cloned().chain([private(CONNECTION, &text)]));
    let second =
        connection(REMOTE_ADDRESS, GATEWAY).replace("[ipv6]", "address2=203.0.113.5/24\n[ipv6]");
    remote.apply(&[], &profile(second)).ok().says("Done: activate the profile");
    let addresses = |remote: &Remote| remote.host.sh("busybox ip -4 address show dev eth0");
    assert!(addresses(&remote).contains("203.0.113.5"));
    let cut_off = profile(connection("198.51.10.2", GATEWAY));
    remote.host.apply(&["--health-timeout=5s"], &cut_off).exits(1).says("the gateway");
    remote.wait_for_login();
    assert!(addresses(&remote).contains("203.0.113.5"));
    assert_eq!(remote.host.reboots, 0);

    let no_dhcp = private("/etc/NetworkManager/conf.d/a.conf", "[main]\nno-auto-default=*\n");
    remote.host.assert_reboot_for(&files([no_dhcp]), "keep the active connections as they are");
    let other = private(
        "/etc/NetworkManager/system-connections/b.nmconnection",
        "[connection]\nid=b\ntype=ethernet\n",
    );
    remote.host.assert_reboot_for(&files([other]), "chooses among a device's profiles");
}
