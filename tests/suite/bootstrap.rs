//! The controller's `bootstrap`, and with it what each kind of object generates.

use std::process::Command;

use crate::lab::*;
use crate::support::static_pod::secret;
use crate::support::*;

const STORAGE: &str = "/etc/containers/storage.conf";

/// Holds the pools `master` and `worker`, and a source for the workers.
fn manifests(settings: Value) -> Scratch {
    let directory = Scratch::bare();
    let mut worker = custom_pool("worker", json!({"matchLabels": {ROLE: "worker"}}));
    worker["metadata"]["labels"] =
        json!({"pools.operator.machineconfiguration.openshift.io/worker": ""});
    let base = files([
        file(KUBELET_SETTINGS, "kind: KubeletConfiguration"),
        file(STORAGE, "[storage]\ndriver = 'vfs'"),
    ]);
    let objects = [
        json!({"kind": "ControllerConfig", "metadata": {"name": "machine-config-controller"}, "spec": settings}),
        custom_pool("master", json!({"matchLabels": {ROLE: "master"}})),
        worker,
        source("01-base", base),
        json!({"kind": "Other"}),
    ];
    directory
        .write("/in/all.yaml", objects.map(|it| serde_yaml::to_string(&it).unwrap()).join("---\n"));
    directory
}

fn source(name: &str, ignition: Value) -> Value {
    let mut config = machine_config(name, json!({"config": ignition}));
    config["metadata"]["labels"] = json!({ROLE: "worker"});
    config
}

fn bootstrap(directory: &Scratch, options: &[&str]) -> Ran {
    let mut command = Command::new(CONTROLLER);
    command.current_dir(&directory.root).args(["bootstrap", "--manifest-dir=in", "--dest-dir=out"]);
    run(command.args(options))
}

fn rendered(directory: &Scratch, pool: &str) -> Value {
    let read = |path: String| serde_json::from_str::<Value>(&directory.read(&path)).unwrap();
    let pool = read(format!("/out/machine-pools/{pool}.yaml"));
    assert_eq!(pool["spec"]["configuration"], pool["status"]["configuration"]);
    read(format!(
        "/out/machine-configs/{}.yaml",
        pool["status"]["configuration"]["name"].as_str().unwrap()
    ))
}

/// The workers' config, with these objects among the manifests.
pub fn rendered_with(objects: Vec<Value>) -> Value {
    let directory = manifests(json!({}));
    directory.write("/in/more.json", json!({"kind": "List", "items": objects}).to_string());
    bootstrap(&directory, &[]).ok();
    rendered(&directory, "worker")
}

fn tuned(kind: &str, spec: Value) -> Value {
    rendered_with(vec![tuning(kind, "t", spec)])
}

#[test]
fn the_server_serves_what_it_writes() {
    let settings = json!({"pullSecret": {"name": "p"}, "rootCAData": "Y2E=", "osImageURL": "os.test/1", "proxy": null});
    let directory = manifests(settings);
    bootstrap(&directory, &[]).exits(2).says("pass --pull-secret");
    directory
        .write("/secret", secret("p", json!({".dockerconfigjson": "{\"auths\": {}}"})).to_string());
    bootstrap(&directory, &["--pull-secret=secret"]).ok();
    let config = rendered(&directory, "master");
    assert_eq!(config["spec"]["osImageURL"], "os.test/1");
    assert_eq!(config["spec"]["config"]["storage"]["files"].as_array().unwrap().len(), 2);

    let mut server = Server::bootstrap(json!({}));
    server.start(&[&format!("--server-basedir={}", directory.path("/out").display())]);
    let body = server.get("/config/master").body;
    assert!(
        body.contains("/var/lib/kubelet/config.json")
            && body.contains(config["metadata"]["name"].as_str().unwrap())
    );
}

