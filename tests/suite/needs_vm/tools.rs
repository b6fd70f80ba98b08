//! What is particular to rpm-ostree, bootc and OSTree.

use super::interruptions::intercept;
use super::*;
use crate::lab::*;

const KARGS_D: &str = "/usr/lib/bootc/kargs.d/lab.toml";

with_each_tool!(a_signed_origin_stays_signed: bootc);

fn arguments(arguments: &[&str]) -> Value {
    config(json!({"kernelArguments": arguments}))
}

fn a_signed_origin_stays_signed(tools: &[&str]) {
    const ORIGINS: &str = "/ostree/deploy/default/deploy/*.origin";
    let guest = Guest::boot(tools);
    guest.registry.publish(OS_2, |_| {});
    let accept = json!({"registry.test": [{"type": "insecureAcceptAnything"}]});
    let policy = json!({"default": [{"type": "reject"}], "transports": {"docker": accept}});
    guest.put(|files| _ = files.write("/etc/containers/policy.json", policy.to_string()));
    let sign = format!(
        "sed -i 's|=ostree-[a-z:-]*[:/]*registry.test|=ostree-image-signed:docker://registry.test|' {ORIGINS}"
    );
    let writable = format!("mount -o remount,rw /sysroot && {sign} && touch /ostree/deploy");
    guest.sh(&format!("unshare --mount sh -c \"{writable}\"")).ok();

    guest.apply("", &on_image(OS_2, empty())).ok();
    let signed = [OS_1, OS_2].map(|image| format!("ostree-image-signed:docker://{image}"));
    assert_eq!(guest.output(&format!("grep -ho 'ostree-.*' {ORIGINS} | sort")), signed.join("\n"));
}

#[test]
#[ignore = "needs a virtual machine"]
fn with_both_tools_bootc_switches_the_image_and_its_arguments_stay() {
    let mut guest = Guest::boot(BOTH_TOOLS);
    guest.registry.publish(OS_2, |image| _ = image.write(KARGS_D, r#"kargs = ["two", "both"]"#));
    guest.registry.publish(OS_3, |image| _ = image.write(KARGS_D, r#"kargs = ["three"]"#));
    let on = |image, ours| config(json!({"osImageURL": image, "kernelArguments": [ours]}));
    guest.boot_into(&on(OS_2, "ours both"), 1);
    assert_eq!([guest.image(), guest.arguments()], [OS_2, "ours both two"]);
    // The image drops an argument that the config keeps.
    guest.boot_into(&on(OS_3, "ours both"), 2);
    assert_eq!([guest.image(), guest.arguments()], [OS_3, "ours both three"]);
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn bootc_refuses_packages_ignores_a_container_and_withdraws_its_request_for_a_reboot() {
    let guest = Guest::boot(BOOTC);
    guest.registry.publish(OS_2, |_| {});
    for spec in [json!({"extensions": ["usbguard"]}), json!({"kernelType": "realtime"})] {
        guest.apply("", &config(spec)).exits(1).says("must be built into the image");
    }
    let missing = guest.apply("", &on_image(OS_3, noted("new")));
    missing.exits(1).says("manifest unknown").says("nothing was changed").omits("[31m");

    // As when a bound image cannot be pulled.
    let fails_after_staging = r#"[[ $($real "$@") == *unchanged* ]]; exit"#;
    intercept(&guest, "bootc", "switch*", fails_after_staging);
    guest.apply("", &on_image(OS_2, empty())).exits(1).says("nothing was changed");
    guest.sh(&format!("rm /usr/local/bin/bootc && {NOTHING_IS_STAGED}")).ok();

    // As under `podman run --volume /:/rootfs`.
    let in_container = "cat >/var/config.json && mkdir /var/rootfs && unshare --mount sh -c '
        mount --rbind / /var/rootfs && container=podman machine-config-daemon start \
            --root-mount /var/rootfs --skip-reboot --once-from /var/config.json'";
    guest.sh_with_input(in_container, on_image(OS_2, empty()).to_string()).ok();
    let status = guest.sh("container=podman mcdctl status --json").ok().json();
    let images = ["booted", "staged"].map(|which| &status["os"][which]["image"]);
    assert_eq!((images, &status["os"]["tool"]), ([&json!(OS_1), &json!(OS_2)], &json!("bootc")));

    guest.apply("", &on_image(OS_1, empty())).ok().omits("eboot");
    guest.sh(&format!("{NOTHING_IS_STAGED} && test ! -e /run/reboot-required")).ok();

    // An administrator's own request stays, although bootc 1.9 and later write over it.
    let overwrites = r#"$real "$@" && echo 'bootc: Reboot required' >/run/reboot-required; exit"#;
    intercept(&guest, "bootc", "switch*", overwrites);
    guest.sh("touch /run/reboot-required").ok();
    guest.apply("", &on_image(OS_2, empty())).ok();
    guest.apply("", &on_image(OS_1, empty())).ok();
    guest.sh(&format!("{NOTHING_IS_STAGED} && rm /run/reboot-required")).ok();

    // The request that those versions write is withdrawn, like the empty one.
    guest.apply("", &on_image(OS_2, empty())).ok();
    guest.apply("", &on_image(OS_1, empty())).ok();
    guest.sh("test ! -e /run/reboot-required && rm /usr/local/bin/bootc").ok();
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn what_is_staged_is_looked_at_before_it_is_relied_on_or_staged_again() {
    let guest = Guest::boot(RPM_OSTREE);
    guest.registry.publish(OS_2, |_| {});
    let dies = "rm $0; $real \"$@\"; kill -KILL $$";
    intercept(&guest, "rpm-ostree", "rebase*--lock-finalization", dies);
    guest.apply("", &on_image(OS_2, empty())).ok().says("A reboot is due");
    guest.sh("mcdctl verify").ok();

    // As Zincati does it. No reboot would finalise this one.
    guest.sh("rpm-ostree kargs --append=theirs --lock-finalization").ok();
    guest.sh("mcdctl verify").exits(3).says("osImageURL");
    guest.sh("mcdctl complete").ok().says("staged again");
    guest.sh("ostree admin status").ok().says("(staged)");

    // Whatever keeps taking it away is not fought for ever.
    let lose = "rpm-ostree cleanup --pending && mcdctl complete";
    for _ in 0..2 {
        guest.sh(lose).ok().says("staged again");
    }
    guest.sh(lose).exits(1).says("removed or locked 4 times").says("given up");
    guest.sh(NOTHING_IS_STAGED).ok();

    intercept(&guest, "ostree", "*lock-finalization\\ --unlock", "exit");
    guest.apply("", &arguments(&["a"])).exits(1).says("is still locked").says("undone");
    guest.sh(NOTHING_IS_STAGED).ok();
    guest.assert_clean();
}

#[test]
#[ignore = "needs a virtual machine"]
fn a_pinned_deployment_that_is_queued_is_kept_and_not_built_on() {
    let guest = Guest::boot(RPM_OSTREE);
    let queue = "rpm-ostree kargs --append=theirs && systemctl stop ostree-finalize-staged.service";
    guest.sh(&format!("{queue} && ostree admin pin 0")).ok();
    guest.apply("", &arguments(&["ours"])).ok().says("replaces a pending deployment");
    guest.sh("rpm-ostree kargs --deploy-index=0").ok().says("ours").omits("theirs");
    guest.sh("ostree admin status").ok().says("Pinned: yes");
    guest.assert_clean();
}
