//! What a plan's transaction adds to the history, and the pending update that it leaves.

use std::fmt;
use std::time::Duration;

use super::checks::{Checks, ClusterChecks};
use super::cluster::NodeCache;
use super::history::{Generation, History, Outcome};
use super::pending::{
    Cause, DEFAULT_HEALTH_TIMEOUT, Gate, NewUpdate, PendingUpdate, RollbackTarget, Stage, Trial,
    Verification,
};
use super::record::Record;
use super::rejection::Rejection;
use super::revision::Revision;
use crate::base::error::{Error, Result};
use crate::base::state_file;
use crate::config::{ConfigRecord, Contents};
use crate::host::Host;
use crate::host::jobs::Job;
use crate::host::systemd::Systemd;
use crate::plan::{Edits, Identity, Level, Plan, Rebooter, Records, Tree, displaced_batches};

/// Only `Apply` is verified.
#[derive(Clone)]
pub enum UpdateKind {
    Apply(VerifyOptions),
    /// The config stays, so there is nothing to go back to.
    Repair,
    /// Likewise, and the history does not tell of it.
    Os,
    /// The host has yet to be seen working.
    FirstBoot,
    Rollback {
        to: Option<u32>,
    },
    /// The verification goes on, in its last stage.
    AutomaticRollback {
        cause: Cause,
        is_early_in_boot: bool,
    },
    /// The new deployment will not boot.
    Abandon {
        cause: String,
    },
    /// The present generation's files are put into another deployment.
    NewDeployment,
}

#[derive(Clone)]
pub struct VerifyOptions {
    /// With zero there is no gate.
    pub health_timeout: Duration,
    pub trial: Option<Duration>,
    pub cluster: Option<ClusterChecks>,
    /// A reboot follows, whatever the plan needs.
    pub reboots: bool,
    pub is_control_plane: bool,
    pub overrides_hold: bool,
    /// The inputs, unless they are the host's own or a cluster's.
    pub pushed_from: Vec<String>,
    pub revision: Option<Revision>,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        let health_timeout = DEFAULT_HEALTH_TIMEOUT;
        Self {
            health_timeout,
            trial: None,
            cluster: None,
            reboots: false,
            is_control_plane: false,
            overrides_hold: false,
            pushed_from: Vec::new(),
            revision: None,
        }
    }
}

pub(super) struct Request<'a> {
    pub host: &'a Host,
    pub plan: &'a Plan,
    pub jobs: &'a [Job],
    pub by: &'a str,
    pub kind: &'a UpdateKind,
    pub rebooter: Rebooter,
}

/// The records as a transaction is to leave them.
pub(super) struct StateUpdate {
    pub pending: PendingUpdate,
    history: History,
    is_history_changed: bool,
    /// Each generation that is added, with its config and its manifest.
    added: Vec<(Generation, Contents, Option<Contents>)>,
    /// None if it stays as it is.
    rejection: Option<Option<Rejection>>,
    /// Whether a verification begins, or begins again.
    has_new_verification: bool,
}

impl StateUpdate {
    /// For a gated update, this runs the checks.
    pub fn of(request: &Request<'_>) -> Result<Self> {
        let Request { host, plan, kind, .. } = *request;
        let mut update = Self {
            pending: PendingUpdate::load(host)?,
            history: History::of(host)?,
            is_history_changed: false,
            added: Vec::new(),
            rejection: None,
            has_new_verification: false,
        };
        if let Some(follow_up) = plan.follow_up.clone() {
            (update.pending.reboot, update.pending.os) = (follow_up.reboot, follow_up.os);
        }
        if request.reboots() {
            update.pending.owe_reboot(&host.boot_id()?, request.rebooter);
        }
        if let UpdateKind::Abandon { cause } = kind {
            let failed = host.current_state()?;
            // First boot's own record has no manifest, and whoever runs that again starts afresh.
            if let (Some(config), Some(identity), true) =
                (&failed.config, failed.identity(), failed.manifest_matches)
            {
                update.rejection =
                    Some(Some(Rejection::new(&config.name, &identity, cause.clone())));
            }
        }
        if let Some(records) =
            plan.records.as_ref().filter(|_| !matches!(kind, UpdateKind::NewDeployment))
        {
            update.add_to_history(request, records)?;
        }
        Ok(update)
    }

