//! Changing a host: each plan as one transaction, and the way back from one that turns out badly.

mod applier;
pub mod arrival;
mod books;
pub mod cluster;
mod health;
pub mod history;
pub mod judge;
pub mod os;
pub mod probation;
pub mod provisioned;
pub mod record;
pub mod rescue;
pub mod rollback;
mod status;
mod undo;
pub mod volatile;
mod writer;

use std::path::PathBuf;

use serde::Serialize;

pub use self::applier::Applier;
pub use self::books::{Occasion, Safeguards};
pub use self::health::ClusterChecks;
pub use self::status::{LastError, Unfinished};
pub use self::writer::{Recovered, Writer, edit};

use self::books::Books;
use self::os::Standing;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::systemd::{Job, Systemd};
use crate::plan::{Baseline, Disk, Operation, Plan, Planner, ServiceCommand};
use crate::sys::command::Cancel;
use crate::sys::signals::DeferredStop;
use crate::transaction::{self, Transaction};

/// Journal message IDs, so that `journalctl MESSAGE_ID=...` finds every event of a kind.
const APPLIED: &str = "5b0a1f7e3c9d4e62a8f4d17c6e2b9035";
const FAILED: &str = "c47e92d0b6a84f1d9e35a07b8d61f2ac";

const OVERTAKEN: &str = "the host has changed since the plan was made; nothing was done";

/// A plan that is ready to be carried out, under the lock that keeps it true.
pub struct Update<'h> {
    writer: Writer<'h>,
    pub plan: Plan,
    /// Whom the history is to name.
    by: String,
    occasion: Occasion,
}

/// What became of a plan's disruption.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub ran: Vec<ServiceCommand>,
    pub skipped: Vec<Skipped>,
    /// For this update, or still for an earlier one.
    pub reboot_due: bool,
    /// The generation that it has made, if the health gate is checking that now.
    #[serde(skip)]
    pub gated: Option<u32>,
}

#[derive(Serialize)]
pub struct Skipped {
    #[serde(flatten)]
    pub command: ServiceCommand,
    pub reason: &'static str,
}

/// Whether a plan may go ahead.
pub enum Consent {
    Immediate,
    /// Given after a wait, in which the host may have changed.
    Considered,
}

impl<'h> Update<'h> {
    fn new(writer: Writer<'h>, plan: Plan) -> Self {
        let (by, occasion) = (writer.program.clone(), Occasion::Update(Safeguards::default()));
        Self { writer, plan, by, occasion }
    }

    pub fn by(self, by: &str) -> Self {
        Self { by: by.into(), ..self }
    }

    pub fn on(self, occasion: Occasion) -> Self {
        Self { occasion, ..self }
    }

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
            None => acquire_first(host, program, &mut plan)?,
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
        Ok(Self::new(writer, plan))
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
        Ok((Self::new(writer, plan), baseline))
    }

    /// Lets go of the lock.
    pub fn release(self) -> (Plan, Option<Recovered>) {
        (self.plan, self.writer.recovered)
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
        let Self { writer: Writer { host, program, state, .. }, plan, .. } = self;
        let (jobs, skipped) = jobs_for(host, plan)?;
        let ran = jobs.iter().map(|job| job.command.clone()).collect();
        let _os = plan.os_work.as_ref().map(|_| os::lock_idle(host, program)).transpose()?;

        let config = plan.to.as_str();
        let books = Books::of(host, plan, &jobs, &self.by, &self.occasion)?;
        let (done_already, records) =
            books.as_ref().map_or(Ok(Default::default()), |it| self.prepare_way_back(it))?;
        let boot_id = host.boot_id()?;
        let gated = (books.as_ref().and_then(Books::new_probation))
            .filter(|it| it.gate.is_some() && !it.awaits_reboot(&boot_id))
            .map(|probation| probation.generation);
        let operations = plan.operations.iter().filter(|it| !done_already.contains(&it.path));
        if !plan.operations.is_empty() || !records.is_empty() || plan.os_work.is_some() {
            log::info!(config; "applying {config}");
            let operations = operations.chain(&records);
            if let Err(mut error) = Transaction::run(host, state, plan, operations, jobs) {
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
        Ok(Outcome { ran, skipped, reboot_due: plan.is_reboot_due, gated })
    }

    /// Returns the paths that it has written for the rescue, and the operations on the history.
    fn prepare_way_back(&self, books: &Books) -> Result<(Vec<PathBuf>, Vec<Operation>)> {
        let (Self { writer, plan, occasion, .. }, host) = (self, self.writer.host);
        let mut written = Vec::new();
        let is_switch = matches!(occasion, Occasion::Rollback { .. })
            && plan.os_work.as_ref().is_some_and(|work| work.is_switch);
        if (books.new_probation().is_some() || is_switch)
            && let Err(error) = rescue::arm(writer, &mut written)
        {
            let message = format!("the rescue cannot be started: {error}");
            if let Occasion::Update(Safeguards { trial: Some(_), .. }) = occasion {
                return Err(Error::new(format!("{message}; nothing was changed")));
            }
            log::warn!("{message}; going on without it");
        }
        let mut records = writer::plan_edits(host, "the history", |it| books.write(it))?.operations;
        // The plan has seen to our two directories themselves.
        let state_dir = host.state_dir()?;
        records.retain(|it| it.path.parent().is_some_and(|parent| parent.starts_with(&state_dir)));
        Ok((written, records))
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
            let plan = os::restaging(&host.planner(&baseline))?;
            Transaction::run(host, state, &plan, &plan.operations, Vec::new())?;
        }
        Ok(())
    }
}

/// Acquires for a plan that was made when there was no lock yet, nor a directory for one.
fn acquire_first<'h>(host: &'h Host, program: &str, plan: &mut Plan) -> Result<Writer<'h>> {
    let writer = Writer::acquire(host, program)?;
    let state_dir = host.state_dir()?;
    if host.list(&state_dir)?.iter().any(|name| name != paths::LOCK && name != paths::DEPLOYMENT) {
        return Err(Error::new(OVERTAKEN));
    }
    for operation in
        plan.operations.iter_mut().filter(|operation| state_dir.starts_with(&operation.path))
    {
        operation.before = host.node(&operation.path)?;
    }
    Ok(writer)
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
