//! The record of an update that is undone unless it proves itself: by passing the health gate, by
//! being confirmed, or both. It changes only in transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::health::Checks;
use super::record::Record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::host::systemd::Job;
use crate::plan::{Identity, Plan};
use crate::sys::{now, uptime};

pub const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A lost deployment and a power cut may each take one, so these are no loop yet.
const MAX_BOOTS: u32 = 3;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    pub generation: u32,
    pub way_back: RollbackTarget,
    pub trial: Option<Trial>,
    pub gate: Option<Gate>,
    /// None until somebody has looked, since staging may take long.
    pub(super) clock: Option<Clock>,
    pub stage: Stage,
}

/// It covers every update since the last that was proven.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollbackTarget {
    /// None if the host had no config.
    pub generation: Option<u32>,
    /// The boot in which the host left that.
    pub(super) boot_id: Option<String>,
    /// Whether a host that has booted since must do so again.
    pub(super) is_read_at_boot: bool,
    pub(super) jobs: Vec<Job>,
    /// What was booted, if the OS was changed.
    pub(super) deployment: Option<String>,
    /// Its image, if that was changed. Empty for an OSTree commit.
    pub(super) image: Option<String>,
    pub(super) is_control_plane: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub length: Duration,
    /// In seconds since 1970, once the clock has started.
    pub(super) ends: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    pub timeout: Duration,
    /// The boot in which the update was made.
    pub(super) boot_id: Option<String>,
    pub(super) follows_reboot: bool,
    pub(super) checks: Checks,
}

/// It goes by the uptime, as the config may be what has upset the time of day.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Clock {
    boot_id: Option<String>,
    /// None during a hold.
    started: Option<Duration>,
    /// Since the update, and then since the verdict.
    boots: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Stage {
    Testing,
    Condemned {
        cause: Cause,
    },
    /// The files are back. Services, a reboot and a second look at the API server may be left.
    Undone {
        cause: Cause,
        /// The boot in which that was done.
        boot_id: Option<String>,
        owes_reboot: bool,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub message: String,
    pub(super) kind: CauseKind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CauseKind {
    Unconfirmed,
    Unhealthy,
    /// Unhealthy, and the API server was out of reach.
    Unreachable,
}

/// A config that has failed the gate, and is not tried again unasked.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub config: String,
    #[serde(flatten)]
    pub identity: Identity,
    pub cause: String,
}

impl Probation {
    /// Refuses a plan for another config, which would end the trial unasked.
    pub fn check_no_trial(host: &Host, plan: &Plan) -> Result<()> {
        let is_other =
            plan.records.as_ref().is_some_and(|it| it.replaced.as_ref() != Some(&it.identity));
        let is_trial = |it: Self| it.trial.is_some() && it.stage == Stage::Testing;
        if is_other && Self::read(host)?.is_some_and(is_trial) {
            return Err(Error::new(
                "a config is on trial; nothing was changed; run `mcdctl confirm` or `mcdctl rollback` first, or use `mcdctl apply --try`",
            ));
        }
        Ok(())
    }

    /// Whether the gate is yet to open, in a later boot.
    pub fn awaits_reboot(&self, boot_id: &Option<String>) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.follows_reboot && gate.boot_id == *boot_id)
    }

    /// Whether a daemon made the update, and is the one to say that all is well.
    pub(super) fn is_daemons(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.checks.awaits_daemon())
    }

    /// None if the clock has yet to be started in this boot.
    pub(super) fn elapsed(&self, boot_id: &Option<String>) -> Option<Duration> {
        let clock = self.clock.as_ref().filter(|clock| clock.boot_id == *boot_id)?;
        Some(uptime().saturating_sub(clock.started?))
    }

    pub(super) fn start_clock(&mut self, boot_id: &Option<String>) {
        let boots = match &self.clock {
            Some(clock) => clock.boots.saturating_add((clock.boot_id != *boot_id).into()),
            None => self.gate.as_ref().is_some_and(|gate| gate.boot_id != *boot_id).into(),
        };
        self.clock = Some(Clock { boot_id: boot_id.clone(), started: Some(uptime()), boots });
        if let Some(Trial { length, ends }) = &mut self.trial {
            ends.get_or_insert(now().saturating_add(length.as_secs() + 1));
        }
    }

    pub(super) fn stop_clock(&mut self) {
        self.clock.iter_mut().for_each(|clock| clock.started = None);
    }

    pub(super) fn boots(&self) -> u32 {
        self.clock.as_ref().map_or(0, |clock| clock.boots)
    }

    pub(super) fn condemn(&mut self, cause: Cause) {
        self.stage = Stage::Condemned { cause };
        self.clock.iter_mut().for_each(|clock| clock.boots = 0);
    }

    pub fn trial_left(&self, boot_id: &Option<String>) -> Option<Duration> {
        let Trial { length, ends } = self.trial.as_ref()?;
        let by_day = ends.map_or(*length, |ends| Duration::from_secs(ends.saturating_sub(now())));
        Some(by_day.min(length.saturating_sub(self.elapsed(boot_id).unwrap_or_default())))
    }

    /// Why it is to be undone whatever the checks say.
    pub(super) fn overrun(&self, boot_id: &Option<String>) -> Option<Cause> {
        if self.gate.is_some() && self.boots() > MAX_BOOTS {
            let message = format!("the host keeps rebooting: {MAX_BOOTS} boots ended unproven");
            return Some(Cause { message, kind: CauseKind::Unhealthy });
        }
        self.trial_left(boot_id).filter(Duration::is_zero).map(|_| Cause {
            message: "the trial was not confirmed in time".into(),
            kind: CauseKind::Unconfirmed,
        })
    }
}

