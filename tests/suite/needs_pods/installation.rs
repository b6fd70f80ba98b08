//! Installing, upgrading and uninstalling, by the documents' own commands.

use super::administrator::*;
use super::updates::configure_chrony;
use crate::lab::*;
use crate::support::*;

fn runs(pod: &Value, image: &str) -> bool {
    pod["status"]["containerStatuses"][0]["image"] == image
}

/// What must stay as it is on a host that is left alone.
struct HostState {
    etc: Snapshot,
    boots: usize,
    chronyd: String,
}

impl HostState {
    fn of(node: &KubeadmNode) -> Self {
        // An uninstall removes the rescue's unit, and its links.
        let mut etc = Snapshot::of(&node.path("/etc"));
        etc.0.retain(|path, _| !path.ends_with("/machine-config-rescue.service"));
        // The directory of such a link may go with it.
        etc.0.retain(|path, _| !path.ends_with(".wants"));
        Self { etc, boots: node.boots(), chronyd: node.invocation(CHRONYD) }
    }
}

#[track_caller]
fn assert_unchanged(cluster: &Kubeadm, states: &[HostState; 3]) {
    for (node, before) in cluster.nodes().into_iter().zip(states) {
        let now = HostState::of(node);
        now.etc.assert_same(&before.etc, node.name);
        assert_eq!(now.boots, before.boots, "{}", node.name);
        assert_eq!(now.chronyd, before.chronyd, "{}", node.name);
    }
}

fn follow<'a>(cluster: &Kubeadm, steps: impl IntoIterator<Item = &'a Step>) {
    steps.into_iter().for_each(|step| step.check(&cluster.try_shell(&step.script)));
}

pub fn the_tutorial_installs_and_rolls_out(cluster: &Kubeadm) {
    let invocations = cluster.workers.each_ref().map(|worker| worker.invocation(CHRONYD));
    let steps = steps_of("man/machine-config-kubernetes-tutorial.7.md");
    let first_reboot = steps.iter().position(|it| it.section == "A CHANGE THAT NEEDS A REBOOT");
    let (live, rest) = steps.split_at(first_reboot.unwrap());

    follow(cluster, live);
    for (worker, before) in cluster.workers.iter().zip(invocations) {
        assert!(worker.read(CHRONY_CONFIG).unwrap().contains("pool.ntp.org"));
        assert_ne!(worker.invocation(CHRONYD), before);
    }
    assert_eq!(cluster.master.read(CHRONY_CONFIG), None);
    assert_eq!(cluster.boots(), [1, 1, 1]);

    follow(cluster, rest);
    assert_eq!(
        cluster.nodes().map(|it| it.read("/etc/motd.d/managed").is_some()),
        [false, true, true]
    );
    assert_eq!(cluster.boots(), [1, 2, 2]);
    cluster.wait_for_our_pods("run the image", |pod| runs(pod, FIRST_IMAGE));
}

pub fn the_operands_follow_the_operator_to_a_new_image(cluster: &Kubeadm) {
    let states = cluster.nodes().map(HostState::of);
    let kubectl = format!("kubectl -n {MCO_NAMESPACE}");
    let operator = "deployment/machine-config-operator";
    cluster
        .shell(&format!("{kubectl} set image {operator} machine-config-operator={SECOND_IMAGE}"));
    cluster.shell(&format!("{kubectl} rollout status {operator}"));

    // The operator is available only once its operands run its image.
    for node in cluster.nodes() {
        cluster.in_daemon_pod(node, &format!("test -e {SECOND_IMAGE_MARK}"));
    }
    cluster.wait_for_our_pods("run the new image", |pod| runs(pod, SECOND_IMAGE));
    cluster.wait_for_rollout("master");
    cluster.wait_for_rollout("worker");
    assert_unchanged(cluster, &states);
}

fn assert_uninstalled(cluster: &Kubeadm) {
    let kinds = "namespaces,customresourcedefinitions,clusterroles,clusterrolebindings,roles,\
        rolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings,pods";
    let objects = cluster.shell(&format!("kubectl get {kinds} --all-namespaces --output name"));
    let is_ours = |text: &&str| text.contains("machine-config") || text.contains("machineconfig");
    assert_eq!(objects.lines().find(is_ours), None);
    for node in cluster.nodes() {
        let seen = cluster.node(node);
        let marks = format!("{} {}", seen.0["metadata"]["annotations"], seen.0["spec"]["taints"]);
        assert!(!is_ours(&marks.as_str()) && !marks.contains("UpdateInProgress"), "{marks}");
        assert!(!seen.is_cordoned());
        assert_eq!(node.read(RESCUE_UNIT), None, "{}", node.name);
    }
}

pub fn an_uninstall_and_a_reinstall_change_no_host(cluster: &Kubeadm) {
    let states = cluster.nodes().map(HostState::of);
    let targets = ["master", "worker"].map(|pool| cluster.target(pool));
    assert!(cluster.workers.iter().all(|worker| worker.read(RESCUE_UNIT).is_some()));

    let steps = steps_of("man/machine-config-operator.8.md");
    follow(cluster, steps.iter().find(|step| step.section == "UNINSTALLING"));
    assert_uninstalled(cluster);
    assert_unchanged(cluster, &states);

    // With no MachineConfig yet, each pool renders to a config that would remove every managed file.
    cluster.shell("kubectl apply -k .");
    cluster.wait_for_our_pods("run again", |_| true);
    for pool in ["master", "worker"] {
        cluster.wait_until("the pool waits for its configs", || {
            let pool = cluster.api.find(&format!("{MCO_API}/machineconfigpools/{pool}"))?;
            let stalled = condition(&pool, "Stalled");
            (stalled.starts_with("True") && stalled.contains("machine-config/adopt")).then_some(())
        });
    }
    assert_unchanged(cluster, &states);

    let examples = "for file in packaging/examples/*; do mcdctl render $file; done";
    cluster.shell(&format!("{examples} | kubectl apply -f - -f {CONFIGS}"));
    cluster.wait_for_rollout("master");
    cluster.wait_for_rollout("worker");
    assert_eq!(["master", "worker"].map(|pool| cluster.target(pool)), targets);
    assert_unchanged(cluster, &states);

    configure_chrony(cluster, "after the reinstall");
    cluster.wait_until("a new config reaches a worker", || {
        let is_written = |worker: &KubeadmNode| {
            worker.read(CHRONY_CONFIG).is_some_and(|text| text == "after the reinstall")
        };
        cluster.workers.iter().any(is_written).then_some(())
    });
}
