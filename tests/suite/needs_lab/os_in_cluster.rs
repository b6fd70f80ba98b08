//! The OS, as the daemon updates it.

use std::collections::BTreeSet;

use crate::lab::*;
use crate::support::*;

fn provisioned(spec: Value) -> HostNode {
    let node =
        HostNode::provision_with(Cluster::shared(), with(spec, json!({"config": noted("a")})));
    node.host.make_image_based();
    node
}

fn joined() -> HostNode {
    let mut node = provisioned(json!({"osImageURL": OS_1}));
    node.join();
    node
}

/// The config `b`, and the deployment that it asks for.
fn publish_update(node: &HostNode) -> Deployment {
    let spec = json!({
        "config": noted("b"), "osImageURL": OS_2, "kernelArguments": ["a=1 a=1"],
        "extensions": ["usbguard"], "baseOSExtensionsContainerImage": EXTENSIONS,
    });
    node.publish_spec("b", spec);
    Deployment::of(OS_2, "a=1 a=1", "usbguard")
}

#[test]
#[ignore = "needs the lab"]
fn image_arguments_and_extensions_are_fetched_before_the_drain_and_booted_once() {
    let mut node = provisioned(json!({"osImageURL": OS_1}));
    node.patch(json!({"metadata": {"labels": {"node-role.kubernetes.io/master": ""}}}));
    node.host.put_in_image(EXTENSIONS, "rpms/vim.rpm", "");
    node.host.set("deployments/1/packages", "vim\n");
    node.join();
    assert!(node.host.take_log().iter().any(|line| line.ends_with("core.per-object-fsync true")));
    let new = Deployment { packages: "usbguard vim".into(), ..publish_update(&node) };

    node.block_drain("web");
    node.desire("b");
    node.wait_for("Working", "keep-web");
    let fetches = |node: &HostNode| {
        Vec::from_iter(node.host.take_log().into_iter().filter(|line| line.starts_with("fetch")))
    };
    assert_eq!(fetches(&node), [EXTENSIONS, OS_2].map(|image| format!("fetch {image}")));
    assert_eq!((node.host.staged(), node.host.files.read(NOTE)), (None, "a".into()));

    node.unprotect("web");
    assert!(!node.wait_for_done("b").is_cordoned());
    assert_eq!(node.host.deployments(), [new.clone(), Deployment::of(OS_1, "", "vim")]);
    assert_eq!((node.host.booted(), node.host.reboots, fetches(&node)), (new, 1, Vec::new()));
    assert!(node.host.files.pending()["os"].is_null());
    node.wait_for_event("InClusterUpgrade", OS_2);
    node.wait_for_event("OSUpdateStarted", "osImageURL, kernelArguments, extensions");
    node.wait_for_event("OSUpgradeApplied", OS_2);
    node.wait_for_event("OSUpdateStaged", &node.config("b"));
    let (metrics, name) = (node.metrics(), &node.name);
    assert!(metrics.contains(&format!("mcd_local_unsupported_packages{{node=\"{name}\"}} 1\n")));
    assert!(metrics.contains("{os=\"RHCOS\",version=\"2\"} 1\n"), "{metrics}");

    // A change that leaves the OS alone does not wake its daemon.
    let spec = node.cluster.api.get(&node.config_path("b"))["spec"].clone();
    node.publish_spec("c", with(spec, json!({"config": with(noted("b"), keyed("key"))})));
    node.desire("c");
    node.wait_for_done("c");
    assert_eq!(node.host.take_log(), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn with_each_command_failing_in_turn_the_host_and_its_deployments_end_as_they_began() {
    let mut node = joined();
    let new = publish_update(&node);
    // It is put there before the update, to stay.
    let rescue = ["", "sysinit.target.wants/"]
        .map(|it| format!("/systemd/system/{it}machine-config-rescue.service"));
    let etc = |node: &HostNode| {
        Snapshot::of(&node.host.files.path("/etc")).without(&[&rescue[0], &rescue[1]])
    };
    let before = etc(&node);
    let patterns = [
        "status --json",
        "rpm-ostree --version",
        "podman pull",
        "podman create",
        "podman cp",
        "podman rm",
        "rebase --download-only",
        "rebase .* --lock",
        "kargs --append",
        "rpm-ostree install",
        "kargs --deploy-index",
        "lock-finalization --unlock",
        "ostree admin status",
    ];
    for pattern in patterns {
        node.host.set("fail", pattern);
        node.desire("b");
        let seen = node.wait_for("Degraded", "injected fault");
        let is_before_drain = patterns[..7].contains(&pattern);
        assert_eq!(seen.is_cordoned(), !is_before_drain, "{pattern}");
        node.desire("a");
        assert!(!node.wait_for_done("a").is_cordoned());
        wait_until("nothing is left", || node.host.os_leftovers().is_empty().then_some(()));
        etc(&node).assert_same(&before, pattern);
        assert_eq!(
            (node.host.staged(), node.host.deployments().len(), node.host.reboots),
            (None, 1, 0)
        );
    }
    let metrics = node.metrics();
    let errors = metrics.lines().find_map(|line| line.strip_prefix("mcd_pivot_errors_total "));
    assert!(errors.unwrap().parse::<usize>().unwrap() >= patterns.len() - 2, "{metrics}");

    // The list above has every command that a good update depends on.
    node.host.unset("fail");
    node.host.set("store", &format!("{OS_1}\n"));
    node.host.take_log();
    node.desire("b");
    node.wait_for_done("b");
    assert_eq!(node.host.booted(), new);
    let is_listed = |line: &String| {
        patterns.iter().any(|pattern| pattern.split(" .* ").all(|part| line.contains(part)))
    };
    let unlisted = node
        .host
        .take_log()
        .into_iter()
        .filter(|line| !is_listed(line) && !line.starts_with("fetch"));
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(unlisted)),
        [
            "ostree admin finalize-staged",
            "ostree admin lock-finalization --help",
            &format!("podman image exists {EXTENSIONS}"),
            "rpm-ostree status",
        ]
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_slow_download_costs_no_downtime_and_can_be_withdrawn() {
    let mut node = joined();
    publish_update(&node);
    let watch = node.watch();
    node.host.pause_at("download-only");
    node.desire("b");
    node.host.wait_until_paused();
    node.wait_for_status("downloading");
    node.desire("a");
    node.wait_for_done("a");
    wait_until("the download has ended", || node.host.os_leftovers().is_empty().then_some(()));
    assert_eq!(node.story(&watch), ["Done", "Working", "Done"]);

    // A hold ends it too, and the next daemon clears up after one that was killed.
    node.host.pause_at("download-only");
    node.desire("b");
    node.host.wait_until_paused();
    node.host.run(&["mcdctl", "hold"]).ok();
    wait_until("the download has ended", || node.host.os_leftovers().is_empty().then_some(()));
    node.host.pause_at("download-only");
    node.host.run(&["mcdctl", "release"]).ok();
    node.host.wait_until_paused();
    node.host.run(&["systemctl", "stop", DAEMON_UNIT]).ok();
    node.desire("a");
    node.host.run(&["systemctl", "start", DAEMON_UNIT]).ok();
    node.wait_for_done("a");
    assert_eq!(node.host.os_leftovers(), "");
}

#[test]
#[ignore = "needs the lab"]
fn an_update_that_is_withdrawn_before_its_reboot_leaves_nothing_staged() {
    let mut node = joined();
    publish_update(&node);
    node.host.pause_at("--unlock");
    node.desire("b");
    node.host.wait_until_paused();
    node.desire("a");
    // The daemon that comes next finishes the transaction, and only then learns of its target.
    node.kill_daemon();
    node.host.unset("pause");
    node.host.wait_until("the file is back", |host| (host.files.read(NOTE) == "a").then_some(()));
    node.wait_for_done("a");
    assert_eq!(
        (node.host.deployments(), node.host.staged()),
        (vec![Deployment::of(OS_1, "", "")], None)
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_deployment_that_a_power_cut_loses_is_staged_and_booted_once_more() {
    let mut node = joined();
    let new = publish_update(&node);
    node.host.pause_at("finalize-staged");
    node.desire("b");
    node.host.wait_until_paused();
    node.host.switch_off();
    node.host.unset("pause");
    node.host.switch_on();
    assert!(!node.wait_for_done("b").is_cordoned());
    assert_eq!((node.host.booted(), node.host.reboots), (new, 1));
}

#[test]
#[ignore = "needs the lab"]
fn a_deployment_that_never_boots_is_given_up_until_retry() {
    let cause = "in the previous boot, error: injected fault";
    let mut node = joined();
    let new = publish_update(&node);
    node.host.set("fail", "finalize-staged");
    let watch = node.watch();
    node.desire("b");
    let seen = node.wait_for("Degraded", cause);
    let versions = node.versions(&watch);
    let reported = versions.iter().map(|it| it.annotation("ostree-finalize-staged-failure")).max();
    assert_eq!(reported, Some("error: injected fault"));
    assert_eq!(seen.annotation("machine-config/rolled-back"), node.config("b"));
    assert!(
        seen.annotation("reason")
            .contains(&format!("expected target osImageURL \"{OS_2}\", have \"{OS_1}\""))
    );

    // Two for the deployment, and one for the file that comes back.
    assert_eq!(node.host.reboots, 3);
    assert_eq!(
        (seen.annotation("currentConfig"), seen.is_cordoned()),
        (node.config("a").as_str(), false)
    );
    assert_eq!((node.host.files.read(NOTE), node.host.deployments().len()), ("a".into(), 1));
    node.host.run(&["mcdctl", "verify"]).ok();

    node.host.unset("fail");
    node.host.run(&["mcdctl", "retry"]).ok();
    assert_eq!(node.wait_for_done("b").annotation("ostree-finalize-staged-failure"), "");
    assert_eq!((node.host.booted(), node.host.reboots), (new, 4));
}

#[test]
#[ignore = "needs the lab"]
fn a_new_host_on_another_image_pivots_with_no_drain() {
    let mut node = provisioned(json!({"osImageURL": OS_2}));
    node.block_drain("web");
    node.host.enable(DAEMON_UNIT);
    node.host.pause_at("download-only");
    node.host.switch_on();
    node.host.wait_until_paused();
    assert!(node.get().is_cordoned());
    node.host.unset("pause");
    assert!(!node.wait_for_done("a").is_cordoned());
    assert_eq!((node.host.booted().image, node.host.reboots), (OS_2.into(), 1));

    // From then on, another image is drift.
    node.host.run(&["machine-config-daemon", "pivot", OS_3]).ok();
    _ = node.host.run(&["systemctl", "reboot"]);
    node.wait_for("Degraded", &format!("expected target osImageURL \"{OS_2}\", have \"{OS_3}\""));

    // A repair only stages, so the daemon does the rest, and this time it drains.
    node.host.run(&["mcdctl", "repair"]).ok();
    node.wait_for("Working", "keep-web");
    node.unprotect("web");
    node.wait_for_done("a");
    assert_eq!(node.host.booted().image, OS_2);
}

#[test]
#[ignore = "needs the lab"]
fn an_image_that_the_cluster_built_replaces_the_configs_own_and_its_packages() {
    let mut node = joined();
    publish_update(&node);
    let annotations = json!({annotation_key("desiredConfig"): node.config("b"), annotation_key("desiredImage"): OS_3});
    node.patch(json!({"metadata": {"annotations": annotations}}));
    assert_eq!(node.wait_for_done("b").annotation("currentImage"), OS_3);
    assert_eq!(node.host.booted(), Deployment::of(OS_3, "a=1 a=1", ""));
}

#[test]
#[ignore = "needs the lab"]
fn with_no_api_server_a_lost_deployment_is_still_tried_again_and_given_up() {
    let mut node = joined();
    publish_update(&node);
    node.host.set("fall-back", "");
    node.host.pause_at("finalize-staged");
    node.desire("b");
    node.host.wait_until_paused();
    node.link.cut();
    node.host.unset("pause");
    node.host.wait_until("it has gone back", |host| (host.reboots == 3).then_some(()));
    node.wait_for_status("waiting for the API server");
    assert_eq!(node.host.files.read(NOTE), "a");

    node.link.mend();
    node.wait_for("Degraded", "did not boot in 2 attempts");
    node.desire("a");
    assert!(!node.wait_for_done("a").is_cordoned());
    assert_eq!(node.host.reboots, 3);
}

#[test]
#[ignore = "needs the lab"]
fn what_a_go_daemon_staged_goes_when_its_config_is_withdrawn() {
    let mut node = joined();
    node.host.run(&["systemctl", "stop", DAEMON_UNIT]).ok();
    let config = node.publish_spec(
        "b",
        json!({"config": noted("a"), "osImageURL": OS_1, "kernelArguments": ["b"]}),
    );
    node.host.run(&["rpm-ostree", "kargs", "--append=b"]).ok();
    node.host.run(&["systemctl", "start", "ostree-finalize-staged.service"]).ok();
    let pending = json!({"pendingConfig": node.config("b"), "bootID": node.host.boot_id().trim()});
    node.host
        .files
        .write(CURRENT_CONFIG, config.to_string())
        .write(&format!("{SHARED}/state.json"), pending.to_string());
    node.annotate("state", "Working");
    node.host.run(&["systemctl", "start", DAEMON_UNIT]).ok();
    node.wait_for_done("a");
    assert_eq!(
        (node.host.deployments(), node.host.staged()),
        (vec![Deployment::of(OS_1, "", "")], None)
    );
}

#[test]
#[ignore = "needs the lab"]
fn from_a_container_the_hosts_own_tools_are_used() {
    let mut node = provisioned(json!({"osImageURL": OS_1}));
    node.host.files.link("/srv/pod/lib", "usr/lib").link("/srv/pod/lib64", "usr/lib64");
    // Only the host's root has the tools.
    let mounts = "MountAPIVFS=yes\nBindPaths=/:/rootfs /usr/lib -/usr/lib64 /usr/local/bin";
    node.drop_in("pod", &format!("RootDirectory=/srv/pod\n{mounts}"));
    node.join();
    let new = publish_update(&node);
    node.desire("b");
    node.wait_for_done("b");
    assert_eq!(node.host.booted(), new);
}