    pub fn new_verification(&self) -> Option<&Verification> {
        self.pending.verification.as_ref().filter(|_| self.has_new_verification)
    }

    pub fn write(&self, edits: &mut Edits<'_>) -> Result<()> {
        for (generation, config, manifest) in &self.added {
            generation.store(edits, Some(config.clone()), manifest.clone())?;
        }
        if self.is_history_changed {
            self.history.save(edits, &self.pending)?;
        }
        if let Some(rejection) = &self.rejection {
            Rejection::put(edits, rejection.as_ref())?;
        }
        self.pending.store(edits)
    }

    fn add_to_history(&mut self, request: &Request<'_>, records: &Records) -> Result<()> {
        let Request { host, plan, by, kind, .. } = *request;
        self.history.assign_displaced(displaced_batches(&Tree::new(host))?);
        // Somebody has removed the history.
        self.pending.verification.take_if(|it| self.history.get(it.generation).is_err());
        let can_roll_back =
            !matches!(kind, UpdateKind::FirstBoot) && self.add_found_config(host, records)?;
        if let Some(image) = image_left(plan) {
            // A config that names no image cannot say which to go back to.
            for generation in &mut self.history.generations {
                generation.booted_image.get_or_insert_with(|| image.clone());
            }
        }
        let left = self.history.latest().cloned();
        let is_new = left.as_ref().is_none_or(|left| left.identity != records.identity);
        let left = left.filter(|_| is_new);
        let mut generation = self.history.new_generation(&plan.to, records.identity.clone(), by);
        generation.displaced.extend(plan.displaced.iter().find_map(|displaced| displaced.batch));
        generation.restarts.clone_from(&plan.restarts);
        if let UpdateKind::Apply(VerifyOptions { pushed_from, revision, .. }) = kind {
            generation.revision.clone_from(revision);
            generation.pushed_from.clone_from(pushed_from);
            // The host's own inputs now give this very config, so it is theirs again.
            if let Some(same) = self.history.generations.last_mut().filter(|_| !is_new)
                && pushed_from.is_empty()
            {
                self.is_history_changed |= !std::mem::take(&mut same.pushed_from).is_empty();
            }
        }

        match kind {
            UpdateKind::Apply(_) | UpdateKind::Repair | UpdateKind::FirstBoot if !is_new => {
                if let UpdateKind::Apply(VerifyOptions { trial: Some(length), .. }) = kind {
                    self.prolong_trial(*length, plan)?;
                }
                if !plan.is_empty() && !matches!(kind, UpdateKind::FirstBoot) {
                    self.history.note_repair(by);
                    self.is_history_changed = true;
                }
                return Ok(());
            }
            UpdateKind::Apply(options) if can_roll_back => {
                let earlier = self.supersede()?;
                self.begin_verification(request, options, earlier, &mut generation)?;
            }
            UpdateKind::Apply(VerifyOptions { trial: Some(_), .. }) => {
                return Err(Error::new(
                    "the host has only first boot's record, which a trial cannot go back to; apply a config without --try first",
                ));
            }
            UpdateKind::Rollback { to } => {
                generation.restores = *to;
                self.roll_back_by_hand(host, left.as_ref(), &generation)?;
                self.drop_withdrawn(&mut generation);
            }
            UpdateKind::Abandon { cause } => {
                self.pending.abandon(generation.number, &host.boot_id()?);
                self.drop_withdrawn(&mut generation);
                left.iter().for_each(|it| {
                    self.history.set_outcome(it.number, Outcome::RolledBack, Some(cause))
                });
            }
            UpdateKind::AutomaticRollback { cause, is_early_in_boot } => {
                if let Some(Verification { generation: failed, target, .. }) =
                    &self.pending.verification
                {
                    let Generation { config, identity, .. } = self.history.get(*failed)?;
                    self.rejection =
                        Some(Some(Rejection::new(config, identity, cause.message.clone())));
                    self.history.set_outcome(*failed, Outcome::RolledBack, Some(&cause.message));
                    generation.restores = target.generation;
                }
                self.pending.restore_files(cause.clone(), &host.boot_id()?, *is_early_in_boot);
            }
            _ => _ = self.supersede()?,
        }
        self.add(generation, records.config.clone(), Some(records.manifest.clone()));
        Ok(())
    }

