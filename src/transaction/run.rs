//! Carries out a plan so that, whatever happens, the host ends wholly old or wholly new.

use std::fs::File;
use std::path::Path;

use serde::Serialize;

use super::journal::{self, Journal, Move, NewDeployment, Phase};
use super::stage::Stages;
use super::switch::Switch;
use crate::base::error::{Context, Error, Result};
use crate::base::{paths, state_file};
use crate::host::jobs::{Job, Jobs};
use crate::host::os::Os;
use crate::host::selinux::Selinux;
use crate::host::{Host, files};
use crate::plan::os::OsWork;
use crate::plan::{Change, Disk, FsEntry, Kind, Level, LiveCommand, Operation, Plan, Subject};
use crate::sys::{durable, optional};

pub struct Transaction<'a> {
    host: &'a Host,
    state: &'a File,
    journal: Journal,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum TransactionOutcome {
    Finished,
    Undone {
        /// The service failure that caused the undo, if any.
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
        /// False if it takes a reboot to take back some action.
        #[serde(skip)]
        is_reverted: bool,
    },
}

/// The error source for an update that was undone because one of its actions failed.
#[derive(Debug)]
pub struct ActionFailure {
    pub command: LiveCommand,

    cause: String,
}

impl ActionFailure {
    /// As the reason for a rollback.
    pub fn as_cause(&self) -> String {
        let is_systemds =
            self.command.unit().is_some() || self.command == LiveCommand::DAEMON_RELOAD;
        format!("{} {self}", if is_systemds { "systemd" } else { "the host" })
    }
}

impl std::fmt::Display for ActionFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ActionFailure {}

/// The journal that is in the state directory, if an update has begun and not ended.
pub fn find(host: &Host) -> Result<Option<(Phase, Journal)>> {
    let state_dir = host.state_dir()?;
    for phase in Phase::ALL {
        let path = state_dir.join(phase.file_name());
        let reading = || format!("reading {}", path.display());
        if let Some(bytes) = optional(host.root.read(&path)).context(reading)? {
            return Ok(Some((phase, state_file::decode(&bytes).context(reading)?)));
        }
    }
    Ok(None)
}

impl<'a> Transaction<'a> {
    pub fn resume(host: &'a Host, state: &'a File, phase: Phase, journal: Journal) -> Self {
        Self { host, state, journal, phase }
    }

