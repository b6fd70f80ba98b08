//! The files that it adds, and when a reply is built.

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";
const CLOUD_CA: &str = "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
const CONTROLLER_CONFIG: &str = "/controller-config/machine-config-controller.yaml";

#[test]
fn the_appended_files_come_in_order_with_their_modes_and_contents() {
    let stale = json!({"path": KUBELET_CA, "mode": 0o640, "contents": {"source": data_url(gzip("old")), "compression": "gzip"}});
    let spec =
        json!({"config": files([stale]), "osImageURL": "registry.test/os:1", "unknown": true});
    let mut server = Server::bootstrap(spec.clone());
    let [kubelet, cloud] = ["kubelet", "a-_.!~*'() +/\n"].map(|text| BASE64_STANDARD.encode(text));
    server.save(
        CONTROLLER_CONFIG,
        &json!({"spec": {"kubeAPIServerServingCAData": kubelet, "cloudProviderCAData": cloud}}),
    );
    server.files.write("/certs/a", "registry");
    server.start(&["--bootstrap-certs", "registry.test:5000=certs/a"]);

    let answer = server.config("master", "3.2.0");
    let config = answer.json();
    let listed = config["storage"]["files"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(
            listed.map(|file| (file["path"].as_str().unwrap(), file["mode"].as_u64().unwrap()))
        ),
        [
            (KUBELET_CA, 0o640),
            (CLOUD_CA, 0o644),
            (INITIAL_ANNOTATIONS, 0o644),
            (SERVED_KUBECONFIG, 0o600),
            (SERVED_CONFIG, 0o600),
            ("/etc/docker/certs.d/registry.test:5000/ca.crt", 0o644),
            (ENCAPSULATED_CONFIG, 0o600),
        ]
    );
    assert_eq!(answer.entry(KUBELET_CA).unwrap()["contents"], json!({"source": "data:,kubelet"}));
    let source = json!({"source": "data:,a-_.!~*'()%20%2B%2F%0A"});
    assert_eq!(
        answer.entry(CLOUD_CA),
        Some(json!({"path": CLOUD_CA, "mode": 0o644, "overwrite": true, "contents": source}))
    );
    assert_eq!(
        answer.file(INITIAL_ANNOTATIONS).replace("machineconfiguration.openshift.io/", ""),
        r#"{"currentConfig":"first","desiredConfig":"first","firstPivotConfig":"first","state":"Done"}"#
    );
    assert_eq!(answer.file(SERVED_KUBECONFIG), BOOTSTRAP_KUBECONFIG);
    assert_eq!(answer.object(SERVED_CONFIG), machine_config("first", spec.clone()));
    assert!(answer.file(SERVED_CONFIG).starts_with("{\n    \"apiVersion\""));
    let emptied = with(spec, json!({"config": {"ignition": {"version": "3.5.0"}}}));
    assert_eq!(answer.file(ENCAPSULATED_CONFIG), machine_config("first", emptied).to_string());
}

#[test]
fn yaml_is_read_as_kubernetes_reads_it() {
    let server = Server::of(&empty());
    let text = "\u{feff}kind: MachineConfig\r\nmetadata:\r\n  annotations: {machineconfiguration.openshift.io/pre-built-image: built, quoted: 'yes'}\r\n\
        spec:\r\n  fips: yes\r\n  config:\r\n    ignition: {version: 3.2.0}\r\n    storage: {files: [{path: /a, mode: 0644}]}\r\n";
    server.files.write("/machine-configs/first.yaml", text);
    let answer = server.config("master", "3.5.0");
    let object = answer.object(SERVED_CONFIG);
    assert_eq!(
        ["/spec/fips", "/spec/config/storage/files/0/mode", "/metadata/annotations/quoted"]
            .map(|at| object.pointer(at).unwrap()),
        [&json!(true), &json!(420), &json!("yes")]
    );
    assert_eq!(answer.object(INITIAL_ANNOTATIONS)[annotation_key("desiredImage")], "built");
}

