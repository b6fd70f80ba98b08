//! What a plan's transaction adds to the history, and the probation that it begins or ends.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::health::{Checks, ClusterChecks};
use super::history::{Generation, History, Outcome};
use super::probation::{Gate, Probation, Rejection, RollbackTarget, Stage, Trial};
use super::record::Record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::config::{Contents, sha256};
use crate::host::Host;
use crate::host::systemd::{Job, Systemd};
use crate::plan::{
    Edits, Identity, Level, Plan, Records, ServiceCommand, Subject, Tree, displaced_batches,
    service_name,
};
use crate::sys::now;

pub enum UpdateKind {
    Update(VerifyOptions),
    /// The host has yet to be seen working, so there is nothing to go back to.
    FirstBoot,
    Rollback {
        to: Option<u32>,
        cause: Option<String>,
    },
    /// A rollback at the end of a probation, which goes on as this.
    Undo(Box<Probation>, Option<Rejection>),
    /// The present generation's files are put into another deployment.
    Arrival,
}

#[derive(Default)]
pub struct VerifyOptions {
    /// With zero there is no gate.
    pub health_timeout: Duration,
    pub trial: Option<Duration>,
    pub cluster: Option<ClusterChecks>,
    /// A reboot follows, whatever the plan needs.
    pub reboots: bool,
    pub is_control_plane: bool,
}

/// The records as a transaction is to leave them.
pub(super) struct StateUpdate {
    history: History,
    /// Each generation that is added, with its config and its ledger.
    added: Vec<(Generation, Contents, Option<Contents>)>,
    probation: Option<Probation>,
    rejection: Option<Rejection>,
    /// Whether a probation begins, or begins again.
    has_new_probation: bool,
}

impl StateUpdate {
    /// None if they stay as they are. For a gated update, this runs the checks.
    pub fn of(
        host: &Host,
        plan: &Plan,
        jobs: &[Job],
        by: &str,
        update_kind: &UpdateKind,
    ) -> Result<Option<Self>> {
        let Some(records) =
            plan.records.as_ref().filter(|_| !matches!(update_kind, UpdateKind::Arrival))
        else {
            return Ok(None);
        };
        let mut books = Self {
            history: History::of(host)?,
            added: Vec::new(),
            probation: Probation::read(host)?,
            rejection: Rejection::read(host)?,
            has_new_probation: false,
        };
        books.history.assign_displaced(displaced_batches(&Tree::new(host))?);
        // Somebody has removed the history.
        books.probation.take_if(|it| books.history.get(it.generation).is_err());
        let has_way_back = match update_kind {
            UpdateKind::FirstBoot => false,
            _ => books.take_in_what_was_found(host, records)?,
        };
        books.note_image_left(plan);
        let left = books.history.latest().map(|latest| (latest.number, latest.identity.clone()));
        let is_new = left.as_ref().is_none_or(|(_, identity)| *identity != records.identity);
        let left = left.map(|(number, _)| number);
        let mut generation = books.generation(&plan.to, records.identity.clone(), by);
        generation.displaced.extend(plan.displaced.iter().find_map(|displaced| displaced.batch));

        match update_kind {
            UpdateKind::Update(verify_options) if !is_new => {
                books.prolong_trial(verify_options.trial, plan)?;
                let has_news = books.has_new_probation || !books.added.is_empty();
                return Ok(has_news.then_some(books));
            }
            UpdateKind::FirstBoot if !is_new => return Ok(None),
            UpdateKind::Update(_) | UpdateKind::FirstBoot | UpdateKind::Arrival => {
                let earlier = books.supersede()?;
                if let UpdateKind::Update(verify_options) = update_kind {
                    let way_back = match &earlier {
                        Some(earlier) => Some(earlier.way_back.clone()),
                        None if has_way_back => Some(RollbackTarget::to(left, host.boot_id()?)),
                        None => None,
                    };
                    let draft =
                        Draft { host, plan, jobs, verify_options, earlier: earlier.as_ref() };
                    books.begin_probation(&draft, way_back, &mut generation)?;
                }
            }
            UpdateKind::Rollback { to, cause } => {
                if let Some(ended) = books.probation.take().filter(|it| it.stage == Stage::Testing)
                {
                    books.history.judge(ended.generation, Outcome::Superseded, None);
                }
                books.rejection.take_if(|rejection| rejection.identity == records.identity);
                books.mark_rolled_back(left.filter(|_| is_new), cause.as_deref());
                generation.restores = *to;
            }
            UpdateKind::Undo(probation, rejection) => {
                if let Stage::Undone { cause, .. } = &probation.stage {
                    books.mark_rolled_back(Some(probation.generation), Some(&cause.message));
                }
                generation.restores = probation.way_back.generation;
                books.probation = Some((**probation).clone());
                books.rejection.clone_from(rejection);
            }
        }
        books.add(generation, records.config.clone(), Some(records.manifest.clone()));
        Ok(Some(books))
    }

