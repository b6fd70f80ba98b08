//! What the daemon costs a node and its cluster, with the typical worker config.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::lab::*;
use crate::score::{Score, median, megabytes, milliseconds};
use crate::support::*;

const RENDERED_CONFIGS: usize = 50;
const ROUNDS: usize = 21;
/// Longer than any timer of the daemon's but the life of a watch.
const IDLE: Duration = Duration::from_secs(160);

fn resident(process: &Process) -> f64 {
    megabytes(&format!("/proc/{}/status", process.id()), "VmRSS:")
}

pub fn measure(score: &mut Score, typical: &Path) {
    let typical: Value = serde_json::from_slice(&fs::read(typical).unwrap()).unwrap();
    let with_key = |key: &str| {
        with(typical["spec"]["config"].clone(), json!({"passwd": keyed(key)["passwd"]}))
    };
    let mut node = ScratchNode::provision(Cluster::start(), &with_key("a"));
    for label in (1..RENDERED_CONFIGS).map(|number| number.to_string()) {
        node.publish(&label, &with_key(&label));
    }
    node.start(&[]);
    node.wait_for_done("a");
    let at_first = resident(node.daemon.as_ref().unwrap());
    key_changes(score, &node);
    idle(score, &node, at_first);

    let size = |path: &Path| path.metadata().unwrap().len() as f64 / 1e6;
    let (ours, theirs) = (size(DAEMON.as_ref()), size(&which("kubectl")));
    let figures =
        format!("{ours:.1} MB, {:.2} x kubectl ({theirs:.0} MB); at most 6 MB", ours / theirs);
    score.report("The daemon's binary", figures, ours <= 6.0);
}

/// The milliseconds from asking for a published config until a watch sees `Done`.
pub fn time_update(node: &Node, label: &str) -> f64 {
    let (watch, name) = (node.watch(), node.config(label));
    milliseconds(|| {
        node.desire(label);
        while !Seen(watch.recv_timeout(PATIENCE).unwrap()).is_done_at(&name) {}
    })
}

fn key_changes(score: &mut Score, node: &ScratchNode) {
    let (mut patches, mut updates) = (Vec::new(), Vec::new());
    for label in (1..=ROUNDS).map(|number| number.to_string()) {
        patches.push(milliseconds(|| node.annotate("lab.test/baseline", &label)));
        updates.push(time_update(node, &label));
        assert_eq!(node.files.read(CORE_KEYS).trim(), label);
        node.wait_for_done(&label);
        node.wait_for_event("NodeDone", &node.config(&label));
    }
    score.report_ratio(
        "A key change, until Done",
        median(updates),
        ("one PATCH of the Node", median(patches)),
        6.0,
    );
}

fn idle(score: &mut Score, node: &ScratchNode, at_first: f64) {
    let mut kubectl = Command::new(which("kubectl"));
    kubectl
        .env("HOME", node.files.directory.path())
        .env("KUBECONFIG", node.cluster.admin_kubeconfig());
    kubectl.args(["get", "--watch", "node", &node.name]);
    let baseline = Process::start(&mut kubectl, node.files.directory.path().join("kubectl.log"));
    wait_until("kubectl is watching", || baseline.output().contains(&node.name).then_some(()));

    let before = node.cluster.requests_by(&node.user()).len();
    thread::sleep(IDLE);
    let requests = node.cluster.requests_by(&node.user()).split_off(before);
    let others = requests.iter().filter(|request| !request.starts_with("watch ")).count();
    let figures = format!("{} in {} s, {others} of them no watch", requests.len(), IDLE.as_secs());
    score.report("Idle requests", figures, before > 0 && others == 0);

    let (ours, theirs) = (resident(node.daemon.as_ref().unwrap()), resident(&baseline));
    let figures = format!(
        "{ours:.1} MB ({at_first:.1} MB before any update), {:.2} x kubectl get --watch ({theirs:.0} MB); at most 7 MB",
        ours / theirs
    );
    score.report("Idle memory", figures, ours.max(at_first) <= 7.0);
}