    /// Makes a generation of a config that another program has put there. Returns false if that
    /// is only first boot's record.
    fn add_found_config(&mut self, host: &Host, records: &Records) -> Result<bool> {
        let known = self.history.latest().map(|latest| latest.identity.clone());
        if records.replaced.is_none() || records.replaced == known {
            return Ok(true);
        }
        let current = host.current_state()?;
        let recorded = current.config.as_ref().filter(|_| !current.is_first_boots());
        let Some(config) = records.inferred.as_ref().or(recorded) else {
            return Ok(false);
        };
        // As we would have written it.
        let ConfigRecord { contents: record, digest } = config.to_record()?;
        let identity = Identity { digest, image: current.image.clone() };
        if Some(&identity) != known.as_ref() {
            let manifest = current
                .manifest_matches
                .then(|| state_file::encode(&current.manifest))
                .transpose()?;
            let found = self.history.new_generation(&config.name, identity, "another program");
            self.add(
                Generation { outcome: Outcome::Found, ..found },
                record,
                manifest.map(Contents::new),
            );
        }
        Ok(true)
    }

    fn add(&mut self, generation: Generation, config: Contents, manifest: Option<Contents>) {
        self.history.generations.push(generation.clone());
        self.added.push((generation, config, manifest));
        self.is_history_changed = true;
    }

    /// Ends what the last update has left open, and returns its verification.
    fn supersede(&mut self) -> Result<Option<Verification>> {
        self.rejection = Some(None);
        let Some(mut earlier) = self.pending.verification.take() else { return Ok(None) };
        if let Stage::FilesRestored { .. } = earlier.stage {
            let hold = if earlier.is_daemons() { "`mcdctl hold` and then " } else { "" };
            let why = format!(
                "a rollback has yet to end; try again, or run {hold}`mcdctl rescue` to end it"
            );
            return Err(Error::Busy(why));
        }
        self.history.set_outcome(earlier.generation, Outcome::Superseded, None);
        if self.pending.reboot.is_none() {
            earlier.check_now();
        }
        Ok(Some(earlier))
    }

    fn roll_back_by_hand(
        &mut self,
        host: &Host,
        left: Option<&Generation>,
        new: &Generation,
    ) -> Result<()> {
        if let Some(ended) =
            self.pending.verification.as_ref().filter(|it| it.stage == Stage::Testing)
        {
            self.history.set_outcome(ended.generation, Outcome::Superseded, None);
        }
        self.pending.roll_back_by_hand(new.restores, new.number, &host.boot_id()?);
        let mut rejection =
            Rejection::read(host).ok().flatten().filter(|it| it.identity != new.identity);
        if let Some(Generation { number, config, identity, .. }) = left {
            self.history.set_outcome(*number, Outcome::RolledBack, None);
            // A node is held instead, and goes back to its desired config when it is released.
            if NodeCache::read(host)?.is_none() {
                rejection =
                    Some(Rejection::new(config, identity, format!("{} asked for that", new.by)));
            }
        }
        self.rejection = Some(rejection);
        Ok(())
    }

