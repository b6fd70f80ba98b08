//! The one record of what is left to do after an update's transaction: a reboot, an update of the
//! OS, and the checks that decide whether the update stays. It changes only in transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checks::Checks;
use crate::host::jobs::Job;
use crate::plan::os::OsUpdate;
use crate::plan::{Reboot, Rebooter};

pub const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// None for a root that is not running.
pub type BootId = Option<String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingUpdate {
    pub reboot: Option<Reboot>,
    pub os: Option<OsUpdate>,
    pub verification: Option<Verification>,
}

/// An update that is rolled back unless it passes the health gate, is confirmed, or both.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub generation: u32,
    pub target: RollbackTarget,
    pub trial: Option<Trial>,
    pub gate: Option<Gate>,
    /// Starts at the first health check, so that staging does not count toward the timeout.
    pub clock: Option<Clock>,
    pub stage: Stage,
    /// The verification of an earlier update that awaits its reboot. It resumes when this one ends.
    #[serde(default)]
    pub deferred: Option<Box<Verification>>,
}

/// What a rollback goes back to, and what it must undo to get there.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollbackTarget {
    /// None if the host had no config.
    pub generation: Option<u32>,
    /// The boot in which the host left that generation.
    pub boot_id: BootId,
    /// Whether a host that has booted since must do so again.
    pub is_read_at_boot: bool,
    pub jobs: Vec<Job>,
    /// What was booted, if the OS was changed.
    pub deployment: Option<String>,
    /// Its image, if that was changed. Empty for an OSTree commit.
    pub image: Option<String>,
    pub is_control_plane: bool,
    /// If several updates are undone together, the generation whose credentials stay.
    #[serde(default)]
    pub credentials_from: Option<u32>,
}

