//! What holds only on the running host.

use crate::lab::LabHost;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn removing_needs_a_yes_and_the_last_key_needs_more() {
    let host = LabHost::boot();
    let key = ssh_key("core");
    let (cut_short, keyed) = (keyed(&key[..32]), keyed(&key));
    host.apply(&[], &with(keyed.clone(), files([file("/etc/a", "")]))).ok();
    host.apply(&[], &keyed).exits(1).says("would remove 1 path (/etc/a)").says("--yes");
    assert!(host.files.exists("/etc/a"));
    host.apply(&["--yes"], &keyed).ok();

    host.apply(&["--yes"], &empty()).exits(1).says("--allow-lockout");
    host.apply(&["--yes"], &cut_short).exits(1).says("--allow-lockout");
    let once =
        ["machine-config-daemon", "start", "--skip-reboot", "--once-from", host.input(&cut_short)];
    host.run(&once).exits(1).says("the last valid SSH key");
    assert!(host.files.exists("/home/core/.ssh/authorized_keys.d/ignition"));
    host.apply(&["--yes", "--allow-lockout"], &empty()).ok();
    assert!(!host.files.exists("/home/core"));

    host.apply(&[], &keyed).ok();
    host.files.write("/root/.ssh/authorized_keys", ssh_key("root"));
    let by_core = ["env", "SUDO_USER=core", "mcdctl", "apply", "--yes", host.input(&empty())];
    host.run(&by_core).exits(1).says("your own account, core");
    host.apply(&["--yes"], &empty()).ok();
}

#[test]
#[ignore = "needs the lab"]
fn changing_it_needs_root() {
    let host = LabHost::boot();
    host.files.write("/srv/empty.json", empty().to_string());
    let ran = host.run(&["setpriv", "--reuid=1000", "mcdctl", "apply", "/srv/empty.json"]);
    ran.exits(1).says("changing the running host needs root");
}

#[test]
#[ignore = "needs the lab"]
fn os_settings_are_refused_unless_the_host_is_image_based() {
    let host = LabHost::boot();
    let config = |argument: &str| {
        machine_config(
            "os",
            json!({"config": files([file("/etc/a", argument)]), "kernelArguments": [argument]}),
        )
    };
    host.apply(&[], &config("a"))
        .exits(1)
        .says("spec.kernelArguments: the host is not image-based");
    let spec = json!({"config": files([file("/etc/a", "a")]), "osImageURL": "registry.test/os:1"});
    host.apply(&[], &machine_config("os", spec))
        .ok()
        .says("not applied: the host is not image-based");
    host.run(&["touch", "/run/ostree-booted"]).ok();
    host.apply(&[], &config("b"))
        .exits(1)
        .says("spec.kernelArguments: the host has neither rpm-ostree nor bootc");
    assert_eq!(host.files.read("/etc/a"), "a");
}

/// A container has no SELinux, so this shows only how we call restorecon, and what its failure does.
#[test]
#[ignore = "needs the lab"]
fn with_selinux_on_new_files_are_relabelled_in_one_call() {
    let host = LabHost::boot();
    let stand_in =
        "#!/bin/sh\necho \"$*\" >>/srv/log\ntr '\\0' '\\n' >>/srv/log\n! [ -e /srv/fail ]\n";
    host.files
        .write("/usr/local/bin/restorecon", stand_in)
        .chmod("/usr/local/bin/restorecon", 0o755)
        .write("/etc/b", "theirs");
    let script = r#"mount -t tmpfs tmpfs /sys/fs && mkdir /sys/fs/selinux && touch /sys/fs/selinux/enforce && exec mcdctl apply --health-timeout=0 "$0""#;
    let apply = |contents| {
        host.run(&[
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            host.input(&files([file("/etc/a", contents), file("/etc/b", contents)])),
        ])
    };
    apply("1").ok();
    let log = host.files.read("/srv/log");
    assert!(
        log.starts_with("-F -i -0 -f -\n/etc/a\n/etc/b\n")
            && log.matches("-F").count() == 1
            && !log.contains("b.mcdorig"),
        "{log}"
    );
    host.files.write("/srv/fail", "");
    apply("2").exits(1).says("restorecon").says("undone");
    assert_eq!(host.files.read("/etc/a"), "1");
}

#[test]
#[ignore = "needs the lab"]
fn entries_on_a_tmpfs_are_put_back_after_each_boot() {
    let mut host = LabHost::boot();
    host.enable("machine-config-recover.service");
    host.apply(&["--health-timeout=0"], &files([file("/run/app/a", "a"), file("/etc/a", "a")]))
        .ok();
    for _ in 0..2 {
        host.reset();
        assert_eq!(host.run(&["cat", "/run/app/a"]).ok().stdout, "a");
        host.run(&["mcdctl", "verify"]).ok();
    }
    host.apply(&["--yes", "--health-timeout=0"], &empty()).ok();
    host.run(&["test", "-e", "/run/app"]).exits(1);
    assert!(!host.files.exists(&format!("{STATE}/volatile.json")));
}
