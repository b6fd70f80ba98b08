//! The static pod installer under a real kubelet.

use std::path::Path;

use crate::lab::*;
use crate::support::static_pod::*;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn a_kubelet_runs_revision_1_and_moves_to_revision_2() {
    let mut node = HostNode::blank(Cluster::shared());
    node.install_kubelet();
    // With no rescan to fall back on, the kubelet must notice the rename itself.
    let settings = serde_json::from_str(&node.host.files.read(KUBELET_CONFIG)).unwrap();
    let settings = with(settings, json!({"fileCheckFrequency": "1h"}));
    let mut admin = node.cluster.kubeconfig(json!({"token": node.cluster.api.token}));
    admin["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", node.link.address));
    let files = &node.host.files;
    files.write(KUBELET_CONFIG, settings.to_string()).write("/root/admin", admin.to_string());
    files.write(&format!("{MANIFESTS}/.keep"), "").write("/srv/out/log", "");
    tool("cp", &[&INSTALLER, &files.path("/usr/local/bin")]);

    let script = "echo $(cat /in/configmaps/settings/conf) >>/out/log; exec /bin/busybox sleep 1d";
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": node.name, "labels": {"revision": "REVISION"}},
        "spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "web", "image": IMAGE, "imagePullPolicy": "Never",
                "command": ["/bin/busybox", "sh", "-c", script],
                "volumeMounts": [{"name": "in", "mountPath": "/in"}, {"name": "out", "mountPath": "/out"}],
            }],
            "volumes": [
                {"name": "in", "hostPath": {"path": format!("{RESOURCES}/web-pod-REVISION")}},
                {"name": "out", "hostPath": {"path": "/srv/out"}},
            ],
        },
    });
    node.publish_objects([certificate("old")]);
    node.host.reset();
    node.wait_until("the node has room for pods", |seen| {
        seen.0["status"]["allocatable"]["pods"].is_string()
    });

    for (number, log) in [(1, "1\n"), (2, "1\n2\n")] {
        let [holder, settings, keys] = revision(number);
        let data = json!({"data": {"pod.yaml": pod.to_string()}});
        node.publish_objects([with(holder, data), settings, keys]);
        let mut install = node.host.command(&["static-pod-installer"]);
        install.args(arguments(Path::new("/"), &node.name, number)).env("NODE_NAME", &node.name);
        run(install.args(["--standalone", "--kubeconfig=/root/admin"])).ok();

        let (cluster, mirror) =
            (node.cluster.clone(), node.pod_path(&format!("web-{}", node.name)));
        node.host.wait_until("the revision is running", |host| {
            let pod = cluster.api.find(&mirror)?;
            let is_it = pod["metadata"]["labels"]["revision"] == json!(number.to_string());
            (is_it && host.files.read("/srv/out/log") == log).then_some(())
        });
    }
    let prune = ["static-pod-installer", "prune", "--static-pod-name=web-pod", "--resource-dir"];
    node.host.run(&[&prune[..], &[RESOURCES, "--max-eligible-revision=2"]].concat()).ok();
    let exists = |number| node.host.files.exists(&format!("{RESOURCES}/web-pod-{number}"));
    assert_eq!([1, 2].map(exists), [false, true]);
}
