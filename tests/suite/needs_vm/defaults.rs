//! The config against what an image has in `/etc`, which OSTree merges into each new deployment.

use super::*;
use crate::lab::*;

const UNIT: &str = "[Service]\nType=oneshot\nExecStart=/bin/touch /var/lib/%N.ran\n\
    [Install]\nWantedBy=multi-user.target\n";

with_each_tool!(the_config_outranks_a_new_images_defaults: needs_real_bootc);

fn the_config_outranks_a_new_images_defaults(tools: &[&str]) {
    let mut guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |image| {
        image.write("/etc/hostname", "second\n").write("/etc/issue", "second\n");
        image.write("/etc/added", "second\n").write("/usr/lib/systemd/system/extra.service", UNIT);
        image.link(&format!("{WANTS}/extra.service"), "/usr/lib/systemd/system/extra.service");
    });
    // One file is as the first image has it, one is not, and one it lacks.
    let managed =
        [("/etc/hostname", "guest\n"), ("/etc/issue", "ours\n"), ("/etc/added", "ours\n")];
    let opinions = with(
        files(managed.map(|(path, text)| file(path, text))),
        units(json!([{"name": "extra.service", "enabled": false}])),
    );
    // Into the image, and once more as systemd had read the link that enabled the unit.
    guest.boot_into(&on_image(OS_2, opinions), 2);
    let read = "cat /etc/hostname /etc/issue /etc/added";
    assert_eq!([guest.image(), guest.output(read)], [OS_2, "guest\nours\nours"]);
    guest.sh("test ! -e /var/lib/extra.ran && ! systemctl is-enabled extra.service").ok();
    guest.sh(&format!("test ! -e {STATE}/displaced")).ok();
    guest.sh("mcdctl history").ok().says("healthy");
    guest.assert_clean();

    guest.apply("--health-timeout=0", &on_image(OS_2, empty())).ok();
    assert_eq!(guest.output(read), "second\nsecond\nsecond");
    let edits = guest.sh("ostree admin config-diff");
    edits.ok().omits("hostname").omits("issue").omits("added").omits("extra.service");
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn a_config_that_was_baked_in_survives_an_update_that_is_not_ours() {
    const BAKED: &str = "/etc/systemd/system/baked.service";
    let mut guest = Guest::boot(RPM_OSTREE);
    guest.registry.publish(OS_2, |image| {
        image.write(BAKED, UNIT).link(&format!("{WANTS}/baked.service"), BAKED);
    });
    guest.registry.publish(OS_3, |_| {});
    let rebase = |image| format!("rpm-ostree rebase ostree-unverified-registry:{image}");
    guest.sh(&rebase(OS_2)).ok();
    guest.reboot(1);
    let baked = units(json!([
        {"name": "baked.service", "enabled": true, "contents": UNIT},
        {"name": "e2scrub_reap.service", "enabled": true},
    ]));
    guest.apply("--health-timeout=0", &with(baked, noted("ours"))).ok();

    let by_hand = format!("printf edited >{NOTE} && systemctl mask e2scrub_reap.service");
    guest.sh(&format!("rm /var/lib/baked.ran && {by_hand} && {}", rebase(OS_3))).ok();
    guest.reboot(3);
    assert_eq!(guest.image(), OS_3);
    guest.sh("test -e /var/lib/baked.ran").ok();
    // Somebody may have meant the edit and the mask, so they are only drift.
    guest.sh("mcdctl verify").exits(3).says(NOTE).says("e2scrub_reap").omits("baked");
    guest.sh("mcdctl repair --yes").ok();
    guest.assert_clean();
}
