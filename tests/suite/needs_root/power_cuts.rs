//! Real power cuts: a filesystem is shut down, and whatever was not yet on its disk is lost.

use std::fs::File;

use nix::sched::{CloneFlags, unshare};

use crate::support::crash::{Point, Rescue, Scenario, commit_point, points, settled};
use crate::support::static_pod::Upgrade;
use crate::support::*;

/// Two filesystems, so that nothing orders a write to one against a write to the other.
const DISKS: [(&str, &str, u64); 2] = [("/etc", "ext4", 32 << 20), ("/var", "xfs", 300 << 20)];

/// For each disk, whether its journal happened to be committed just before the cut. Names and
/// sizes then survive without their data, which is what exposes a missing sync.
const LUCK: [[bool; 2]; 3] = [[false, false], [true, false], [false, true]];

struct Machine {
    mounts: Vec<Mounted>,
    host: Scratch,
}

impl Machine {
    fn new(like: &Scratch) -> Self {
        // A lab host that another test boots would keep a copy of our mounts, and so the dead
        // filesystem would be the one that is mounted again.
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        tool("mount", &[&"--make-rprivate", &"/"]);
        let mut machine = Self { mounts: Vec::new(), host: like.copy() };
        for (_, kind, size) in DISKS {
            let image = machine.host.directory.path().join(kind);
            File::create(&image).unwrap().set_len(size).unwrap();
            tool(&format!("mkfs.{kind}"), &[&"-q", &image]);
        }
        machine.power_on();
        machine
    }

    fn power_on(&mut self) {
        let mount = |(path, kind, _)| {
            Mounted::new(kind, "loop", self.host.directory.path().join(kind), self.host.path(path))
        };
        self.mounts = DISKS.map(mount).into();
    }

    fn reset_to(&self, like: &Scratch) {
        for (path, ..) in DISKS {
            tool("find", &[&self.host.path(path), &"-mindepth", &"1", &"-delete"]);
            tool("cp", &[&"-aT", &like.path(path), &self.host.path(path)]);
            rustix::fs::syncfs(File::open(self.host.path(path)).unwrap()).unwrap();
        }
    }

    fn cut_power(&mut self, luck: [bool; 2]) {
        for (mount, keeps_journal) in self.mounts.drain(..).zip(luck) {
            tool(
                "xfs_io",
                &[&"-x", &"-c", &if keeps_journal { "shutdown -f" } else { "shutdown" }, &mount.0],
            );
        }
        self.power_on();
    }
}

#[test]
#[ignore = "needs root"]
fn the_rig_loses_what_was_not_synced() {
    let start = Scratch::coreos();
    let mut machine = Machine::new(&start);
    for luck in LUCK {
        machine.reset_to(&start);
        machine.host.write("/etc/unsynced", "data").write("/var/unsynced", "data");
        machine.cut_power(luck);
        for path in ["/etc/unsynced", "/var/unsynced"] {
            assert_ne!(
                std::fs::read(machine.host.path(path)).unwrap_or_default(),
                b"data",
                "{path} with {luck:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn cut_anywhere_an_update_recovers_to_one_side() {
    cut_anywhere(Scenario::of_everything(), true);
}

#[test]
#[ignore = "needs root"]
fn cut_anywhere_a_rollback_recovers_to_one_side() {
    cut_anywhere(Scenario::of_rollback(), false);
}

#[test]
#[ignore = "needs root"]
fn cut_at_any_rename_or_sync_the_rescue_still_rolls_back() {
    let rescue = Rescue::new();
    let mut machine = Machine::new(&rescue.start);
    machine.reset_to(&rescue.start);
    let command = machine.host.command(&["rescue"]);
    for (i, point) in points(&command).iter().filter(|point| is_critical(point)).enumerate() {
        machine.reset_to(&rescue.start);
        point.kill(&command);
        machine.cut_power(LUCK[i % 3]);
        rescue.assert_finishes(&machine.host, point);
    }
}

/// Around renames and syncs, order matters.
fn is_critical(point: &Point) -> bool {
    point.call.starts_with("rename") || point.call == "fsync"
}

/// If it `is_thorough`, every kind of luck is tried at the critical points.
fn cut_anywhere(scenario: Scenario, is_thorough: bool) {
    let mut machine = Machine::new(&scenario.start);
    machine.reset_to(&scenario.start);
    let update = scenario.update(&machine.host);
    let points = points(&update);
    let mut sides = [0, 0];
    for (i, point) in points.iter().enumerate() {
        for luck in if is_thorough && is_critical(point) { &LUCK[..] } else { &LUCK[i % 3..=i % 3] }
        {
            machine.reset_to(&scenario.start);
            point.kill(&update);
            machine.cut_power(*luck);
            scenario.assert_nothing_torn(&machine.host, &(point, luck));
            sides[usize::from(scenario.recover(&machine.host, &(point, luck)))] += 1;
        }
    }
    assert!(sides[0] > 0 && sides[1] > 0, "{sides:?}");
}

#[test]
#[ignore = "needs root"]
fn cut_during_recovery_it_still_goes_back() {
    let scenario = Scenario::of_everything();
    let mut machine = Machine::new(&scenario.start);
    machine.reset_to(&scenario.start);
    let update = scenario.update(&machine.host);
    let update_points = points(&update);
    machine.reset_to(&scenario.start);
    commit_point(&update_points).kill(&update);
    let switched = machine.host.copy();
    for (i, point) in points(&machine.host.command(&["recover"])).iter().enumerate() {
        machine.reset_to(&switched);
        point.kill(&machine.host.command(&["recover"]));
        machine.cut_power(LUCK[i % 3]);
        assert!(!scenario.recover(&machine.host, point), "{point:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_apply_that_succeeded_survives_with_no_recovery() {
    // The larger one is synced by filesystem instead of by file.
    let many = files(
        (0..400).map(|i| file(&format!("/{}/many/{i}/file", ["etc", "var"][i % 2]), i.to_string())),
    );
    for scenario in [
        Scenario::of_everything(),
        Scenario::new(Scratch::coreos(), &many),
        Scenario::new(Scratch::coreos(), &empty()),
    ] {
        let mut machine = Machine::new(&scenario.start);
        for luck in LUCK {
            machine.reset_to(&scenario.start);
            run(&mut scenario.update(&machine.host)).ok();
            machine.cut_power(luck);
            settled(&machine.host).assert_same(&scenario.new, format_args!("{luck:?}"));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn cut_anywhere_a_static_pod_is_whole_and_a_rerun_completes() {
    let upgrade = Upgrade::new();
    let mut machine = Machine::new(&upgrade.start);
    machine.reset_to(&upgrade.start);
    let mut install = upgrade.command(&machine.host);
    let mut sides = [0, 0];
    for (i, point) in points(&install).iter().enumerate() {
        for luck in if is_critical(point) { &LUCK[..] } else { &LUCK[i % 3..=i % 3] } {
            machine.reset_to(&upgrade.start);
            point.kill(&install);
            machine.cut_power(*luck);
            sides[usize::from(upgrade.assert_whole(&machine.host, &(point, luck)))] += 1;
            run(&mut install).ok();
            machine.cut_power(LUCK[0]);
            upgrade.assert_done(&machine.host, &(point, luck));
        }
    }
    assert!(sides[0] > 0 && sides[1] > 0, "{sides:?}");
}
