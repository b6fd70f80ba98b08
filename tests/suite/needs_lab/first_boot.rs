//! A new host's first boot, under the units that we ship.

use crate::lab::*;
use crate::support::*;

const UNIT: &str = "machine-config-daemon-firstboot.service";
/// Has a unit note the image that is booted whenever it starts.
const WITNESS: &str = "[Service]\nExecStartPre=sh -c 'cd /sysroot/lab && cat deployments/$$(cat booted)/image >>/srv/%N'\n";

fn spec() -> Value {
    json!({"osImageURL": OS_2, "kernelArguments": ["rw", "hugepages=4 hugepages=4"]})
}

fn expected() -> Deployment {
    Deployment {
        arguments: "console=tty0 console=ttyS0 rw hugepages=4 hugepages=4".into(),
        ..Deployment::of(OS_2, "", "")
    }
}

/// Switched off, with a kubelet that does nothing.
fn new_host(spec: Value) -> LabHost {
    let host = LabHost::install();
    host.make_image_based();
    host.files.write(ENCAPSULATED_CONFIG, encapsulated("first", spec));
    host.files.write("/usr/lib/systemd/system/kubelet.service", format!("{WITNESS}{SERVICE}"));
    for unit in ["kubelet.service", "machine-config-recover.service", UNIT] {
        host.enable(unit);
    }
    host.files.link(
        &format!("/usr/lib/systemd/system/kubelet.service.requires/{UNIT}"),
        &format!("../{UNIT}"),
    );
    host
}

/// Returns the images that it has started on.
#[track_caller]
fn wait_for_kubelet(host: &mut LabHost) -> String {
    host.wait_until("the kubelet has started", |host| {
        let started = std::fs::read_to_string(host.files.path("/srv/kubelet")).ok()?;
        (!started.is_empty()).then(|| started.trim().into())
    })
}

#[test]
#[ignore = "needs the lab and the RPM"]
fn a_host_with_the_rpm_reboots_once_into_its_os_and_only_then_starts_the_kubelet_and_joins() {
    const TOOL: &str = "/usr/local/sbin/tool";
    let ignition = files([file(NOTE, "a"), with(file(TOOL, "tool"), json!({"mode": 0o4755}))]);
    let mut node =
        HostNode::provision_with(Cluster::shared(), with(spec(), json!({"config": ignition})));
    node.install_kubelet();
    let (host, name) = (&node.host, node.config("a"));
    host.make_image_based();
    host.files.remove("/usr/local/bin/mcdctl").remove("/usr/local/bin/machine-config-daemon");
    unpack_rpm(&host.files.root);
    tool("systemctl", &[&"--root", &host.files.root, &"preset", &UNIT]);
    // As OpenShift's own network set-up does, this starts early, and only after first boot.
    let early = format!(
        "[Unit]\nConditionPathExists=!{ENCAPSULATED_CONFIG}\nBefore=network-online.target\n"
    );
    host.files.write("/usr/lib/systemd/system/early.service", format!("{early}{WITNESS}{SERVICE}"));
    host.files.write("/usr/lib/systemd/system/crio.service", format!("{WITNESS}{SERVICE}"));
    [DAEMON_UNIT, "early.service", "crio.service"].into_iter().for_each(|unit| host.enable(unit));
    host.files
        .chmod(TOOL, 0o755)
        .write("/etc/kubernetes/kubeconfig", "appended")
        .write(ENCAPSULATED_CONFIG, encapsulated(&name, spec()))
        .write("/usr/lib/systemd/system/kubelet.service.d/witness.conf", WITNESS);

    node.host.switch_on();
    node.wait_for_done("a");
    assert_eq!(wait_for_kubelet(&mut node.host), OS_2);
    let host = &node.host;
    assert_eq!((host.booted(), host.reboots, host.deployments().len()), (expected(), 1, 2));
    assert_eq!((host.files.read(NOTE), host.files.mode(TOOL)), ("a".into(), 0o4755));
    assert!(host.files.exists(&format!("{ENCAPSULATED_CONFIG}.bak")));
    assert!(!host.files.exists(ENCAPSULATED_CONFIG) && host.files.pending()["os"].is_null());
    host.run(&["mcdctl", "verify"]).ok().says(&name);
    assert_eq!(
        ["/srv/early", "/srv/crio"].map(|path| host.files.read(path)),
        [(); 2].map(|()| format!("{OS_2}\n"))
    );
    host.run(&["systemctl", "show", "--property=RequiredBy", UNIT])
        .says("crio.service")
        .says("kubelet.service");

    // Ignition's files are the config's from here on, and the server's are nobody's.
    node.publish_spec("b", with(spec(), json!({"config": empty()})));
    node.desire("b");
    node.wait_for_done("b");
    assert!(!node.host.files.exists(NOTE) && node.host.files.exists(SERVED_CONFIG));
    assert_eq!(node.host.files.read("/etc/kubernetes/kubeconfig"), "appended");
}

