//! The OS half of a plan. As with files, it compares the config with the host: the deployment
//! that is booted, and the one that is staged.

mod arguments;
mod conflicting_updaters;
mod deployment;
mod goal;
mod packages;
mod pending;
mod staging;
mod target;
mod transition;

pub use self::arguments::ArgumentEdit;
pub use self::conflicting_updaters::conflicting_updaters;
pub use self::deployment::{Deployment, Deployments, Tool};
pub use self::packages::KernelSwap;
pub use self::pending::{OsUpdate, Previous};
pub use self::staging::{OsWork, Staging};
pub use self::target::{Declared, OsTarget};

use self::arguments::TuningFile;
use self::goal::{ExpectedDeployment, OsSettings};
use self::transition::Transition;
use super::{Edits, Level, OsChange, OsRelease, Plan, Planner, Tree};
use crate::base::error::{Problem, Result, Source, refuse_on_error};
use crate::base::paths;
use crate::config::{KernelType, MachineConfig, Os};

/// Why a host's OS cannot be changed.
#[derive(Clone, Copy, PartialEq)]
pub enum NoOs {
    NotImageBased,
    NotRunning,
}

impl NoOs {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotImageBased => "the host is not image-based",
            Self::NotRunning => "the root is not the running host",
        }
    }
}

#[derive(Default)]
pub(super) struct OsPlan {
    pub changes: Vec<OsChange>,
    pub not_applied: Option<&'static str>,
    pub needs_reboot: bool,
    pub work: Option<OsWork>,
    /// The OS update that is pending after the plan.
    pub pending: Option<OsUpdate>,
    /// The forbidden arguments that the host has of its own.
    pub removed_arguments: Vec<String>,
    pub problems: Vec<Problem>,
}

impl OsPlan {
    pub fn reboots_for(&self) -> &[OsChange] {
        if self.needs_reboot { &self.changes } else { &[] }
    }

    pub fn is_switch(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.is_switch)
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
        target: &OsTarget,
        declared: &Declared,
        also: impl Fn(&mut Edits<'_>) -> Result<()>,
    ) -> Result<Plan> {
        let mut os = self.os_plan(&Tree::new(self.disk), target, declared)?;
        let warnings = refuse_on_error(std::mem::take(&mut os.problems))?;
        let mut plan = Edits::plan(self.disk, self.is_privileged, name, also)?;
        if os.needs_reboot {
            plan.disruption.needs.level = Level::Reboot;
            plan.disruption.because = fields_of(&os.changes);
        }
        Ok(Plan {
            follow_up: Some(self.current_state.follow_up(Default::default(), &os)),
            os: os.changes,
            os_not_applied: os.not_applied,
            os_work: os.work,
            warnings,
            ..plan
        })
    }

    /// The host's deployments, if it has rpm-ostree or bootc.
    pub fn deployments(&self) -> Option<&dyn Deployments> {
        self.os.as_deref().ok().filter(|host| host.tool().is_some())
    }

    /// The plan that stages the current config's OS again.
    pub fn restage(&self) -> Result<Plan> {
        let current = self.current_state;
        let Some(config) = &current.config else {
            return self.plan_os(
                "no config",
                &OsTarget::AsBooted,
                &Declared::default(),
                |_| Ok(()),
            );
        };
        let target = current
            .os_update
            .as_ref()
            .and_then(|update| update.rollback.clone())
            .unwrap_or_default();
        self.plan_os(
            &config.name,
            &target,
            &Declared::new(&config.whole_os(), current.image.as_deref()),
            |_| Ok(()),
        )
    }

    /// How the OS differs from the current config. A deployment staged for it counts as applied.
    pub fn os_drift(&self) -> Result<Vec<OsChange>> {
        let Some(host) = self.deployments() else { return Ok(Vec::new()) };
        if let Some(OsUpdate { goal, is_switch, .. }) = self.outstanding(host)? {
            let queued = host.pending()?.filter(|pending| pending.is_queued || *is_switch);
            return Ok(goal.changes_to(queued.as_ref().unwrap_or(host.booted()?)));
        }
        let (old, new) = self.settings(host, &OsRelease::read(&Tree::new(self.disk))?)?;
        let transition = Transition { old, new, ..Transition::default() };
        if transition.is_empty() {
            return Ok(Vec::new());
        }
        let booted = host.booted()?;
        let (Transition { old, new, tuning, .. }, manifest) =
            (&transition, &self.current_state.manifest);
        Ok(ExpectedDeployment::new(booted, old, new, tuning, &manifest.removed_arguments)
            .0
            .changes_to(booted))
    }