    /// On an error the host is as it was, unless the error says that recovery is needed, or
    /// `on_partial_undo` is called: then it takes a reboot to take back some action.
    pub fn run<'o>(
        host: &'a Host,
        state: &'a File,
        plan: &Plan,
        operations: impl IntoIterator<Item = &'o Operation>,
        jobs: Vec<Job>,
        on_partial_undo: impl FnOnce(),
    ) -> Result<()> {
        let records =
            [host.follow(paths::CURRENT_CONFIG)?, host.state_dir()?.join(paths::MANIFEST)];
        let moves = journal::order(operations, |path| records.iter().any(|record| record == path));
        let (stages, steps) =
            journal::assign_stages(&host.root, &moves).context(|| "finding the mounts")?;
        let is_read_at_boot = |change: &Change| {
            matches!(change.subject, Subject::Unit(_) | Subject::Enablement(_))
                || (change.needs.is_inferred() && change.needs.level > Level::None)
        };
        let is_switch = plan.os_work.as_ref().is_some_and(|work| work.is_switch);
        let journal = Journal {
            config: plan.to.clone(),
            boot_id: host.boot_id()?,
            stages,
            steps,
            jobs,
            is_read_at_boot: plan.disruption.needs.level == Level::Reboot
                || plan.changes.iter().any(is_read_at_boot),
            deployment: (plan.staging().is_some() || is_switch).then(|| NewDeployment {
                earlier_fips: plan.staging().and_then(|staging| staging.fips).map(|fips| !fips),
                is_switch,
            }),
        };
        let phase = Phase::Staging;
        let write = |file: &File| state_file::write(file, &journal);
        let written = durable::prepare_with(state, phase.file_name(), durable::PRIVATE, write)
            .and_then(|()| durable::reveal(state, phase.file_name()));
        let mut transaction = Self { host, state, journal, phase };

        // After any failure, at any point, clean up through the same code as crash recovery.
        let switched = written
            .context(|| format!("writing the journal in {}", paths::STATE_DIR))
            .and_then(|()| transaction.switch(&moves, plan.os_work.as_ref()));
        let mut failure = None;
        let outcome =
            if switched.is_ok() { transaction.settle(&mut failure) } else { transaction.recover() };
        if let Ok(TransactionOutcome::Undone { is_reverted: false, .. }) = outcome {
            on_partial_undo();
        }
        match (switched, outcome) {
            (Ok(()), Ok(TransactionOutcome::Finished)) => Ok(()),
            (Err(error), Ok(TransactionOutcome::Finished)) => {
                log::warn!("{error}; the update was finished all the same");
                Ok(())
            }
            (Err(error), Ok(TransactionOutcome::Undone { .. })) => {
                Err(error.reword(|error| format!("{error}; the update was undone")))
            }
            (Ok(()), Ok(TransactionOutcome::Undone { cause, .. })) => {
                let error = failure
                    .map_or_else(|| Error::new(cause.unwrap_or_default()), Error::from_source);
                Err(error.reword(|error| format!("{error}; the update was undone")))
            }
            (Err(first), Err(second)) => {
                Err(Error::new(format!("{first}; then {second}; run `mcdctl recover`")))
            }
            (Ok(()), Err(error)) => Err(Error::new(format!("{error}; run `mcdctl recover`"))),
        }
    }

    fn switch(&mut self, moves: &[(Move, &Operation)], os_work: Option<&OsWork>) -> Result<()> {
        let Self { host, state, journal, phase } = self;
        let selinux = Selinux::if_enabled(host)?;
        let stages = Stages::create(host, journal)?;
        // Stage the OS first: it takes longest, and files copied before it could change meanwhile.
        if let (Some(work), Some(os)) = (os_work, Os::if_image_based(host)) {
            os.stage(work).context(|| "updating the OS")?;
        }
        stages.fill(moves, selinux.as_ref())?;
        advance(state, phase, Phase::Switching)?;
        if let Some(jobs) = Jobs::if_running(host)? {
            journal.jobs.iter().take(journal.stops()).try_for_each(|job| run_job(&jobs, job))?;
        }
        let _accounts = guard_edits(host, moves)?;
        let switch = Switch { host, journal, stages: &stages };
        switch.forward()?;
        if let Some(selinux) = selinux {
            // A backup keeps the label of what it was copied from, as the Go daemon restores that.
            let backups = [host.follow(paths::ORIGINALS)?, host.state_dir()?];
            let needs_label = |path: &Path, node: &FsEntry| match node.kind {
                Kind::HardLink(_) | Kind::Marker | Kind::Renamed(_) => false,
                Kind::Directory => true,
                _ => node.found.is_none() || !backups.iter().any(|top| path.starts_with(top)),
            };
            let placed = moves.iter().filter(|(action, Operation { path, after, .. })| {
                *action != Move::Remove && after.as_ref().is_some_and(|it| needs_label(path, it))
            });
            selinux.relabel(placed.map(|(_, operation)| &*operation.path))?;
        }
        switch.sync(|step| step.parent_step.is_none())?;
        let is_complete = journal.jobs.is_empty() && journal.deployment.is_none();
        advance(state, phase, if is_complete { Phase::Committed } else { Phase::Activating })
    }

    /// Whether the host booted on half-switched files, which recovery is about to revert.
    pub fn has_tainted_this_boot(&self) -> Result<bool> {
        Ok(self.journal.is_read_at_boot && self.phase.is_midway() && self.has_rebooted()?)
    }

    /// Finishes or undoes the update. First syncs the phase, which its writer may not have done.
    pub fn recover(self) -> Result<TransactionOutcome> {
        self.state.sync_all().context(|| format!("syncing {}", paths::STATE_DIR))?;
        self.settle(&mut None)
    }

    /// Drives the update from any phase to finished or undone, and cleans up.
    fn settle(mut self, failure: &mut Option<ActionFailure>) -> Result<TransactionOutcome> {
        let mut cause = None;
        let mut is_reverted = true;
        let mut attempted = self.journal.jobs.len();
        let outcome = loop {
            let next = match self.phase {
                Phase::Staging => {
                    self.abandon_deployment();
                    break TransactionOutcome::Undone { cause, is_reverted };
                }
                Phase::Committed => break TransactionOutcome::Finished,
                Phase::Switching => {
                    is_reverted = self.undo(self.journal.stops())?;
                    Phase::Staging
                }
                Phase::Activating => match self.activate()? {
                    None => Phase::Committed,
                    Some((failed, error)) => {
                        (attempted, cause) = (failed + 1, Some(error.to_string()));
                        *failure = self.journal.jobs.get(failed).map(|job| ActionFailure {
                            command: job.command.clone(),

                            cause: error.to_string(),
                        });
                        Phase::Reverting
                    }
                },
                Phase::Reverting => {
                    is_reverted = self.undo(attempted)?;
                    Phase::Staging
                }
            };
            advance(self.state, &mut self.phase, next)?;
        };
        if let Err(error) = self.clear_up() {
            log::warn!("{error}; `mcdctl recover` or the next update will clear up");
        }
        Ok(outcome)
    }

    /// Reverts the steps, and the first `attempted` jobs. Returns false if any of those stays in effect.
    fn undo(&self, attempted: usize) -> Result<bool> {
        if let Some(os) = self.os_with_deployment()? {
            os.hold()?;
        }
        let (jobs, has_rebooted) = (Jobs::if_running(self.host)?, self.has_rebooted()?);
        let all = &self.journal.jobs;
        if let Some(jobs) = jobs.as_ref().filter(|_| !has_rebooted) {
            jobs.stop_started(all.get(..attempted).unwrap_or(all));
        }
        let stages = Stages::open(self.host, &self.journal)?;
        let switch = Switch { host: self.host, journal: &self.journal, stages: &stages };
        switch.backward()?;
        switch.sync(|_| true)?;

        let Some(jobs) = jobs else { return Ok(true) };
        if !has_rebooted {
            return Ok(jobs.revert(all, attempted));
        }
        for error in all.iter().filter_map(|job| jobs.repeat_if_active(job).err()) {
            log::warn!("after restoring the old files: {error}");
        }
        Ok(true)
    }

    /// The OS, if the update's deployment may still be staged. None survives a reboot.
    fn os_with_deployment(&self) -> Result<Option<Os<'a>>> {
        let is_staged = self.journal.deployment.is_some() && !self.has_rebooted()?;
        Ok(Os::if_image_based(self.host).filter(|_| is_staged))
    }

    /// Discards the deployment. It is locked, so a failure here leaves nothing bootable.
    fn abandon_deployment(&self) {
        let Some(os) = Os::if_image_based(self.host) else { return };
        let Some(NewDeployment { earlier_fips, .. }) = self.journal.deployment else { return };
        if let Err(error) = os.abandon() {
            log::warn!("{error}; `mcdctl recover` or the next update will clear up");
        }
        if let Some(Err(error)) = earlier_fips.map(|mode| os.revert_fips(mode)) {
            log::warn!("{error}; check the crypto policy");
        }
    }

    fn has_rebooted(&self) -> Result<bool> {
        Ok(self.host.boot_id()? != self.journal.boot_id)
    }

    /// Runs the jobs, and returns the position and error of the first that fails. The deployment is
    /// unlocked last, as any shutdown after that finalises it.
    fn activate(&self) -> Result<Option<(usize, Error)>> {
        // After a reboot the jobs are skipped, as the services started with the new files.
        let jobs = Jobs::if_running(self.host)?;
        if self.has_rebooted()? {
            jobs.iter().for_each(|jobs| jobs.run_despite_reboot(&self.journal.jobs));
        } else if let Some(jobs) = jobs {
            for (position, job) in self.journal.jobs.iter().enumerate().skip(self.journal.stops()) {
                if let Err(error) = run_job(&jobs, job) {
                    return Ok(Some((position, error)));
                }
            }
        }
        let is_switch = self.journal.deployment.as_ref().is_some_and(|it| it.is_switch);
        let failure = self.os_with_deployment()?.and_then(|os| match is_switch {
            true => os.switch_back().context(|| "switching to the earlier deployment").err(),
            false => os.release().context(|| "unlocking the new deployment").err(),
        });
        Ok(failure.map(|error| (self.journal.jobs.len(), error)))
    }

    fn clear_up(&self) -> Result<()> {
        Stages::open(self.host, &self.journal)?.sweep()?;
        let removed = durable::remove(self.state, self.phase.file_name())
            .and_then(|()| self.state.sync_all());
        removed.context(|| "removing the journal")
    }
}

