//! For how long a node that reboots is cordoned, and how much of that is our doing.

use std::thread;

use jiff::Timestamp;

use crate::lab::*;
use crate::score::{Score, median};
use crate::support::*;

const ROUNDS: usize = 5;
const REBOOT_BEGAN: &str = "UNIT=machine-config-daemon-reboot.service";
/// As systemd logs it in a container.
const STARTUP_FINISHED: &str = "MESSAGE_ID=eed00a68ffd84e31882105fd973abdd1";

/// In seconds.
struct Downtime {
    /// From the cordon until the host is told to reboot.
    before: f64,
    /// Until systemd has finished starting, and the kubelet has reported Ready.
    boot: f64,
    /// Until the uncordon.
    after: f64,
}

pub fn measure(score: &mut Score) {
    let mut node = HostNode::provision(Cluster::start(), &noted("a"));
    node.install_kubelet();
    node.join();
    report(score, "Downtime of ours", (0..ROUNDS).map(|it| reboot(&mut node, &format!("b{it}"))));
    node.namespaced("pods");
    node.run_pod_as("agent", node.daemon_set("agent"), json!({}), json!({}));
    let rounds = (0..ROUNDS).map(|it| reboot(&mut node, &format!("c{it}")));
    report(score, "The same with a DaemonSet", rounds);
}

fn report(score: &mut Score, work: &str, rounds: impl IntoIterator<Item = Downtime>) {
    let rounds = Vec::from_iter(rounds);
    let typical = |part: fn(&Downtime) -> f64| median(rounds.iter().map(part).collect());
    let longest = rounds.iter().map(|it| it.before + it.after).fold(0.0, f64::max);
    let (before, boot, after) =
        (typical(|it| it.before), typical(|it| it.boot), typical(|it| it.after));
    let figures = format!(
        "{before:.2} s before and {after:.2} s after a reboot of {boot:.1} s, {longest:.2} s at worst; under 2 s"
    );
    score.report(work, figures, longest < 2.0);
}

fn reboot(node: &mut HostNode, label: &str) -> Downtime {
    node.wait_until_ready();
    let (watch, config, old_boot) = (node.watch(), node.config(label), node.host.boot_id());
    let witness = thread::spawn(move || {
        let (mut cordoned, mut ready) = (None, None);
        loop {
            let (seen, now) = (Seen(watch.recv_timeout(PATIENCE).unwrap()), Timestamp::now());
            if seen.is_cordoned() {
                cordoned.get_or_insert(now);
            }
            let has_booted = seen.0["status"]["nodeInfo"]["bootID"] != old_boot.trim();
            if has_booted && condition(&seen.0, "Ready").starts_with("True") {
                ready.get_or_insert(now);
            }
            if seen.is_done_at(&config) {
                return [cordoned.unwrap(), ready.unwrap(), now];
            }
        }
    });
    node.roll_out(label, &noted(label));
    node.wait_for_done(label);
    let [cordoned, ready, uncordoned] = witness.join().unwrap();
    let [down, started] =
        [REBOOT_BEGAN, STARTUP_FINISHED].map(|it| logged(&node.host, it, cordoned));
    let up = started.max(ready);
    let seconds = |from, to: Timestamp| to.duration_since(from).as_secs_f64();
    Downtime {
        before: seconds(cordoned, down),
        boot: seconds(down, up),
        after: seconds(up, uncordoned),
    }
}

/// When the journal first has such an entry after `since`.
fn logged(host: &LabHost, entry: &str, since: Timestamp) -> Timestamp {
    let time = |line: &str| {
        let entry: Value = serde_json::from_str(line).ok()?;
        Timestamp::from_microsecond(entry["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?).ok()
    };
    let entries = host.journal(&["--output=json", entry]).stdout;
    entries.lines().filter_map(time).filter(|time| *time > since).min().expect(entry)
}
