//! The static pod installer against a real API server. The tests play the operator.

use std::fs::File;
use std::sync::Arc;

use crate::lab::*;
use crate::support::static_pod::*;
use crate::support::*;

fn with_two_revisions(cluster: Arc<Cluster>) -> (Node, Scratch) {
    let node = Node::register(cluster);
    node.publish_objects([revision(1), revision(2)].concat());
    node.publish_objects([certificate("old")]);
    (node, Scratch::bare())
}

fn last_event(node: &Node) -> String {
    let event = node.installer_events().pop().unwrap();
    let subject = &event["involvedObject"];
    let words =
        [&event["type"], &event["reason"], &subject["kind"], &subject["name"], &event["message"]];
    words.map(|word| word.as_str().unwrap()).join(" ").replace(&node.name, "N")
}

#[test]
#[ignore = "needs a cluster"]
fn it_copies_binary_data_and_reports_on_its_own_pod() {
    let (node, host) = with_two_revisions(Cluster::shared());
    let bytes = json!({"binaryData": {"blob": "/wBSRVZJU0lPTg=="}});
    node.publish_objects([with(configmap("binary-1", json!({"text": "REVISION"})), bytes)]);
    let pod = node.installer_pod("1", json!({}));
    let mut install = node.installer(&host, 1);
    run(install.env("POD_NAME", &pod).args(["--configmaps=binary", "-v=9"])).ok().omits(SECRET);

    let read = |path| std::fs::read(host.path(&format!("{RESOURCES}/web-pod-1/{path}"))).unwrap();
    assert_eq!(read("configmaps/binary/blob"), b"\xff\0REVISION");
    assert_eq!(read("configmaps/binary/text"), b"1");
    assert_eq!(read("secrets/keys/password"), SECRET.as_bytes());
    assert_eq!(
        last_event(&node),
        "Normal StaticPodInstallerCompleted Pod installer-1-N Successfully installed revision 1"
    );
    let [event] = &node.installer_events()[..] else { panic!("there must be one event") };
    assert!(event["count"] == 1 && event["firstTimestamp"].is_string(), "{event}");
}

