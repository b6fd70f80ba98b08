//! From a pool's sources to its target.

use crate::lab::*;
use crate::support::*;

on_each_platform!(
    a_render_is_costed_and_a_bad_one_goes_nowhere,
    taking_over_keeps_the_target_and_prunes_what_is_old,
    kubelet_and_runtime_configs_become_machine_configs,
);

const GO_VERSION: &str = "machineconfiguration.openshift.io/generated-by-controller-version";

fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

fn a_render_is_costed_and_a_bad_one_goes_nowhere(platform: Platform) {
    let lab = Installation::running(platform);
    let (first, [node]) = (lab.target("worker"), lab.add_nodes("worker"));
    lab.patch("machineconfigpools/worker", json!({"spec": {"paused": true}}));
    let keys = lab.retarget("worker", || lab.apply_config("50-keys", "worker", &keyed("key")));
    assert_eq!(annotation(&keys, "machine-config/disruption"), "none");
    assert_eq!(keys["spec"]["config"]["ignition"]["version"], "3.2.0");
    assert_eq!(keys["metadata"]["ownerReferences"][0]["name"], "worker");
    assert!(keys["metadata"]["labels"].is_null() && !annotation(&keys, GO_VERSION).is_empty());

    let unsafe_change = "[[registry]]\nlocation = 'a.test'\nblocked = true\n";
    for (path, contents, level) in [
        ("/etc/containers/policy.json", "{}", "reload"),
        ("/etc/containers/registries.conf", unsafe_change, "drain"),
    ] {
        let config = lab.retarget("worker", || {
            lab.apply_config("10-note", "worker", &files([file(path, contents)]))
        });
        assert_eq!(annotation(&config, "machine-config/disruption"), level);
        assert!(annotation(&config, "machine-config/disruption-reason").ends_with(path));
    }

    let both = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    let cost = format!("from {first}, a node needs: a drain and a reboot; for {NOTE}");
    assert_eq!(annotation(&both, "machine-config/disruption"), "reboot");
    assert_eq!(annotation(&both, "machine-config/disruption-reason"), cost);
    lab.wait_for_event("RolloutPlanned", &cost);
    let pool = lab.wait_for_pool("worker", "Updating", "False: Pool is paused");
    let sources = pool["spec"]["configuration"]["source"].as_array().unwrap().iter();
    assert!(sources.map(|it| &it["name"]).eq(["02-worker-cluster-inputs", "10-note", "50-keys"]));
    run(&mut lab.pools_command(&[])).ok().says("Blocked: it is paused").says(&cost);

    let target = lab.target("worker");
    for (bad, fault) in [
        (
            files([json!({"path": "/etc/a", "contents": {"source": ""}})]),
            "90-bad: spec.config.storage.files[0].contents.source: ",
        ),
        (
            storage(json!({"disks": [{"device": "/dev/sdb"}]})),
            "90-bad: storage.disks[/dev/sdb]: unreconcilable",
        ),
        (files([file(&format!("{NOTE}/below"), "")]), "90-bad: "),
    ] {
        lab.apply_config("90-bad", "worker", &bad);
        let message = format!("True: Failed to render configuration for pool worker: {fault}");
        let pool = lab.wait_for_pool("worker", "RenderDegraded", &message);
        assert_eq!([condition(&pool, "Degraded"), lab.target("worker")], ["True: ", &target]);
        lab.delete("machineconfigs/90-bad");
        lab.wait_for_pool("worker", "Degraded", "False");
    }
    assert_eq!(node.get().annotation("desiredConfig"), first);

    // A custom pool's own configs come after the workers', whatever their names.
    let roles =
        json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", "gpu"]}]});
    lab.apply_config("00-gpu", "gpu", &noted("gpu"));
    lab.apply(&custom_pool("gpu", roles));
    lab.wait_for_pool("gpu", "Updated", "True");
    let config = lab.find(&format!("machineconfigs/{}", lab.target("gpu"))).unwrap();
    assert_eq!(file_in(&config, NOTE).unwrap(), "gpu");

    // A target that is deleted or edited comes back.
    let path = format!("machineconfigs/{target}");
    lab.delete(&path);
    wait_until("the target is back", || lab.find(&path));
    lab.patch(&path, json!({"spec": {"config": noted("edited")}}));
    wait_until("the edit is undone", || (file_in(&lab.find(&path)?, NOTE)? == "a").then_some(()));
}