    fn prolong_trial(&mut self, length: Duration, plan: &Plan) -> Result<()> {
        match self.pending.verification.as_mut().filter(|it| it.stage == Stage::Testing) {
            Some(verification) => {
                verification.trial = Some(Trial { length, ..Trial::default() });
                verification.clock = None;
                self.has_new_verification = true;
                Ok(())
            }
            None if plan.is_empty() => Ok(()),
            None => Err(Error::new(
                "the host is at this config already, so a trial could undo nothing; apply it without --try",
            )),
        }
    }

    fn begin_verification(
        &mut self,
        request: &Request<'_>,
        options: &VerifyOptions,
        earlier: Option<Verification>,
        generation: &mut Generation,
    ) -> Result<()> {
        let Request { host, plan, jobs, .. } = *request;
        let boot_id = host.boot_id()?;
        let follows_reboot = request.reboots();
        let has_live_effect =
            !plan.is_empty() && (options.cluster.is_some() || Checks::apply_to(host, plan)?);
        let is_needed =
            has_live_effect || earlier.is_some() || (follows_reboot && !plan.is_empty());
        let mut gate = None;
        if is_needed && !options.health_timeout.is_zero() && Systemd::if_running(host)?.is_some() {
            let checks = Checks::before(host, plan, options.cluster.clone(), follows_reboot)?;
            gate = Some(Gate {
                timeout: options.health_timeout,
                boot_id: boot_id.clone(),
                follows_reboot,
                checks,
            });
        }
        let target = RollbackTarget {
            generation: self.history.latest().map(|latest| latest.number),
            boot_id: boot_id.clone(),
            is_read_at_boot: follows_reboot,
            jobs: jobs.to_vec(),
            deployment: plan
                .os_work
                .as_ref()
                .and_then(|work| Some(work.leaves.as_ref()?.id.clone())),
            image: image_left(plan),
            is_control_plane: options.is_control_plane,
            credentials_from: None,
        };
        let new = NewUpdate {
            generation: generation.number,
            target,
            trial: options.trial,
            gate,
            has_live_effect,
        };
        self.pending.verification = new.verification(earlier, &boot_id);
        self.drop_withdrawn(generation);
        self.has_new_verification = self.pending.verification.is_some();
        Ok(())
    }

    /// There is nothing to verify about the very config that a rollback would restore.
    fn drop_withdrawn(&mut self, generation: &mut Generation) {
        let is_withdrawn = |verification: &Verification| {
            let fallback =
                verification.target.generation.and_then(|number| self.history.get(number).ok());
            fallback.is_some_and(|fallback| fallback.identity == generation.identity)
        };
        let verification = &mut self.pending.verification;
        verification
            .iter_mut()
            .for_each(|it| _ = it.deferred.take_if(|deferred| is_withdrawn(deferred)));
        if let Some(withdrawn) = verification.take_if(|it| is_withdrawn(it)) {
            *verification = withdrawn.deferred.map(|deferred| *deferred);
        }
        if verification.is_some() {
            generation.outcome = Outcome::Unproven;
        }
    }
}

impl Request<'_> {
    fn reboots(&self) -> bool {
        self.plan.disruption.needs.level == Level::Reboot
            || matches!(self.kind, UpdateKind::Apply(VerifyOptions { reboots: true, .. }))
    }
}

impl fmt::Display for UpdateKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Apply(_) | Self::Os | Self::FirstBoot => "an update",
            Self::Repair | Self::NewDeployment => "a repair",
            Self::Rollback { .. } | Self::AutomaticRollback { .. } | Self::Abandon { .. } => {
                "a rollback"
            }
        })
    }
}

fn image_left(plan: &Plan) -> Option<String> {
    let booted = plan.os_work.as_ref().filter(|work| work.changes_image)?.leaves.as_ref()?;
    Some(booted.image.clone().unwrap_or_default())
}
