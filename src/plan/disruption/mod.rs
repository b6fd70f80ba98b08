//! Decides what a set of changes needs, from the policy and from what is inferred.

mod order;
pub mod policy;
pub mod registries;
mod restarts;

use serde::Serialize;

use self::policy::{CRIO, Policy, Rule, Step};
use self::registries::Registries;
use super::change::{Change, OsChange};
use super::desired::Subject;
use super::disk::entry::{Disk, FsEntry};
use super::live::{self, Infer};
use super::needs::{Level, LiveAction, LiveCommand, Needs, UnitRef};
use crate::base::error::{Error, Problem, Result};

/// When the changes take effect.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Activation {
    /// As the policy says, and else at a reboot. The Go daemon does this.
    #[default]
    ByPolicy,
    /// As the policy says, and else at once wherever the planner can infer how.
    Live,
    /// At the next boot, unless a change needs no action at all.
    NextBoot,
}

impl Activation {
    /// For a node, whose pool may have opted in.
    pub fn live_if(is_live: bool) -> Self {
        if is_live { Self::Live } else { Self::ByPolicy }
    }
}

#[derive(Default, Serialize)]
pub struct Disruption {
    #[serde(flatten)]
    pub needs: Needs,
    /// The paths and OS fields that call for this level.
    pub because: Vec<String>,
}

pub struct PolicyEvaluator<'a> {
    pub policy: &'a Policy,
    /// For the changes that the policy has no rule for.
    pub inference: Option<&'a dyn Infer>,
    pub activation: Activation,
    /// Units to restart instead of rebooting, if the reboot is only for them and their files.
    pub restarts: &'a [String],
    pub disk: &'a dyn Disk,
}

