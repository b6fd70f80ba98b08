//! Random updates and mishaps on a model of a host. `MC_SEED` picks other sequences.

use fastrand::Rng;

use super::tests::{TIMEOUT, boot, os_update};
use super::*;
use crate::lifecycle::checks::Checks;
use crate::lifecycle::pending::{NewUpdate, RollbackTarget};

const SEQUENCES: u64 = 5000;
/// Once the mishaps have ended.
const MAX_REBOOTS: u32 = 9;
const FOLLOWER: Role = Role::OsFollower { is_wanted: true, rebooter: Rebooter::Administrator };

/// What one update adds to the config.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    id: usize,
    takes: Takes,
    fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Takes {
    Nothing,
    Restart,
    Reboot,
    Deployment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Fails,
    KeepsFailing,
    CutsOff,
    /// The host reboots as soon as it is up.
    Panics,
    NeverDeploys,
}

#[derive(Default)]
struct Model {
    pending: PendingUpdate,
    /// The last is on the disk.
    generations: Vec<Vec<Entry>>,
    /// What was on the disk at the boot, and what the booted and the staged deployment have.
    read_at_boot: Vec<Entry>,
    booted: Vec<Entry>,
    staged: Option<Vec<Entry>>,
    /// The config before the OS update.
    previous: Vec<Entry>,
    boots: u32,
    uptime: Duration,
    /// What an administrator has vouched for.
    confirmed: Vec<Entry>,
    reported: Vec<String>,
    /// Whether anything but a config has given cause for a rollback.
    has_other_cause: bool,
}

fn os_of(config: &[Entry]) -> Vec<Entry> {
    config.iter().copied().filter(|entry| entry.takes == Takes::Deployment).collect()
}

impl Model {
    fn latest(&self) -> u32 {
        self.generations.len() as u32 - 1
    }

    fn disk(&self) -> &[Entry] {
        self.generations.last().unwrap()
    }

    fn live_faults(&self) -> impl Iterator<Item = Fault> {
        let restarted = self.disk().iter().filter(|it| it.takes == Takes::Restart);
        let read = self.read_at_boot.iter().filter(|it| it.takes == Takes::Reboot);
        restarted.chain(read).chain(&self.booted).map(|entry| entry.fault)
    }

    fn reboot(&mut self, is_clean: bool) {
        let can_boot = |os: &Vec<Entry>| os.iter().all(|it| it.fault != Fault::NeverDeploys);
        if let Some(staged) = self.staged.take().filter(|os| is_clean && can_boot(os)) {
            self.booted = staged;
        }
        self.read_at_boot = self.disk().to_vec();
        (self.boots, self.uptime) = (self.boots + 1, Duration::ZERO);
    }

    /// As a transaction does.
    fn write(&mut self, config: Vec<Entry>, stages: bool) {
        let boot_id = boot(self.boots);
        let is_changed = |takes| {
            config
                .iter()
                .chain(self.disk())
                .any(|it| it.takes == takes && config.contains(it) != self.disk().contains(it))
        };
        let mut needs_reboot = is_changed(Takes::Reboot);
        if stages && (is_changed(Takes::Deployment) || self.pending.os.is_some()) {
            if self.pending.os.is_none() || os_of(self.disk()) == self.booted {
                self.previous = self.disk().to_vec();
            }
            self.staged = Some(os_of(&config)).filter(|os| *os != self.booted);
            self.pending.os = self.staged.as_ref().map(|_| os_update(boot_id.clone()));
            needs_reboot |= self.staged.is_some();
        }
        if needs_reboot {
            self.pending.owe_reboot(&boot_id, Rebooter::Administrator);
        }
        self.generations.push(config);
    }

