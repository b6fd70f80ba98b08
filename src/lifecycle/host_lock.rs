//! One writer at a time, and recovery first.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::record::{self, Record};
use super::{LastError, arrival, jobs_for, os, rescue, volatile};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::{Edits, Plan};
use crate::sys::durable;
use crate::sys::lock::Lock;
use crate::sys::signals::DeferredStop;
use crate::transaction;
use crate::transaction::journal::Phase;
use crate::transaction::{Transaction, TransactionOutcome};

const RECOVERED: &str = "91d3e6a54f0b4c7fb2c8e9a3705d4b1e";
/// The rescue runs unasked, and mostly holds the lock for an instant. That must not fail anybody.
const RESCUE_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The right to change a host, on which no update is left unfinished.
pub struct HostLock<'h> {
    pub(super) host: &'h Host,
    pub(super) program: String,
    pub(super) state: File,
    _lock: Lock,
    pub recovered: Option<Recovered>,
}

#[derive(Serialize)]
pub struct Recovered {
    pub config: String,
    #[serde(flatten)]
    pub ending: TransactionOutcome,
    /// The host has booted on a mixture of old and new.
    #[serde(rename = "rebootDue")]
    pub reboot_due: bool,
    /// No update was interrupted: the config has been put into a new deployment.
    #[serde(skip)]
    pub(super) is_arrival: bool,
}

impl<'h> HostLock<'h> {
    /// Takes the lock, and finishes or undoes any update that was interrupted.
    pub fn acquire(host: &'h Host, program: &str) -> Result<Self> {
        let state = record::open_directory(host)?;
        let lock = take_lock(host, &state, program)?;
        let _stop = DeferredStop::begin()?;
        for name in [Phase::Staging.file_name(), LastError::NAME] {
            durable::remove(&state, &durable::temporary_for(name))
                .context(|| format!("clearing up in {}", paths::STATE_DIR))?;
        }
        let recovered = recover(host, &state)?;
        os::clear_leftovers(host, program);
        let writer = Self { host, program: program.into(), state, _lock: lock, recovered };
        let writer = arrival::arrive(writer);
        volatile::restore(&writer);
        Ok(writer)
    }

    /// As `acquire`, unless nothing was ever applied here, in which case nothing is created.
    pub fn acquire_if_managed(host: &'h Host, program: &str) -> Result<Option<Self>> {
        host.check_privilege()?;
        host.has(paths::STATE_DIR)?.then(|| Self::acquire(host, program)).transpose()
    }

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
            Transaction::run(self.host, &self.state, &plan, &plan.operations, jobs)?;
            log::info!("wrote {what}");
        }
        Ok(plan)
    }
}

/// As `HostLock::edit`. If they change nothing, the lock is not even taken.
pub fn edit(
    host: &Host,
    program: &str,
    what: &str,
    make: impl Fn(&mut Edits<'_>) -> Result<()>,
) -> Result<()> {
    if !plan_edits(host, what, &make)?.operations.is_empty() {
        HostLock::acquire(host, program)?.edit(what, make)?;
    }
    Ok(())
}

pub(super) fn plan_edits(
    host: &Host,
    what: &str,
    make: impl Fn(&mut Edits<'_>) -> Result<()>,
) -> Result<Plan> {
    Edits::plan(host, host.is_privileged, what, make).context(|| format!("writing {what}"))
}

fn take_lock(host: &Host, state: &File, program: &str) -> Result<Lock> {
    let (started, take) = (Instant::now(), || Lock::take(state, paths::LOCK, program));
    loop {
        match take() {
            Err(Error::Busy(_)) => {}
            other => return other,
        }
        let holder = record::holder_of(host, paths::LOCK)?.unwrap_or_default();
        if !holder.starts_with(rescue::PROGRAM) || started.elapsed() > RESCUE_LOCK_TIMEOUT {
            return take();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn recover(host: &Host, state: &File) -> Result<Option<Recovered>> {
    let Some((phase, journal)) = transaction::find(host)? else { return Ok(None) };
    let config = journal.config.clone();
    let transaction = Transaction::resume(host, state, phase, journal);
    let reboot_due = transaction.has_tainted_this_boot()?;
    let ending = transaction.recover().context(|| format!("recovering the update to {config}"))?;
    if transaction::find(host)?.is_some() {
        return Err(Error::new(format!("the update to {config} could not be cleared up")));
    }
    let done = Recovered { config, ending, reboot_due, is_arrival: false };
    log::info!(message_id = RECOVERED, config = done.config.as_str(); "{done}");
    if done.ending != TransactionOutcome::Finished {
        LastError::record(host, &done.config, done.to_string());
    }
    Ok(Some(done))
}

impl std::fmt::Display for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_arrival {
            return write!(f, "{} was put into the booted deployment", self.config);
        }
        write!(f, "the interrupted update to {} was ", self.config)?;
        match &self.ending {
            TransactionOutcome::Finished => f.write_str("finished"),
            TransactionOutcome::Undone { cause: None } => f.write_str("undone"),
            TransactionOutcome::Undone { cause: Some(cause) } => write!(f, "undone: {cause}"),
        }
    }
}