/// A trial is timed by the uptime, as the config may have changed the time of day.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trial {
    pub length: Duration,
    pub spent_in_earlier_boots: Duration,
    /// As of the last checkpoint. It counts once the host has rebooted.
    pub spent_in_this_boot: Duration,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    pub timeout: Duration,
    /// The boot in which the update was made.
    pub boot_id: BootId,
    /// Whether the checks begin only in a later boot.
    pub follows_reboot: bool,
    pub checks: Checks,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clock {
    boot_id: BootId,
    /// The uptime. None during a hold.
    started: Option<Duration>,
    /// Since the update, and then since the decision to roll back.
    boots: u32,
    /// The uptime at which the checks first passed, if they may have read a stale status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_passed: Option<Duration>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    Testing,
    RollbackPending {
        cause: Cause,
    },
    /// Services, the OS, a reboot and a second look at the API server may be left.
    FilesRestored {
        cause: Cause,
        boot_id: BootId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub message: String,
    pub kind: CauseKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CauseKind {
    Unconfirmed,
    Unhealthy,
    /// Unhealthy, and the API server was out of reach.
    Unreachable,
}

impl PendingUpdate {
    pub fn reboot_due(&self, boot_id: &BootId) -> Option<&Reboot> {
        self.reboot.as_ref().filter(|reboot| reboot.boot_id == *boot_id)
    }

    /// Records that a reboot is due, and that `by` is to see to it.
    pub fn owe_reboot(&mut self, boot_id: &BootId, by: Rebooter) -> &mut Reboot {
        self.reboot.take_if(|reboot| reboot.boot_id != *boot_id);
        let reboot = self.reboot.get_or_insert_with(|| Reboot::in_boot(boot_id));
        reboot.by = reboot.by.max(by);
        reboot
    }

    /// Ends the verification. One that it had deferred resumes, for the generation that is `latest`.
    pub fn end_verification(&mut self, latest: u32) {
        let deferred = self.verification.take().and_then(|ended| ended.deferred);
        self.verification = deferred.map(|it| Verification { generation: latest, ..*it });
        self.verification.iter_mut().for_each(|it| it.target.credentials_from = Some(latest));
    }

    /// For an administrator's rollback `to` a generation, which makes the generation `latest`. An
    /// update that this leaves in place is still checked after its reboot.
    pub fn roll_back_by_hand(&mut self, to: Option<u32>, latest: u32, boot_id: &BootId) {
        let stays = |it: &Verification| {
            it.target.generation < to
                && it.awaits_reboot(boot_id)
                && it.trial.is_none()
                && it.stage == Stage::Testing
        };
        while let Some(undone) = self.verification.as_ref().filter(|it| !stays(it)) {
            let is_last = undone.target.generation == to;
            self.end_verification(latest);
            if is_last {
                break;
            }
        }
        if let Some(verification) = &mut self.verification {
            verification.generation = latest;
            verification.target.credentials_from = Some(latest);
        }
    }

    /// For when an update of the OS is given up, and the config from before it becomes the generation
    /// `latest`. What is left of that may be unproven too, and is checked once it has been booted.
    pub fn abandon(&mut self, latest: u32, boot_id: &BootId) {
        let Some(mut verification) = self.verification.take() else { return };
        while let Some(deferred) = verification.deferred.take() {
            verification = *deferred;
        }
        let follows_reboot = self.reboot_due(boot_id).is_some();
        let gate = verification.gate.take().map(|gate| Gate {
            timeout: gate.timeout,
            boot_id: boot_id.clone(),
            follows_reboot,
            checks: gate.checks_in(boot_id),
        });
        self.verification =
            Some(Verification { generation: latest, gate, clock: None, ..verification });
    }

    /// The generations that a rollback may need.
    pub fn generations(&self) -> Vec<u32> {
        let all = std::iter::successors(self.verification.as_ref(), |it| it.deferred.as_deref());
        all.flat_map(|it| [it.target.generation, it.target.credentials_from]).flatten().collect()
    }

    /// The generation that an administrator may confirm, or why there is none.
    pub fn confirmable(&self, boot_id: &BootId) -> Result<u32, &'static str> {
        let verification =
            self.verification.as_ref().ok_or("no update is on trial; see `mcdctl history`")?;
        let RollbackTarget { is_read_at_boot, boot_id: left_in, .. } = &verification.target;
        if verification.stage != Stage::Testing {
            Err("it is too late: the update is being rolled back")
        } else if verification.awaits_reboot(boot_id) || (*is_read_at_boot && left_in == boot_id) {
            Err(
                "the update takes effect only at the reboot; reboot, check the host, and then confirm",
            )
        } else {
            Ok(verification.generation)
        }
    }

    /// The record for the transaction that puts the old files back.
    pub fn restore_files(&mut self, cause: Cause, boot_id: &BootId, is_early_in_boot: bool) {
        let Some(verification) = &mut self.verification else { return };
        verification.stage = Stage::FilesRestored { cause, boot_id: boot_id.clone() };
        verification.clock = None;
        let RollbackTarget { is_read_at_boot, boot_id: left_in, .. } = &verification.target;
        if boot_id.is_some() && (is_early_in_boot || (*is_read_at_boot && left_in != boot_id)) {
            self.owe_reboot(boot_id, Rebooter::Rollback);
        }
    }
}

impl Verification {
    /// Whether the health checks are to begin in a later boot.
    pub fn awaits_reboot(&self, boot_id: &BootId) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.follows_reboot && !gate.has_rebooted(boot_id))
    }

    /// For when the reboot that it waits for is no longer due.
    pub fn check_now(&mut self) {
        self.gate.iter_mut().for_each(|gate| gate.follows_reboot = false);
        self.deferred.iter_mut().for_each(|deferred| deferred.check_now());
    }

    /// Whether a daemon made the update, and is the one to say that all is well.
    pub fn is_daemons(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.checks.awaits_daemon())
    }

    /// None if the clock has yet to be started in this boot.
    pub fn elapsed(&self, boot_id: &BootId, uptime: Duration) -> Option<Duration> {
        let clock = self.clock.as_ref().filter(|clock| clock.boot_id == *boot_id)?;
        Some(uptime.saturating_sub(clock.started?))
    }

    pub fn start_clock(&mut self, boot_id: &BootId, uptime: Duration) {
        let boots = match &self.clock {
            Some(clock) => clock.boots.saturating_add((clock.boot_id != *boot_id).into()),
            None => self.gate.as_ref().is_some_and(|gate| gate.has_rebooted(boot_id)).into(),
        };
        self.clock = Some(Clock {
            boot_id: boot_id.clone(),
            started: Some(uptime),
            boots,
            first_passed: None,
        });
        if let Some(trial) = &mut self.trial {
            trial.spent_in_earlier_boots += std::mem::take(&mut trial.spent_in_this_boot);
        }
    }

    pub fn stop_clock(&mut self) {
        self.clock.iter_mut().for_each(|clock| clock.started = None);
    }

    pub fn set_first_pass(&mut self, uptime: Option<Duration>) {
        self.clock.iter_mut().for_each(|clock| clock.first_passed = uptime);
    }

    /// None if that has not been noted since the clock was last started.
    pub fn since_first_pass(&self, boot_id: &BootId, uptime: Duration) -> Option<Duration> {
        self.elapsed(boot_id, uptime)?;
        Some(uptime.saturating_sub(self.clock.as_ref()?.first_passed?))
    }

    pub fn boots(&self) -> u32 {
        self.clock.as_ref().map_or(0, |clock| clock.boots)
    }

    pub fn decide_rollback(&mut self, cause: Cause) {
        self.stage = Stage::RollbackPending { cause };
        self.clock.iter_mut().for_each(|clock| clock.boots = 0);
    }

    pub fn trial_left(&self, boot_id: &BootId, uptime: Duration) -> Option<Duration> {
        let Trial { length, spent_in_earlier_boots, spent_in_this_boot } = self.trial.as_ref()?;
        let latest = self.elapsed(boot_id, uptime).unwrap_or(*spent_in_this_boot);
        Some(length.saturating_sub(spent_in_earlier_boots.saturating_add(latest)))
    }
}

