//! `--on-drift=repair`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::sync_result::{SyncError, SyncResult};
use super::{Agent, PROGRAM};
use crate::api::policy::MachineConfiguration;
use crate::base::error::{Error, Result};
use crate::lifecycle::{Update, UpdateKind};
use crate::plan::{Drift, Options, OsTarget, Policy};
use crate::programs::daemon::args::OnDrift;
use crate::programs::daemon::describe::log_plan;
use crate::sys::signals::DeferredStop;

/// For one path. Past that we are in a fight with some other program.
const MAX_REPAIRS: usize = 5;
const MEMORY: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Repairs {
    recent: BTreeMap<PathBuf, Vec<Instant>>,
    /// Why, until the host is next found without drift.
    pub given_up: Option<String>,
}

impl Repairs {
    /// Gives up if a repair of the drift would be one too many.
    fn admit(&mut self, drift: &Drift) -> bool {
        self.recent.retain(|_, times| {
            times.retain(|time| time.elapsed() < MEMORY);
            !times.is_empty()
        });
        let mut paths = drift.changes.iter().map(|change| &change.path);
        let is_worn =
            |path: &&PathBuf| self.recent.get(*path).is_some_and(|it| it.len() >= MAX_REPAIRS);
        if let Some(path) = paths.find(is_worn) {
            self.given_up = Some(format!(
                "something keeps changing {}, so repairs are given up after {MAX_REPAIRS} in an hour",
                path.display()
            ));
            return false;
        }
        true
    }

    fn count(&mut self, drift: &Drift) {
        for change in &drift.changes {
            self.recent.entry(change.path.clone()).or_default().push(Instant::now());
        }
    }
}

impl Agent {
    pub(super) fn repairs_drift(&self) -> bool {
        self.args.on_drift == OnDrift::Repair && self.repairs.given_up.is_none()
    }

    /// Returns whether it has. The OS is left alone, as that would take a drain and a reboot.
    pub(super) fn repair_drift(&mut self, drift: &Drift) -> SyncResult<bool> {
        if !self.repairs_drift() || drift.changes.is_empty() {
            return Ok(false);
        }
        let parse = |text: String| Policy::parse(MachineConfiguration::POLICY, text.into());
        let policy = self.cluster.policy()?.map(parse).transpose()?.map(|(policy, _)| policy);
        if !self.repairs.admit(drift) {
            return Ok(false);
        }
        match self.repair(&Options { policy, os_target: OsTarget::Untouched, ..Options::default() })
        {
            Ok(()) => self.cluster.warn("ConfigDriftRepaired", &format!("put right: {drift}")),
            Err(error @ Error::Busy(_)) => return Err(error.into()),
            Err(error) => return Err(SyncError::degraded(format!("repairing {drift}: {error}"))),
        }
        self.repairs.count(drift);
        Ok(true)
    }

    pub(super) fn repair(&mut self, options: &Options) -> Result<()> {
        let _inhibitor = self.shutdown_guard.inhibit();
        let (update, _) =
            Update::prepare_unattended(&self.host, PROGRAM, UpdateKind::Repair, |planner| {
                planner.repair(options)
            })?;
        log_plan(&self.host, &update.plan);
        update.carry_out(&DeferredStop::begin()?)?;
        self.progress.digest = update.plan.digest().into();
        Ok(())
    }
}
