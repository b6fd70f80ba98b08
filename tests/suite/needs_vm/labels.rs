//! SELinux labels, and the confined sshd that depends on them.

use std::process::Command;

use super::*;
use crate::lab::*;

#[test]
#[ignore = "needs a virtual machine"]
fn sshd_accepts_a_key_until_it_is_revoked() {
    let guest = Guest::boot(RPM_OSTREE);
    let [first, second] = ["first", "second"].map(|name| {
        let path = guest.machine.directory.path().join(name);
        run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&path))
            .ok();
        path
    });
    let authorize = |key: &std::path::Path| {
        let public = std::fs::read_to_string(key.with_extension("pub")).unwrap();
        guest.apply("", &keyed(public.trim())).ok().omits("reboot");
    };
    let log_in = |key| {
        let mut ssh = guest.ssh("core", key);
        guest.machine.network.inside(|| run(ssh.arg("whoami")))
    };
    log_in(&first).exits(255).says("Permission denied");
    authorize(&first);
    log_in(&first).ok().says("core");
    authorize(&second);
    log_in(&first).exits(255).says("Permission denied");
    log_in(&second).ok().says("core");
    guest.assert_clean();

    // A new user's home, and the account files, have the labels that sshd needs.
    let public = std::fs::read_to_string(second.with_extension("pub")).unwrap();
    let accounts =
        ["core", "alice"].map(|name| json!({"name": name, "sshAuthorizedKeys": [public.trim()]}));
    guest.apply("", &users(json!(accounts))).ok().omits("reboot");
    let mut ssh = guest.ssh("alice", &second);
    guest.machine.network.inside(|| run(ssh.arg("whoami"))).ok().says("alice");
    let placed = "$(realpath ~alice) /etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/subuid";
    assert_eq!(guest.output(&format!("restorecon -nvR {placed}")), "");
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn whatever_is_placed_has_policys_label_and_another_is_drift() {
    const ORIGINALS: [&str; 3] =
        ["/etc/hosts", "/etc/ssh/ssh_host_rsa_key", "/etc/cron.daily/dpkg"];
    let guest = Guest::boot(RPM_OSTREE);
    let labels = || guest.output(&format!("stat -c %C {}", ORIGINALS.join(" ")));
    // With an edit each, they are not simply the image's defaults.
    guest.sh(&format!("echo | tee -a {}", ORIGINALS.join(" "))).ok();
    let before = labels();
    assert!(!before.contains(":etc_t:"), "{before}");
    let managed = storage(json!({
        "files": ORIGINALS.map(|path| file(path, "ours\n")),
        "directories": [{"path": "/var/log/ours"}],
        "links": [{"path": "/etc/a link", "target": "hosts"}, {"path": "/etc/hosts.deny.ours", "target": "hosts", "hard": true}],
    }));
    guest.apply("--health-timeout=0", &managed).ok();
    guest.assert_clean();

    guest.sh("chcon -h -t tmp_t /etc/hosts /var/log/ours '/etc/a link'").ok();
    let drift = guest.sh("mcdctl verify --json").exits(3).json();
    assert_eq!(
        changed_paths(&drift),
        ["/etc/a link", "/etc/hosts", "/etc/hosts.deny.ours", "/var/log/ours"]
    );
    assert_eq!(
        drift["changes"][1]["differences"],
        json!([{"what": "label", "from": "system_u:object_r:tmp_t:s0", "to": "system_u:object_r:net_conf_t:s0"}])
    );
    guest.sh("mcdctl repair --yes").ok().says("Needs: nothing");
    guest.assert_clean();
    // Policy leaves some types to the administrator.
    guest.sh("chcon -t public_content_t /var/log/ours && mcdctl verify").ok();

    // This gives the copies of the originals the label of their directory.
    guest.sh("restorecon -R /etc").ok();
    guest.apply("--health-timeout=0", &empty()).ok();
    assert_eq!(labels(), before);
    guest.assert_clean();
}
