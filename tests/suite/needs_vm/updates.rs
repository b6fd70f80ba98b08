//! Updates that go as planned, and the ways back from them.

use super::*;
use crate::lab::*;

const ENCAPSULATED: &str = "/etc/ignition-machine-config-encapsulated.json";

with_each_tool!(
    first_boot_takes_arguments_and_an_image: needs_real_bootc,
    kernel_arguments_are_added_and_removed: bootc,
    an_image_that_fails_the_health_gate_goes_back_by_itself: needs_real_bootc,
    rollback_switches_deployments_with_no_registry: bootc,
);

fn first_boot_takes_arguments_and_an_image(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |_| {});
    let spec = json!({"osImageURL": OS_2, "kernelArguments": ["first=1"]});
    guest.put(|files| _ = files.write(ENCAPSULATED, encapsulated("new", spec)));
    guest.sh("systemctl start --no-block machine-config-daemon-firstboot.service").ok();
    guest.settle(1);
    assert_eq!([guest.image(), guest.arguments()], [OS_2, "first=1"]);
    guest.sh(&format!("test ! -e {ENCAPSULATED}")).ok();
    guest.assert_clean();
}

fn kernel_arguments_are_added_and_removed(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    let added = r#"pagesz=1G pages=4 pagesz=2M pages=4 quoted="x y" bare"#;
    let with_arguments = config(json!({"kernelArguments": [added]}));
    guest.apply("", &with_arguments).ok().says("A reboot is due");
    // What is staged is no drift, and is not staged again.
    guest.sh("mcdctl verify").ok();
    guest.apply("", &with_arguments).ok().says("Nothing to change");
    guest.reboot(1);
    assert_eq!([guest.image(), guest.arguments()], [OS_1, added]);
    guest.assert_clean();

    guest.boot_into(&config(json!({})), 2);
    assert_eq!(guest.arguments(), "");
    guest.assert_clean();
}

fn an_image_that_fails_the_health_gate_goes_back_by_itself(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |_| {});
    let script =
        file(&format!("{HEALTH_CHECKS}/image"), "#!/bin/sh\n! test -e /usr/share/lab/image\n");
    let checked = |note| files([with(script.clone(), json!({"mode": 0o755})), file(NOTE, note)]);
    guest.apply("--health-timeout=0", &on_image(OS_1, checked("a"))).ok();

    guest.apply("--health-timeout=45s", &on_image(OS_2, checked("b"))).ok();
    // Into the image, back, and once more for the files that the old deployment was left with.
    guest.reboot(3);
    assert_eq!([guest.image(), guest.output(&format!("cat {NOTE}"))], [OS_1, "a"]);
    guest.sh("mcdctl history").ok().says("rolled back").says("health.d/image");
    guest.assert_clean();
}

fn rollback_switches_deployments_with_no_registry(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |_| {});
    let notes = |note| files([file(NOTE, note), file("/var/lib/note", note)]);
    guest.apply("--health-timeout=0", &on_image(OS_1, notes("a"))).ok();
    let spec = json!({"osImageURL": OS_2, "kernelArguments": ["b"], "config": notes("b")});
    guest.boot_into(&config(spec), 1);
    assert_eq!([guest.image(), guest.arguments()], [OS_2, "b"]);

    guest.registry.clear();
    guest.sh("mcdctl rollback --yes").ok().says("A reboot is due");
    guest.sh(NOTHING_IS_STAGED).ok();
    guest.reboot(3);
    assert_eq!([guest.image(), guest.arguments()], [OS_1, ""]);
    assert_eq!(guest.output(&format!("cat {NOTE} /var/lib/note")), "aa");
    assert!(!guest.machine.console().contains("machine-config-recover.service: Failed"));
    guest.assert_clean();
}
