//! A cluster as the Go programs leave it, on OpenShift's real definitions. `needs_go` has the same
//! with the programs themselves.

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const DAEMON_SET: &str = "daemonsets/machine-config-daemon";
const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

/// Our programs have rendered the templates' configs, and then the DaemonSet is made the Go operator's.
fn left_by_go() -> Installation {
    let mut lab = Installation::prepare(Platform::OpenShift);
    lab.install_definitions(&[corpus("crds-openshift-extra/osimagestreams.yaml")]);
    lab.publish_streams(json!({}));
    lab.publish_map(
        MCO_NAMESPACE,
        "machine-config-osimageurl",
        json!({"baseOSContainerImage": "lab.test/rhel-9"}),
    );
    lab.publish_map(
        "openshift-config",
        "user-ca-bundle",
        json!({"ca-bundle.crt": lab.cluster.authority.certificate()}),
    );
    for role in ["master", "worker"] {
        let contents = files([
            file(PULL_SECRET, "{\"auths\":{\"a.test\":{}}}\n"),
            file(TRUST_BUNDLE, lab.cluster.authority.certificate()),
            file(
                KUBELET_SETTINGS,
                "kind: KubeletConfiguration\ntlsMinVersion: VersionTLS12\ntlsCipherSuites:\n- A\nmaxPods: 250\n",
            ),
        ]);
        let mut template = machine_config(&format!("00-{role}"), json!({"config": contents}));
        template["metadata"]["labels"] = json!({ROLE: role});
        template["metadata"]["annotations"] =
            json!({annotation_key("generated-by-controller-version"): "go"});
        lab.apply(&template);
    }
    lab.start_operator(&[]);
    lab.controller = Some(lab.start_controller(&[]));
    for pool in ["master", "worker"] {
        lab.wait_for_pool(pool, "Updated", "True");
    }
    lab
}

fn target(lab: &Installation, pool: &str) -> Value {
    lab.find(&format!("machineconfigs/{}", lab.target(pool))).unwrap()
}

