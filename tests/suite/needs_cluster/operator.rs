//! What the operator installs, and what it reports.

use std::process::Command;

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

on_each_platform!(
    it_repairs_its_operands_and_otherwise_writes_nothing,
    a_daemon_pod_needs_no_other_rights
);

const DAEMON_SET: &str = "daemonsets/machine-config-daemon";
const SERVER_SET: &str = "daemonsets/machine-config-server";
const DEPLOYMENT: &str = "deployments/machine-config-controller";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn image_of(lab: &Installation, name: &str) -> Option<Value> {
    Some(lab.cluster.api.find(&workload(name))?["spec"]["template"]["spec"]["containers"][0]["image"].clone())
}

/// Plays everything that the operator waits for.
fn settle(lab: &mut Installation) {
    lab.controller = lab.controller.take().or_else(|| Some(lab.start_controller(&[])));
    let servers = (lab.platform == Platform::OpenShift).then_some(SERVER_SET);
    [DAEMON_SET, DEPLOYMENT].into_iter().chain(servers).for_each(|name| lab.report_pods(name, 0));
    lab.operator.as_ref().unwrap().wait_for_output("the cluster has deployed");
}

fn it_repairs_its_operands_and_otherwise_writes_nothing(platform: Platform) {
    let mut lab = Installation::prepare(platform);
    let specs = |lab: &Installation| {
        Vec::from_iter(lab.cluster.api.list(DEFINITIONS).iter().map(|it| it["spec"].clone()))
    };
    let theirs = specs(&lab);
    lab.start_operator(&[]);
    settle(&mut lab);
    assert!(if platform == Platform::Plain {
        specs(&lab).len() == 6
    } else {
        specs(&lab) == theirs
    });
    assert_eq!(image_of(&lab, SERVER_SET).is_some(), platform == Platform::OpenShift);

    let api = &lab.cluster.clone().api;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/machine-config-daemon";
    let rules = api.get(role)["rules"].clone();
    api.patch(role, &json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}));
    wait_until("the role is put back", || (api.get(role)["rules"] == rules).then_some(()));
    api.delete(&workload(DAEMON_SET));
    lab.patch("machineconfigpools/worker", json!({"spec": {"maxUnavailable": 3, "machineConfigSelector": {"matchLabels": {"a": "b"}}}}));
    let selector = json!({"matchLabels": {ROLE: "worker"}});
    let pool = wait_until("the pool is put back", || {
        lab.find("machineconfigpools/worker")
            .filter(|it| it["spec"]["machineConfigSelector"] == selector)
    });
    assert_eq!(pool["spec"]["maxUnavailable"], 3);
    lab.report_pods(DAEMON_SET, 1);
    lab.operator.as_ref().unwrap().wait_for_output(
        "DaemonSet machine-config-daemon: 2 of 2 pods are updated, and 1 unavailable",
    );
    lab.report_pods(DAEMON_SET, 0);
    lab.wait_for_pool("worker", "Updated", "True");
    match platform {
        Platform::OpenShift => _ = lab.wait_for_operator("Progressing", "False"),
        _ => {
            lab.wait_for_event("Available", "the cluster has deployed");
            let describe =
                ["describe", "-n", MCO_NAMESPACE, "deployment", "machine-config-operator"];
            lab.cluster.kubectl(&describe).ok().says("the cluster has deployed");
        }
    }

    // Each is started again, and seen to make its passes by a change that it must answer.
    lab.stop_operator();
    let mut controller = lab.controller.take().unwrap();
    controller.signal(rustix::process::Signal::TERM);
    controller.wait();
    let writes = |lab: &Installation| {
        ["operator", "controller"].map(|it| lab.writes_by(&format!("machine-config-{it}")))
    };
    let before = writes(&lab).map(|writes| writes.len());
    lab.start_operator(&[]);
    lab.controller = Some(lab.start_controller(&[SHORT_LEASE]));
    lab.operator.as_ref().unwrap().wait_for_output("the cluster has deployed");
    lab.apply(&custom_pool("probe", json!({"matchLabels": {ROLE: "worker"}})));
    lab.wait_for_pool("probe", "Updated", "True");
    for (writes, before) in writes(&lab).iter().zip(before) {
        let is_answer = |it: &&String| {
            ["probe", "create events", "create machineconfigs", "clusteroperators"]
                .iter()
                .any(|word| it.contains(word))
        };
        assert_eq!(Vec::from_iter(writes[before..].iter().filter(|it| !is_answer(it))), [""; 0]);
    }

    // With all of that answered, changes that are no concern of theirs bring no write at all.
    let user = format!("system:serviceaccount:{MCO_NAMESPACE}:machine-config-controller");
    let renewals = || {
        lab.cluster.requests_by(&user).iter().filter(|it| it.starts_with("patch leases")).count()
    };
    let a_while = || {
        let seen = renewals();
        wait_until("the Lease is renewed twice", || (renewals() >= seen + 2).then_some(()));
    };
    a_while();
    let settled = writes(&lab);
    let sidecar = json!([{"op": "add", "path": "/spec/template/spec/containers/-", "value": {"name": "theirs", "image": "i"}}]);
    api.patch(&workload(&format!("{DAEMON_SET}/status")), &json!({"status": {"numberReady": 1}}));
    lab.patch(
        "machineconfigs/02-worker-cluster-inputs",
        json!({"metadata": {"annotations": {"a": "b"}}}),
    );
    a_while();
    assert_eq!(writes(&lab), settled);
    api.patch(&workload(DAEMON_SET), &sidecar);
    lab.report_pods(DAEMON_SET, 0);
    a_while();
    assert!(!writes(&lab)[0][settled[0].len()..].iter().any(|it| it.contains("daemonsets")));

    // A new release reaches the controller only once the daemons have it.
    lab.start_operator(&["--image=next"]);
    lab.operator.as_ref().unwrap().wait_for_output("waiting for DaemonSet machine-config-daemon");
    assert!(
        image_of(&lab, DAEMON_SET).unwrap() == "next"
            && image_of(&lab, DEPLOYMENT).unwrap() != "next"
    );
    lab.report_pods(DAEMON_SET, 0);
    wait_until("the controller is next", || image_of(&lab, DEPLOYMENT).filter(|it| it == "next"));

    let usual = ["start", "--drain=controller", "--secure-listen-address=:9001"];
    let certificate = [
        "--tls-cert-file=/etc/tls/private/tls.crt",
        "--tls-private-key-file=/etc/tls/private/tls.key",
    ];
    let usual =
        [&usual[..], if platform == Platform::OpenShift { &certificate[..] } else { &[] }].concat();
    for (options, added) in
        [(&["--daemon-option=--on-drift=repair"][..], &["--on-drift=repair"][..]), (&[], &[])]
    {
        let arguments = json!([&usual[..], added].concat());
        lab.start_operator(options);
        wait_until(&format!("the daemon has {arguments}"), || {
            let pod = &api.get(&workload(DAEMON_SET))["spec"]["template"]["spec"];
            (pod["containers"][0]["args"] == arguments).then_some(())
        });
    }

    lab.start_operator(&["--daemon=host"]);
    wait_until("the DaemonSet is gone", || image_of(&lab, DAEMON_SET).is_none().then_some(()));
    wait_until("the nodes have their role", || api.find(&format!("{role}-node")));
}

