//! Accounts, as sshd, sudo and shadow's tools see them.

use crate::accounts::passwd;
use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn a_colleague_is_added_dropped_and_removed() {
    let remote = Remote::boot();
    let sshd = "AuthorizedKeysFile /etc/ssh/admin_keys .ssh/authorized_keys .ssh/authorized_keys.d/ignition\n";
    remote.host.files.write("/etc/ssh/sshd_config.d/00-keys.conf", sshd);
    remote.sudo(&["systemctl", "restart", "ssh"]).ok();
    // The lab adds `core` to only some of the files.
    remote.sudo(&["grpconv"]).ok();
    let complaints = || ["pwck", "grpck"].map(|tool| remote.sudo(&[tool, "-r"]).stdout);
    let before = complaints();
    // The key of `core` is in a file that the guard does not know.
    let apply = |config: &Value| {
        remote.apply(&["--allow-lockout"], config).ok().says("Needs: nothing");
        remote.sudo(&["mcdctl", "verify"]).ok();
    };
    let alice = json!({"name": "alice", "shell": "/bin/bash", "groups": ["dev", "adm"], "sshAuthorizedKeys": [remote.key("alice")]});
    let config = passwd(json!([alice]), json!([{"name": "dev"}]));
    let as_alice = |words: &[&str]| remote.ssh_as("alice", "alice", words);

    apply(&config);
    as_alice(&["id", "-Gn"]).ok().says("alice adm dev");
    as_alice(&["cp .ssh/authorized_keys.d/ignition .ssh/authorized_keys && test -O .profile"]).ok();
    assert_eq!(complaints(), before);

    // Her own copy of the key is still there.
    apply(&empty());
    as_alice(&["true"]).exits(255);
    let is_logged = || remote.host.journal(&["--unit=ssh"]).stdout.contains("alice has expired");
    wait_until("sshd says why", || is_logged().then_some(()));
    remote.sudo(&["useradd", "eve"]).ok();
    let [hers, eves] =
        ["alice", "eve"].map(|name| remote.sudo(&["id", "-u", name]).ok().stdout.clone());
    assert_ne!(hers, eves);
    remote.sudo(&["userdel", "eve"]).ok();
    remote.sudo(&["mcdctl", "rollback", "--yes"]).ok();
    as_alice(&["id", "-Gn"]).ok().says("alice adm dev");

    let gone = |name: &str| json!([{"name": name, "shouldExist": false}]);
    apply(&passwd(gone("alice"), gone("dev")));
    as_alice(&["true"]).exits(255);
    assert_eq!(complaints(), before);
    assert!(remote.host.files.exists("/home/alice/.profile"));

    // While one of shadow's tools holds the lock, nothing is written.
    let hold =
        format!("EDITOR='sh -c \"mcdctl apply --yes {} >&2\" --' vipw", remote.host.input(&config));
    remote.host.run(&["sh", "-c", &hold]).says("another program is changing accounts");
    remote.sudo(&["id", "alice"]).exits(1);
}

#[test]
#[ignore = "needs the lab"]
fn the_last_key_and_the_callers_sudo_are_not_dropped_by_accident() {
    let host = LabHost::boot();
    host.files.write(
        "/etc/ssh/sshd_config.d/00-keys.conf",
        "AuthorizedKeysFile .ssh/authorized_keys.d/ignition\n",
    );
    host.apply(&[], &users(json!([{"name": "alice", "sshAuthorizedKeys": [ssh_key("a")]}]))).ok();
    for config in [empty(), users(json!([{"name": "alice", "shouldExist": false}]))] {
        host.run(&["mcdctl", "apply", "--yes", host.input(&config)]).exits(1).says("last SSH key");
    }
    let alice = |groups| {
        users(json!([{"name": "alice", "sshAuthorizedKeys": [ssh_key("a")], "groups": groups}]))
    };
    host.apply(&[], &alice(json!(["sudo"]))).ok();
    let demote = ["env", "SUDO_USER=alice", "mcdctl", "apply", host.input(&alice(json!([])))];
    host.run(&demote).exits(1).says("the last group that gives it sudo");
    host.run(&[&demote[..], &["--allow-lockout"]].concat()).ok();
}