    fn apply(&mut self, entry: Entry, trial: Option<Duration>) {
        let earlier = self.pending.verification.clone();
        let is_refused = |it: &Verification| {
            matches!(it.stage, Stage::FilesRestored { .. })
                || (it.trial.is_some() && trial.is_none())
        };
        if earlier.as_ref().is_some_and(is_refused) {
            return;
        }
        let boot_id = boot(self.boots);
        let stages = os_of(self.disk()) != self.booted && self.staged.is_none()
            || entry.takes == Takes::Deployment;
        let follows_reboot = stages || entry.takes == Takes::Reboot;
        let target = RollbackTarget {
            generation: Some(self.latest()),
            boot_id: boot_id.clone(),
            is_read_at_boot: follows_reboot,
            deployment: stages.then(String::new),
            ..RollbackTarget::default()
        };
        self.write([self.disk(), &[entry]].concat(), stages);
        let gate = Some(Gate {
            timeout: TIMEOUT,
            boot_id: boot_id.clone(),
            follows_reboot,
            checks: Checks::default(),
        });
        let new = NewUpdate {
            generation: self.latest(),
            target,
            trial,
            gate,
            has_live_effect: entry.takes == Takes::Restart,
        };
        self.pending.verification = new.verification(earlier, &boot_id);
        self.has_other_cause |= trial.is_some();
    }

    fn roll_back_by_hand(&mut self) {
        let Some(Verification { target, stage: Stage::Testing, .. }) =
            self.pending.verification.clone()
        else {
            return;
        };
        self.write(self.generations[target.generation.unwrap() as usize].clone(), true);
        self.pending.roll_back_by_hand(target.generation, self.latest(), &boot(self.boots));
        self.reported.push("rolled back by hand".into());
        // The host goes on running what was rolled back until the administrator reboots it.
        if self.pending.reboot_due(&boot(self.boots)).is_some() {
            self.reboot(true);
        }
    }

    fn confirm(&mut self) {
        if self.pending.confirmable(&boot(self.boots)).is_ok() {
            let has_effect = |it: &&Entry| {
                matches!(it.takes, Takes::Nothing | Takes::Restart)
                    || self.read_at_boot.contains(it)
            };
            self.confirmed.extend(Vec::from_iter(self.disk().iter().filter(has_effect).copied()));
            self.pending.end_verification(self.latest());
        }
    }

    fn observe(&self) -> Observed {
        let failure = |fault| {
            Some(match fault {
                Fault::Fails => {
                    CheckFailure { check: Check::Sudo, status: CheckStatus::Failed(String::new()) }
                }
                Fault::KeepsFailing => CheckFailure::failing(Check::Route, ""),
                Fault::CutsOff => CheckFailure::failing(Check::Api, ""),
                Fault::Panics => CheckFailure {
                    check: Check::Boot,
                    status: CheckStatus::Starting(String::new()),
                },
                Fault::None | Fault::NeverDeploys => return None,
            })
        };
        let failures = Vec::from_iter(self.live_faults().filter_map(failure));
        let deployed = match &self.staged {
            _ if os_of(self.disk()) == self.booted => Deployed::Booted,
            Some(_) => Deployed::Staged,
            None => Deployed::Lost(String::new(), None),
        };
        Observed {
            boot_id: boot(self.boots),
            uptime: self.uptime,
            is_image_based: true,
            system: Some(System { is_shutting_down: false, reached_basic_target: true }),
            os: Some(Ok(deployed)),
            api_failure: Some(failures.iter().find(|it| it.check == Check::Api).cloned()),
            checks: Some(CheckResults { failures, has_unconfirmed_pods: false }),
            is_updater_alive: Some(false),
            ..Observed::default()
        }
    }

    /// Takes one action. Returns the status if that was only to wait.
    fn step(&mut self, role: Role) -> Option<Status> {
        let boot_id = boot(self.boots);
        match next(&self.pending, role, &self.observe()).unwrap() {
            Action::Wait(status) => return Some(status),
            Action::Save(pending) => self.pending = *pending,
            Action::End(_) => self.pending.end_verification(self.latest()),
            Action::RestoreFiles(cause, os_target) => {
                let target = self.pending.verification.as_ref().unwrap().target.generation.unwrap();
                self.write(
                    self.generations[target as usize].clone(),
                    os_target != OsTarget::Untouched,
                );
                self.reported.push(cause.message.clone());
                self.pending.restore_files(cause, &boot_id, false);
            }
            Action::RevertServices => unreachable!("the model runs no jobs"),
            Action::Reboot => self.reboot(true),
            Action::Restage => {
                self.staged = Some(os_of(self.disk()));
                let os = self.pending.os.as_mut().unwrap();
                os.attempts += u32::from(os.boot_id != boot_id);
                os.boot_id.clone_from(&boot_id);
                self.pending.owe_reboot(&boot_id, Rebooter::Administrator);
            }
            Action::ForgetOsUpdate(_) => self.pending.os = None,
            Action::AbandonOsUpdate(why) => {
                self.write(self.previous.clone(), false);
                self.pending.os = None;
                self.pending.abandon(self.latest(), &boot_id);
                self.reported.push(why);
            }
        }
        None
    }