fn a_daemon_pod_needs_no_other_rights(platform: Platform) {
    let mut lab = Installation::prepare(platform);
    lab.start_operator(&[]);
    settle(&mut lab);
    let (node, host) = (Node::register(lab.cluster.clone()), Scratch::coreos());
    lab.enrol(&node, "worker");
    // A cluster's only node is not drained.
    let [_master] = lab.add_nodes("master");
    node.pretend_pod("web", json!({}));
    let start = |boot| {
        host.write("/proc/sys/kernel/random/boot_id", boot);
        let mut command = lab.command(DAEMON, "daemonsets");
        command.env("NODE_NAME", &node.name).arg("--root-mount").arg(&host.root);
        lab.launch(
            command
                .arg("--kubelet-healthz-enabled=false")
                .arg(format!("--metrics-url={}", loopback_address(18797))),
        )
    };
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    let (target, daemon) = (lab.target("worker"), start("first"));
    daemon.wait_for_output(&format!("a reboot into {target} is due"));
    assert!(
        node.pods().is_empty() && !daemon.output().contains("forbidden"),
        "{}",
        daemon.output()
    );
    drop(daemon);
    let _daemon = start("second");
    lab.wait_for_pool("worker", "Updated", &target);
    node.wait_for_event("UpdatePlanned", &target);
}