fn taking_over_keeps_the_target_and_prunes_what_is_old(platform: Platform) {
    let mut lab = Installation::prepare(platform);
    lab.start_operator(&["--daemon=host"]);
    wait_until("there is a ControllerConfig", || {
        lab.find("controllerconfigs/machine-config-controller")
    });
    let uid = lab.find("machineconfigpools/worker").unwrap()["metadata"]["uid"].clone();
    let root_ca = file("/etc/kubernetes/ca.crt", lab.cluster.authority.certificate() + "\n");
    let pull_secret = file("/var/lib/kubelet/config.json", r#"{"auths": {"a.test": { }}}"#);
    let by_go = |name: &str, ignition: Value, metadata: Value| {
        let mut config = machine_config(name, json!({"config": ignition}));
        config["metadata"] =
            with(json!({"name": name, "annotations": {GO_VERSION: "0123abc"}}), metadata);
        lab.cluster.api.create(&format!("{MCO_API}/machineconfigs"), &config)
    };
    let sources = files([file(NOTE, "a"), root_ca.clone(), pull_secret.clone()]);
    let template = by_go("00-worker", sources, json!({"labels": {ROLE: "worker"}}));
    let owner = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool", "name": "worker", "uid": uid, "controller": true});
    let spelt_otherwise = json!({"path": NOTE, "mode": 420, "contents": {"source": "data:,a"}});
    for number in 0..14 {
        let ignition = files([pull_secret.clone(), spelt_otherwise.clone(), root_ca.clone()]);
        by_go(
            &format!("rendered-worker-{number:02}"),
            ignition,
            json!({"ownerReferences": [owner]}),
        );
    }
    let configuration = json!({"configuration": {"name": "rendered-worker-00"}});
    lab.patch("machineconfigpools/worker", json!({"spec": configuration}));
    lab.patch("machineconfigpools/worker/status", json!({"status": configuration}));
    let [node, behind] = lab.add_nodes("worker");
    behind.annotate("currentConfig", "rendered-worker-02");

    lab.controller = Some(lab.start_controller(&[]));
    lab.wait_for_pool("worker", "RenderDegraded", "False");
    let exists =
        |number: u32| lab.find(&format!("machineconfigs/rendered-worker-{number:02}")).is_some();
    wait_until("the old ones are pruned", || (!exists(1) && !exists(3)).then_some(()));
    assert_eq!(Vec::from_iter((0..14).filter(|number| !exists(*number))), [1, 3]);
    assert_eq!(
        [&lab.target("worker"), node.get().annotation("desiredConfig")],
        ["rendered-worker-00"; 2]
    );
    assert!(
        annotation(&lab.find("machineconfigs/rendered-worker-00").unwrap(), GO_VERSION)
            .starts_with('v')
    );
    assert_eq!(lab.find("machineconfigs/00-worker").unwrap(), template);
}

fn kubelet_and_runtime_configs_become_machine_configs(platform: Platform) {
    let lab = Installation::running(platform);
    let tune = |kind: &str, name: &str, spec: Value| lab.apply(&tuning(kind, name, spec));
    let generated = |suffix: &str, path| {
        file_in(&lab.find(&format!("machineconfigs/99-worker-generated-{suffix}"))?, path)
    };
    let kubelet = |suffix| {
        serde_json::from_str::<Value>(&generated(suffix, KUBELET_SETTINGS).unwrap()).unwrap()
    };

    tune(
        "KubeletConfig",
        "pods",
        json!({"kubeletConfig": {"maxPods": 500, "evictionHard": {"b": "2"}}}),
    );
    lab.wait_for(
        "kubeletconfigs/pods",
        "Failure",
        "False: Error: the pool's sources hold no KubeletConfiguration",
    );
    lab.apply_config("01-kubelet", "worker", &files([file(KUBELET_SETTINGS, "kind: Config")]));
    lab.wait_for("kubeletconfigs/pods", "Failure", "01-kubelet has something else there");
    let base = "kind: KubeletConfiguration\nmaxPods: 250\nevictionHard: {a: '1'}";
    lab.apply_config("01-kubelet", "worker", &files([file(KUBELET_SETTINGS, base)]));
    let object = lab.wait_for("kubeletconfigs/pods", "Success", "True");
    assert_eq!(
        object["status"]["conditions"].as_array().unwrap().last().unwrap()["type"],
        "Success"
    );
    assert_eq!(object["metadata"]["finalizers"], json!(["99-worker-generated-kubelet"]));
    let expected = json!({"kind": "KubeletConfiguration", "maxPods": 500, "evictionHard": {"a": "1", "b": "2"}});
    assert_eq!(kubelet("kubelet"), expected);

    tune("KubeletConfig", "later", json!({"logLevel": 4}));
    let object = lab.wait_for("kubeletconfigs/later", "Success", "True");
    assert_eq!(annotation(&object, "machineconfiguration.openshift.io/mc-name-suffix"), "1");
    tune("KubeletConfig", "pods", json!({"kubeletConfig": {"clusterDomain": "x"}}));
    lab.wait_for("kubeletconfigs/pods", "Failure", "clusterDomain may not be set");
    assert_eq!(kubelet("kubelet"), expected);

    tune("ContainerRuntimeConfig", "pids", json!({"containerRuntimeConfig": {"pidsLimit": 5}}));
    lab.wait_for("containerruntimeconfigs/pids", "Failure", "pidsLimit");
    tune("ContainerRuntimeConfig", "pids", json!({"containerRuntimeConfig": {"pidsLimit": 2048}}));
    lab.wait_for("containerruntimeconfigs/pids", "Success", "True");
    let target = || lab.find(&format!("machineconfigs/{}", lab.target("worker")));
    let rendered = wait_until("it is rendered", || {
        file_in(&target()?, "/etc/crio/crio.conf.d/01-ctrcfg-pidsLimit")
    });
    assert_eq!(rendered, "[crio.runtime]\npids_limit = 2048\n");

    let config = lab.retarget("worker", || lab.delete("kubeletconfigs/pods"));
    assert_eq!(file_in(&config, KUBELET_SETTINGS).unwrap(), base);
    assert_eq!(
        (lab.find("kubeletconfigs/pods"), generated("kubelet", KUBELET_SETTINGS)),
        (None, None)
    );

    // What the Go controller made of one stays, until that is edited.
    let path = "machineconfigs/99-worker-generated-kubelet-1";
    let theirs = json!({"metadata": {"annotations": {"machine-config/generated": null}}, "spec": {"config": noted("go")}});
    let config = lab.retarget("worker", || lab.patch(path, theirs));
    assert_eq!(file_in(&config, NOTE).unwrap(), "go");
    let config = lab.retarget("worker", || tune("KubeletConfig", "later", json!({"logLevel": 5})));
    assert_eq!(file_in(&config, NOTE), None);
}

#[test]
#[ignore = "needs a cluster"]
fn one_objects_trouble_stays_its_own() {
    let lab = Installation::running(Platform::Plain);
    let [node] = lab.add_nodes("worker");
    let deep = (0..200).fold("{}".to_owned(), |inner, _| format!(r#"{{"a":{inner}}}"#));
    for object in [
        machine_config("deep", json!({"config": "DEEP"})),
        tuning("KubeletConfig", "deep", json!({"kubeletConfig": "DEEP"})),
    ] {
        lab.files.write("/deep.json", object.to_string().replace(r#""DEEP""#, &deep));
        lab.cluster.kubectl(&["create", "-f", lab.files.path("/deep.json").to_str().unwrap()]).ok();
    }
    let result = ["get", "kubeletconfig", "deep", "--no-headers"];
    wait_until("it has failed", || {
        lab.cluster.kubectl(&result).stdout.contains("Failure").then_some(())
    });

    lab.apply(&tuning(
        "ContainerRuntimeConfig",
        "pids",
        json!({"containerRuntimeConfig": {"pidsLimit": 99}}),
    ));
    lab.wait_for("containerruntimeconfigs/pids", "Success", "True");
    lab.patch(
        "machineconfigs/99-worker-generated-containerruntime",
        json!({"metadata": {"finalizers": ["test/keep"]}}),
    );
    lab.delete("containerruntimeconfigs/pids");
    wait_until("it is gone", || lab.find("containerruntimeconfigs/pids").is_none().then_some(()));
    lab.retarget("master", || lab.apply_config("10-note", "master", &noted("a")));

    // A new pool's first config must be one that its nodes can reach.
    lab.apply_config("50-disks", "gpu", &storage(json!({"disks": [{"device": "/dev/sdb"}]})));
    lab.enrol(&node, "gpu");
    let roles =
        json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", "gpu"]}]});
    lab.apply(&custom_pool("gpu", roles));
    lab.wait_for_pool("gpu", "RenderDegraded", "50-disks");
    assert_eq!(lab.target("gpu"), "");
    node.wait_for_turn(&lab.retarget("gpu", || lab.delete("machineconfigs/50-disks")));
}