#[test]
#[ignore = "needs a cluster"]
fn the_event_is_about_the_pods_controller_or_else_the_namespace() {
    let (node, host) = with_two_revisions(Cluster::shared());
    let owned_by = |kind, name, uid: &Value| json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]});
    let labels = json!({"a": "b"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let set = json!({
        "metadata": with(json!({"name": "set"}), owned_by("Deployment", "operator", &json!("1"))),
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    let set = node
        .cluster
        .api
        .create(&format!("/apis/apps/v1/namespaces/{}/replicasets", node.name), &set);
    let pod = node.installer_pod("1", owned_by("ReplicaSet", "set", &set["metadata"]["uid"]));
    for (name, subject) in
        [(&*pod, "Deployment operator"), ("", "Deployment operator"), ("absent", "Namespace N")]
    {
        run(node.installer(&host, 1).env("POD_NAME", name)).ok();
        assert!(last_event(&node).contains(subject), "{name:?}: {}", last_event(&node));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn it_waits_for_an_older_installer_but_not_for_other_pods() {
    let (node, host) = with_two_revisions(Cluster::shared());
    let [older, _] = ["1", "2"].map(|revision| node.installer_pod(revision, json!({})));
    node.installer_pod("2-retry-1", json!({}));
    node.pretend_pod("installer-9-unlabelled", json!({}));
    node.pretend_pod("pruner-9", json!({"labels": {"app": "installer"}}));
    let elsewhere = json!({"nodeName": "other", "containers": [{"name": "c", "image": "i"}]});
    node.create_pod("installer-9-other", json!({"labels": {"app": "installer"}}), elsewhere);

    let mut installer = Process::start_until(
        &mut node.installer(&host, 2),
        &host,
        &format!("{older} has not finished"),
    );
    assert!(host.everything().0.is_empty());
    let ended = json!({"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 0}}});
    let status = json!({"status": {"containerStatuses": [ended]}});
    node.cluster.api.patch(&format!("{}/status", node.pod_path(&older)), &status);
    assert!(installer.wait().success(), "{}", installer.output());
    assert_eq!(live_revision(&host), Some(2));

    // No pod is its own, so it waits for those of the same revision too.
    Process::start_until(
        node.installer(&host, 2).arg("--standalone"),
        &host,
        "waiting, as installer-2-",
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_failure_to_settle_writes_nothing_and_is_reported() {
    let (node, host) = with_two_revisions(Cluster::shared());
    let fails = |message: &str| {
        run(&mut node.installer(&host, 1)).exits(1);
        let event = last_event(&node);
        assert!(event.starts_with("Warning StaticPodInstallerFailed "), "{event}");
        assert!(event.contains(&format!("Installing revision 1: {message}")), "{event}");
        assert!(host.everything().0.is_empty());
    };
    fails("N has no installer pod");
    node.installer_pod("1", json!({}));
    let nameless = node.installer_pod("x", json!({}));
    fails("reading the revision in the name of the installer pod installer-x-N");
    node.cluster.api.delete(&node.pod_path(&nameless));
    node.installer_pod("2", json!({}));
    fails("installer-2-N is for the newer revision 2");
}

#[test]
#[ignore = "needs a cluster"]
fn a_newer_installer_pod_is_noticed_under_the_lock() {
    let (node, host) = with_two_revisions(Cluster::shared());
    node.installer_pod("1", json!({}));
    let path = host.directory.path().join("lock");
    let lock = File::create(&path).unwrap();
    lock.lock().unwrap();
    let mut command = node.installer(&host, 1);
    let mut older = Process::start_until(
        command.arg("--pod-manifests-lock-file").arg(path),
        &host,
        "to unlock",
    );
    node.installer_pod("2", json!({}));
    lock.unlock().unwrap();
    assert_eq!((older.wait().code(), live_revision(&host)), (Some(1), None));
}

#[test]
#[ignore = "needs a cluster"]
fn two_that_race_end_at_the_newer_revision() {
    let (node, _) = with_two_revisions(Cluster::shared());
    for order in [[1, 2], [2, 1]].into_iter().cycle().take(20) {
        let host = Scratch::bare();
        let racers = order.map(|revision| {
            (
                revision,
                Process::start_until(
                    node.installer(&host, revision).arg("--standalone"),
                    &host,
                    "",
                ),
            )
        });
        for (revision, mut racer) in racers {
            let has_won = racer.wait().success();
            let has_yielded = revision == 1 && racer.output().contains("newer revision 2");
            assert!(has_won || has_yielded, "{}", racer.output());
        }
        assert_eq!(live_revision(&host), Some(2));
        assert_eq!(host.read(&format!("{MANIFESTS}/guard-pod.yaml")), host.read(LIVE));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_restored_cluster_may_replace_a_revision_that_it_never_had() {
    let (node, host) = with_two_revisions(Cluster::shared());
    run(node.installer(&host, 2).arg("--standalone")).ok();
    node.installer_pod("1", json!({}));
    run(&mut node.installer(&host, 1)).exits(1).says("is at the newer revision 2");
    node.cluster.api.delete(&node.namespaced("configmaps/web-pod-2"));
    run(&mut node.installer(&host, 1)).ok();
    assert_eq!(live_revision(&host), Some(1));
}

#[test]
#[ignore = "needs a cluster"]
fn an_api_server_restart_in_mid_run_does_not_fail_it() {
    let (node, host) = with_two_revisions(Cluster::start());
    node.installer_pod("1", json!({}));
    let path = host.directory.path().join("lock");
    let lock = File::create(&path).unwrap();
    lock.lock().unwrap();
    let mut command = node.installer(&host, 1);
    let mut late = Process::start_until(
        command.arg("--pod-manifests-lock-file").arg(path),
        &host,
        "to unlock",
    );
    node.cluster.kill_api_server();
    let other_host = Scratch::bare();
    let mut early =
        Process::start_until(&mut node.installer(&other_host, 1), &other_host, "trying again");

    lock.unlock().unwrap();
    late.wait_for_output("trying again");
    // The startup monitor could take it now.
    lock.try_lock().unwrap();
    lock.unlock().unwrap();
    node.cluster.start_api_server();
    for (installer, host) in [(&mut late, &host), (&mut early, &other_host)] {
        assert!(installer.wait().success(), "{}", installer.output());
        assert_eq!(live_revision(host), Some(1));
    }
}
