//! The state machine. It is saved at each change, and all else is worked out afresh from the disk
//! and the Node, so the daemon may be ended at any instant.
//!
//! ```text
//! Idle ─▶ Draining ─▶ Applying ─▶ Rebooting ─▶ Completing ─▶ Idle
//! ```
//!
//! Draining and Rebooting are passed over where the plan allows. A new target leads from any phase
//! to a new plan, and a reboot that is owed stays owed.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::state_file::Format;
use crate::lifecycle::record::Record;

/// For one target, whether they failed or the host came back without it.
pub const MAX_REBOOTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub config: String,
    pub image: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Idle,
    Draining {
        /// In seconds since 1970.
        since: u64,
    },
    Applying {
        reboots: bool,
    },
    Rebooting,
    /// The disk is yet to be validated, the cordon lifted and the Node told.
    Completing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub phase: Phase,
    pub target: Target,
    /// Of the `currentconfig` that we last wrote.
    pub digest: String,
    /// The boot in which this was saved.
    boot_id: Option<String>,
    pub owes_reboot: bool,
    /// How many have been asked for on the way to the target.
    pub reboots: u32,
    /// In this boot, we have said that there will be no more of them.
    has_given_up: bool,
    force: Force,
    /// The journal has a pending record that is yet to be cleared.
    pub has_pending_record: bool,
    pub takeover: Option<Takeover>,
    /// It has yet to be `Done` for the first time, and may lack even its first config's OS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new_host: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<Abandoned>,
}

/// A target whose deployment would not boot. It is not tried again unless it is forced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abandoned {
    pub target: Target,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Force {
    #[default]
    None,
    /// For as long as the force file is there.
    Asked,
    /// The file went with `/run`, before we had done as it asked.
    Remembered,
}

/// What we found on a host whose config another program had written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    pub config: String,
    /// Where the host differed in ways that the Go daemon never checked.
    pub tolerated: BTreeSet<PathBuf>,
}

pub struct Observed {
    pub desired: Target,
    pub on_disk: Option<Target>,
    /// What is on the disk, or is booted, may differ from the target of the same name.
    pub is_name_in_doubt: bool,
    pub boot_id: Option<String>,
    /// The last transaction was in this boot, and called for a reboot.
    pub is_reboot_due: bool,
    pub has_force_file: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Update,
    Reboot,
    Complete,
}

impl Progress {
    /// Takes in a reboot, if there has been one.
    pub fn arrive(&mut self, boot_id: &Option<String>) {
        if self.boot_id != *boot_id {
            self.boot_id.clone_from(boot_id);
            (self.owes_reboot, self.has_given_up) = (false, false);
            if self.force == Force::Asked {
                self.force = Force::Remembered;
            }
        }
    }

    /// Takes in all that has happened since this was saved, and picks what to do.
    pub fn advance(&mut self, observed: &Observed) -> Step {
        self.arrive(&observed.boot_id);
        let is_applied = observed.on_disk.as_ref() == Some(&self.target);
        if let Phase::Applying { reboots } = self.phase {
            self.owes_reboot |= reboots && is_applied && observed.is_reboot_due;
        }
        let is_retry = self
            .abandoned
            .take_if(|abandoned| abandoned.target != observed.desired || observed.has_force_file)
            .is_some();
        let desired = match (&self.abandoned, &observed.on_disk) {
            (Some(_), Some(restored)) => {
                self.owes_reboot |= observed.is_reboot_due;
                restored
            }
            _ => &observed.desired,
        };
        if self.target != *desired || is_retry || (observed.has_force_file && self.has_given_up) {
            (self.reboots, self.has_given_up) = (0, false);
            self.target = desired.clone();
            if self.phase != Phase::Idle {
                self.phase = Phase::Completing;
            }
        }
        self.force = match self.force {
            _ if observed.has_force_file => Force::Asked,
            Force::Remembered => Force::Remembered,
            _ => Force::None,
        };
        let is_there = observed.on_disk.as_ref() == Some(&self.target)
            && (!observed.is_name_in_doubt || self.abandoned.is_some());
        let (step, phase) = match self.phase {
            phase if self.is_forced() || !is_there => (Step::Update, phase),
            phase @ Phase::Draining { .. } if self.owes_reboot => (Step::Reboot, phase),
            _ if self.owes_reboot => (Step::Reboot, Phase::Rebooting),
            Phase::Idle => (Step::Complete, Phase::Idle),
            _ => (Step::Complete, Phase::Completing),
        };
        self.phase = phase;
        step
    }

