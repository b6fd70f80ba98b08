//! Nodes of the size that OpenShift's have, with their kubelets' reports and a Go daemon's requests.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::lab::{NODES, Node, Seen, annotation_key};
use crate::support::*;

const KUBELETS: usize = 4;

/// A fleet of any size makes 100 reports a second, so that the machine is as busy with each.
pub fn report_interval(nodes: usize) -> Duration {
    Duration::from_millis(10 * nodes as u64)
}

impl Node {
    /// Gives it the labels, annotations and images that a worker in a cloud has.
    pub fn flesh_out(&self) {
        let pairs = |prefix: &'static str, count, length| {
            Value::from_iter((0..count).map(|i| (format!("{prefix}/key-{i}"), "v".repeat(length))))
        };
        let metadata = json!({"labels": pairs("label.test", 16, 16), "annotations": pairs("note.test", 16, 120)});
        let images = (0..50).map(|i| {
            json!({"names": [format!("registry.test/openshift-release/content@sha256:{i:064}")], "sizeBytes": 400_000_000})
        });
        let resources =
            json!({"cpu": "16", "memory": "64Gi", "pods": "250", "ephemeral-storage": "120Gi"});
        let status = json!({"images": Vec::from_iter(images), "capacity": resources, "allocatable": resources, "conditions": conditions()});
        let patch = json!({"metadata": metadata, "status": status});
        self.cluster.api.patch(&format!("{NODES}/{}/status", self.name), &patch);
    }

    fn report(&self) {
        let patch = json!({"status": {"conditions": conditions()}});
        self.cluster.api.patch(&format!("{NODES}/{}/status", self.name), &patch);
    }
}

fn conditions() -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    Value::from_iter(["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "lastHeartbeatTime": now, "lastTransitionTime": "2020-01-01T00:00:00Z",
            "reason": format!("KubeletHasNo{kind}"), "message": "the kubelet has all that it needs",
        })
    }))
}

/// Has the nodes report in turn for as long as `work` takes. That is given the count of reports.
pub fn while_reporting<T>(nodes: &[&Node], work: impl FnOnce(&AtomicUsize) -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (count, is_over, began) = (AtomicUsize::new(0), AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        for _ in 0..KUBELETS {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let number = count.fetch_add(1, Relaxed);
                    let due =
                        report_interval(nodes.len()).mul_f64(number as f64 / nodes.len() as f64);
                    thread::sleep(due.saturating_sub(began.elapsed()));
                    nodes[number % nodes.len()].report();
                }
            });
        }
        let _stop = Stop(&is_over);
        work(&count)
    })
}

impl Seen {
    /// The patch with which a daemon that has the controller drain for it would go on.
    pub fn next_step(&self) -> Option<Value> {
        let target = self.annotation("desiredConfig");
        let [drain, uncordon] = ["drain", "uncordon"].map(|verb| format!("{verb}-{target}"));
        let [request, answer] = ["desiredDrain", "lastAppliedDrain"].map(|it| self.annotation(it));
        let annotations = match () {
            _ if self.is_done_at(target) || request != answer => return None,
            _ if answer == drain => vec![("desiredDrain", &*uncordon)],
            _ if answer == uncordon => vec![("currentConfig", target), ("state", "Done")],
            _ => vec![("desiredDrain", &*drain), ("state", "Working")],
        };
        let annotations =
            annotations.into_iter().map(|(name, value)| (annotation_key(name), value));
        Some(json!({"metadata": {"annotations": Value::from_iter(annotations)}}))
    }
}
