//! The right to change a host. `recovery` hands it out.

use std::fs::File;

use serde::Serialize;

use super::pending::PendingUpdate;
use crate::base::error::{Context, Result};
use crate::host::Host;
use crate::host::jobs::{Job, Jobs};
use crate::plan::{Edits, LiveCommand, Plan, Rebooter};
use crate::sys::lock::Lock;
use crate::sys::signals::DeferredStop;
use crate::transaction::{Transaction, TransactionOutcome};

/// While it is held no other program changes the host, and no transaction is left unfinished.
pub struct HostLock<'h> {
    pub(super) host: &'h Host,
    pub(super) program: String,
    pub(super) state: File,
    pub(super) _lock: Lock,
    pub recovered: Option<Recovered>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovered {
    pub config: String,
    #[serde(flatten)]
    pub outcome: TransactionOutcome,
    /// The host has booted on a mixture of old and new.
    pub reboot_due: bool,
    /// No update was interrupted: the config has been put into a new deployment.
    #[serde(skip)]
    pub(super) is_new_deployment: bool,
}

#[derive(Serialize)]
pub struct Skipped {
    #[serde(flatten)]
    pub command: LiveCommand,
    pub reason: &'static str,
}

impl HostLock<'_> {
    /// Makes edits that are no part of a config, as one transaction, and returns its plan.
    pub(super) fn edit(
        &self,
        what: &str,
        make: impl Fn(&mut Edits<'_>) -> Result<()>,
    ) -> Result<Plan> {
        let plan = plan_edits(self.host, what, make)?;
        if !plan.operations.is_empty() {
            let _stop = DeferredStop::begin()?;
            let jobs = jobs_for(self.host, &plan)?.0;
            Transaction::run(self.host, &self.state, &plan, &plan.operations, jobs, || ())?;
            log::debug!("wrote {what}");
        }
        Ok(plan)
    }

    /// For an update that was undone, but for some action that only a reboot takes back.
    pub(super) fn owe_reboot_for_undo(&self, config: &str) -> Result<()> {
        let mut pending = PendingUpdate::load(self.host)?;
        let reboot = pending.owe_reboot(&self.host.boot_id()?, Rebooter::Administrator);
        reboot.for_files.insert(format!("the undoing of {config}"));
        self.save(&pending)
    }

    pub(super) fn save(&self, pending: &PendingUpdate) -> Result<()> {
        self.edit("the pending update", |edits| pending.store(edits)).map(drop)
    }
}

pub(super) fn plan_edits(
    host: &Host,
    what: &str,
    make: impl Fn(&mut Edits<'_>) -> Result<()>,
) -> Result<Plan> {
    Edits::plan(host, host.is_privileged, what, make).context(|| format!("writing {what}"))
}

pub(super) fn jobs_for(host: &Host, plan: &Plan) -> Result<(Vec<Job>, Vec<Skipped>)> {
    let runner = Jobs::if_running(host)?;
    let (mut jobs, mut skipped) = (Vec::new(), Vec::new());
    for action in &plan.disruption.needs.actions {
        let reason = match runner.as_ref().map(|runner| runner.plan(action, &jobs)).transpose()? {
            Some(Ok(job)) => {
                jobs.push(job);
                continue;
            }
            Some(Err(reason)) => reason,
            None if host.is_running() => "systemd is not running",
            None => "the root is not the running host",
        };
        skipped.push(Skipped { command: action.command.clone(), reason });
    }
    Ok((jobs, skipped))
}

impl std::fmt::Display for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_new_deployment {
            return write!(f, "{} was put into the booted deployment", self.config);
        }
        write!(f, "the interrupted update to {} was ", self.config)?;
        match &self.outcome {
            TransactionOutcome::Finished => f.write_str("finished"),
            TransactionOutcome::Undone { cause: None, .. } => f.write_str("undone"),
            TransactionOutcome::Undone { cause: Some(cause), .. } => write!(f, "undone: {cause}"),
        }
    }
}
