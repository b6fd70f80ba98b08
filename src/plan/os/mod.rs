//! The OS half of a plan. As with files, it compares the config with the host: the deployment
//! that is booted, and the one that is staged.

mod arguments;
mod deployment;
mod goal;
mod packages;
mod pending;
mod rivals;
mod staging;

pub use self::arguments::ArgumentEdit;
pub use self::deployment::{Deployment, Deployments, Tool};
pub use self::packages::KernelSwap;
pub use self::pending::{Pending, Previous};
pub use self::rivals::rivals;
pub use self::staging::{OsWork, Staging};

use self::arguments::{LONGEST_LINE, TUNING_FILE, Tuning};
use self::goal::{Goal, Settings};
use super::draft::Draft;
use super::ledger::Reboot;
use super::{Edits, Level, Node, OsChange, OsRelease, Plan, Planner, Tree};
use crate::config::Os;
use crate::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::{format, paths};

/// What is to become of the OS.
#[derive(Clone, Copy)]
pub enum Aim<'a> {
    /// A config's settings, and an image that a cluster has built in the place of its own.
    Config(&'a Os, Option<&'a str>),
    /// Those of a new host, which may have been given some of them already.
    Provisioned(&'a Os),
    /// Another image, apart from any config.
    Image(&'a str),
    /// What is booted, whatever the config says.
    AsBooted,
}

#[derive(Default)]
pub(super) struct OsPlan {
    pub changes: Vec<OsChange>,
    pub not_applied: Option<&'static str>,
    pub needs_reboot: bool,
    pub work: Option<OsWork>,
    /// The record as the plan leaves it.
    pub pending: Option<Pending>,
    pub problems: Vec<Problem>,
}

impl OsPlan {
    pub fn reboots_for(&self) -> &[OsChange] {
        if self.needs_reboot { &self.changes } else { &[] }
    }

    pub fn keep_books(&self, draft: &mut Draft<'_>) -> Result<()> {
        let record = self.pending.as_ref().map(format::encode).transpose()?;
        draft.tree.set(&draft.state_dir.join(paths::OS_UPDATE), record.map(Node::private_file));
        Ok(())
    }

    fn refuse(&mut self, field: &str, why: impl std::fmt::Display) {
        self.problems.push(Problem::error(&Source::default(), format!("spec.{field}"), why));
    }

    fn warn(&mut self, place: &str, message: impl std::fmt::Display) {
        self.problems.push(Problem::warning(&Source::default(), place, message));
    }
}

impl Planner<'_> {
    /// A plan that leaves the config and its files alone.
    pub fn plan_os(
        &self,
        name: &str,
        aim: Aim<'_>,
        also: impl Fn(&mut Edits<'_>) -> Result<()>,
    ) -> Result<Plan> {
        let mut os = self.os_plan(&Tree::new(self.disk), aim)?;
        let warnings = refuse_on_error(std::mem::take(&mut os.problems))?;
        let mut plan = Edits::plan(self.disk, self.is_privileged, name, |edits| {
            os.keep_books(&mut edits.draft).and_then(|()| also(edits))
        })?;
        if os.needs_reboot {
            plan.disruption.needs.level = Level::Reboot;
            plan.disruption.because = fields_of(&os.changes);
        }
        Ok(Plan {
            is_reboot_due: os.needs_reboot
                || self.baseline.is_due(&self.baseline.ledger, os.pending.as_ref()),
            os: os.changes,
            os_not_applied: os.not_applied,
            os_work: os.work,
            warnings,
            ..plan
        })
    }

    /// If the host has a tool to ask.
    pub fn deployments(&self) -> Option<&dyn Deployments> {
        self.os.as_deref().ok().filter(|host| host.tool().is_some())
    }

    /// How the OS differs from the current config's. What is staged for it counts as there.
    pub fn os_drift(&self) -> Result<Vec<OsChange>> {
        let Some(host) = self.deployments() else { return Ok(Vec::new()) };
        if let Some(Pending { goal, .. }) = self.unmet(host)? {
            let queued = host.pending()?.filter(|pending| pending.is_queued);
            return Ok(goal.changes_to(queued.as_ref().unwrap_or(host.booted()?)));
        }
        let current = self.current_settings(&OsRelease::read(&Tree::new(self.disk))?);
        if current == Settings::default() {
            return Ok(Vec::new());
        }
        let booted = host.booted()?;
        Ok(Goal::new(booted, &current, &current, &Tuning::default()).0.changes_to(booted))
    }

    /// `tree` is the host as the update leaves it.
    pub(super) fn os_plan(&self, tree: &Tree<'_>, aim: Aim<'_>) -> Result<OsPlan> {
        let Some(host) = self.deployments() else { return Ok(self.without_tools(aim)) };
        let (release, mut plan) = (OsRelease::read(tree)?, OsPlan::default());
        let (current, unmet) = (self.current_settings(&release), self.unmet(host)?);
        let settled = unmet.map_or(&current, |unmet| &unmet.settled);
        let (mut old, new, extensions_image) = match aim {
            Aim::Config(os, built) => {
                (settled.clone(), Settings::of(os, built, &release), os.extensions_image.as_str())
            }
            Aim::Provisioned(os) => {
                let new = Settings::of(os, None, &release);
                let old = Settings { arguments: new.arguments.clone(), ..Settings::default() };
                (old, new, os.extensions_image.as_str())
            }
            Aim::Image(_) if unmet.is_some() => {
                return Err(Error::new("a config's update of the OS is waiting for a reboot"));
            }
            Aim::Image(image) => {
                let new = Settings { image: Some(image.into()), ..Settings::default() };
                (Settings::default(), new, "")
            }
            Aim::AsBooted => Default::default(),
        };
        if host.tool() == Some(Tool::Bootc) {
            // Only the image can have brought any, so none is ours to remove.
            old.arguments.clone_from(&new.arguments);
        }
        let tuning = self.check(tree, aim, &new, &release, &mut plan)?;
        let is_idle = [&old, &new] == [&Settings::default(); 2] && tuning.arguments().count() == 0;
        if plan.problems.iter().any(Problem::is_error) || (is_idle && unmet.is_none()) {
            return Ok(plan);
        }

        let booted = host.booted()?;
        let tuned = Goal::new(booted, &old, &new, &tuning);
        let earlier_fips = unmet.and_then(|unmet| unmet.goal.fips);
        let earlier_fips = earlier_fips.filter(|fips| *fips != booted.is_fips).map(|fips| !fips);
        if tuned.0.is_met_by(booted) {
            if let Some(withdrawn) = unmet {
                let undone = withdrawn.goal.changes_to(booted).into_iter();
                plan.changes = undone.map(OsChange::reversed).collect();
                plan.work = Some(OsWork { earlier_fips, staging: None });
            }
            return Ok(plan);
        }

        // The tuning file's arguments wait for whichever reboot comes next.
        let is_tuning = Goal::new(booted, &old, &new, &Tuning::default()).0.is_met_by(booted);
        let mut staging = Staging::new(booted, tuned, extensions_image, &release);
        let (goal, pending) = (&staging.goal, host.pending()?);
        let again = unmet.filter(|unmet| unmet.goal == *goal);
        let in_this_boot = again.filter(|again| again.reboot.boot_id == self.baseline.boot_id);
        if (in_this_boot.is_some() || (is_tuning && unmet.is_none()))
            && pending.as_ref().is_some_and(|pending| pending.is_queued && goal.is_met_by(pending))
        {
            return Ok(OsPlan { pending: in_this_boot.cloned(), ..plan });
        }

        (plan.changes, plan.needs_reboot) = (goal.changes_to(booted), !is_tuning);
        for (field, why) in staging.obstacles(host, &release)? {
            plan.refuse(field, why);
        }
        if let Some(foreign) = pending.filter(|_| unmet.is_none()) {
            plan.warn("", format_args!("this replaces a pending deployment of {foreign}"));
        }
        if plan.needs_reboot && !matches!(aim, Aim::Image(_)) {
            let because = fields_of(&plan.changes);
            plan.pending = Some(Pending {
                goal: goal.clone(),
                old_deployment: booted.id.clone(),
                settled: old,
                reboot: Reboot { boot_id: self.baseline.boot_id.clone(), because },
                attempts: again.map_or(0, |again| again.attempts)
                    + u32::from(in_this_boot.is_none()),
                previous: match (unmet, aim) {
                    (Some(unmet), _) => unmet.previous.clone(),
                    (None, Aim::Config(..)) => self.previous()?,
                    _ => None,
                },
            });
        }
        let on_disk = Tree::new(self.disk).read(paths::PULL_SECRET)?;
        staging.pull_secret =
            tree.read(paths::PULL_SECRET)?.filter(|secret| Some(secret) != on_disk.as_ref());
        Ok(OsPlan { work: Some(OsWork { earlier_fips, staging: Some(staging) }), ..plan })
    }

    /// Notes what is wrong whatever is booted, and returns the tuning that is to be applied.
    fn check(
        &self,
        tree: &Tree<'_>,
        aim: Aim<'_>,
        new: &Settings,
        release: &OsRelease,
        plan: &mut OsPlan,
    ) -> Result<Tuning> {
        let (extensions, earlier): (&[String], _) = match aim {
            Aim::AsBooted => return Ok(Tuning::default()),
            Aim::Config(os, None) => (&os.extensions, self.baseline.config.as_ref()),
            Aim::Provisioned(os) => (&os.extensions, None),
            _ => (&[], None),
        };
        for name in extensions {
            match packages::of_extension(name, release) {
                Ok(_) => {}
                // A Go daemon that knows it may have installed it.
                Err(why) if earlier.is_some_and(|config| config.os.extensions.contains(name)) => {
                    plan.warn("spec.extensions", format_args!("{why}, so it is left as it is"))
                }
                Err(why) => plan.refuse("extensions", why),
            }
        }
        if new.arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > LONGEST_LINE {
            plan.refuse(
                "kernelArguments",
                format_args!("no kernel takes over {LONGEST_LINE} bytes"),
            );
        }
        if new.image.is_some() {
            for unit in rivals(tree)? {
                let message = format!("{unit} would compete for the image; mask it in the config");
                plan.warn("spec.osImageURL", message);
            }
        }
        let text = tree.read_text(TUNING_FILE)?.unwrap_or_default();
        if text.len() > 4 * LONGEST_LINE {
            plan.warn(TUNING_FILE, "is too long, and is ignored");
            return Ok(Tuning::default());
        }
        let tuning = Tuning::parse(&text, release);
        for argument in &tuning.ignored {
            plan.warn(
                TUNING_FILE,
                format_args!("{argument:?} is not allowed here, and is ignored"),
            );
        }
        Ok(tuning)
    }

    /// With nothing to ask, only the configs can be compared.
    fn without_tools(&self, aim: Aim<'_>) -> OsPlan {
        let current = self.baseline.config.as_ref();
        let current = current.map(|config| config.os.with_image(self.baseline.image.as_deref()));
        let (old, new) = match aim {
            Aim::Config(os, built) => (current.unwrap_or_default(), os.with_image(built)),
            Aim::Provisioned(os) => (Os::default(), os.clone()),
            Aim::Image(image) => (Os::default(), Os::default().with_image(Some(image))),
            Aim::AsBooted => return OsPlan::default(),
        };
        let changes = OsChange::between(&old, &new);
        let mut plan = OsPlan { pending: self.baseline.os_update.clone(), ..OsPlan::default() };
        if let Err(why) = self.os {
            let has_settings =
                !changes.is_empty() || !OsChange::between(&Os::default(), &new).is_empty();
            plan.not_applied = has_settings.then_some(why);
        } else {
            for change in &changes {
                plan.refuse(change.field, "the host has neither rpm-ostree nor bootc");
            }
        }
        OsPlan { changes, ..plan }
    }

    /// The update of ours that the host has yet to boot.
    fn unmet(&self, host: &dyn Deployments) -> Result<Option<&Pending>> {
        let Some(pending) = &self.baseline.os_update else { return Ok(None) };
        Ok(pending.is_outstanding(host.booted()?).then_some(pending))
    }

    fn current_settings(&self, release: &OsRelease) -> Settings {
        let (config, built) = (self.baseline.config.as_ref(), self.baseline.image.as_deref());
        config.map(|config| Settings::of(&config.os, built, release)).unwrap_or_default()
    }

    fn previous(&self) -> Result<Option<Previous>> {
        let Some(config) = &self.baseline.config else { return Ok(None) };
        let config = String::from_utf8_lossy(&config.to_json()?).into();
        Ok(Some(Previous { config, image: self.baseline.image.clone() }))
    }
}

fn fields_of(changes: &[OsChange]) -> Vec<String> {
    changes.iter().map(|change| change.field.into()).collect()
}