    pub fn new_probation(&self) -> Option<&Probation> {
        self.probation.as_ref().filter(|_| self.has_new_probation)
    }

    pub fn write(&self, edits: &mut Edits<'_>) -> Result<()> {
        for (generation, config, manifest) in &self.added {
            generation.store(edits, Some(config.clone()), manifest.clone())?;
        }
        self.history.save(edits, self.probation.as_ref().and_then(|it| it.way_back.generation))?;
        Probation::put(edits, self.probation.as_ref())?;
        Rejection::put(edits, self.rejection.as_ref())
    }

    /// Makes a generation of a config that another program has put there. Returns false if that
    /// is only first boot's record.
    fn take_in_what_was_found(&mut self, host: &Host, records: &Records) -> Result<bool> {
        let known = self.history.latest().map(|latest| latest.identity.clone());
        if records.replaced.is_none() || records.replaced == known {
            return Ok(true);
        }
        let current_state = host.current_state()?;
        let Some(config) =
            current_state.config.as_ref().filter(|_| !current_state.is_first_boots())
        else {
            return Ok(false);
        };
        // As we would have written it.
        let json = config.to_json()?;
        let identity = Identity { digest: sha256(&json), image: current_state.image.clone() };
        if Some(&identity) != known.as_ref() {
            let manifest = current_state
                .manifest_matches
                .then(|| crate::base::state_file::encode(&current_state.manifest));
            let found = self.generation(&config.name, identity, "another program");
            let found = Generation { outcome: Outcome::Found, ..found };
            self.add(found, Contents::new(json), manifest.transpose()?.map(Contents::new));
        }
        Ok(true)
    }

    /// A config that names no image cannot say which to go back to.
    fn note_image_left(&mut self, plan: &Plan) {
        let Some(image) = image_left(plan) else { return };
        for generation in &mut self.history.generations {
            generation.booted_image.get_or_insert_with(|| image.clone());
        }
    }

    fn generation(&self, config: &str, identity: Identity, by: &str) -> Generation {
        Generation {
            number: self.history.next_number(),
            time: now(),
            config: config.into(),
            identity,
            by: by.into(),
            restores: None,
            booted_image: None,
            outcome: Outcome::Applied,
            cause: None,
            displaced: Vec::new(),
        }
    }

    fn add(&mut self, generation: Generation, config: Contents, manifest: Option<Contents>) {
        self.history.generations.push(generation.clone());
        self.added.push((generation, config, manifest));
    }

    fn mark_rolled_back(&mut self, number: Option<u32>, cause: Option<&str>) {
        number
            .into_iter()
            .for_each(|number| self.history.judge(number, Outcome::RolledBack, cause));
    }

    /// Ends what the last update has left open, and returns its probation.
    fn supersede(&mut self) -> Result<Option<Probation>> {
        self.rejection = None;
        let Some(earlier) = self.probation.take() else { return Ok(None) };
        if let Stage::Undone { .. } = earlier.stage {
            let why = "a rollback has yet to end; try again, or run `mcdctl rescue` to end it";
            return Err(Error::Busy(why.into()));
        }
        self.history.judge(earlier.generation, Outcome::Superseded, None);
        Ok(Some(earlier))
    }

    fn prolong_trial(&mut self, length: Option<Duration>, plan: &Plan) -> Result<()> {
        let Some(length) = length else { return Ok(()) };
        match self.probation.as_mut().filter(|probation| probation.stage == Stage::Testing) {
            Some(probation) => {
                (probation.trial, probation.clock) = (Some(Trial { length, ends: None }), None);
                self.has_new_probation = true;
                Ok(())
            }
            None if plan.is_empty() => Ok(()),
            None => {
                Err(Error::new("the host is at this config already, so a trial could undo nothing"))
            }
        }
    }

