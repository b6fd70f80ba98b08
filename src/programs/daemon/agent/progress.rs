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

use crate::base::error::Result;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Rejection, executor};
use crate::plan::{CurrentState, Identity, Rebooter};
use crate::programs::daemon::PROGRAM;

/// Reboots for one target, counting those that failed and those that did not reach it.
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
    /// The SHA-256 of the `currentconfig` that we last wrote.
    pub digest: String,
    /// The boot in which this was saved.
    boot_id: Option<String>,
    /// Release 0.1.0 kept this here, and needs the field.
    owes_reboot: bool,
    /// How many reboots have been requested for the target.
    pub reboots: u32,
    /// Whether we have reported, in this boot, that the limit of reboots is reached.
    has_given_up: bool,
    force: Force,
    /// The journal has a pending record that is yet to be cleared.
    pub has_pending_record: bool,
    pub takeover: Option<Takeover>,
    /// The host has never been `Done`, and may lack even its first config's OS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new_host: bool,
    /// Release 0.1.0 kept a rejection here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    abandoned: Option<Abandoned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Abandoned {
    target: Target,
    reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Force {
    #[default]
    None,
    /// For as long as the force file is there.
    Asked,
    /// A reboot removed the force file before the forced update was made.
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
    pub owes_reboot: bool,
    pub has_force_file: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Update,
    Reboot,
    Complete,
}

/// Whether a reboot is due that is the daemon's to make, and not an administrator's.
pub fn owes_reboot(current: &CurrentState) -> bool {
    current.reboot.as_ref().is_some_and(|reboot| reboot.by != Rebooter::Administrator)
}

impl Progress {
    /// Reads it, and hands what release 0.1.0 kept here to the lifecycle.
    pub fn load(host: &Host) -> Result<Self> {
        let mut progress = Self::read(host)?.unwrap_or_default();
        let before = progress.clone();
        let was_applying = progress.phase == (Phase::Applying { reboots: true })
            && host.current_state().is_ok_and(|it| {
                it.reboot.is_some() && it.config.is_some_and(|it| it.name == progress.target.config)
            });
        if (std::mem::take(&mut progress.owes_reboot) || was_applying)
            && progress.boot_id == host.boot_id()?
        {
            executor::owe_reboot(host, PROGRAM, None)?;
        }
        if let Some(Abandoned { target: Target { config, image }, reason }) =
            progress.abandoned.take()
        {
            Rejection::new(&config, &Identity { digest: String::new(), image }, reason)
                .write(host)?;
        }
        if progress != before {
            progress.write(host)?;
        }
        Ok(progress)
    }

    /// Updates the phase from what has happened since it was saved, and picks the next step.
    pub fn advance(&mut self, observed: &Observed) -> Step {
        self.note_boot(&observed.boot_id);
        if self.target != observed.desired || (observed.has_force_file && self.has_given_up) {
            (self.reboots, self.has_given_up) = (0, false);
            self.target = observed.desired.clone();
            if self.phase != Phase::Idle {
                self.phase = Phase::Completing;
            }
        }
        self.force = match self.force {
            _ if observed.has_force_file => Force::Asked,
            Force::Remembered => Force::Remembered,
            _ => Force::None,
        };
        let is_there =
            observed.on_disk.as_ref() == Some(&self.target) && !observed.is_name_in_doubt;
        let (step, phase) = match self.phase {
            phase if self.is_forced() || !is_there => (Step::Update, phase),
            phase @ Phase::Draining { .. } if observed.owes_reboot => (Step::Reboot, phase),
            _ if observed.owes_reboot => (Step::Reboot, Phase::Rebooting),
            Phase::Idle => (Step::Complete, Phase::Idle),
            _ => (Step::Complete, Phase::Completing),
        };
        self.phase = phase;
        step
    }

    pub fn is_forced(&self) -> bool {
        self.force != Force::None
    }

    pub fn note_boot(&mut self, boot_id: &Option<String>) {
        if self.boot_id != *boot_id {
            self.boot_id.clone_from(boot_id);
            self.has_given_up = false;
            if self.force == Force::Asked {
                self.force = Force::Remembered;
            }
        }
    }

    pub fn applied(&mut self, owes_reboot: bool) {
        self.phase = if owes_reboot { Phase::Rebooting } else { Phase::Completing };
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
    use crate::base::state_file;

    fn target(config: &str) -> Target {
        Target { config: config.into(), image: None }
    }

    /// On the way from `a` to `b`, in the boot `first`.
    fn saved(phase: Phase) -> Progress {
        let (target, boot_id) = (target("b"), Some("first".into()));
        Progress { phase, target, boot_id, ..Progress::default() }
    }

    fn observed(on_disk: &str, desired: &str, boot: &str) -> Observed {
        Observed {
            desired: target(desired),
            on_disk: Some(target(on_disk)),
            boot_id: Some(boot.into()),
            owes_reboot: false,
            is_name_in_doubt: false,
            has_force_file: false,
        }
    }

    #[test]
    fn format_1_opens_whole() {
        state_file::assert_opens_whole::<Progress>("1/progress.json");
        state_file::assert_opens_whole::<Progress>("1/progress-with-os.json");
    }

    #[test]
    fn an_earlier_releases_reboot_and_rejection_move_to_the_lifecycle() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::open(root.path()).unwrap();
        host.put_transient("/proc/sys/kernel/random/boot_id", b"boot-one").unwrap();
        let old: Progress =
            state_file::decode(&state_file::sample("1/progress-with-os.json")).unwrap();
        old.write(&host).unwrap();
        assert_eq!(
            Progress::load(&host).unwrap(),
            Progress { owes_reboot: false, abandoned: None, ..old }
        );
        assert!(owes_reboot(&host.current_state().unwrap()));
        let Rejection { config, cause, .. } = Rejection::find(&host).unwrap().unwrap();
        assert_eq!([config, cause], ["bad-config", "it did not boot"]);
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
            let next =
                progress.advance(&Observed { owes_reboot, ..observed(on_disk, desired, boot) });
            let case = format!("{phase:?} {on_disk} {desired} {boot}");
            assert_eq!(next, step, "{case}");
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
