//! Three hosts under a seeded mix of changes and faults. Each kind comes once, or with
//! `MC_SOAK_SECONDS` again and again for that long. `MC_SEED` picks another sequence.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::lab::*;
use crate::support::*;

const KEYS: &str = "/home/core/.ssh/authorized_keys.d/ignition";
const DISPLACED: &str = "/displaced/";
const GENERATIONS: &str = "/generations/";

#[derive(Clone, Copy, Debug)]
enum Blow {
    KeyChange,
    HandEdit,
    FullDisk,
    ApiRestart,
    RebootingChange,
    Revert,
    DaemonKill,
    Reset,
}

/// No daemon ends under these, so what one leaks adds up.
const GENTLE: [Blow; 4] = [Blow::KeyChange, Blow::HandEdit, Blow::FullDisk, Blow::ApiRestart];
const ROUGH: [Blow; 4] = [Blow::RebootingChange, Blow::Revert, Blow::DaemonKill, Blow::Reset];

/// The numbers of the key and of the note.
type Wanted = [u32; 2];

struct Soak {
    nodes: [HostNode; 3],
    witness: Witness,
    lab: Installation,
    rng: Rng,
    wanted: Wanted,
    earlier: Wanted,
    edits: usize,
}

#[test]
#[ignore = "needs the lab"]
fn every_host_comes_through_and_nothing_grows() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().expect(name));
    let length = Duration::from_secs(number("MC_SOAK_SECONDS").unwrap_or(0));
    let mut soak = Soak::begin(number("MC_SEED").unwrap_or(1));
    let before = soak.footprints();

    soak.deal(&[GENTLE, ROUGH].concat(), length * 3 / 4);
    soak.deal(&GENTLE, length / 4);

    let after = soak.footprints();
    after
        .iter()
        .for_each(|(name, now)| println!("{name}: {} at first, {now} at last", before[name]));
    for (name, now) in &after {
        assert!(*now <= before[name] + allowance(name), "{name} has grown");
    }
    let mut displaced = 0;
    for node in &soak.nodes {
        let count = |below| {
            node.host.files.path(&format!("{STATE}{below}")).read_dir().map_or(0, Iterator::count)
        };
        // Each has a config and a ledger.
        assert!((1..=10).contains(&(count(GENERATIONS) / 2)));
        displaced += count(DISPLACED);
    }
    assert!(displaced <= soak.edits);
    // An API server forbids everything as it starts, so their logs say nothing of their rights.
    (soak.lab.controller, soak.lab.operator) = (None, None);
}

/// It is the same however long the run is, so a long one finds a slow leak.
fn allowance(footprint: &str) -> u64 {
    match footprint.rsplit(' ').next().unwrap() {
        // Connections that are kept for the next request.
        "descriptors" => 4,
        // What a list after the API server's restart leaves scattered in the heap.
        "memory" => 3000,
        // The history fills up to its ten entries.
        _ => 4096,
    }
}

impl Soak {
    fn begin(seed: u64) -> Self {
        let lab = Installation::running(Platform::Plain);
        let mut nodes = [(); 3].map(|()| HostNode::blank(lab.cluster.clone()));
        for node in &mut nodes {
            node.host.enable(DAEMON_UNIT);
            node.host.reset();
            lab.enrol(node, "worker");
        }
        let (witness, rng) = (lab.witness(), Rng::with_seed(seed));
        let mut soak = Self { nodes, witness, lab, rng, wanted: [0, 0], earlier: [0, 0], edits: 0 };
        soak.want([0, 0]);
        soak.settle();
        // A thread's stack reaches its full depth with its first handshake, which is no growth.
        soak.strike(Blow::ApiRestart, 0);
        soak.strike(Blow::KeyChange, 0);
        soak.settle();
        soak
    }

    /// In shuffled rounds of all of them, and then lets the hosts recover.
    fn deal(&mut self, blows: &[Blow], length: Duration) {
        let (mut blows, began) = (blows.to_vec(), Instant::now());
        loop {
            self.rng.shuffle(&mut blows);
            for blow in &blows {
                let (host, pause) = (self.rng.usize(..3), self.rng.u64(..4000));
                println!("{:.0?}: {blow:?}, for host {host}", began.elapsed());
                self.strike(*blow, host);
                self.watch_for(Duration::from_millis(pause));
            }
            self.mend();
            if began.elapsed() >= length {
                return self.settle();
            }
        }
    }