    pub fn is_forced(&self) -> bool {
        self.force != Force::None
    }

    pub fn applied(&mut self, reboots: bool) {
        self.owes_reboot |= reboots;
        self.phase = if self.owes_reboot { Phase::Rebooting } else { Phase::Completing };
        (self.force, self.takeover) = (Force::None, None);
    }

    pub fn give_up_rebooting(&mut self) {
        (self.has_given_up, self.force) = (true, Force::None);
    }

    pub fn completed(&mut self) {
        (self.phase, self.reboots, self.has_given_up) = (Phase::Idle, 0, false);
        self.is_new_host = false;
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.config)?;
        self.image.as_ref().map_or(Ok(()), |image| write!(f, " with the image {image}"))
    }
}

impl Format for Progress {
    const VERSION: u32 = 1;
}

impl Record for Progress {
    const NAME: &str = "progress.json";
}

#[cfg(test)]
mod tests {
    use super::Phase::*;
    use super::*;

    fn target(config: &str) -> Target {
        Target { config: config.into(), image: None }
    }

    /// On the way from `a` to `b`, in the boot `first`.
    fn saved(phase: Phase) -> Progress {
        let (target, boot_id) = (target("b"), Some("first".into()));
        Progress { phase, target, boot_id, owes_reboot: phase == Rebooting, ..Progress::default() }
    }

    fn observed(on_disk: &str, desired: &str, boot: &str) -> Observed {
        Observed {
            desired: target(desired),
            on_disk: Some(target(on_disk)),
            boot_id: Some(boot.into()),
            is_reboot_due: on_disk == "b" && boot == "first",
            is_name_in_doubt: false,
            has_force_file: false,
        }
    }

    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<Progress>("1/progress.json");
        crate::base::state_file::assert_opens_whole::<Progress>("1/progress-with-os.json");
    }

    #[test]
    fn resumes_from_every_phase() {
        let (draining, applying) = (Draining { since: 0 }, Applying { reboots: true });
        for (phase, (on_disk, desired, boot), step, owes_reboot) in [
            (Idle, ("a", "b", "first"), Step::Update, false),
            // An administrator's reboot is theirs to do.
            (Idle, ("b", "b", "first"), Step::Complete, false),
            (Applying { reboots: false }, ("b", "b", "first"), Step::Complete, false),
            (draining, ("a", "b", "second"), Step::Update, false),
            (draining, ("a", "a", "first"), Step::Complete, false),
            (applying, ("a", "b", "first"), Step::Update, false),
            (applying, ("a", "a", "first"), Step::Complete, false),
            (applying, ("b", "b", "first"), Step::Reboot, true),
            (applying, ("b", "a", "first"), Step::Update, true),
            (applying, ("b", "b", "second"), Step::Complete, false),
            (Rebooting, ("b", "b", "first"), Step::Reboot, true),
            (Rebooting, ("b", "c", "first"), Step::Update, true),
            (Rebooting, ("b", "b", "second"), Step::Complete, false),
            (Rebooting, ("a", "b", "second"), Step::Update, false),
            (Completing, ("b", "c", "second"), Step::Update, false),
        ] {
            let mut progress = saved(phase);
            let next = progress.advance(&observed(on_disk, desired, boot));
            let case = format!("{phase:?} {on_disk} {desired} {boot}");
            assert_eq!((next, progress.owes_reboot), (step, owes_reboot), "{case}");
        }
    }

    #[test]
    fn force_ends_with_its_file_but_not_with_a_power_cut() {
        for (boot, step) in [("first", Step::Complete), ("second", Step::Update)] {
            let mut progress = saved(Idle);
            let forced = Observed { has_force_file: true, ..observed("b", "b", "first") };
            assert_eq!(progress.advance(&forced), Step::Update);
            assert_eq!(progress.advance(&observed("b", "b", boot)), step);
        }
    }

    #[test]
    fn only_a_new_target_or_a_fresh_force_file_restarts_the_count_of_reboots() {
        for (desired, boot, has_force_file, reboots) in [
            ("b", "first", false, MAX_REBOOTS),
            ("b", "second", true, MAX_REBOOTS),
            ("b", "first", true, 0),
            ("c", "first", false, 0),
        ] {
            let mut progress = Progress { reboots: MAX_REBOOTS, ..saved(Rebooting) };
            progress.give_up_rebooting();
            progress.advance(&Observed { has_force_file, ..observed("a", desired, boot) });
            assert_eq!(progress.reboots, reboots, "{desired} {boot} {has_force_file}");
        }
    }
}
