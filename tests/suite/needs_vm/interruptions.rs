//! Power cuts, shutdowns and failures in the middle of an update.

use super::*;
use crate::lab::*;

with_each_tool!(
    a_power_cut_inside_the_transaction_leaves_the_old_config: needs_real_bootc,
    after_a_power_cut_inside_finalization_the_update_is_staged_again: needs_real_bootc,
);

/// Has each call of a program whose arguments match `pattern` run `script` first.
pub fn intercept(guest: &Guest, program: &str, pattern: &str, script: &str) {
    let path = format!("/var/usrlocal/bin/{program}");
    let real = guest.output(&format!("PATH=/usr/bin:/usr/sbin type -P {program}"));
    let text = format!(
        "#!/bin/bash\nreal={real}\ncase \"$*\" in {pattern}) {script} ;; esac\nexec $real \"$@\"\n"
    );
    guest.put(|files| _ = files.write(&path, text).chmod(&path, 0o755));
    // With the program's own label, the shell would be confined.
    guest.sh(&format!("chcon -t bin_t {path}")).ok();
}

fn a_power_cut_inside_the_transaction_leaves_the_old_config(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.apply("--health-timeout=0", &noted("a")).ok();
    // Labels are set when the deployment is staged and the files are switched.
    let pause = format!("grep -q b {NOTE} && rm $0 && sync && logger Paused. && sleep infinity");
    intercept(&guest, "restorecon", "-F*", &pause);
    let update = config(json!({"kernelArguments": ["b"], "config": noted("b")}));
    guest.put(|files| _ = files.write("/var/update.json", update.to_string()));
    guest.sh("systemd-run mcdctl apply --yes /var/update.json").ok();
    guest.wait_for_console("Paused.");
    guest.sh(NOTHING_IS_STAGED).exits(1);

    guest.machine.power_cycle();
    // The host has booted on the new file, so recovery reboots it.
    guest.settle(1);
    assert_eq!([guest.arguments(), guest.output(&format!("cat {NOTE}"))], ["", "a"]);
    guest.sh("mcdctl status").ok().says("was undone");
    assert!(!guest.machine.console().contains("machine-config-recover.service: Failed"));
    guest.assert_clean();
}

fn after_a_power_cut_inside_finalization_the_update_is_staged_again(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |_| {});
    guest.apply("", &on_image(OS_2, noted("b"))).ok();
    // It is gone again after the power cut.
    guest.sh("touch /etc/pause-finalization").ok();
    let remove = "[Service]\nExecStartPre=rm -f /etc/pause-finalization\n";
    guest.put(|files| _ = files.write("/etc/systemd/system/ssh.service.d/lab.conf", remove));
    _ = guest.sh("sync && systemctl reboot");
    guest.wait_for_console("Finalization is paused.");

    guest.machine.power_cycle();
    guest.settle(1);
    assert_eq!([guest.image(), guest.output(&format!("cat {NOTE}"))], [OS_2, "b"]);
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn a_failure_of_finalization_is_reported_even_if_its_journal_is_lost() {
    let mut guest = Guest::boot(RPM_OSTREE);
    guest.put(|files| {
        files.write("/etc/fail-finalization", "");
        files.write("/etc/systemd/journald.conf.d/volatile.conf", "[Journal]\nStorage=volatile\n");
    });
    guest.boot_into(&config(json!({"kernelArguments": ["a"]})), 2);
    assert_eq!(guest.arguments(), "");
    let status = guest.sh("mcdctl status");
    status.ok().says("did not boot in 2 attempts").says("Finalizing SELinux policy");
    guest.sh("systemctl stop machine-config-complete.service && systemctl reset-failed").ok();
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn a_shutdown_while_an_update_is_staged_again_is_no_failure_of_it() {
    let mut guest = Guest::boot(RPM_OSTREE);
    guest.registry.publish(OS_2, |_| {});
    guest.apply("", &on_image(OS_2, empty())).ok();
    let shut_down = "rm $0; systemctl reboot; \
        until [ \"$(systemctl is-system-running)\" = stopping ]; do sleep 1; done; exit 1";
    intercept(&guest, "rpm-ostree", "rebase*--lock-finalization", shut_down);
    // The record is looked at before the next attempt replaces it.
    let keep = format!("[Service]\nExecStartPre=cp {PENDING} /var/record-%b.json\n");
    let drop_in = "/etc/systemd/system/machine-config-complete.service.d/lab.conf";
    guest.put(|files| _ = files.write(drop_in, keep));
    guest.sh("sync").ok();

    guest.machine.power_cycle();
    guest.settle(2);
    assert_eq!(guest.image(), OS_2);
    assert_eq!(guest.output(r#"grep -l '"failures":\[\]' /var/record-*.json | wc -l"#), "3");
    assert!(!guest.machine.console().contains("; trying again"));
    guest.assert_clean();
}