#[track_caller]
fn wait_for_file(lab: &Installation, path: &str, is_right: impl Fn(&str) -> bool) {
    wait_until(&format!("{path} is rendered"), || {
        file_in(&target(lab, "worker"), path).filter(|it| is_right(it))
    });
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_it_waits_while_a_host_would_change_and_says_why() {
    let mut lab = left_by_go();
    let api = &lab.cluster.clone().api;
    lab.stop_operator();
    let by_go =
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "go"}]);
    api.patch(&workload(&format!("{DAEMON_SET}?fieldManager=machine-config-operator")), &by_go);
    assert_eq!(file_in(&target(&lab, "worker"), "/etc/kubernetes/ca.crt"), None);
    lab.check_takeover(&[]).ok().says("would change no host");

    api.delete("/api/v1/namespaces/openshift-config/configmaps/user-ca-bundle");
    lab.cluster.install_api("machineconfiguration.openshift.io", "MachineOSConfig", "Cluster");
    lab.apply(&with(machine_config("layered", json!({})), json!({"kind": "MachineOSConfig"})));
    let boot_images = json!({"machineManagers": [{"resource": "machinesets", "apiGroup": "machine.openshift.io", "selection": {"mode": "All"}}]});
    lab.apply(&with(
        setting("MachineConfiguration", "cluster", json!({"managedBootImages": boot_images})),
        json!({"apiVersion": "operator.openshift.io/v1"}),
    ));
    lab.patch(
        "machineconfigpools/master",
        json!({"spec": {"nodeSelector": {"matchLabels": {"a": "b"}}}}),
    );
    let [updating] = lab.add_nodes("worker");
    updating.annotate("state", "Working");
    lab.publish_map("openshift-config-managed", "image-registry-ca", json!({"new.test": "-"}));
    lab.cluster.install_api("machine.openshift.io", "ControlPlaneMachineSet", "Cluster");
    let machine = json!({"spec": {"providerSpec": {"value": {"userDataSecret": {"name": "master-user-data"}}}}});
    let masters = setting(
        "ControlPlaneMachineSet",
        "cluster",
        json!({"template": {"machines_v1beta1_machine_openshift_io": machine}}),
    );
    lab.apply(&with(masters, json!({"apiVersion": "machine.openshift.io/v1"})));
    lab.check_takeover(&["--allow-anonymous"]).exits(1).omits("machine sets");
    let checked = lab.check_takeover(&[]);
    checked.says("the machine sets cluster would be refused").says("CAs would change for new.test");
    checked.says(&format!("under way on {}", updating.name));
    checked
        .exits(1)
        .says(&format!("pool worker would change: {TRUST_BUNDLE}\n"))
        .says("the MachineOSConfig layered");
    checked.says("boot image updates").says("pool master would get another nodeSelector");

    let before = lab.writes_by("machine-config-operator").len();
    lab.start_operator(&[]);
    lab.wait_for_operator("Degraded", &format!("pool worker would change: {TRUST_BUNDLE}"));
    let writes = lab.writes_by("machine-config-operator").split_off(before);
    assert!(writes.iter().all(|it| it.contains("clusteroperators")), "{writes:?}");

    lab.start_operator(&["--force-takeover"]);
    wait_for_file(&lab, TRUST_BUNDLE, str::is_empty);
    assert_ne!(
        api.get(&workload(DAEMON_SET))["spec"]["template"]["spec"]["containers"][0]["image"],
        "go"
    );
    lab.wait_for_operator("Degraded", "because: on-cluster image builds are not supported");
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_settings_are_followed_in_gos_own_configs() {
    let lab = left_by_go();
    let api = &lab.cluster.api;
    lab.publish_own_registry();
    lab.rotate_pull_secret("rotated.test");
    lab.set_setting("APIServer", json!({"tlsSecurityProfile": {"type": "Modern", "modern": {}}}));
    lab.apply(&image_setting(json!({"blockedRegistries": ["bad.test"]})));
    let modern = "tlsMinVersion: VersionTLS13\ntlsCipherSuites:\n- TLS_AES_128_GCM_SHA256\n- TLS_AES_256_GCM_SHA384\n- TLS_CHACHA20_POLY1305_SHA256\nmaxPods";
    wait_for_file(&lab, KUBELET_SETTINGS, |it| it.contains(modern));
    wait_for_file(&lab, "/etc/containers/registries.conf", |it| it.contains("bad.test"));
    // So nothing of ours outlasts a Go controller that comes back.
    let pool = lab.find("machineconfigpools/worker").unwrap();
    let sources = pool["spec"]["configuration"]["source"].as_array().unwrap().iter();
    assert!(sources.map(|it| &it["name"]).eq(["00-worker", "99-worker-generated-registries"]));
    assert!(
        file_in(&lab.find("machineconfigs/00-worker").unwrap(), PULL_SECRET)
            .unwrap()
            .contains("rotated.test")
    );
    let registries = ["image-registry.openshift-image-registry.svc:5000", "rotated.test"];
    wait_until("OS pulls follow", || {
        registries.iter().all(|it| lab.registry_secret().contains(it)).then_some(())
    });

    // A setting that cannot be rendered is named, and holds nothing else up.
    let rule = json!({"source": "a.test", "mirrors": ["a.test"], "mirrorSourcePolicy": "NeverContactSource"});
    lab.apply(&mirror_set("ImageTagMirrorSet", "a", json!([rule])));
    lab.wait_for_operator("Degraded", "the mirrors of a.test: it is its own mirror");
    lab.rotate_pull_secret("again.test");
    wait_for_file(&lab, PULL_SECRET, |it| it.contains("again.test"));
    wait_for_file(&lab, "/etc/containers/registries.conf", |it| it.contains("bad.test"));
    lab.apply(&setting("Image", "cluster", json!({"additionalTrustedCA": {"name": "cas"}})));
    for data in [json!({"a.test": "A", "b.test": "B"}), json!({"a.test": "C"})] {
        lab.publish_map("openshift-config", "cas", data.clone());
        wait_until("the registries' CAs are merged", || {
            (lab.merged_registry_cas() == data).then_some(())
        });
    }
    let encoded = json!({"data": {"a.test": "LS1hLS0=\n"}, "binaryData": {"b.test": "LS1iLS0="}});
    api.patch("/api/v1/namespaces/openshift-config/configmaps/cas", &encoded);
    let decoded = json!({"a.test": "--a--", "b.test": "--b--"});
    wait_until("they are decoded", || (lab.merged_registry_cas() == decoded).then_some(()));

    // A custom pool has its own stream, or else the workers', or else the default.
    lab.apply(&custom_pool("infra", json!({"matchLabels": {ROLE: "worker"}})));
    let wait_for_streams = |streams: [&str; 3]| {
        for (pool, stream) in ["master", "worker", "infra"].into_iter().zip(streams) {
            let is_there = |it: &Value| it["status"]["osImageStream"]["name"] == stream;
            wait_until(&format!("{pool} is at {stream}"), || {
                lab.find(&format!("machineconfigpools/{pool}")).filter(is_there)
            });
            assert_eq!(target(&lab, pool)["spec"]["osImageURL"], pinned_image(stream));
        }
    };
    let follow = |pool: &str, name: &str| {
        lab.patch(
            &format!("machineconfigpools/{pool}"),
            json!({"spec": {"osImageStream": {"name": name}}}),
        )
    };
    follow("worker", "rhel-10");
    wait_for_streams(["rhel-9", "rhel-10", "rhel-10"]);
    follow("infra", "rhel-9");
    lab.patch("osimagestreams/cluster", json!({"spec": {"defaultStream": "rhel-10"}}));
    wait_for_streams(["rhel-10", "rhel-10", "rhel-9"]);
    assert_eq!(lab.find("osimagestreams/cluster").unwrap()["status"]["defaultStream"], "rhel-10");
    let before = lab.target("master");
    lab.delete("osimagestreams/cluster");
    lab.wait_for_pool("master", "RenderDegraded", "the OSImageStream cluster: it does not exist");
    assert_eq!(lab.target("master"), before);

    let rotated = lab.cluster.authority.certificate().repeat(2);
    lab.publish_map(MCO_NAMESPACE, "machine-config-server-ca", json!({"ca-bundle.crt": rotated}));
    let status = json!({"platformStatus": {"type": "BareMetal", "baremetal": {"apiServerInternalIPs": ["fd00::5"]}}});
    lab.set_status(&format!("{CONFIG_API}/infrastructures/cluster"), status);
    wait_until("the new pool has a pointer config", || {
        let secret =
            api.find("/api/v1/namespaces/openshift-machine-api/secrets/infra-user-data-managed")?;
        let text =
            String::from_utf8(BASE64_STANDARD.decode(secret["data"]["userData"].as_str()?).ok()?)
                .ok()?;
        (text.contains("https://[fd00::5]:22623/config/infra")
            && text.contains(&BASE64_STANDARD.encode(&rotated)))
        .then_some(())
    });
    lab.wait_for_operator("Degraded", "infrastructures.config.openshift.io/cluster has changed");
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_the_clusters_prometheus_finds_the_metrics_under_a_certificate_that_it_trusts() {
    let mut lab = Installation::prepare(Platform::OpenShift);
    lab.start_operator(&[]);
    let address = loopback_address(9001);
    lab.controller = Some(lab.start_controller(&[&listen_at(address)]));
    let pod = |name| lab.cluster.api.get(&workload(name))["spec"]["template"]["spec"].take();
    let controller = pod("deployments/machine-config-controller");
    assert!(
        controller["hostNetwork"].is_null()
            && controller["containers"][0]["livenessProbe"]["httpGet"]["port"] == 9001
    );
    for (pod, secret) in [(controller, "mcc-proxy-tls"), (pod(DAEMON_SET), "proxy-tls")] {
        assert!(
            pod["volumes"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["secret"]["secretName"] == secret)
        );
        assert!(
            pod["containers"][0]["args"]
                .as_array()
                .unwrap()
                .contains(&json!("--secure-listen-address=:9001"))
        );
    }

    let identity =
        lab.cluster.authority.issue("metrics", "/CN=metrics", &format!("IP:{}", address.ip()));
    lab.files.write("/tls.key", identity.key).write("/tls.crt", identity.certificate);
    let prometheus = Api::new(
        format!("https://{address}"),
        &lab.cluster.authority.certificate(),
        lab.cluster.api.token.clone(),
    );
    for pool in ["a", "b"] {
        lab.apply(&custom_pool(pool, json!({"matchLabels": {ROLE: "worker"}})));
    }
    let node = Node::register(lab.cluster.clone());
    ["a", "b"].iter().for_each(|pool| lab.enrol(&node, pool));
    wait_until("an alert's metric is there", || {
        let page =
            prometheus.send("GET", "/metrics", None).ok()?.body_mut().read_to_string().ok()?;
        page.contains(&format!("mcc_pool_alert{{node=\"{}\"}} 1", node.name)).then_some(())
    });
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_an_overridden_change_of_disks_reaches_the_node_and_is_reported() {
    let lab = Installation::running(Platform::OpenShift);
    let mut node = ScratchNode::provision(lab.cluster.clone(), &empty());
    lab.enrol(&node, "worker");
    lab.apply_config("50-disks", "worker", &storage(json!({"disks": [{"device": "/dev/vdb"}]})));
    lab.wait_for_pool("worker", "RenderDegraded", "unreconcilable");
    let overrides = json!({"irreconcilableValidationOverrides": {"storage": ["Raid", "Disks"]}});
    let configuration = with(
        setting("MachineConfiguration", "cluster", overrides),
        json!({"apiVersion": "operator.openshift.io/v1"}),
    );
    lab.retarget("worker", || lab.apply(&configuration));
    node.start(&[]);
    node.wait_for_activity("is due");
    node.new_boot();
    node.start(&[]);
    let object = lab.wait_for_condition(
        &format!("machineconfignodes/{}", node.name),
        "Updated",
        &format!("True: at {}", lab.target("worker")),
    );
    let change = json!({"fieldPath": "spec.config.storage.disks", "diff": "- []\n+ [{\"device\":\"/dev/vdb\"}]\n"});
    assert_eq!(object["status"]["irreconcilableChanges"], json!([change]));
}
