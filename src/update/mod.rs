//! Changing a host: one writer at a time, recovery first, and each plan as one transaction.

pub mod cluster;
mod journal;
pub mod os;
pub mod provisioned;
pub mod record;
mod stage;
mod status;
mod switch;
mod transaction;

use std::fs::File;

use serde::Serialize;

pub use self::status::{LastError, Unfinished};
pub use self::transaction::Ending;

use self::journal::Phase;
use self::os::Standing;
use self::record::Record;
use self::transaction::Transaction;
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::host::systemd::{Job, Systemd};
use crate::paths;
use crate::plan::{Baseline, Disk, Edits, Plan, Planner, ServiceCommand};
use crate::sys::command::Cancel;
use crate::sys::durable;
use crate::sys::lock::Lock;
use crate::sys::signals::DeferredStop;

/// Journal message IDs, so that `journalctl MESSAGE_ID=...` finds every event of a kind.
const APPLIED: &str = "5b0a1f7e3c9d4e62a8f4d17c6e2b9035";
const FAILED: &str = "c47e92d0b6a84f1d9e35a07b8d61f2ac";
const RECOVERED: &str = "91d3e6a54f0b4c7fb2c8e9a3705d4b1e";

const OVERTAKEN: &str = "the host has changed since the plan was made; nothing was done";

/// The right to change a host, on which no update is left unfinished.
pub struct Writer<'h> {
    host: &'h Host,
    program: String,
    state: File,
    _lock: Lock,
    pub recovered: Option<Recovered>,
}

#[derive(Serialize)]
pub struct Recovered {
    pub config: String,
    #[serde(flatten)]
    pub ending: Ending,
    /// The host has booted on a mixture of old and new.
    #[serde(rename = "rebootDue")]
    pub reboot_due: bool,
}

/// A plan that is ready to be carried out, under the lock that keeps it true.
pub struct Update<'h> {
    writer: Writer<'h>,
    pub plan: Plan,
}

/// What became of a plan's disruption.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub ran: Vec<ServiceCommand>,
    pub skipped: Vec<Skipped>,
    /// For this update, or still for an earlier one.
    pub reboot_due: bool,
}

#[derive(Serialize)]
pub struct Skipped {
    #[serde(flatten)]
    pub command: ServiceCommand,
    pub reason: &'static str,
}

impl<'h> Writer<'h> {
    /// Takes the lock, and finishes or undoes any update that was interrupted.
    pub fn acquire(host: &'h Host, program: &str) -> Result<Self> {
        let state = record::open_directory(host)?;
        let lock = Lock::take(&state, paths::LOCK, program)?;
        let _stop = DeferredStop::begin()?;
        for name in [Phase::Staging.file_name(), LastError::NAME] {
            durable::remove(&state, &durable::temporary_for(name))
                .context(|| format!("clearing up in {}", paths::STATE_DIR))?;
        }
        let mut recovered = None;
        if let Some((phase, journal)) = transaction::find(host)? {
            let config = journal.config.clone();
            let transaction = Transaction::resume(host, &state, phase, journal);
            let reboot_due = transaction.has_tainted_this_boot()?;
            let ending =
                transaction.recover().context(|| format!("recovering the update to {config}"))?;
            if transaction::find(host)?.is_some() {
                return Err(Error::new(format!("the update to {config} could not be cleared up")));
            }
            let done = recovered.insert(Recovered { config, ending, reboot_due });
            log::info!(message_id = RECOVERED, config = done.config.as_str(); "{done}");
            if done.ending != Ending::Finished {
                LastError::record(host, &done.config, done.to_string());
            }
        }
        os::clear_leftovers(host, program);
        Ok(Self { host, program: program.into(), state, _lock: lock, recovered })
    }

    /// As `acquire`, unless nothing was ever applied here, in which case nothing is created.
    pub fn acquire_if_managed(host: &'h Host, program: &str) -> Result<Option<Self>> {
        host.check_privilege()?;
        host.has(paths::STATE_DIR)?.then(|| Self::acquire(host, program)).transpose()
    }

    /// Acquires for a plan that was made when there was no lock yet, nor a directory for one.
    fn acquire_first(host: &'h Host, program: &str, plan: &mut Plan) -> Result<Self> {
        let writer = Self::acquire(host, program)?;
        let state_dir = host.state_dir()?;
        if host.list(&state_dir)? != [paths::LOCK] {
            return Err(Error::new(OVERTAKEN));
        }
        for operation in
            plan.operations.iter_mut().filter(|operation| state_dir.starts_with(&operation.path))
        {
            operation.before = host.node(&operation.path)?;
        }
        Ok(writer)
    }
}

impl std::fmt::Display for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the interrupted update to {} was ", self.config)?;
        match &self.ending {
            Ending::Finished => f.write_str("finished"),
            Ending::Undone { cause: None } => f.write_str("undone"),
            Ending::Undone { cause: Some(cause) } => write!(f, "undone: {cause}"),
        }
    }
}

/// Whether a plan may go ahead.
pub enum Consent {
    Immediate,
    /// Given after a wait, in which the host may have changed.
    Considered,
}

