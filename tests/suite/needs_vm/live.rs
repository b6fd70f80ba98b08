//! Changes to the kernel's own state that take effect with no reboot.

use std::path::Path;

use super::*;
use crate::lab::*;

const AUDIT: &str = "/etc/audit/rules.d/50-a.rules";
const UDEV: &str = "/etc/udev/rules.d/99-a.rules";

fn needs(guest: &Guest, config: impl AsRef<[u8]> + Send) -> Ran {
    guest.sh_with_input("mcdctl plan -", config)
}

#[test]
#[ignore = "needs a virtual machine"]
fn sysctls_modules_udev_and_audit_rules_take_effect_and_are_undone() {
    let guest = Guest::boot(RPM_OSTREE);
    guest.start_kernel_services();
    let observe = || {
        guest.output("cat /proc/sys/vm/swappiness; grep -c ^dummy /proc/modules; auditctl -l; stat -c %a /dev/vda")
    };
    let before = observe();
    let settings = [
        file("/etc/sysctl.d/50-a.conf", "vm.swappiness = 7\n"),
        file("/etc/modules-load.d/a.conf", "dummy\n"),
        file(AUDIT, "-w /etc/hosts -p wa -k lab\n"),
    ];
    let failing =
        "[Service]\nType=exec\nExecStart=/absent\n[Install]\nWantedBy=multi-user.target\n";
    let failing = units(json!([{"name": "a.service", "enabled": true, "contents": failing}]));
    guest
        .apply("", &with(files(settings.clone()), failing))
        .exits(1)
        .says("undone")
        .omits("reboot is due");
    assert_eq!(observe(), before);

    let all = |more: Value| files(settings.iter().cloned().chain([more]));
    let rule = |text: &str| all(file(UDEV, text));
    guest.apply("", &rule("KERNEL==\"vda\", MODE=\"0604\"\n")).ok().omits("reboot is due");
    assert_eq!(observe(), "7\n1\n-w /etc/hosts -p wa -k lab\n604");
    guest.assert_clean();

    guest.apply("", &rule("KERNAL==\"vda\", MODE=\"0604\"\n")).exits(1).says("would not accept");
    let plan =
        needs(&guest, files([file("/etc/audit/rules.d/99-lock.rules", "-e 2\n")]).to_string());
    plan.says("dummy may be in use")
        .says("keeps what a removed rule has set")
        .says("lock the audit system");
    guest.sh("auditctl -e 2").ok();
    needs(&guest, files([file(AUDIT, "")]).to_string()).says("the audit rules are locked");
    assert_eq!(guest.machine.reboots, 0);
}

#[test]
#[ignore = "needs a virtual machine"]
fn needs_corpus_most_public_configs_need_no_reboot() {
    let guest = Guest::boot(RPM_OSTREE);
    guest.start_kernel_services();
    let corpus = Path::new(&std::env::var("MC_CORPUS").unwrap()).join("machineconfigs");
    guest.put(|files| _ = tool("cp", &[&"-r", &corpus, &files.path("/etc")]));
    let verdicts = guest.output(
        r#"for file in /etc/*.y*ml; do echo "$file $(mcdctl plan $file 2>&1 | grep -E '^Needs|reboot, as|error' | tr '\n' ' ')"; done"#,
    );
    let is_live = |line: &&str| line.contains("Needs: ") && !line.contains("Needs: reboot");
    let live = verdicts.lines().filter(is_live).count();
    println!("{verdicts}\n{live} need no reboot");
    assert!(live >= 20, "{verdicts}");
}
