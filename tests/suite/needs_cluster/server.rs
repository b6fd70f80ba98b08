//! The config server beside a real API server, with no more rights than we ship.

use std::sync::Arc;

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const URL: &str = "https://api.test:6443";
const USER: &str = "system:serviceaccount:openshift-machine-config-operator:machine-config-server";

/// With the configs `a`, `b` and `c`, and the pool `worker` at `a`. The server has yet to run.
fn prepared(cluster: Arc<Cluster>) -> (Arc<Cluster>, Server) {
    for name in ["a", "b", "c"] {
        cluster.put("MachineConfig", name, json!({"config": noted(name)}), Value::Null);
    }
    cluster.put_pool("worker", ["a", "a"], 0);
    cluster.put_controller_config(json!({}));
    let server = Server::in_cluster(&cluster, URL);
    (cluster, server)
}

fn has_note(text: &str) -> impl Fn(&Answer) -> bool {
    move |answer| answer.file(NOTE) == text
}

#[track_caller]
fn wait_for_readiness(server: &Server, status: u16, reason: &str) {
    wait_until(&format!("/readyz says {reason:?}"), || {
        let answer = server.get("/readyz");
        (answer.status == status && answer.body.contains(reason)).then_some(())
    });
}

#[test]
#[ignore = "needs a cluster"]
fn each_input_is_watched_and_no_request_reaches_the_api_server() {
    let (cluster, mut server) = prepared(Cluster::start_as_shipped());
    server.start(&[]);
    let first = server.config("worker", "3.2.0");
    let authority = BASE64_STANDARD.encode(cluster.authority.certificate());
    let expected = json!({
        "clusters": [{"name": "local", "cluster": {"server": URL, "certificate-authority-data": authority}}],
        "contexts": [{"name": "kubelet", "context": {"cluster": "local", "user": "kubelet"}}],
        "current-context": "kubelet",
        "users": [{"name": "kubelet", "user": {"token": "first-token"}}],
    });
    assert_eq!((first.file(NOTE), first.object(SERVED_KUBECONFIG)), ("a".into(), expected));
    assert_eq!(
        first.object(ENCAPSULATED_CONFIG)["spec"]["config"],
        json!({"ignition": {"version": "3.2.0"}})
    );
    assert!(!first.file(SERVED_CONFIG).contains("managedFields"));

    cluster.put_pool("worker", ["a", "b"], 0);
    cluster.put_pool("new", ["", "b"], 0);
    cluster.put_pool("last", ["a", "a"], 0);
    server.wait_for("last", has_note("a"));
    assert_eq!(server.config("worker", "3.2.0").body, first.body);
    assert_eq!(
        ["new", "unknown", "%2E%2E"].map(|pool| server.config(pool, "3.2.0").status),
        [503; 3]
    );
    assert_eq!(server.get("/readyz").status, 200);
    cluster.put_pool("worker", ["a", "b"], 1);
    server.wait_for("worker", has_note("b"));
    cluster.put("MachineConfig", "b", json!({"config": noted("edited")}), Value::Null);
    server.wait_for("worker", has_note("edited"));
    cluster.put_controller_config(
        json!({"kubeAPIServerServingCAData": BASE64_STANDARD.encode("kubelet")}),
    );
    server.wait_for("worker", |answer| answer.file("/etc/kubernetes/kubelet-ca.crt") == "kubelet");

    let trusts = |text: &'static str| {
        move |answer: &Answer| {
            answer.file(SERVED_KUBECONFIG).contains(&format!(" {}\n", BASE64_STANDARD.encode(text)))
        }
    };
    server.files.write("/token", "1: \"odd\"\n").write("/ca.crt", "file");
    let answer = server.config("worker", "3.5.0");
    assert!(trusts("file")(&answer));
    assert_eq!(answer.object(SERVED_KUBECONFIG)["users"][0]["user"]["token"], "1: \"odd\"\n");
    assert!(server.log().contains("has white space around it") && !server.log().contains("odd"));
    let maps = format!("/api/v1/namespaces/{MCO_NAMESPACE}/configmaps");
    let bundle = json!({"ca-bundle.crt": BASE64_STANDARD.encode("map")});
    cluster
        .api
        .create(&maps, &json!({"metadata": {"name": "kubeconfig-data"}, "binaryData": bundle}));
    server.wait_for("worker", trusts("map"));
    cluster.api.delete(&format!("{maps}/kubeconfig-data"));
    server.wait_for("worker", trusts("file"));

    let ours = |cluster: &Cluster| {
        let is_optional =
            |request: &String| request.contains("machineos") || request.contains("routes");
        Vec::from_iter(
            cluster.requests_by(USER).into_iter().filter(|request| !is_optional(request)),
        )
    };
    server.get("/readyz");
    let before = (ours(&cluster), server.metric("mcs_builds_total"));
    (0..20).for_each(|_| assert_eq!(server.config("worker", "3.5.0").status, 200));
    assert_eq!((ours(&cluster), server.metric("mcs_builds_total")), before);
    let mut configs =
        Vec::from_iter(before.0.iter().filter(|request| request.contains(" machineconfigs")));
    configs.sort();
    assert_eq!(
        configs,
        [
            "list machineconfigs a",
            "list machineconfigs b",
            "watch machineconfigs a",
            "watch machineconfigs b"
        ]
    );

    // A config that no pool points at is let go, so it has to be fetched again.
    cluster.put_pool("last", ["b", "b"], 0);
    cluster.put_pool("worker", ["c", "c"], 0);
    server.wait_for("worker", has_note("c"));
    cluster.put_pool("worker", ["a", "a"], 0);
    server.wait_for("worker", has_note("a"));
    let lists = ours(&cluster).into_iter().filter(|request| request == "list machineconfigs a");
    assert_eq!(lists.count(), 2);

    server.files.remove("/token");
    assert_eq!((server.config("worker", "3.5.0").status, server.get("/readyz").status), (500, 503));
    cluster.api.delete(&format!("{MCO_API}/machineconfigpools/worker"));
    server.wait_for("worker", |answer| answer.status == 503);
}