    /// `tree` is the host as the update leaves it.
    pub(super) fn os_plan(
        &self,
        tree: &Tree<'_>,
        target: &OsTarget,
        declared: &Declared,
    ) -> Result<OsPlan> {
        let Some(host) = self
            .deployments()
            .filter(|_| !matches!(target, OsTarget::Untouched | OsTarget::Forgotten))
        else {
            return Ok(self.without_tools(target, declared));
        };
        let (mut plan, outstanding) = (OsPlan::default(), self.outstanding(host)?);
        let transition = self.transition(host, tree, target, declared, &mut plan)?;
        if plan.problems.iter().any(Problem::is_error)
            || (transition.is_empty() && outstanding.is_none())
        {
            return Ok(plan);
        }
        let (booted, Transition { old, new, tuning, .. }) = (host.booted()?, &transition);
        let removed = &self.current_state.manifest.removed_arguments;
        let (goal, line) = ExpectedDeployment::new(booted, old, new, tuning, removed);
        let is_the_hosts =
            |it: &&String| booted.arguments.contains(it) && !old.arguments.contains(it);
        plan.removed_arguments = new.forbidden.iter().filter(is_the_hosts).cloned().collect();
        let has_toggled =
            outstanding.is_some_and(|earlier| earlier.goal.fips == Some(!booted.is_fips));
        let mut work =
            OsWork { earlier_fips: has_toggled.then_some(booted.is_fips), ..OsWork::default() };
        if goal.is_met_by(booted) {
            plan.changes = match outstanding {
                Some(earlier) => {
                    earlier.goal.changes_to(booted).into_iter().map(OsChange::reversed).collect()
                }
                // The Go daemon or `pivot` may have staged what is no longer wanted.
                None if transition.is_changed => {
                    host.pending()?.iter().flat_map(|pending| goal.changes_to(pending)).collect()
                }
                None => Vec::new(),
            };
            plan.work = (!plan.changes.is_empty()).then_some(work);
            return Ok(plan);
        }

        // The tuning file's arguments wait for whichever reboot comes next.
        let is_tuning = ExpectedDeployment::new(booted, old, new, &TuningFile::default(), removed)
            .0
            .is_met_by(booted);
        let awaited = outstanding.filter(|earlier| earlier.boot_id == self.current_state.boot_id);
        let pending = host.pending()?;
        let is_next = |it: &Deployment| it.is_queued || awaited.is_some_and(|it| it.is_switch);
        if awaited.map_or(is_tuning && outstanding.is_none(), |earlier| earlier.goal == goal)
            && pending.as_ref().is_some_and(|pending| is_next(pending) && goal.is_met_by(pending))
        {
            return Ok(OsPlan { pending: awaited.cloned(), ..plan });
        }
        if let Some(foreign) = pending.as_ref().filter(|_| outstanding.is_none()) {
            plan.warn("", format_args!("this replaces a pending deployment of {foreign}"));
        }
        (plan.changes, plan.needs_reboot) = (goal.changes_to(booted), !is_tuning);
        // Switch only within one FIPS mode, or the crypto policy in its `/etc` would not match.
        let serves = |it: Deployment| {
            goal.is_met_by(&it)
                && it.is_fips == booted.is_fips
                && (goal.image.is_some() || it.image == booted.image)
        };
        work.is_switch = matches!(target, OsTarget::Back { .. })
            && plan.needs_reboot
            && host.rollback()?.is_some_and(serves);
        (work.leaves, work.changes_image) = (Some(booted.clone()), goal.changes_image_of(booted));
        if plan.needs_reboot && !matches!(target, OsTarget::Image { .. }) {
            let record = self.record(host, target, &goal, old)?;
            plan.pending = Some(OsUpdate { is_switch: work.is_switch, ..record });
        }
        if work.is_switch {
            return Ok(OsPlan { work: Some(work), ..plan });
        }

        let release = OsRelease::read(tree)?;
        let mut staging = Staging::new(booted, goal, &line, &transition, &release);
        for (field, why) in staging.obstacles(host, &release)? {
            plan.refuse(field, why);
        }
        let on_disk = Tree::new(self.disk).read(paths::PULL_SECRET)?;
        staging.pull_secret =
            tree.read(paths::PULL_SECRET)?.filter(|secret| Some(secret) != on_disk.as_ref());
        staging.replaces_own = awaited.is_some() && pending.is_some();
        work.staging = Some(staging);
        Ok(OsPlan { work: Some(work), ..plan })
    }