impl RollbackTarget {
    pub(super) fn keeps_image(&self) -> bool {
        self.is_control_plane && self.image.is_some()
    }
}

impl Rejection {
    /// Refuses a plan for the config that was rejected, unless there is a force file.
    pub fn check(host: &Host, plan: &Plan) -> Result<()> {
        let identity = plan.records.as_ref().map(|records| &records.identity);
        match Self::read(host)?.filter(|rejection| Some(&rejection.identity) == identity) {
            Some(Self { config, cause, .. }) if !host.has(paths::FORCE_FILE)? => {
                Err(Error::new(format!(
                    "{config} was rolled back, as {cause}; nothing was changed; correct it, or run `mcdctl retry` first"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Format for Probation {
    const VERSION: u32 = 1;
}

impl Record for Probation {
    const NAME: &str = "probation.json";
}

impl Format for Rejection {
    const VERSION: u32 = 1;
}

impl Record for Rejection {
    const NAME: &str = "rejected.json";
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::state_file::assert_opens_whole;

    #[test]
    fn format_1_opens_whole() {
        for stage in ["testing", "condemned", "undone"] {
            assert_opens_whole::<Probation>(&format!("1/probation-{stage}.json"));
        }
        assert_opens_whole::<Rejection>("1/rejected.json");
    }

    #[test]
    fn a_trial_ends_by_whichever_clock_is_first() {
        let (boot_id, length) = (Some("boot".to_owned()), Duration::from_millis(1));
        let left = |length, ends, started| {
            let probation = Probation {
                generation: 1,
                way_back: RollbackTarget::default(),
                trial: Some(Trial { length, ends: Some(ends) }),
                gate: None,
                clock: Some(Clock { boot_id: boot_id.clone(), started: Some(started), boots: 0 }),
                stage: Stage::Testing,
            };
            probation.overrun(&boot_id).is_none()
        };
        assert!(left(DEFAULT_HEALTH_TIMEOUT, u64::MAX, uptime()));
        assert!(!left(DEFAULT_HEALTH_TIMEOUT, now(), uptime()));
        assert!(!left(length, u64::MAX, uptime() - length));
    }
}