impl PolicyEvaluator<'_> {
    /// Fills in what each change needs, and returns what they need together.
    pub fn evaluate(
        &self,
        changes: &mut [Change],
        os: &[OsChange],
        problems: &mut Vec<Problem>,
    ) -> Disruption {
        let reboot = || Needs { level: Level::Reboot, ..Needs::default() };
        for change in changes.iter_mut().filter(|it| !it.is_noop() && !it.is_relabelling()) {
            let needs = match (self.rule_for(change), self.inference) {
                (Some(rule), _) => self.needs(rule, change),
                (None, Some(inference)) => self.under_unit_rules(inference.needs(change), change),
                (None, None) => Ok(reboot()),
            };
            match needs {
                Ok(needs)
                    if self.activation == Activation::NextBoot && needs.level > Level::None =>
                {
                    change.needs = reboot()
                }
                Ok(needs) => change.needs = needs,
                Err(error) => {
                    problems.push(Problem::error(&change.source, change.path.display(), error))
                }
            }
        }
        if !self.restarts.is_empty()
            && let Err(why) = restarts::replace_reboot(changes, os, self.restarts)
        {
            problems.push(Problem::warning(&Default::default(), "--restart", why));
        }

        let highest = changes.iter().map(|change| change.needs.level).max().unwrap_or_default();
        let level = if os.is_empty() { highest } else { Level::Reboot };
        let costliest =
            changes.iter().filter(|change| level != Level::None && change.needs.level == level);
        let because = os
            .iter()
            .map(|change| change.field.to_owned())
            .chain(costliest.map(|change| change.path.display().to_string()));
        let actions = match level {
            Level::Reboot if self.activation == Activation::ByPolicy => Vec::new(),
            Level::Reboot => Vec::from_iter(live::action_despite_reboot(changes)),
            _ => order::gather(changes),
        };
        Disruption {
            needs: Needs { level, actions, ..Needs::default() },
            because: because.collect(),
        }
    }

    fn rule_for(&self, change: &Change) -> Option<&Rule> {
        let spellings = [Some(&change.path), change.resolved_path.as_ref()].into_iter().flatten();
        match &change.subject {
            Subject::Storage | Subject::Parent => {
                let closest = spellings.filter_map(|path| {
                    let (matched, rule) = self.policy.for_file(path)?;
                    Some((path.as_os_str().len().saturating_sub(matched), rule))
                });
                closest.min_by_key(|(unmatched, _)| *unmatched).map(|(_, rule)| rule)
            }
            Subject::Unit(name) | Subject::Enablement(name) => self.policy.for_unit(name),
            Subject::SshKeys(_) | Subject::Password(_) | Subject::Account(_) => {
                Some(&self.policy.logins)
            }
            Subject::AccountIds(_) => None,
        }
    }

    /// A unit's rule also covers the quadlet that generates the unit, and the files that it names.
    fn under_unit_rules(&self, mut needs: Needs, change: &Change) -> Result<Needs> {
        let drains = |unit: &str| {
            self.policy.for_unit(unit).is_some_and(|it| it.steps.contains(&Step::Drain))
        };
        let mut dependents = needs.actions.iter().flat_map(|action| &action.relations.dependents);
        if let Some(unit) = dependents.find(|unit| drains(unit)) {
            let reason = format!("{unit} restarts with it, and the policy drains for that");
            needs = needs.and(Needs { level: Level::Drain, ..Needs::nothing(reason) });
        }
        for unit in needs.units.clone().iter().filter(|unit| unit.user.is_none()) {
            if let Some(rule) = self.policy.for_unit(&unit.name) {
                needs = self.under_rule_of(unit, rule, needs, change)?;
            }
        }
        Ok(needs)
    }

    /// The rule replaces an inferred restart, or a reboot that is only for this unit. Other
    /// inferred actions stand, after any drain that the rule asks for.
    fn under_rule_of(
        &self,
        unit: &UnitRef,
        rule: &Rule,
        mut needs: Needs,
        change: &Change,
    ) -> Result<Needs> {
        let reason = format!("the policy has a rule for {unit}");
        let ruled = Needs { reason: Some(reason.clone()), ..self.needs(rule, change)? };
        let restart = LiveCommand::Restart(unit.clone());
        let is_replaced = match needs.level {
            _ if rule.steps == [Step::Drain] => false,
            Level::Reboot => needs.units.iter().all(|other| other == unit),
            _ => needs.actions.iter().any(|action| action.command == restart),
        };
        if !is_replaced {
            let is_acted_on = needs.actions.iter().any(|it| it.command.unit() == Some(unit));
            return Ok(match is_acted_on && ruled.level >= Level::Drain {
                true => needs.and(Needs { actions: Vec::new(), ..ruled }),
                false => needs,
            });
        }
        needs.actions.retain(|action| action.command != restart);
        let mut kept = Needs { units: needs.units, ..Needs::run(needs.actions, &reason) };
        match needs.level {
            Level::Drain => kept.level = Level::Drain,
            Level::Reboot => {
                kept = kept
                    .and(Needs::run(change.location().map(|_| LiveCommand::DAEMON_RELOAD), &reason))
            }
            _ => {}
        }
        Ok(kept.and(ruled))
    }

    fn needs(&self, rule: &Rule, change: &Change) -> Result<Needs> {
        let mut needs = Needs::default();
        let unit = |name: &str| UnitRef::system(name);
        for step in &rule.steps {
            let level = match step {
                Step::Reboot => Level::Reboot,
                Step::Drain => Level::Drain,
                Step::Registries => self.registries_level(change)?,
                _ => Level::Reload,
            };
            needs.level = needs.level.max(level);
            let command = match step {
                Step::Reboot | Step::Drain => continue,
                Step::DaemonReload => LiveCommand::DAEMON_RELOAD,
                Step::Reload(name) => LiveCommand::Reload(unit(name)),
                Step::Restart(name) | Step::TryRestart(name) => LiveCommand::Restart(unit(name)),
                Step::Start(name) => LiveCommand::Start(unit(name)),
                Step::Stop(name) => LiveCommand::Stop(unit(name)),
                Step::Registries => LiveCommand::Reload(unit(CRIO)),
            };
            let only_if_active = rule.is_default || matches!(step, Step::TryRestart(_));
            needs.actions.push(LiveAction { only_if_active, ..command.into() });
        }
        Ok(needs)
    }

    fn registries_level(&self, change: &Change) -> Result<Level> {
        let parse = |node: &Option<FsEntry>| match node {
            Some(node) if !node.is_file() => Ok(None),
            Some(node) => Registries::parse(&node.bytes(self.disk)?).map(Some).map_err(Error::new),
            None => Ok(Some(Registries::default())),
        };
        // Refuse a parse error only in the config's own text, not in a host file or an original.
        let after = match parse(&change.after) {
            Err(error) if change.after.as_ref().is_some_and(|node| node.found.is_none()) => {
                return Err(error);
            }
            other => other.ok().flatten(),
        };
        let is_safe = matches!((parse(&change.before), after), (Ok(Some(old)), Some(new)) if old.can_become(&new));
        Ok(if is_safe { Level::Reload } else { Level::Drain })
    }
}