#[test]
fn a_kubelet_config_gives_its_three_files() {
    let reserved = json!({"systemReserved": {"cpu": "1", "pid": "9"}});
    let custom = json!({"minTLSVersion": "VersionTLS12", "ciphers": ["ECDHE-RSA-AES128-GCM-SHA256", "DHE-RSA-AES128-GCM-SHA256"]});
    let spec = json!({"kubeletConfig": reserved, "logLevel": 3, "tlsSecurityProfile": {"type": "Custom", "custom": custom}});
    let config = tuned("KubeletConfig", spec);
    assert_eq!(
        serde_json::from_str::<Value>(&file_in(&config, KUBELET_SETTINGS).unwrap()).unwrap(),
        json!({
            "kind": "KubeletConfiguration",
            "systemReserved": {"pid": "9"},
            "tlsMinVersion": "VersionTLS12",
            "tlsCipherSuites": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"],
        })
    );
    assert_eq!(
        file_in(&config, "/etc/node-sizing-enabled.env").unwrap(),
        "NODE_SIZING_ENABLED=false\nSYSTEM_RESERVED_MEMORY=1Gi\nSYSTEM_RESERVED_CPU=1\nSYSTEM_RESERVED_ES=1Gi\n"
    );
    let logging = file_in(&config, "/etc/systemd/system/kubelet.service.d/20-logging.conf");
    assert_eq!(logging.unwrap(), "[Service]\nEnvironment=\"KUBELET_LOG_LEVEL=3\"\n");
}

