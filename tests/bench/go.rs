//! The Go programs and ours on the same work.

use std::fs;
use std::path::Path;

use crate::inputs::{self, many_files};
use crate::lab::*;
use crate::score::{Score, median, megabytes, milliseconds};
use crate::support::*;
use crate::{daemon, fleet, server};

const ROUNDS: usize = 5;
const NODES: usize = 100;

pub fn measure(score: &mut Score, typical: &Path) {
    for ours in [DAEMON, SERVER, CONTROLLER, OPERATOR].map(Path::new) {
        let name = ours.file_name().unwrap().to_str().unwrap();
        let sizes = [ours, &go_path(name)].map(|it| it.metadata().unwrap().len() as f64 / 1e6);
        compare(score, name, "MB", sizes);
    }
    applying_once(score);
    controllers(score);
    servers(score, typical);
    daemons(score, &GoCluster::running(&[]));
}

/// Less is better, and ours must be less.
fn compare(score: &mut Score, work: &str, unit: &str, [ours, theirs]: [f64; 2]) {
    let figures = format!("{ours:.2} {unit}, {:.3} x Go ({theirs:.2} {unit})", ours / theirs);
    score.report(work, figures, ours < theirs);
}

fn servers(score: &mut Score, typical: &Path) {
    let typical: Value = serde_json::from_slice(&fs::read(typical).unwrap()).unwrap();
    let mut server = Server::bootstrap(typical["spec"].clone());
    server.use_tls();
    server.start(&[]);
    let load = |process: &Process| {
        let rates = (0..ROUNDS).map(|_| server::rate(server.secure, "master", &[]));
        (
            1e3 / median(rates.collect()),
            megabytes(&format!("/proc/{}/status", process.id()), "VmHWM:"),
        )
    };
    let (ours, theirs) =
        (load(server.process.as_ref().unwrap()), server.with_go_in_its_place(load));
    compare(score, "Serving a config over TLS", "ms", [ours.0, theirs.0]);
    compare(score, "The server's peak memory", "MB", [ours.1, theirs.1]);
}

/// As the Go controller renders them, with `overwrite`.
fn ignition_with_files(count: usize, seed: u64) -> Value {
    let mut ignition =
        inputs::machine_config(&many_files(count, seed), Vec::new())["spec"]["config"].take();
    for file in ignition["storage"]["files"].as_array_mut().unwrap() {
        file["overwrite"] = json!(true);
    }
    ignition
}

fn daemons(score: &mut Score, go: &GoCluster) {
    let config = |owner: &str| with(ignition_with_files(50, 1), keyed(&ssh_key(owner)));
    let mut node = go.host_with_both_daemons(&config("a"));
    let [theirs, ours] = [GO_UNIT, DAEMON_UNIT].map(|unit| {
        node.host.run(&["systemctl", "start", unit]).ok();
        node.wait_until("it has joined", |seen| seen.annotation("state") == "Done");
        let changes = (0..ROUNDS).map(|round| {
            let label = format!("{unit}-{round}");
            node.publish(&label, &config(&label));
            daemon::time_update(&node, &label)
        });
        let time = median(changes.collect());
        let shown = node.host.run(&["systemctl", "show", "--value", "--property=MainPID", unit]);
        let status = format!("{}/{}/status", node.host.processes(), shown.ok().stdout.trim());
        let memory = megabytes(&status, "VmRSS:");
        node.host.run(&["systemctl", "stop", unit]).ok();
        (time, memory)
    });
    compare(score, "A key change, until Done", "ms", [ours.0, theirs.0]);
    compare(score, "The daemon's memory after that", "MB", [ours.1, theirs.1]);
}

/// Each on a host of its own, whose disk is a tmpfs. Every round replaces all the files.
fn applying_once(score: &mut Score) {
    let times = ["machine-config-daemon", GO_DAEMON].map(|program| {
        let mut host = LabHost::install();
        host.add_go_daemon();
        host.reset();
        let rounds = (0..ROUNDS).map(|round| {
            let input = host.input(&ignition_with_files(1000, round as u64));
            let words = [
                program,
                "start",
                "--root-mount=/",
                "--node-name=a",
                "--skip-reboot",
                "--once-from",
                input,
            ];
            let time = milliseconds(|| _ = host.run(&words).ok());
            let (path, text) = many_files(1000, round as u64).pop().unwrap();
            assert_eq!(host.files.read(&path), text);
            time
        });
        median(rounds.collect())
    });
    compare(score, "1,000 files with --once-from", "ms", times);
}

fn controllers(score: &mut Score) {
    let ours = fleet::roll_through(NODES, 1, score);
    let go = GoCluster::running(&[]);
    let theirs =
        fleet::roll_out_keys(&go, go.go_controller.as_ref().unwrap(), &[], NODES, 1, score);
    let both = [ours, theirs];
    let both = both.each_ref();
    compare(score, "A rollout through 100 nodes", "s", both.map(|it| it.seconds));
    compare(score, "CPU for a node", "ms", both.map(|it| it.cpu));
    compare(score, "CPU for a report", "ms", both.map(|it| it.cpu_of_a_report));
    compare(score, "The controller's peak memory", "MB", both.map(|it| it.peak_memory));
}
