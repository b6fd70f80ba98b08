//! Repairs of drift, for `--on-drift=repair` or at an administrator's request.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::context::Context;
use super::sync_result::{SyncError, SyncResult};
use crate::api::policy::MachineConfiguration;
use crate::base::error::{Error, Result};
use crate::lifecycle::{Update, UpdateKind, UpdateReport};
use crate::plan::{Activation, Drift, Options, OsTarget, Plan, Policy};
use crate::programs::daemon::PROGRAM;
use crate::programs::daemon::args::OnDrift;
use crate::programs::daemon::describe::log_plan;
use crate::sys::signals::DeferredStop;

/// For one path in an hour. More means that another program keeps changing it.
const MAX_REPAIRS: usize = 5;
const MEMORY: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Repairs {
    recent: BTreeMap<PathBuf, Vec<Instant>>,
    /// Why repairs have stopped. They resume when the host is next found without drift.
    pub given_up: Option<String>,
}

impl Repairs {
    /// Gives up if a repair of the drift would be one too many.
    fn admit(&mut self, drift: &Drift) -> bool {
        self.recent.retain(|_, times| {
            times.retain(|time| time.elapsed() < MEMORY);
            !times.is_empty()
        });
        let mut paths = drift.changes.iter().map(|change| &*change.path);
        let is_over_limit =
            |path: &&Path| self.recent.get(*path).is_some_and(|it| it.len() >= MAX_REPAIRS);
        if let Some(path) = paths.find(is_over_limit) {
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
            self.recent.entry(change.path.to_path_buf()).or_default().push(Instant::now());
        }
    }

    pub fn is_on(&self, cx: &Context) -> bool {
        cx.args.on_drift == OnDrift::Repair && self.given_up.is_none()
    }

    /// Returns whether it has repaired the drift. The OS is left alone, as that needs a reboot.
    pub fn attempt(&mut self, cx: &mut Context, drift: &Drift) -> SyncResult<bool> {
        if !self.is_on(cx) || drift.changes.is_empty() {
            return Ok(false);
        }
        let options = options(cx)?;
        if !self.admit(drift) {
            return Ok(false);
        }
        match repair(cx, &options) {
            Ok(()) => cx.cluster.warn("ConfigDriftRepaired", &format!("put right: {drift}")),
            Err(error @ Error::Busy(_)) => return Err(error.into()),
            Err(error) => return Err(SyncError::degraded(format!("repairing {drift}: {error}"))),
        }
        self.count(drift);
        Ok(true)
    }
}

/// For a repair of all but the OS, under the cluster's policy.
pub fn options(cx: &Context) -> SyncResult<Options> {
    let parse = |it: MachineConfiguration| Policy::of_cluster(it.policy(), it.overrides());
    let policy = cx.cluster.configuration()?.map(parse).transpose()?.map(|(policy, _)| policy);
    let activation = Activation::live_if(cx.cluster.node.has_live_updates());
    Ok(Options { policy, activation, os_target: OsTarget::Untouched, ..Options::default() })
}

/// For a host whose current config is known to be the daemon's own.
pub fn repair(cx: &mut Context, options: &Options) -> Result<()> {
    cx.progress.digest = carry_out(cx, options)?.0.digest().into();
    Ok(())
}

pub fn carry_out(cx: &Context, options: &Options) -> Result<(Plan, UpdateReport)> {
    let _inhibitor = cx.shutdown_guard.inhibit();
    let (update, _) =
        Update::prepare_unattended(&cx.host, PROGRAM, UpdateKind::Repair, |planner| {
            planner.repair(options)
        })?;
    log_plan(&cx.host, &update.plan);
    let report = update.carry_out(&DeferredStop::begin()?)?;
    Ok((update.unlock().0, report))
}