    fn begin_probation(
        &mut self,
        draft: &Draft<'_>,
        way_back: Option<RollbackTarget>,
        generation: &mut Generation,
    ) -> Result<()> {
        let Some(way_back) = way_back else {
            let why = "the host has only first boot's record, which a trial cannot go back to";
            return draft.verify_options.trial.map_or(Ok(()), |_| Err(Error::new(why)));
        };
        let fallback = way_back.generation.and_then(|number| self.history.get(number).ok());
        // The config that is on probation is simply withdrawn.
        if fallback.is_some_and(|fallback| fallback.identity == generation.identity) {
            return Ok(());
        }
        let trial = draft.verify_options.trial.map(|length| Trial { length, ends: None });
        let gate = draft.gate()?;
        if trial.is_some() || gate.is_some() {
            (generation.outcome, self.has_new_probation) = (Outcome::Unproven, true);
            self.probation = Some(Probation {
                generation: generation.number,
                way_back: draft.extend(way_back),
                trial,
                gate,
                clock: None,
                stage: Stage::Testing,
            });
        }
        Ok(())
    }
}

/// All that a probation is made from.
struct Draft<'a> {
    host: &'a Host,
    plan: &'a Plan,
    jobs: &'a [Job],
    verify_options: &'a VerifyOptions,
    /// That of an update which is still unproven.
    earlier: Option<&'a Probation>,
}

impl Draft<'_> {
    fn reboots(&self) -> bool {
        self.verify_options.reboots || self.plan.disruption.needs.level == Level::Reboot
    }

    /// None if it is off, or would have nothing to check.
    fn gate(&self) -> Result<Option<Gate>> {
        let Self { host, plan, verify_options, earlier, .. } = self;
        let earlier_gate = earlier.and_then(|earlier| earlier.gate.as_ref());
        if verify_options.health_timeout.is_zero()
            || Systemd::if_running(host)?.is_none()
            || (plan.is_empty() && earlier_gate.is_none())
        {
            return Ok(None);
        }
        let boot_id = host.boot_id()?;
        let follows_reboot = self.reboots()
            || (plan.is_reboot_due && earlier.is_some_and(|it| it.awaits_reboot(&boot_id)));
        let (cluster, known) = (verify_options.cluster.clone(), earlier_gate.map(|it| &it.checks));
        let checks = Checks::before(host, self.units(), cluster, known)?;
        let mut changed = plan.changes.iter().map(|change| &change.path);
        let has_programs = changed.any(|path| path.starts_with(paths::HEALTH_CHECKS))
            || !host.health_programs()?.is_empty();
        let is_needed = follows_reboot || has_programs || !checks.are_idle();
        let timeout = verify_options.health_timeout;
        Ok(is_needed.then_some(Gate { timeout, boot_id, follows_reboot, checks }))
    }

    /// Those whose files change, and those that the changes are for.
    fn units(&self) -> BTreeSet<String> {
        let mut units = BTreeSet::new();
        for change in self.plan.changes.iter().filter(|change| !change.is_noop()) {
            units.extend(match &change.subject {
                Subject::Unit(unit) | Subject::Enablement(unit) => Some(unit.clone()),
                _ => unit_at(&change.path),
            });
            units.extend(change.needs.actions.iter().filter_map(|action| match &action.command {
                ServiceCommand::Reload(unit) | ServiceCommand::Restart(unit) => Some(unit.clone()),
                ServiceCommand::DaemonReload => None,
            }));
        }
        units
    }

    fn extend(&self, mut way_back: RollbackTarget) -> RollbackTarget {
        let left = self.plan.os_work.as_ref().and_then(|work| work.leaves.as_ref());
        way_back.deployment = way_back.deployment.or(left.map(|booted| booted.id.clone()));
        way_back.image = way_back.image.or(image_left(self.plan));
        way_back.is_read_at_boot |= self.reboots();
        way_back.is_control_plane |= self.verify_options.is_control_plane;
        for job in self.jobs {
            if way_back.jobs.iter().all(|earlier| earlier.command != job.command) {
                way_back.jobs.push(job.clone());
            }
        }
        way_back
    }
}

impl RollbackTarget {
    fn to(generation: Option<u32>, boot_id: Option<String>) -> Self {
        Self { generation, boot_id, ..Self::default() }
    }
}

fn image_left(plan: &Plan) -> Option<String> {
    let booted = plan.os_work.as_ref().filter(|work| work.changes_image)?.leaves.as_ref()?;
    Some(booted.image.clone().unwrap_or_default())
}

/// The unit that a plain file is the text or a drop-in of.
fn unit_at(path: &Path) -> Option<String> {
    let name = path.strip_prefix(paths::UNIT_DIR).ok()?.iter().next()?.to_str()?;
    let name = name.strip_suffix(".d").unwrap_or(name);
    service_name(name).filter(|unit| unit == name)
}