    fn strike(&mut self, blow: Blow, host: usize) {
        let ([key, note], node) = (self.wanted, &mut self.nodes[host]);
        match blow {
            Blow::KeyChange => self.want([key + 1, note]),
            Blow::RebootingChange => self.want([key, note + 1]),
            Blow::Revert => self.want(self.earlier),
            Blow::HandEdit => {
                // The disk may be full.
                _ = std::fs::write(node.host.files.path(KEYS), "mine");
                self.edits += 1;
            }
            Blow::FullDisk => node.host.fill_disk(),
            Blow::DaemonKill => {
                let kill = ["systemctl", "kill", "--kill-whom=main", "--signal=KILL", DAEMON_UNIT];
                node.host.wait_until("its daemon is killed", |host| {
                    (run(&mut host.enter(&kill)?).code == Some(0)).then_some(())
                })
            }
            Blow::Reset => node.host.switch_on(),
            Blow::ApiRestart => {
                self.lab.cluster.kill_api_server();
                self.tend();
                self.lab.cluster.start_api_server();
                self.witness = self.lab.witness();
            }
        }
    }

    fn want(&mut self, wanted: Wanted) {
        self.earlier = std::mem::replace(&mut self.wanted, wanted);
        let [key, note] = wanted.map(|number| number.to_string());
        self.lab.apply_config("10-soak", "worker", &with(noted(&note), keyed(&key)));
    }

    /// As an administrator would.
    fn mend(&mut self) {
        for node in &mut self.nodes {
            node.host.free_disk();
            if node.get().is("Degraded", "unexpected on-disk state") {
                _ = node.host.enter(&["mcdctl", "repair", "--yes"]).map(|mut it| run(&mut it));
            }
        }
    }

    fn tend(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.host.tend());
        assert!(self.witness.most_disrupted() <= 1, "maxUnavailable was exceeded");
    }

    fn watch_for(&mut self, length: Duration) {
        let began = Instant::now();
        wait_until("the next blow is due", || {
            self.tend();
            (began.elapsed() >= length).then_some(())
        });
    }

    fn settle(&mut self) {
        let [key, note] = self.wanted.map(|number| number.to_string());
        let is_there = |lab: &Installation, node: &HostNode| {
            let read =
                |path| std::fs::read_to_string(node.host.files.path(path)).unwrap_or_default();
            let seen = node.get();
            (seen.is_done_at(&lab.target("worker")) && !seen.is_cordoned())
                && [NOTE, KEYS].map(read) == [note.clone(), format!("{key}\n")]
        };
        for count in 1..=self.nodes.len() {
            wait_until(&format!("{count} hosts are Done"), || {
                self.tend();
                self.mend();
                (self.nodes.iter().filter(|it| is_there(&self.lab, it)).count() >= count)
                    .then_some(())
            });
        }
        for node in &mut self.nodes {
            node.wait_for_status(&format!("at {}", self.lab.target("worker")));
            node.host.wait_for_verdict();
            node.host.run(&["mcdctl", "verify"]).ok();
        }
    }

    /// By what each measures. Memory is in kB, and without the program's own file.
    fn footprints(&self) -> BTreeMap<String, u64> {
        let mut all = BTreeMap::new();
        let mut processes = Vec::new();
        for (name, it) in [("controller", &self.lab.controller), ("operator", &self.lab.operator)] {
            processes.push((name, format!("/proc/{}", it.as_ref().unwrap().id())));
        }
        for node in &self.nodes {
            processes.push((&node.name, node.daemon_directory()));
            let mut bytes = 0;
            for directory in [STATE, SHARED] {
                walk(&node.host.files.path(directory), |name, _, metadata| {
                    let is_counted_apart =
                        [DISPLACED, GENERATIONS].iter().any(|it| name.starts_with(it));
                    bytes += if is_counted_apart || metadata.is_dir() { 0 } else { metadata.len() };
                });
            }
            all.insert(format!("{} state", node.name), bytes);
        }
        for (name, directory) in processes {
            let descriptors = std::fs::read_dir(format!("{directory}/fd")).unwrap().count();
            all.insert(format!("{name} descriptors"), descriptors as u64);
            all.insert(
                format!("{name} memory"),
                kilobytes(&format!("{directory}/status"), "RssAnon:"),
            );
        }
        all
    }
}