#[test]
#[ignore = "needs a cluster"]
fn the_last_good_reply_outlasts_its_config_and_the_api_server_and_readiness_says_so() {
    let (cluster, mut server) = prepared(Cluster::start());
    server.start(&[]);
    let good = server.config("worker", "3.2.0").body;
    cluster.api.delete(&format!("{MCO_API}/machineconfigs/a"));
    wait_for_readiness(&server, 503, "worker: there is no a");
    assert_eq!(
        (server.config("worker", "3.2.0").body, server.config("worker", "3.1.0").file(NOTE)),
        (good, "a".into())
    );
    cluster.put_pool("worker", ["a", "b"], 0);
    cluster.put_pool("stuck", ["a", "a"], 0);
    server.wait_for("stuck", |answer| answer.status == 503);
    assert!(has_note("a")(&server.config("worker", "3.2.0")));
    // With no copy of its own, it still has the pool's other config.
    cluster.kubectl(&["delete", "-n", MCO_NAMESPACE, "role", "machine-config-server"]).ok();
    wait_until("the ConfigMap is forbidden", || {
        server.start(&[]);
        server.wait_for("worker", has_note("b"));
        server.log().contains("is forbidden").then_some(())
    });
    wait_for_readiness(&server, 503, "stuck: there is no a");
    cluster.api.delete(&format!("{MCO_API}/machineconfigpools/stuck"));
    cluster.put_pool("worker", ["b", "b"], 0);
    wait_for_readiness(&server, 200, "");

    cluster.kill_api_server();
    wait_for_readiness(&server, 503, "cannot be watched");
    wait_until("even what was forbidden is out of reach", || {
        let is_lost = |line: &str| line.contains("configmaps") && !line.contains("is forbidden");
        server.log().lines().any(is_lost).then_some(())
    });
    server.files.write("/token", "next-token");
    let answer = server.config("worker", "3.3.0");
    assert!(has_note("b")(&answer) && answer.file(SERVED_KUBECONFIG).contains("next-token"));
    assert_eq!(server.get("/healthz").status, 200);
    cluster.start_api_server();
    cluster.put_pool("worker", ["c", "c"], 0);
    server.wait_for("worker", has_note("c"));
    wait_for_readiness(&server, 200, "");

    cluster.api.delete(&format!("{MCO_API}/controllerconfigs/machine-config-controller"));
    server.wait_for("worker", |answer| answer.status == 500);
    wait_for_readiness(&server, 503, "no ControllerConfig");

    cluster.kill_api_server();
    server.start(&[]);
    assert_eq!(
        [
            server.config("worker", "3.2.0").status,
            server.get("/readyz").status,
            server.get("/healthz").status
        ],
        [503, 503, 200]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn an_image_that_the_cluster_has_built_is_served_once_a_new_machine_can_use_it() {
    let (cluster, mut server) = prepared(Cluster::start());
    for kind in ["MachineOSConfig", "MachineOSBuild"] {
        cluster.install_api("machineconfiguration.openshift.io", kind, "Cluster");
    }
    cluster.install_api("route.openshift.io", "Route", "Namespaced");
    cluster
        .api
        .create("/api/v1/namespaces", &json!({"metadata": {"name": "openshift-image-registry"}}));
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "a"}, "spec": {"host": "own.test"}});
    cluster
        .api
        .create("/apis/route.openshift.io/v1/namespaces/openshift-image-registry/routes", &route);
    let set = |image: &str, config: &str, outcome: &str, updated| {
        let status = json!({"currentImagePullSpec": image});
        cluster.put(
            "MachineOSConfig",
            "layers",
            json!({"machineConfigPool": {"name": "worker"}}),
            status,
        );
        let spec =
            json!({"machineOSConfig": {"name": "layers"}, "machineConfig": {"name": config}});
        cluster.put(
            "MachineOSBuild",
            "build",
            spec,
            json!({"conditions": [{"type": "Succeeded", "status": outcome}]}),
        );
        cluster.put_pool("worker", ["a", "a"], updated);
    };
    for (image, config, outcome, updated) in [
        ("registry.test/os:1", "b", "True", 1),
        ("registry.test/os:1", "a", "False", 1),
        ("registry.test/os:1", "a", "True", 0),
        ("own.test/os:1", "a", "True", 1),
        ("image-registry.openshift-image-registry.svc:5000/os:1", "a", "True", 1),
    ] {
        set(image, config, outcome, updated);
        // A server that has just started has seen all of that.
        server.start(&[]);
        assert!(
            !server.config("worker", "3.2.0").json().to_string().contains("os%3A1"),
            "{image} {config} {outcome}"
        );
    }
    set("registry.test/os:1", "a", "True", 1);
    let answer = server.wait_for("worker", |answer| answer.body.contains("os%3A1"));
    assert_eq!(
        answer.object(INITIAL_ANNOTATIONS)[annotation_key("currentImage")],
        "registry.test/os:1"
    );
    assert_eq!(answer.object(ENCAPSULATED_CONFIG)["spec"]["osImageURL"], "registry.test/os:1");

    let rule = r#"[{"op": "remove", "path": "/rules/1"}]"#;
    let role = "clusterrole/machine-config-server";
    cluster.kubectl(&["patch", role, "--type=json", "-p", rule]).ok();
    wait_until("it cannot tell whose registry that is, and says so", || {
        server.start(&[]);
        server.config("worker", "3.2.0");
        server.get("/readyz").body.contains("routes").then_some(())
    });
    assert!(!server.config("worker", "3.2.0").body.contains("os%3A1"));
}