#[test]
fn a_config_that_has_one_of_the_servers_files_is_refused() {
    let link = |path: &str| json!({"links": [{"path": path, "target": "/a"}]});
    for storage in [
        json!({"files": [file(SERVED_KUBECONFIG, "")]}),
        json!({"directories": [{"path": SERVED_KUBECONFIG}]}),
        json!({"files": [file(&format!("{SERVED_KUBECONFIG}/a"), "")]}),
        link(SERVED_KUBECONFIG),
        link("/etc/kubernetes"),
    ] {
        let answer = Server::of(&ignition(json!({"storage": storage}))).config("master", "3.5.0");
        assert_eq!(answer.status, 500, "{storage}");
        assert!(answer.body.contains(SERVED_KUBECONFIG), "{}", answer.body);
    }
    let parent = ignition(json!({"storage": {"directories": [{"path": "/etc/kubernetes"}]}}));
    assert_eq!(Server::of(&parent).config("master", "3.5.0").status, 200);
}

#[test]
fn kernel_arguments_move_for_old_clients_and_no_request_changes_a_later_one() {
    let config = ignition(json!({"kernelArguments": {"shouldExist": ["b=1 c", "d"]}}));
    let mut server = Server::bootstrap(json!({"config": config, "kernelArguments": ["a"]}));
    server.start(&[]);
    for version in ["3.2.0", "3.3.0", "2.2.0", "3.2.0", "3.5.0"] {
        let (answer, is_old) = (server.config("master", version), version < "3.3");
        let expected = if is_old { json!(["a", "b=1 c", "d"]) } else { json!(["a"]) };
        for path in [SERVED_CONFIG, ENCAPSULATED_CONFIG] {
            assert_eq!(answer.object(path)["spec"]["kernelArguments"], expected, "{version}");
        }
        assert_eq!(answer.json()["kernelArguments"].is_null(), is_old, "{version}");
    }
}

#[test]
fn a_reply_is_built_once_and_again_for_each_input_that_changes() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    server.files.write("/registry.crt", "first");
    server.start(&["--bootstrap-certs=registry.test=registry.crt"]);
    let etag = || server.config("master", "3.5.0").header("ETag").unwrap().to_owned();
    let mut etags = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(etag)).map(|thread| thread.join().unwrap())
    })
    .to_vec();
    etags.dedup();
    server.files.write("/kubeconfig", BOOTSTRAP_KUBECONFIG);
    assert_eq!((vec![etag()], server.metric("mcs_builds_total")), (etags.clone(), 1));
    assert_ne!(server.config("master", "3.4.0").header("ETag"), Some(etags[0].as_str()));

    let if_changed = |tags: &str| {
        server.ask("GET", "/config/master", &[&accept("3.5.0"), &format!("If-None-Match: {tags}")])
    };
    let unchanged = if_changed(&format!("\"other\", W/{}", etags[0]));
    assert_eq!(
        (unchanged.status, unchanged.body.as_str(), unchanged.header("ETag")),
        (304, "", Some(etags[0].as_str()))
    );

    server.save(
        "/machine-configs/other.yaml",
        &machine_config("other", json!({"config": noted("a")})),
    );
    // Each keeps its size, and most are written within one tick of the clock.
    for (path, from, to) in [
        ("/kubeconfig", "api.test", "abi.test"),
        ("/registry.crt", "first", "later"),
        ("/registry.crt", "later", "again"),
        ("/machine-configs/first.yaml", "lab/note", "lab/nota"),
        ("/machine-pools/master.yaml", "first", "other"),
        (CONTROLLER_CONFIG, "{}", "{cloudProviderCAData: YQ==}"),
    ] {
        server.files.write(path, server.files.read(path).replace(from, to));
        assert_eq!(if_changed(&etags.join(", ")).status, 200, "{path}");
        etags.push(etag());
    }
}