#[test]
fn a_runtime_config_gives_a_file_for_each_field() {
    let wishes = json!({"logLevel": "debug", "logSizeMax": "1Mi", "defaultRuntime": "crun", "overlaySize": "10G"});
    let config = tuned("ContainerRuntimeConfig", json!({"containerRuntimeConfig": wishes}));
    for (field, line) in [
        ("logLevel", r#"log_level = "debug""#),
        ("logSizeMax", "log_size_max = 1048576"),
        ("defaultRuntime", r#"default_runtime = "crun""#),
    ] {
        let text = file_in(&config, &format!("/etc/crio/crio.conf.d/01-ctrcfg-{field}"));
        assert_eq!(text.unwrap(), format!("[crio.runtime]\n{line}\n"));
    }
    assert_eq!(
        file_in(&config, STORAGE).unwrap(),
        "[storage]\ndriver = \"vfs\"\n\n[storage.options]\nsize = \"10G\"\n"
    );
}

#[test]
fn a_runtime_config_may_add_stores() {
    let store = |path| json!([{"path": path}]);
    let wishes = json!({"additionalLayerStores": store("/a"), "additionalImageStores": store("/b"), "additionalArtifactStores": store("/c")});
    let config = tuned("ContainerRuntimeConfig", json!({"containerRuntimeConfig": wishes}));
    let options = "[storage.options]\nadditionalimagestores = [\"/b\"]\nadditionallayerstores = [\"/a:ref\"]\n";
    assert!(file_in(&config, STORAGE).unwrap().ends_with(options));
    let artifacts = file_in(&config, "/etc/crio/crio.conf.d/01-ctrcfg-additionalArtifactStores");
    assert_eq!(artifacts.unwrap(), "[crio.runtime]\nadditional_artifact_stores = [\"/c\"]\n");
}

#[test]
fn a_reserved_cgroup_is_dropped_where_the_kubelet_would_refuse_it() {
    let base = "{kind: KubeletConfiguration, systemReservedCgroup: /s, enforceNodeAllocatable: [pods, system-reserved-compressible]}";
    for (overrides, cgroup, enforced) in [
        (json!({"maxPods": 1, "cgroupDriver": "", "clusterDNS": []}), json!("/s"), 2),
        (json!({"reservedSystemCPUs": "0-1"}), Value::Null, 1),
        (json!({"enforceNodeAllocatable": ["pods"]}), Value::Null, 1),
    ] {
        let tuning =
            tuning("KubeletConfig", "t", json!({"kubeletConfig": overrides, "logLevel": 0}));
        let config = rendered_with(vec![
            source("02-kubelet", files([file(KUBELET_SETTINGS, base)])),
            tuning,
        ]);
        let settings: Value =
            serde_json::from_str(&file_in(&config, KUBELET_SETTINGS).unwrap()).unwrap();
        assert_eq!(settings["systemReservedCgroup"], cgroup);
        assert_eq!(settings["enforceNodeAllocatable"].as_array().unwrap().len(), enforced);
    }
}

#[test]
fn a_config_that_would_lack_openshifts_templates_is_refused() {
    let directory = manifests(json!({}));
    bootstrap(&directory, &["--templates=/etc/mcc/templates"])
        .exits(2)
        .says("cannot render --templates");
    let directory = manifests(json!({"infra": {"kind": "Infrastructure"}}));
    bootstrap(&directory, &[]).exits(1).says("no MachineConfig has kubelet.service");
    assert!(!directory.exists("/out"));
}

#[test]
fn a_pool_that_does_not_go_with_its_stream_is_refused() {
    let streams = json!({"defaultStream": "rhel-10", "availableStreams": [{"name": "rhel-10", "osImage": "os.test/10"}]});
    let streams =
        json!({"kind": "OSImageStream", "metadata": {"name": "cluster"}, "status": streams});
    assert_eq!(rendered_with(vec![streams.clone()])["spec"]["osImageURL"], "os.test/10");
    let pool = |stream| {
        let mut pool = custom_pool("infra", json!({"matchLabels": {ROLE: "worker"}}));
        pool["spec"]["osImageStream"] = json!({"name": stream});
        pool
    };
    let mut image = source("50-image", empty());
    image["spec"]["osImageURL"] = json!("os.test/own");
    let runc = tuning(
        "ContainerRuntimeConfig",
        "t",
        json!({"containerRuntimeConfig": {"defaultRuntime": "runc"}}),
    );
    for (objects, message) in [
        (vec![pool("rhel-10")], "the OSImageStream cluster: it does not exist"),
        (vec![streams.clone(), pool("rhel-11")], r#"has no stream "rhel-11""#),
        (vec![streams.clone(), pool("rhel-10"), image], "a MachineConfig sets osImageURL"),
        (vec![streams, runc], "the stream rhel-10 has no runc"),
    ] {
        let directory = manifests(json!({}));
        directory.write("/in/more.json", json!({"kind": "List", "items": objects}).to_string());
        bootstrap(&directory, &[]).exits(1).says(message);
    }
}

#[test]
fn whatever_is_wrong_is_named_and_nothing_is_written() {
    let kubelet = |spec| vec![tuning("KubeletConfig", "t", spec)];
    let runtime = |wishes| {
        vec![tuning("ContainerRuntimeConfig", "t", json!({"containerRuntimeConfig": wishes}))]
    };
    let reserved = |memory| json!({"systemReserved": {"memory": memory}});
    let mut overridden = kubelet(json!({"kubeletConfig": {"maxPods": 1}}));
    overridden.push(source("99-zz", files([file(KUBELET_SETTINGS, "kind: KubeletConfiguration")])));
    let eleven = (0..11).map(|i| tuning("KubeletConfig", &format!("t{i}"), json!({"logLevel": 1})));
    let noise = Vec::from_iter(std::iter::repeat_n(b'x', 1_200_000));
    for (objects, message) in [
        (kubelet(json!({"logLevel": 11})), "KubeletConfig t: logLevel must be from 0 to 10"),
        (
            kubelet(json!({"kubeletConfig": {"featureGates": {"A": true}}})),
            "featureGates may not be set",
        ),
        (
            kubelet(json!({"autoSizingReserved": true, "kubeletConfig": reserved("1Gi")})),
            "exclude each other",
        ),
        (kubelet(json!({"kubeletConfig": reserved("1Gi\nOTHER=1")})), "memory is not a quantity"),
        (kubelet(json!({"machineConfigPoolSelector": {}})), "it matches no MachineConfigPool"),
        (
            overridden,
            "99-zz holds /etc/kubernetes/kubelet.conf, and is merged after 99-worker-generated-kubelet",
        ),
        (kubelet(json!({"kubeletConfig": {"maxPods": "500"}})), "maxPods must be a whole number"),
        (
            kubelet(json!({"kubeletConfig": {"evictionHard": "x"}})),
            "evictionHard must be a mapping",
        ),
        (eleven.collect(), "99-worker-generated-kubelet-9 is taken"),
        (runtime(json!({"logLevel": "loud"})), "logLevel: expected"),
        (runtime(json!({"logSizeMax": 8192})), "logSizeMax: expected"),
        (runtime(json!({"defaultRuntime": "kata"})), "defaultRuntime: expected"),
        (runtime(json!({"overlaySize": "-1G"})), "overlaySize: it cannot be negative"),
        (runtime(json!({"additionalImageStore": []})), "additionalImageStore"),
        (runtime(json!({"additionalLayerStores": [{"path": "/a\n"}]})), "must be an absolute path"),
        (
            kubelet(
                json!({"kubeletConfig": {"systemReservedCgroup": "/a", "systemCgroups": "/b"}}),
            ),
            "must equal systemCgroups",
        ),
        (
            vec![image_setting(
                json!({"allowedRegistries": ["a.test"], "blockedRegistries": ["b.test"]}),
            )],
            "has both",
        ),
        (vec![image_setting(json!({"blockedRegistries": ["a.*.test"]}))], "is not a registry"),
        (
            vec![source("50-bad", files([json!({"path": "relative"})]))],
            "pool worker: 50-bad: spec.config.storage.files[0].path",
        ),
        (vec![source("50-big", files([file("/etc/big", noise)]))], "1572864 is the most"),
        (vec![source("01-base", empty())], "an earlier manifest has that name too"),
        (vec![custom_pool("../up", json!({}))], "that is not a valid name for an object"),
        (
            vec![custom_pool("lonely", json!({"matchLabels": {ROLE: "none"}}))],
            "no MachineConfig matches",
        ),
    ] {
        let directory = manifests(json!({}));
        directory.write("/in/more.json", json!({"kind": "List", "items": objects}).to_string());
        bootstrap(&directory, &[]).exits(1).says(message);
        assert!(!directory.exists("/out"), "{message}");
    }
    let directory = manifests(json!({"proxy": {"noProxy": "a\nLD_PRELOAD=b"}}));
    bootstrap(&directory, &[])
        .exits(1)
        .says("NO_PROXY has a quote, a backslash or a control character");
}

#[test]
fn the_image_of_a_template_yields_to_the_releases_and_that_to_a_users() {
    let directory = manifests(json!({"baseOSContainerImage": "os.test/new"}));
    let mut template = source("00-worker", empty());
    template["metadata"]["annotations"] =
        json!({annotation_key("generated-by-controller-version"): "go"});
    let mut users = source("00-a", empty());
    (template["spec"]["osImageURL"], users["spec"]["osImageURL"]) =
        ("os.test/old".into(), "os.test/own".into());
    for (config, image, is_overridden) in
        [(template, "os.test/new", false), (users, "os.test/own", true)]
    {
        directory.write(
            &format!("/in/{}", config["metadata"]["name"].as_str().unwrap()),
            config.to_string(),
        );
        bootstrap(&directory, &[]).ok();
        let config = rendered(&directory, "worker");
        assert_eq!(config["spec"]["osImageURL"], image);
        assert_eq!(
            config["metadata"]["annotations"][annotation_key("os-image-url-overridden")] == "true",
            is_overridden
        );
    }
}

#[test]
fn a_render_has_the_lowest_version_that_holds_it() {
    let arguments = ignition(json!({"kernelArguments": {"shouldExist": ["quiet"]}}));
    let luks = storage(json!({"luks": [{"name": "data", "device": "/dev/sdb", "discard": true}]}));
    for (config, version) in [(noted("a"), "3.2.0"), (arguments, "3.3.0"), (luks, "3.4.0")] {
        let directory = manifests(json!({}));
        directory.write("/in/more.json", source("50-more", config).to_string());
        bootstrap(&directory, &[]).ok();
        assert_eq!(
            rendered(&directory, "worker")["spec"]["config"]["ignition"]["version"],
            version
        );
    }
}