impl Gate {
    /// Whether the host has rebooted since its update.
    pub fn has_rebooted(&self, boot_id: &BootId) -> bool {
        self.boot_id != *boot_id
    }

    /// Whether this boot began after its update, or after an earlier one whose checks it has taken on.
    pub fn must_prove_boot(&self, boot_id: &BootId) -> bool {
        self.has_rebooted(boot_id) || self.checks.has_booted()
    }

    /// Its checks, with any reboot since its update noted.
    pub fn checks_in(&self, boot_id: &BootId) -> Checks {
        let mut checks = self.checks.clone();
        if self.has_rebooted(boot_id) {
            checks.note_reboot();
        }
        checks
    }
}

impl RollbackTarget {
    pub fn keeps_image(&self) -> bool {
        self.is_control_plane && self.image.is_some()
    }

    /// Makes it undo a later update too, whose own target is `later`.
    pub fn extend(&mut self, later: &Self) {
        self.deployment = self.deployment.take().or(later.deployment.clone());
        self.image = self.image.take().or(later.image.clone());
        self.is_read_at_boot |= later.is_read_at_boot;
        self.is_control_plane |= later.is_control_plane;
        self.credentials_from = later.credentials_from.or(self.credentials_from);
        let is_new = |job: &&Job| !self.jobs.iter().any(|earlier| earlier.covers(job));
        let new = Vec::from_iter(later.jobs.iter().filter(is_new).cloned());
        self.jobs.extend(new);
    }
}

/// A new update, as far as its verification goes.
pub struct NewUpdate {
    pub generation: u32,
    /// For undoing it alone.
    pub target: RollbackTarget,
    pub trial: Option<Duration>,
    /// None if the gate is off.
    pub gate: Option<Gate>,
    /// Whether it gives the gate anything to check before a reboot.
    pub has_live_effect: bool,
}

impl NewUpdate {
    /// Its verification, given that of any `earlier` update which is still unproven.
    pub fn verification(
        self,
        earlier: Option<Verification>,
        boot_id: &BootId,
    ) -> Option<Verification> {
        let Self { generation, target, trial, gate, has_live_effect } = self;
        let trial = trial.map(|length| Trial { length, ..Trial::default() });
        let stage = Stage::Testing;
        let mut own =
            Verification { generation, target, trial, gate, clock: None, stage, deferred: None };
        let needs_reboot = own.target.is_read_at_boot;

        // An earlier update that is being checked now is undone together with this one.
        let mut waiting = earlier;
        let mut is_alone = true;
        while let Some(mut earlier) = waiting.take() {
            let has_trial = earlier.trial.is_some();
            let can_wait =
                earlier.awaits_reboot(boot_id) && earlier.stage == Stage::Testing && !has_trial;
            earlier.target.extend(&own.target);
            if !has_trial {
                // A trial must be able to take back a key that it has changed.
                earlier.target.credentials_from =
                    if own.trial.is_some() { own.target.generation } else { Some(generation) };
            }
            if can_wait && !needs_reboot {
                waiting = Some(earlier);
                break;
            }
            if let Some(gate) = &mut own.gate {
                gate.follows_reboot |= earlier.awaits_reboot(boot_id);
                earlier.gate.iter().for_each(|it| gate.checks.include(&it.checks_in(boot_id)));
            }
            is_alone &= earlier.gate.is_none();
            own.target = earlier.target;
            waiting = earlier.deferred.map(|deferred| *deferred);
        }
        let deferred = waiting.zip(own.gate.clone()).map(|(waiting, mut gate)| {
            waiting.gate.iter().for_each(|earlier| gate.checks.include(&earlier.checks));
            let gate = Some(Gate { follows_reboot: true, ..gate });
            Verification { generation, gate, ..waiting }
        });
        own.gate.take_if(|gate| is_alone && !has_live_effect && !gate.follows_reboot);
        if own.gate.is_none() && own.trial.is_none() {
            return deferred;
        }
        Some(Verification { deferred: deferred.map(Box::new), ..own })
    }
}
