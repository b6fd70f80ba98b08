//! `mcdctl swap-daemon`, with the real DaemonSet controller and admission.

use crate::lab::*;
use crate::support::*;

const OURS: &str = "lab.test/machine-config:1";

#[test]
#[ignore = "needs a cluster"]
fn pods_get_our_image_until_it_is_undone_and_a_bad_one_stops_at_the_first_node() {
    let lab = Installation::empty(Cluster::start_with_daemon_sets(), Platform::OpenShift);
    let (api, _kubelets) = (&lab.cluster.api, PlayedKubelets::start(lab.cluster.clone()));
    lab.swap_daemon(&[OURS]).exits(1).says("there is no DaemonSet");
    let name = "machine-config-daemon";
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": MCO_NAMESPACE}}));
    api.create(
        &format!("/api/v1/namespaces/{MCO_NAMESPACE}/serviceaccounts"),
        &json!({"metadata": {"name": name}}),
    );
    let containers = json!([{"name": name, "image": "go", "args": ["start", "--payload-version=1"]}, {"name": "proxy", "image": "proxy"}]);
    let pod = json!({"containers": containers, "serviceAccountName": name, "tolerations": [{"operator": "Exists"}]});
    let labels = json!({"k8s-app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    api.create(&workload("daemonsets"), &json!({"metadata": {"name": name}, "spec": spec}));
    let [busy, _other] = [(); 2].map(|()| Node::register(lab.cluster.clone()));
    let images = || {
        let pods = lab.daemon_pods().into_iter().map(|pod| pod["spec"]["containers"].clone());
        let mut images = Vec::from_iter(
            pods.map(|it| format!("{} {}", it[0]["image"], it[1]["image"]).replace('"', "")),
        );
        images.sort();
        images
    };
    let ours = format!("{OURS} proxy");
    wait_until("there are pods", || (images() == ["go proxy"; 2]).then_some(()));

    for words in [&[][..], &[OURS, "--undo"], &["a'b"], &[""]] {
        lab.swap_daemon(words).exits(2);
    }
    busy.annotate("state", "Working");
    lab.swap_daemon(&[OURS]).exits(1).says(&format!("under way on {}", busy.name));
    busy.annotate("state", "Done");
    lab.cluster.install_api("machineconfiguration.openshift.io", "PinnedImageSet", "Cluster");
    let pinned = with(machine_config("web", json!({})), json!({"kind": "PinnedImageSet"}));
    let pin = || {
        api.send("POST", &format!("{MCO_API}/pinnedimagesets"), Some(&pinned))
            .unwrap()
            .status()
            .is_success()
    };
    assert!(pin());
    lab.swap_daemon(&[OURS]).exits(1).says("there is the PinnedImageSet web; nothing was changed");
    lab.delete("pinnedimagesets/web");

    lab.swap_daemon(&[BROKEN_IMAGE, "--timeout=3s"]).exits(1).says("swap-daemon --undo");
    wait_until("one pod is replaced", || {
        (images() == ["go proxy".into(), format!("{BROKEN_IMAGE} proxy")]).then_some(())
    });
    lab.swap_daemon(&[OURS]).ok().says("The daemon of 2 nodes runs lab.test/machine-config:1.");
    assert_eq!(images(), [&*ours; 2]);
    let pods = lab.daemon_pods();
    assert_eq!(
        pods[0]["spec"]["containers"][0]["args"],
        json!(["start", "--payload-version=1", "--drain=controller"])
    );
    lab.swap_daemon(&[OURS]).ok();
    assert_eq!(lab.daemon_pods(), pods);
    assert!(!pin());
    let _new = Node::register(lab.cluster.clone());
    wait_until("a new node has it too", || (images() == [&*ours; 3]).then_some(()));

    lab.swap_daemon(&["--undo"]).ok().says("The daemon of 3 nodes runs go.");
    assert_eq!(images(), ["go proxy"; 3]);
    wait_until("images may be pinned again", || pin().then_some(()));
    lab.swap_daemon(&["--undo"]).ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_cluster_whose_policies_cannot_change_pods_is_told_so() {
    let mut lab = Installation::prepare(Platform::Plain);
    lab.start_operator(&[]);
    wait_until("there is a DaemonSet", || {
        lab.cluster.api.find(&workload("daemonsets/machine-config-daemon"))
    });
    lab.swap_daemon(&[OURS]).exits(1).says("has no MutatingAdmissionPolicies");
}