impl<'h> Update<'h> {
    /// Plans, and has `approve` look at the plan. A host that is refused is left untouched.
    pub fn prepare(
        host: &'h Host,
        program: &str,
        make_plan: impl Fn(&Planner<'_>) -> Result<Plan>,
        approve: impl FnOnce(&Plan) -> Result<Consent>,
    ) -> Result<Self> {
        let planned = || make_plan(&host.planner(&host.baseline()?));
        let writer = Writer::acquire_if_managed(host, program)?;
        let mut plan = planned()?;
        let consent = approve(&plan)?;
        let writer = match writer {
            Some(writer) => writer,
            None => Writer::acquire_first(host, program, &mut plan)?,
        };
        if let Consent::Considered = consent {
            let summary = |plan: &Plan| serde_json::to_vec(plan).context(|| "encoding the plan");
            let approved = summary(&plan)?;
            plan = planned()?;
            if summary(&plan)? != approved {
                return Err(Error::new(OVERTAKEN));
            }
        }
        plan.is_reboot_due |=
            writer.recovered.as_ref().is_some_and(|recovered| recovered.reboot_due);
        Ok(Self { writer, plan })
    }

    /// As `prepare`, where nobody is asked. Also returns what the plan started from.
    pub fn prepare_unattended(
        host: &'h Host,
        program: &str,
        make_plan: impl FnOnce(&Planner<'_>) -> Result<Plan>,
    ) -> Result<(Self, Baseline)> {
        let writer = Writer::acquire(host, program)?;
        let baseline = host.baseline()?;
        let plan = make_plan(&host.planner(&baseline))?;
        Ok((Self { writer, plan }, baseline))
    }

    pub fn recovered(&self) -> Option<&Recovered> {
        self.writer.recovered.as_ref()
    }

    /// Downloads what it needs, giving up at a request to stop, and carries it out.
    pub fn download_and_carry_out(&self, stop: &DeferredStop) -> Result<Outcome> {
        self.download(&|| stop.is_requested())?;
        self.carry_out(stop)
    }

    pub fn download(&self, cancel: Cancel<'_>) -> Result<()> {
        let Writer { host, program, .. } = &self.writer;
        let Some(staging) = self.plan.staging() else { return Ok(()) };
        os::download(host, program, staging, cancel).map_err(|error| {
            if let Error::Busy(_) = error {
                return error;
            }
            LastError::record(host, &self.plan.to, error.to_string());
            Error::new(format!("{error}; nothing was changed"))
        })
    }

    /// The caller holds off requests to stop for as long as it takes to report the outcome too.
    pub fn carry_out(&self, _stop: &DeferredStop) -> Result<Outcome> {
        let Self { writer: Writer { host, program, state, .. }, plan } = self;
        let (jobs, skipped) = jobs_for(host, plan)?;
        let ran = jobs.iter().map(|job| job.command.clone()).collect();
        let _os = plan.os_work.as_ref().map(|_| os::lock_idle(host, program)).transpose()?;

        let config = plan.to.as_str();
        if !plan.operations.is_empty() || plan.os_work.is_some() {
            log::info!(config; "applying {config}");
            if let Err(mut error) = Transaction::run(host, state, plan, jobs) {
                if let Err(second) = self.restage_earlier_update() {
                    error = Error::new(format!(
                        "{error}; but the earlier update of the OS is no longer staged ({second}); run `mcdctl complete`"
                    ));
                }
                log::info!(message_id = FAILED, config; "the update to {config} failed");
                LastError::record(host, config, error.to_string());
                return Err(error);
            }
        }
        LastError::clear(host);
        let level = plan.disruption.needs.level;
        log::info!(message_id = APPLIED, config, changes = plan.changes.len(), disruption = level.name(); "the host is at {config}");
        Ok(Outcome { ran, skipped, reboot_due: plan.is_reboot_due })
    }

    /// Only one deployment can be staged, so a failed update has cost any earlier one its own.
    fn restage_earlier_update(&self) -> Result<()> {
        let Writer { host, state, .. } = &self.writer;
        if self.plan.os_work.is_none() || transaction::find(host)?.is_some() {
            return Ok(());
        }
        let baseline = host.baseline()?;
        let pending = baseline.os_update.as_ref().filter(|pending| {
            let is_retry = self.plan.staging().is_some_and(|staging| staging.goal == pending.goal);
            pending.reboot.boot_id == baseline.boot_id && !is_retry
        });
        if pending.is_some() && Standing::of(host, &baseline)? == Standing::Unstaged {
            Transaction::run(host, state, &os::restaging(&host.planner(&baseline))?, Vec::new())?;
        }
        Ok(())
    }
}

/// Makes edits that are no part of a config, as one transaction. If they change nothing, the lock
/// is not even taken.
pub fn edit(
    host: &Host,
    program: &str,
    what: &str,
    make: impl Fn(&mut Edits<'_>) -> Result<()>,
) -> Result<()> {
    let planned =
        || Edits::plan(host, host.is_privileged, what, &make).context(|| format!("writing {what}"));
    if planned()?.operations.is_empty() {
        return Ok(());
    }
    let writer = Writer::acquire(host, program)?;
    let plan = planned()?;
    let _stop = DeferredStop::begin()?;
    Transaction::run(host, &writer.state, &plan, jobs_for(host, &plan)?.0)?;
    log::info!("wrote {what}");
    Ok(())
}

fn jobs_for(host: &Host, plan: &Plan) -> Result<(Vec<Job>, Vec<Skipped>)> {
    let systemd = Systemd::if_running(host)?;
    let (mut jobs, mut skipped) = (Vec::new(), Vec::new());
    for action in &plan.disruption.needs.actions {
        let reason = match systemd.as_ref().map(|systemd| systemd.job_for(action)).transpose()? {
            Some(Some(job)) => {
                jobs.push(job);
                continue;
            }
            Some(None) => "the unit is absent or inactive",
            None if host.is_running() => "systemd is not running",
            None => "the root is not the running host",
        };
        skipped.push(Skipped { command: action.command.clone(), reason });
    }
    Ok((jobs, skipped))
}