#[test]
#[ignore = "needs the lab"]
fn with_no_difference_there_is_no_reboot() {
    let mut host = new_host(json!({"osImageURL": OS_1, "kernelArguments": ["rw"]}));
    host.switch_on();
    assert_eq!(wait_for_kubelet(&mut host), OS_1);
    assert_eq!((host.reboots, host.staged()), (0, None));
    assert!(!host.files.exists(ENCAPSULATED_CONFIG));
}

#[test]
#[ignore = "needs the lab"]
fn a_power_cut_at_any_point_only_has_it_run_again() {
    for pattern in ["download-only", "kargs --", "kargs --append", "--unlock", "finalize-staged"] {
        let mut host = new_host(spec());
        host.pause_at(pattern);
        host.switch_on();
        host.wait_until_paused();
        host.switch_off();
        host.unset("pause");
        host.switch_on();
        assert_eq!(wait_for_kubelet(&mut host), OS_2, "{pattern}");
        assert_eq!((host.booted(), host.reboots), (expected(), 1), "{pattern}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn it_outlasts_a_registry_that_is_away() {
    let mut host = new_host(spec());
    host.set("fail", "rebase");
    host.switch_on();
    host.wait_until("it has failed", |host| {
        let mut show = host.enter(&["systemctl", "show", "--property=StatusText", UNIT])?;
        run(&mut show).stdout.contains("injected fault").then_some(())
    });
    host.unset("fail");
    assert_eq!(wait_for_kubelet(&mut host), OS_2);
}

#[test]
#[ignore = "needs the lab"]
fn a_host_that_cannot_get_its_os_runs_no_kubelet_and_does_not_reboot_for_ever() {
    for (spec, reboots, message) in [
        (spec(), 2, "in the previous boot, error: injected fault"),
        (json!({"extensions": ["vim"]}), 0, "is not one of"),
    ] {
        let mut host = new_host(spec);
        host.set("fail", "finalize-staged");
        host.switch_on();
        host.wait_until("it gives up", |host| {
            host.journal(&["--unit", UNIT]).stdout.contains(message).then_some(())
        });
        host.wait_until_up();
        host.run(&["systemctl", "is-failed", UNIT]).ok();
        assert_eq!((host.reboots, host.files.exists("/srv/kubelet")), (reboots, false));

        host.unset("fail");
        if reboots > 0 {
            host.switch_on();
            assert_eq!(wait_for_kubelet(&mut host), OS_2);
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn nothing_is_layered_on_an_image_that_the_cluster_built() {
    let mut host =
        new_host(json!({"osImageURL": OS_3, "extensions": ["usbguard"], "kernelType": "realtime"}));
    host.files
        .write(INITIAL_ANNOTATIONS, json!({annotation_key("currentImage"): OS_3}).to_string());
    host.switch_on();
    wait_for_kubelet(&mut host);
    assert_eq!(host.booted(), Deployment::of(OS_3, "", ""));
}