fn run_job(jobs: &Jobs<'_>, job: &Job) -> Result<()> {
    log::info!(action:% = job.command; "going to {}", job.command);
    jobs.run(job).context(|| format!("failed to {}", job.command))
}

fn advance(state: &File, phase: &mut Phase, next: Phase) -> Result<()> {
    let recording = || format!("recording progress in {}/{}", paths::STATE_DIR, next.file_name());
    rustix::fs::renameat(state, phase.file_name(), state, next.file_name()).context(recording)?;
    *phase = next;
    state.sync_all().context(recording)
}

/// `/etc/shadow` is edited rather than replaced, so nobody else may change it between the plan's
/// reading it and our writing it.
fn guard_edits(host: &Host, moves: &[(Move, &Operation)]) -> Result<Option<File>> {
    let is_edit = |node: &FsEntry, path: &Path| {
        matches!(node.kind, Kind::File(Some(_))) && node.found_at() == Some(path)
    };
    let mut lock = None;
    for (_, Operation { path, after, .. }) in moves {
        let Some(edited) = after.as_ref().filter(|node| is_edit(node, path)) else { continue };
        let writing = || format!("writing {}", path.display());
        if lock.is_none() {
            lock = files::lock_account_files(host).context(writing)?;
        }
        if host.node(path)?.and_then(|now| now.found) != edited.found {
            return Err(files::changed_meanwhile(path)).context(writing);
        }
    }
    Ok(lock)
}