    fn record(
        &self,
        host: &dyn Deployments,
        target: &OsTarget,
        goal: &ExpectedDeployment,
        booted_settings: &OsSettings,
    ) -> Result<OsUpdate> {
        let (booted, outstanding, boot_id) =
            (host.booted()?, self.outstanding(host)?, &self.current_state.boot_id);
        let again = outstanding.filter(|earlier| earlier.goal == *goal);
        Ok(OsUpdate {
            goal: goal.clone(),
            old_deployment: booted.id.clone(),
            booted_settings: booted_settings.clone(),
            boot_id: boot_id.clone(),
            attempts: again
                .map_or(1, |again| again.attempts + u32::from(again.boot_id != *boot_id)),
            repeats: (again.filter(|again| again.boot_id == *boot_id))
                .map_or(0, |again| again.repeats),
            failures: Vec::new(),
            previous: match (outstanding, target) {
                (_, OsTarget::Back { .. } | OsTarget::ArgumentsOnly) => None,
                (Some(earlier), _) => earlier.previous.clone(),
                (None, OsTarget::Forward) => Some(self.previous()?),
                _ => None,
            },
            rollback: match target {
                OsTarget::Back { .. } | OsTarget::ArgumentsOnly => Some(target.clone()),
                _ => (outstanding.and_then(OsUpdate::image_gone_back_to))
                    .map(|image| OsTarget::Back { image: Some(image.clone()) }),
            },
            is_switch: false,
        })
    }

    /// With no OS tool to query, compares only the configs.
    fn without_tools(&self, target: &OsTarget, declared: &Declared) -> OsPlan {
        let current = self.current_state.config.as_ref();
        let current =
            current.map(|config| config.whole_os().with_image(self.current_state.image.as_deref()));
        let current = current.unwrap_or_default();
        let os = &declared.os;
        let image_override = declared.image_override.as_deref();
        let (old, new) = match target {
            OsTarget::Forward | OsTarget::Back { .. } => {
                (current.clone(), os.with_image(image_override))
            }
            OsTarget::Provisioned => (Os::default(), os.with_image(image_override)),
            OsTarget::Image { image } => (Os::default(), Os::default().with_image(Some(image))),
            OsTarget::AsBooted | OsTarget::ArgumentsOnly => return OsPlan::default(),
            OsTarget::Untouched | OsTarget::Forgotten => {
                let pending =
                    self.current_state.os_update.clone().filter(|_| *target == OsTarget::Untouched);
                return OsPlan { pending, ..OsPlan::default() };
            }
        };
        let changes = OsChange::between(&old, &new);
        let mut plan =
            OsPlan { pending: self.current_state.os_update.clone(), ..OsPlan::default() };
        if let Err(why) = self.os {
            let has_settings =
                !changes.is_empty() || !OsChange::between(&Os::default(), &new).is_empty();
            plan.not_applied = has_settings.then_some(why.reason());
            if why == NoOs::NotImageBased && !matches!(target, OsTarget::Back { .. }) {
                for field in additions(&current, &new) {
                    plan.refuse(
                        field,
                        "the host is not image-based, so this cannot be applied; remove it",
                    );
                }
            }
        } else {
            for change in &changes {
                plan.refuse(change.field, "the host has neither rpm-ostree nor bootc");
            }
        }
        OsPlan { changes, ..plan }
    }

    /// The update of ours that the host has yet to boot.
    fn outstanding(&self, host: &dyn Deployments) -> Result<Option<&OsUpdate>> {
        let Some(pending) = &self.current_state.os_update else { return Ok(None) };
        Ok(pending.is_outstanding(host.booted()?).then_some(pending))
    }

    fn previous(&self) -> Result<Previous> {
        let config = match &self.current_state.config {
            Some(config) => config.to_json_text()?,
            None => MachineConfig::empty().to_json_text()?,
        };
        Ok(Previous { config, image: self.current_state.image.clone() })
    }
}

/// The fields in which `new` adds something to `old`. The image is left out, as every OpenShift
/// pool has one.
fn additions(old: &Os, new: &Os) -> impl Iterator<Item = &'static str> {
    let arguments = old.split_kernel_arguments();
    let fields = [
        ("kernelArguments", new.split_kernel_arguments().iter().any(|it| !arguments.contains(it))),
        (
            "kernelArguments",
            new.forbidden_arguments.iter().any(|it| !old.forbidden_arguments.contains(it)),
        ),
        ("kernelType", ![old.kernel_type, KernelType::Default].contains(&new.kernel_type)),
        ("extensions", new.extensions.iter().any(|name| !old.extensions.contains(name))),
        ("fips", new.fips && !old.fips),
    ];
    fields.into_iter().filter(|(_, is_added)| *is_added).map(|(field, _)| field)
}

fn fields_of(changes: &[OsChange]) -> Vec<String> {
    changes.iter().map(|change| change.field.into()).collect()
}
