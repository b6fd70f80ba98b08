//! Replacing the whole Go operator, and going back.

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

#[track_caller]
fn wait_for_pull_secret(go: &GoCluster, registry: &str) {
    wait_until(&format!("the nodes are to get the credentials for {registry}"), || {
        let target = go.find(&format!("machineconfigs/{}", go.target("worker")))?;
        let has = |text: String| text.contains(registry);
        (has(file_in(&target, PULL_SECRET)?) && has(go.registry_secret())).then_some(())
    });
}

#[test]
#[ignore = "needs MC_GO"]
fn it_changes_no_host_and_go_comes_back_with_a_pull_secret_rotated_on_each_side() {
    let mut go = GoCluster::running(&[]);
    go.publish_own_registry();
    go.rotate_pull_secret("under-go.test");
    registry_settings().iter().for_each(|object| go.apply(object));
    go.apply(&tuning("KubeletConfig", "pods", json!({"kubeletConfig": {"maxPods": 300}})));
    go.publish_map("openshift-config", "registry-cas", json!({"a.test": "A", "b.test..5000": "B"}));
    go.cluster.api.patch(
        &format!("{CONFIG_API}/images/cluster"),
        &json!({"spec": {"additionalTrustedCA": {"name": "registry-cas"}}}),
    );
    for pool in ["master", "worker"] {
        go.patch(
            &format!("machineconfigpools/{pool}"),
            json!({"spec": {"osImageStream": {"name": "rhel-10"}}}),
        );
    }
    wait_for_pull_secret(&go, "under-go.test");
    wait_until("Go has the registries' CAs", || {
        go.find(CONTROLLER_CONFIG)?["spec"]["imageRegistryBundleUserData"].get(1).cloned()
    });
    go.wait_for("kubeletconfigs/pods", "Success", "True");
    go.wait_until_takeover_is_clear(&json!("all of it"));

    let for_hosts = |go: &GoCluster| {
        let mut spec = go.find(CONTROLLER_CONFIG).unwrap()["spec"].take();
        // Go lists them in no particular order.
        spec["imageRegistryBundleUserData"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        let supplied = [
            "kubeAPIServerServingCAData",
            "cloudProviderCAData",
            "imageRegistryBundleUserData",
            "internalRegistryPullSecret",
            "rootCAData",
            "images",
        ];
        (["master", "worker"].map(|pool| go.target(pool)), supplied.map(|key| spec[key].clone()))
    };
    let (before, pools) =
        (for_hosts(&go), go.cluster.api.watch_all(&format!("{MCO_API}/machineconfigpools")));
    go.take_over();
    go.wait_for_operator("Degraded", "False");
    go.wait_for_pool("worker", "Ready", "True");
    assert_eq!(for_hosts(&go), before);
    assert!(
        pools
            .try_iter()
            .all(|pool| before.0.iter().any(|it| pool["spec"]["configuration"]["name"] == *it))
    );
    assert_eq!(
        go.find("machineconfigpools/worker").unwrap()["status"]["osImageStream"]["name"],
        "rhel-10"
    );

    go.rotate_pull_secret("under-us.test");
    wait_for_pull_secret(&go, "under-us.test");
    go.publish_map("openshift-config", "registry-cas", json!({"a.test": "A2"}));
    wait_until("the merged CAs follow", || {
        (go.merged_registry_cas() == json!({"a.test": "A2"})).then_some(())
    });
    go.retarget("worker", || {
        go.set_setting("APIServer", json!({"tlsSecurityProfile": {"type": "Modern", "modern": {}}}))
    });
    let target =
        |go: &GoCluster| go.find(&format!("machineconfigs/{}", go.target("worker"))).unwrap();
    let (registry_secret, ours) = (go.registry_secret(), target(&go));

    go.start_go();
    assert_same_to_the_go_daemon(&ours, &target(&go));
    go.wait_for_operator("Available", "operator-image");
    assert_eq!(go.registry_secret(), registry_secret);
    go.rotate_pull_secret("under-go-again.test");
    wait_for_pull_secret(&go, "under-go-again.test");
    let configs = go.cluster.api.list(&format!("{MCO_API}/machineconfigs"));
    assert!(
        configs
            .iter()
            .all(|it| it["metadata"]["annotations"]["machine-config/generated"].is_null())
    );
    for name in [
        "daemonsets/machine-config-daemon",
        "daemonsets/machine-config-server",
        "deployments/machine-config-controller",
    ] {
        wait_until(&format!("{name} is Go's"), || {
            let containers =
                go.cluster.api.get(&workload(name))["spec"]["template"]["spec"]["containers"]
                    .to_string();
            (!containers.contains("localhost/machine-config") && !containers.contains("Probe"))
                .then_some(())
        });
    }
    go.wait_for_operator("Degraded", "False");
}

#[test]
#[ignore = "needs MC_GO"]
fn it_touches_nothing_while_a_feature_that_we_lack_is_in_use() {
    let mut go = GoCluster::running(&[]);
    let pinned = json!({"pinnedImages": [{"name": pinned_image("web")}]});
    go.apply(&with(machine_config("web", pinned), json!({"kind": "PinnedImageSet"})));
    go.check_takeover(&[])
        .exits(1)
        .says("pinned images are not supported, and there is the PinnedImageSet web");

    go.stop_go_operator();
    let before = go.writes_by("machine-config-operator").len();
    go.replace_operator();
    go.wait_for_operator(
        "Degraded",
        "nothing is taken over from the Go operator, as pinned images",
    );
    let writes = go.writes_by("machine-config-operator").split_off(before);
    assert!(
        writes.iter().all(|it| it.contains("clusteroperators") || it.contains("events")),
        "{writes:?}"
    );

    go.delete("pinnedimagesets/web");
    go.finish_takeover();
    go.swap_daemon(&["lab.test/ours:1"]).ok().says("The DaemonSet is not the Go operator's");
    go.set_setting("Node", json!({"workerLatencyProfile": "MediumUpdateAverageReaction"}));
    go.wait_for_operator("Degraded", "True: Failed to resync 0.0.1-snapshot because: nodes.config.openshift.io/cluster has changed");

    // Go renders that, so it is no obstacle the next time.
    go.start_go();
    go.wait_until_takeover_is_clear(&json!("the latency profile"));
    let wait_for_image = |go: &GoCluster, image: &str| {
        let has_it = |pod: &Value| pod["spec"]["containers"][0]["image"] == image;
        wait_until(&format!("the daemon runs {image}"), || {
            go.daemon_pods().into_iter().find(has_it)
        });
    };
    wait_for_image(&go, "lab.test/ours:1");
    go.take_over();
    wait_for_image(&go, "localhost/machine-config:latest");
}

#[test]
#[ignore = "needs MC_GO"]
fn a_new_pool_and_its_first_machine_get_the_same_from_either() {
    let mut go = GoCluster::running(&[]);
    let add_pool = |go: &GoCluster, name: &str| {
        let roles = json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", name]}]});
        go.apply_config(&format!("50-{name}"), name, &noted(name));
        go.apply(&custom_pool(name, roles));
        let target = wait_until("it is rendered", || {
            let target = go.target(name);
            (file_in(&go.find(&format!("machineconfigs/{target}"))?, NOTE)? == name)
                .then_some(target)
        });
        let keys = ["currentConfig", "desiredConfig", "firstPivotConfig"].map(annotation_key);
        let annotations = with(
            Value::from_iter(keys.map(|key| (key, target.clone()))),
            json!({annotation_key("state"): "Done"}),
        );
        let labels = json!({"node-role.kubernetes.io/worker": ""});
        let node = Node::register_as(
            go.cluster.clone(),
            json!({"labels": labels, "annotations": annotations}),
        );
        let seen = node.wait_until("it has its pool's label", |seen| {
            seen.0["metadata"]["labels"][format!("node-role.kubernetes.io/{name}")] == ""
        });
        assert_eq!(seen.annotation("desiredConfig"), target);
        assert_eq!(
            seen.0["metadata"]["annotations"][annotation_key("customPoolLabelsApplied")],
            ""
        );

        let path =
            format!("/api/v1/namespaces/openshift-machine-api/secrets/{name}-user-data-managed");
        let secret = wait_until("it has a pointer config", || go.cluster.api.find(&path));
        let pointer: Value = serde_json::from_slice(
            &BASE64_STANDARD.decode(secret["data"]["userData"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
        assert_eq!(
            pointer["ignition"]["config"]["merge"][0]["source"],
            format!("https://api-int.test:22623/config/{name}")
        );
        assert_eq!(secret["metadata"]["ownerReferences"][0]["name"], name);
    };
    add_pool(&go, "under-go");
    go.wait_until_takeover_is_clear(&json!("a custom pool"));
    go.take_over();
    add_pool(&go, "under-us");
}
