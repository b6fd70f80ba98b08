//! What an update of the OS adds to a node's downtime, and how much of that is the OS tool's.

use std::env;

use crate::lab::*;
use crate::score::Score;
use crate::support::*;

/// One line of the daemon's log.
struct Entry {
    seconds: f64,
    message: String,
}

/// In seconds, from the end of the drain until the daemon reboots the host.
#[derive(Default)]
struct Downtime {
    whole: f64,
    /// In the commands that make the deployment.
    staging: f64,
    /// In each of the other calls of rpm-ostree or OSTree.
    queries: Vec<f64>,
}

pub fn measure(score: &mut Score) {
    let mut joined = GuestNode::join(Cluster::start(), RPM_OSTREE);
    joined.guest.registry.publish(OS_2, |_| {});
    let mut update = |label, image, arguments: &[&str]| {
        let spec =
            json!({"osImageURL": image, "kernelArguments": arguments, "config": noted(label)});
        joined.node.publish_spec(label, spec);
        joined.node.desire(label);
        joined.wait_for_done(label);
        Downtime::of(&log_of_last_boot(&joined.guest))
    };
    let file = update("b", OS_1, &[]);
    let tool = if env::var_os("MC_OS_TOOLS").is_some() { "rpm-ostree" } else { "its stand-in" };
    for (work, downtime) in [
        ("A kernel argument too", update("c", OS_1, &["a=1"])),
        ("An image too", update("d", OS_2, &["a=1"])),
    ] {
        let Downtime { whole, staging, queries } = &downtime;
        let figures = format!(
            "{whole:.1} s with {tool}: {staging:.1} staging, {:.1} in {} other calls, {:.1} ours, \
             which is {:.2} x ours for a file alone ({:.1} of {:.1} s); no target",
            queries.iter().sum::<f64>(),
            queries.len(),
            downtime.ours(),
            downtime.ours() / file.ours(),
            file.ours(),
            file.whole,
        );
        score.report(work, figures, true);
    }
}

impl Downtime {
    fn of(log: &[Entry]) -> Self {
        let find = |start| log.iter().rposition(|it| it.message.starts_with(start)).expect(start);
        let log = &log[find("drained the node")..=find("rebooting into")];
        let mut downtime =
            Self { whole: log[log.len() - 1].seconds - log[0].seconds, ..Self::default() };
        for (position, Entry { seconds, message }) in log.iter().enumerate() {
            let Some(command) = message.strip_prefix("running ") else { continue };
            let program = command.split(' ').next().unwrap();
            if !program.ends_with("ostree") {
                continue;
            }
            let ending = format!("{program} has ended");
            let end = log[position..].iter().find(|it| it.message.starts_with(&ending)).unwrap();
            match command.ends_with("--lock-finalization") {
                true => downtime.staging += end.seconds - seconds,
                false => downtime.queries.push(end.seconds - seconds),
            }
        }
        downtime
    }

    fn ours(&self) -> f64 {
        self.whole - self.staging - self.queries.iter().sum::<f64>()
    }
}

fn log_of_last_boot(guest: &Guest) -> Vec<Entry> {
    let log = guest.output(&format!("journalctl --boot=-1 --output=json --unit {DAEMON_UNIT}"));
    let entry = |line| {
        let entry: Value = serde_json::from_str(line).unwrap();
        let microseconds: f64 = entry["__MONOTONIC_TIMESTAMP"].as_str()?.parse().ok()?;
        Some(Entry { seconds: microseconds / 1e6, message: entry["MESSAGE"].as_str()?.into() })
    };
    log.lines().filter_map(entry).collect()
}