#[test]
#[ignore = "needs a cluster"]
fn on_plain_kubernetes_the_server_gets_its_own_certificate_and_token() {
    let mut lab = Installation::running(Platform::Plain);
    let ([master], address) = (lab.add_nodes("master"), loopback_address(22623));
    let status = json!({"addresses": [{"type": "InternalIP", "address": address.ip()}]});
    lab.cluster.api.patch(&format!("{NODES}/{}/status", master.name), &json!({"status": status}));
    lab.publish_map(
        "kube-public",
        "cluster-info",
        json!({"kubeconfig": "clusters: [{cluster: {server: 'https://api.test:6443'}}]"}),
    );
    lab.start_operator(&["--daemon=host", "--enable-server"]);
    let mut command = lab.command(SERVER, "daemonsets");
    let secrets = |lab: &Installation| {
        ["tls", "auth-token"].map(|name| {
            lab.cluster.api.get(&format!(
                "/api/v1/namespaces/{MCO_NAMESPACE}/secrets/machine-config-server-{name}"
            ))
        })
    };
    let made = secrets(&lab);
    for (key, value) in made.iter().flat_map(|secret| secret["data"].as_object().unwrap()) {
        lab.files
            .write(&format!("/{key}"), BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap());
    }
    lab.files.write("/bootstrap/token", "bootstrap").write("/bootstrap/ca.crt", "authority");
    command.args([
        "--cert=tls.crt",
        "--key=tls.key",
        "--auth-token-file=accepted-tokens",
        "--bootstrap-token-dir=bootstrap",
    ]);
    let server = lab.launch(command.arg(format!("--bind-address={}", address.ip())));
    server.wait_for_output("listening at https");
    assert!(!server.output().contains("http://"));

    let ask = |token: String| {
        Api::new(format!("https://{address}"), &lab.files.read("/ca.crt"), token)
            .send("GET", "/config/worker", None)
            .unwrap()
    };
    assert_eq!(ask("wrong".into()).status(), 401);
    assert!(
        ask(lab.files.read("/token")).body_mut().read_to_string().unwrap().contains("api.test")
    );
    let mut verify = Command::new("openssl");
    run(verify.current_dir(&lab.files.root).args(["verify", "-CAfile", "ca.crt", "tls.crt"])).ok();

    lab.start_operator(&["--daemon=host", "--enable-server"]);
    lab.operator.as_ref().unwrap().wait_for_output("waiting for");
    assert_eq!(secrets(&lab), made);

    // A master that joins is added, under the authority that machines already trust.
    let [second] = lab.add_nodes("master");
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]});
    lab.cluster.api.patch(&format!("{NODES}/{}/status", second.name), &json!({"status": status}));
    let reissued = wait_until("it is reissued", || Some(secrets(&lab)).filter(|it| *it != made));
    let certificate = BASE64_STANDARD.decode(reissued[0]["data"]["tls.crt"].as_str().unwrap());
    lab.files.write("/new.crt", certificate.unwrap());
    for ip in ["192.0.2.7".into(), address.ip().to_string()] {
        let words = ["verify", "-CAfile", "ca.crt", "-verify_ip", &ip, "new.crt"];
        run(Command::new("openssl").current_dir(&lab.files.root).args(words)).ok();
    }

    lab.start_operator(&["--daemon=host"]);
    wait_until("the server is gone", || image_of(&lab, SERVER_SET).is_none().then_some(()));
    assert_eq!(secrets(&lab), reissued);
    for binding in ["system-bootstrap-node-bootstrapper", "machine-config-server"] {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}");
        wait_until("its rights are gone", || lab.cluster.api.find(&path).is_none().then_some(()));
    }
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_plain_kubernetes_may_have_the_real_definitions() {
    let lab = Installation::running(Platform::PlainWithRealApis);
    let config = lab.find(&format!("machineconfigs/{}", lab.target("worker"))).unwrap();
    assert_eq!(config["spec"]["config"], json!({"ignition": {"version": "3.2.0"}}));

    // The schema made the operator send a blank CA, which must not replace a node's own.
    let mut node = ScratchNode::provision(lab.cluster.clone(), &empty());
    node.files.write("/etc/kubernetes/kubelet-ca.crt", "its own");
    node.start(&[]);
    node.wait_until("it is adopted", |seen| seen.is_done_at(&lab.target("worker")));
    assert_eq!(node.files.read("/etc/kubernetes/kubelet-ca.crt"), "its own");
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_inputs_reach_the_nodes_and_are_cleared_again() {
    let lab = Installation::running(Platform::OpenShift);
    let (api, authority) = (&lab.cluster.api, lab.cluster.authority.certificate());
    let settings = lab.find(CONTROLLER_CONFIG).unwrap();
    let facts = ["clusterDNSIP", "ipFamilies", "platform"]
        .map(|key| settings["spec"][key].as_str().unwrap());
    assert_eq!(facts, ["172.30.0.10", "DualStack", "none"]);
    assert_eq!(
        lab.find("machineconfigpools/master").unwrap()["status"]["certExpirys"][0]["subject"],
        "CN=lab"
    );
    let first = lab.target("worker");
    let config = lab.find(&format!("machineconfigs/{first}")).unwrap();
    assert_eq!(
        file_in(&config, "/var/lib/kubelet/config.json").unwrap(),
        "{\"auths\":{\"a.test\":{}}}\n"
    );
    assert_eq!(file_in(&config, "/etc/kubernetes/ca.crt").unwrap(), authority);

    let set = |path: &str, patch| _ = api.patch(&format!("{CONFIG_API}/{path}"), &patch);
    lab.publish_map("openshift-config", "etcd-serving-ca", json!({"ca-bundle.crt": authority}));
    lab.publish_map(
        "openshift-config",
        "ours",
        json!({"ca-bundle.crt": authority, "ini": "[Global]"}),
    );
    set("proxies/cluster", json!({"spec": {"trustedCA": {"name": "ours"}}}));
    set("proxies/cluster/status", json!({"status": {"httpProxy": "http://proxy.test"}}));
    set(
        "infrastructures/cluster",
        json!({"spec": {"cloudConfig": {"name": "ours", "key": "ini"}}}),
    );
    let target = || lab.find(&format!("machineconfigs/{}", lab.target("worker")));
    let config = wait_until("they are rendered", || {
        target().filter(|it| file_in(it, "/etc/kubernetes/cloud.conf").is_some())
    });
    assert_eq!(file_in(&config, "/etc/mco/proxy.env").unwrap(), "HTTP_PROXY=http://proxy.test\n");
    assert_eq!(
        file_in(&config, "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt")
            .unwrap(),
        authority
    );

    api.delete("/api/v1/namespaces/openshift-config/configmaps/ours");
    let status = lab.wait_for_operator("Degraded", "there is no ConfigMap openshift-config/ours");
    assert!(condition(&status, "Available").starts_with("True"));
    set("proxies/cluster", json!({"spec": {"trustedCA": null}}));
    set("proxies/cluster/status", json!({"status": {"httpProxy": null}}));
    set("infrastructures/cluster", json!({"spec": {"cloudConfig": null}}));
    wait_until("they are cleared", || (lab.target("worker") == first).then_some(()));

    lab.publish_map(
        "openshift-config-managed",
        "kube-apiserver-server-ca",
        json!({"ca-bundle.crt": authority}),
    );
    let is_rotating =
        |it: &Value| it["metadata"]["annotations"][annotation_key("service-ca-rotate")] == "true";
    wait_until("the daemons are told", || lab.find(CONTROLLER_CONFIG).filter(is_rotating));
    let copy = api.get(&format!("/api/v1/namespaces/{MCO_NAMESPACE}/configmaps/kubeconfig-data"));
    assert_eq!(copy["binaryData"]["ca-bundle.crt"], BASE64_STANDARD.encode(&authority));

    // A pull secret that is gone is not taken off the nodes.
    api.delete("/api/v1/namespaces/openshift-config/secrets/pull-secret");
    lab.wait_for(
        CONTROLLER_CONFIG,
        "TemplateControllerFailing",
        "True: the pull secret openshift-config/pull-secret: it does not exist",
    );
    assert_eq!(lab.target("worker"), first);
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_the_version_is_reported_once_the_masters_have_it() {
    let mut lab = Installation::prepare(Platform::OpenShift);
    let start = |lab: &mut Installation, version: &str| {
        lab.stop_operator();
        lab.files.write("/images.json", json!({"releaseVersion": version}).to_string());
        let mut command = lab.command(OPERATOR, "deployments");
        lab.operator = Some(
            lab.launch(command.env("RELEASE_VERSION", version).arg("--images-json=images.json")),
        );
    };
    let release = |lab: &Installation, version: &str| {
        let data = json!({"releaseVersion": version, "baseOSContainerImage": format!("os.test/{version}")});
        lab.publish_map(MCO_NAMESPACE, "machine-config-osimageurl", data);
    };
    release(&lab, "1");
    start(&mut lab, "1");
    lab.wait_for_operator("Progressing", "True: Cluster is bootstrapping 1");
    settle(&mut lab);
    let [master] = lab.add_nodes("master");
    let summary = format!("all 1 nodes are at latest configuration {}", lab.target("master"));
    wait_until("the pool is listed", || {
        (lab.wait_for_operator("Progressing", "False: Cluster version is 1")["status"]["extension"]
            ["master"]
            == summary)
            .then_some(())
    });

    lab.report_pods(DEPLOYMENT, 1);
    let status = lab
        .wait_for_operator("Progressing", "True: Waiting for Deployment machine-config-controller");
    assert_eq!(
        [condition(&status, "Available"), condition(&status, "Degraded")],
        ["True: Cluster has deployed 1", "False: "]
    );
    lab.report_pods(DEPLOYMENT, 0);

    start(&mut lab, "2");
    lab.wait_for_operator(
        "Degraded",
        "True: Unable to apply 2: the ConfigMap machine-config-osimageurl is for release 1",
    );
    let before = lab.target("master");
    release(&lab, "2");
    // While the daemons roll, a certificate is passed on and the OS image is not.
    lab.publish_map(
        "openshift-config-managed",
        "kube-apiserver-server-ca",
        json!({"ca-bundle.crt": "new!"}),
    );
    let is_rotating =
        |it: &Value| it["metadata"]["annotations"][annotation_key("service-ca-rotate")] == "true";
    let settings =
        wait_until("the daemons are told", || lab.find(CONTROLLER_CONFIG).filter(is_rotating));
    assert_eq!(settings["spec"]["baseOSContainerImage"], "os.test/1");
    wait_until("the masters have a new target", || {
        [DAEMON_SET, DEPLOYMENT, SERVER_SET].iter().for_each(|name| lab.report_pods(name, 0));
        (lab.target("master") != before).then_some(())
    });
    let config = lab.find(&format!("machineconfigs/{}", lab.target("master"))).unwrap();
    assert_eq!(config["spec"]["osImageURL"], "os.test/2");
    master.wait_for_turn(&config);
    assert_eq!(
        lab.wait_for_operator("Progressing", "True: Working towards 2")["status"]["versions"][0]["version"],
        "1"
    );
    master.finish();
    lab.report_pods(SERVER_SET, 0);
    assert_eq!(
        lab.wait_for_operator("Progressing", "False: Cluster version is 2")["status"]["versions"]
            [0]["version"],
        "2"
    );
    lab.wait_for_event("OperatorVersionChanged", "changed from 1 to 2");

    lab.apply_config("90-bad", "worker", &files([json!({"path": "relative"})]));
    assert_eq!(
        condition(
            &lab.wait_for_operator("Upgradeable", "False: Pool worker is degraded"),
            "Degraded"
        ),
        "False: "
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_go_operators_workloads_are_taken_over_whole_and_in_order() {
    let mut lab = Installation::prepare(Platform::Plain);
    let api = &lab.cluster.clone().api;
    let by_go = |path: &str, object| {
        _ = api.create(&format!("{path}?fieldManager=machine-config-operator"), &object)
    };
    for path in [DAEMON_SET, DEPLOYMENT] {
        let (plural, name) = path.split_once('/').unwrap();
        let (labels, proxy) =
            (json!({"k8s-app": name}), json!([{"name": "HTTP_PROXY", "value": "old"}]));
        let containers = json!([{"name": name, "image": "go", "env": proxy}, {"name": "kube-rbac-proxy", "image": "go"}]);
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}}});
        by_go(&workload(plural), json!({"metadata": {"name": name}, "spec": spec}));
    }
    let (roles, rules) = (
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]),
    );
    by_go(roles, json!({"metadata": {"name": "machine-config-controller"}, "rules": rules}));
    let has_go_rules = || api.get(&format!("{roles}/machine-config-controller"))["rules"] == rules;

    lab.start_operator(&[]);
    wait_until("the pass is through", || lab.find(CONTROLLER_CONFIG));
    assert!(image_of(&lab, DEPLOYMENT).unwrap() == "go" && has_go_rules());
    lab.report_pods(DAEMON_SET, 0);
    wait_until("the controller is next", || image_of(&lab, DEPLOYMENT).filter(|it| it != "go"));
    assert!(!has_go_rules());
    for name in [DAEMON_SET, DEPLOYMENT] {
        let pod = api.get(&workload(name))["spec"]["template"].to_string();
        assert!(!pod.contains("kube-rbac-proxy") && !pod.contains("HTTP_PROXY"), "{pod}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_operator_stands_by_until_the_first_has_gone() {
    let mut lab = Installation::prepare(Platform::Plain);
    lab.start_operator(&[]);
    wait_until("the first has installed", || image_of(&lab, DAEMON_SET));
    let second = lab.launch(lab.command(OPERATOR, "deployments").arg("--image=second"));
    second.wait_for_output("standing by, as");
    assert_ne!(image_of(&lab, DAEMON_SET).unwrap(), "second");
    lab.stop_operator();
    wait_until("the second acts", || image_of(&lab, DAEMON_SET).filter(|it| it == "second"));
}
