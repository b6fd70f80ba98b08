//! When a host reboots, and when it does not.

use crate::lab::LabHost;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn mcdctl_reboots_only_when_asked_to() {
    let mut host = LabHost::boot();
    let first_boot = host.boot_id();
    let unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
    let config = units(json!([{"name": "new.service", "enabled": true, "contents": unit}]));
    host.apply(&["--next-boot"], &config).ok().says("A reboot is due;");
    host.apply(&[], &config).ok().says("A reboot is due from an earlier update");
    assert_eq!((host.boot_id(), &host.status()["rebootDue"]), (first_boot.clone(), &json!(true)));

    host.apply(&["--reboot"], &config).says("Rebooting");
    host.await_reboot();
    assert_ne!(host.boot_id(), first_boot);
    host.run(&["systemctl", "is-active", "new.service"]).ok();
    host.apply(&["--reboot"], &config).ok().omits("eboot");
}

#[test]
#[ignore = "needs the lab"]
fn once_from_logs_fields_to_the_journal_and_reboots_unless_told_not_to() {
    let mut host = LabHost::boot();
    let start = [
        "machine-config-daemon",
        "start",
        "--once-from",
        host.input(&files([file("/etc/a", "hush")])),
    ];
    host.run(
        &[&["systemd-run", "--wait", "--unit=once"], &start[..], &["--skip-reboot", "--v=4"]]
            .concat(),
    )
    .ok();
    host.run(&["journalctl", "--sync"]).ok();
    let find = |field: &str| {
        host.run(&["journalctl", "--output=json", "SYSLOG_IDENTIFIER=machine-config-daemon", field])
            .ok()
            .json()
    };
    assert_eq!(find("PATH=/etc/a")["ACTION"], "add");
    let applied = find("MESSAGE_ID=5b0a1f7e3c9d4e62a8f4d17c6e2b9035");
    assert_eq!(
        [&applied["CONFIG"], &applied["DISRUPTION"], &applied["_TRANSPORT"]],
        ["config", "reboot", "journal"]
    );
    host.run(&["journalctl", "--output=verbose"]).ok().omits("hush");

    host.run(&start).says("rebooting into config");
    host.await_reboot();
    host.run(&start).ok().omits("reboot");
}