    /// Runs the programs, and reboots whenever that is due, until nothing is pending.
    fn settle(&mut self) {
        let first_boot = self.boots;
        for _ in 0..1000 {
            assert!(self.boots - first_boot <= MAX_REBOOTS, "it keeps rebooting");
            let (Some(status), Some(_)) = (self.step(Role::Rescue), self.step(FOLLOWER)) else {
                continue;
            };
            let is_panicking =
                self.live_faults().any(|fault| fault == Fault::Panics) && status != Status::Idle;
            if is_panicking || self.pending.reboot_due(&boot(self.boots)).is_some() {
                self.reboot(!is_panicking);
            } else if self.pending == PendingUpdate::default() {
                return;
            }
            self.uptime += Duration::from_secs(60);
        }
        panic!("it does not end");
    }
}

fn run(rng: &mut Rng, log: &mut Vec<String>) -> Model {
    let mut model = Model { generations: vec![Vec::new()], ..Model::default() };
    let has_faults = rng.u8(..4) > 0;
    for id in 0..rng.usize(1..30) {
        let event = rng.u8(..16);
        log.push(format!("event {event}"));
        match event {
            0..4 => {
                let takes = rng
                    .choice([Takes::Nothing, Takes::Restart, Takes::Reboot, Takes::Deployment])
                    .unwrap();
                let faults = [
                    Fault::Fails,
                    Fault::KeepsFailing,
                    Fault::CutsOff,
                    Fault::Panics,
                    Fault::NeverDeploys,
                ];
                // Each kind of entry can have the faults of the one before, and more.
                let possible = &faults[..[0, 3, 4, 5][takes as usize]];
                let fault = rng.choice(possible).filter(|_| has_faults && rng.u8(..3) == 0);
                let entry = Entry { id, takes, fault: fault.copied().unwrap_or(Fault::None) };
                let trial = (rng.u8(..6) == 0).then_some(Duration::from_secs(300));
                log.push(format!("{entry:?} {trial:?}"));
                model.apply(entry, trial);
            }
            4..6 => {
                model.reboot(event == 4);
                model.has_other_cause |= event == 5 || model.boots >= MAX_BOOTS;
            }
            6 => model.roll_back_by_hand(),
            7 if model.live_faults().all(|fault| fault == Fault::None) => model.confirm(),
            8 if model.live_faults().any(|fault| fault == Fault::Panics) => model.reboot(false),
            8 => model.uptime += Duration::from_secs(rng.u64(..4000)),
            9..12 => _ = model.step(FOLLOWER),
            // A crash leaves the record as the last action has left it.
            _ => _ = model.step(Role::Rescue),
        }
    }
    log.push("settling".into());
    model.settle();
    let unproven = |it: &&Entry| it.fault != Fault::None && !model.confirmed.contains(it);
    assert_eq!(
        Vec::from_iter(model.disk().iter().chain(&model.booted).filter(unproven)),
        [&Entry { id: 0, takes: Takes::Nothing, fault: Fault::None }; 0]
    );
    let applied = model.generations.iter().flatten();
    assert!(
        applied.clone().all(|it| model.disk().contains(it)) || !model.reported.is_empty(),
        "an update vanished"
    );
    if !model.has_other_cause && applied.clone().all(|it| it.fault == Fault::None) {
        assert!(
            model.reported.iter().all(|it| it == "rolled back by hand"),
            "{:?}",
            model.reported
        );
    }
    model
}

#[test]
fn every_sequence_ends_at_a_proven_config_or_with_a_report() {
    let first = std::env::var("MC_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap()) * SEQUENCES;
    let mut rolled_back = 0;
    for seed in first..first + SEQUENCES {
        let mut log = Vec::new();
        let model = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            run(&mut Rng::with_seed(seed), &mut log)
        }));
        let model = model.unwrap_or_else(|_| panic!("sequence {seed}: {}", log.join(", ")));
        rolled_back += u64::from(!model.reported.is_empty());
    }
    assert!((SEQUENCES / 4..SEQUENCES * 9 / 10).contains(&rolled_back), "{rolled_back}");
}
