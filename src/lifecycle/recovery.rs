//! Taking the host's lock, and what comes before any other change: the end of an interrupted
//! transaction, the migration of old records, and whatever a boot has taken from the config.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use super::host_lock::{HostLock, Recovered, plan_edits};
use super::pending::PendingUpdate;
use super::record::{self, Record};
use super::rejection::Rejection;
use super::status::LastError;
use super::{download, new_deployment, rescue_unit, store, volatile};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::{Edits, Rebooter};
use crate::sys::durable;
use crate::sys::lock::Lock;
use crate::sys::signals::DeferredStop;
use crate::transaction::journal::Phase;
use crate::transaction::{self, Transaction, TransactionOutcome};

const RECOVERED: &str = "91d3e6a54f0b4c7fb2c8e9a3705d4b1e";
/// The rescue takes the lock in the background, briefly, so others wait this long for it.
const RESCUE_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

impl<'h> HostLock<'h> {
    pub fn acquire(host: &'h Host, program: &str) -> Result<Self> {
        let state = record::open_directory(host)?;
        let _lock = take_lock(host, &state, program)?;
        let _stop = DeferredStop::begin()?;
        for name in [Phase::Staging.file_name(), LastError::NAME, Rejection::NAME] {
            durable::remove(&state, &durable::temporary_for(name))
                .context(|| format!("clearing up in {}", paths::STATE_DIR))?;
        }
        let recovered = recover(host, &state)?;
        download::clear_leftovers(host, program);
        let lock = Self { host, program: program.into(), state, _lock, recovered };
        if let Err(error) = lock.migrate() {
            log::warn!("taking over an earlier release's update: {error}");
        }
        let lock = new_deployment::restore_config(lock);
        volatile::restore(&lock);
        if let Some(Recovered { config, reboot_due: true, .. }) = &lock.recovered {
            let mut pending = PendingUpdate::load(host)?;
            let reboot = pending.owe_reboot(&host.boot_id()?, Rebooter::Daemon);
            reboot.for_files.insert(format!("the recovery of {config}"));
            lock.save(&pending)?;
        }
        if let Some(Recovered { config, outcome, .. }) = &lock.recovered
            && let TransactionOutcome::Undone { is_reverted: false, .. } = outcome
        {
            lock.owe_reboot_for_undo(config)?;
        }
        Ok(lock)
    }

    /// As `acquire`, unless nothing was ever applied here, in which case nothing is created.
    pub fn acquire_if_managed(host: &'h Host, program: &str) -> Result<Option<Self>> {
        host.check_privilege()?;
        host.has(paths::STATE_DIR)?.then(|| Self::acquire(host, program)).transpose()
    }

    /// The earlier release's rescue cannot read the new record, so it is replaced first.
    fn migrate(&self) -> Result<()> {
        if !store::has_old_files(self.host)? {
            return Ok(());
        }
        let pending = PendingUpdate::load(self.host)?;
        rescue_unit::take_over(self)?;
        self.save(&pending)
    }
}

/// Makes edits that are no part of a config. If they change nothing, the lock is not even taken.
pub fn edit(
    host: &Host,
    program: &str,
    what: &str,
    make: impl Fn(&mut Edits<'_>) -> Result<()>,
) -> Result<()> {
    if !plan_edits(host, what, &make)?.operations.is_empty() {
        HostLock::acquire(host, program)?.edit(what, make)?;
        log::info!("wrote {what}");
    }
    Ok(())
}

fn take_lock(host: &Host, state: &File, program: &str) -> Result<Lock> {
    let started = Instant::now();
    let take = || Lock::take(state, paths::LOCK, program);
    loop {
        match take() {
            Err(Error::Busy(_)) => {}
            other => return other,
        }
        let is_rescue =
            record::holder_of(host, paths::LOCK)?.is_some_and(|it| it.program == paths::RESCUE);
        if !is_rescue || started.elapsed() > RESCUE_LOCK_TIMEOUT {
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
    let outcome = transaction.recover().context(|| format!("recovering the update to {config}"))?;
    if transaction::find(host)?.is_some() {
        return Err(Error::new(format!("the update to {config} could not be cleared up")));
    }
    let done = Recovered { config, outcome, reboot_due, is_new_deployment: false };
    log::info!(message_id = RECOVERED, config = done.config.as_str(); "{done}");
    if done.outcome != TransactionOutcome::Finished {
        LastError::record(host, &done.config, done.to_string());
    }
    Ok(Some(done))
}
