//! Applies the disruption policy to a set of changes.

pub mod policy;
pub mod registries;

use std::path::Path;

use serde::Serialize;

use self::policy::{CRIO, Policy, Rule, Step};
use self::registries::Registries;
use super::change::{Change, OsChange};
use super::desired::Subject;
use super::disk::entry::{Disk, FsEntry};
use super::needs::{Level, LiveAction, LiveCommand, Needs};
use crate::base::error::{Error, Problem, Result};
use crate::base::paths;

#[derive(Default, Serialize)]
pub struct Disruption {
    #[serde(flatten)]
    pub needs: Needs,
    /// The paths and OS fields that call for this level.
    pub because: Vec<String>,
}

pub struct PolicyEvaluator<'a> {
    pub policy: &'a Policy,
    /// Units to restart instead of rebooting, if only files require the reboot.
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
        for change in changes.iter_mut().filter(|it| !it.is_noop() && !it.is_relabelling()) {
            match self.rule_for(change).map(|rule| self.needs(rule, change)) {
                None => change.needs.level = Level::Reboot,
                Some(Ok(needs)) => change.needs = needs,
                Some(Err(error)) => {
                    problems.push(Problem::error(&change.source, change.path.display(), error))
                }
            }
        }
        if !self.restarts.is_empty() {
            problems.extend(
                self.override_reboot(changes, os)
                    .err()
                    .map(|why| Problem::warning(&Default::default(), "--restart", why)),
            );
        }

        let highest = changes.iter().map(|change| change.needs.level).max().unwrap_or_default();
        let level = if os.is_empty() { highest } else { Level::Reboot };
        let costliest =
            changes.iter().filter(|change| level != Level::None && change.needs.level == level);
        let because = os
            .iter()
            .map(|change| change.field.to_owned())
            .chain(costliest.map(|change| change.path.display().to_string()));
        let actions = if level == Level::Reboot { Vec::new() } else { gather(changes) };
        Disruption { needs: Needs { level, actions }, because: because.collect() }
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

    fn needs(&self, rule: &Rule, change: &Change) -> Result<Needs> {
        let mut needs = Needs::default();
        for step in &rule.steps {
            let (level, command) = match step {
                Step::Reboot => (Level::Reboot, None),
                Step::Drain => (Level::Drain, None),
                Step::DaemonReload => (Level::Reload, Some(LiveCommand::DaemonReload)),
                Step::Reload(unit) => (Level::Reload, Some(LiveCommand::Reload(unit.clone()))),
                Step::Restart(unit) => (Level::Reload, Some(LiveCommand::Restart(unit.clone()))),
                Step::Registries => {
                    (self.registries_level(change)?, Some(LiveCommand::Reload(CRIO.into())))
                }
            };
            needs.level = needs.level.max(level);
            needs.actions.extend(
                command.map(|command| LiveAction { command, only_if_active: rule.is_default }),
            );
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

    fn override_reboot(&self, changes: &mut [Change], os: &[OsChange]) -> Result<(), String> {
        let mut rebooting: Vec<_> =
            changes.iter_mut().filter(|change| change.needs.level == Level::Reboot).collect();
        let other = rebooting
            .iter()
            .find(|change| change.subject != Subject::Storage)
            .map(|change| change.path.display().to_string());
        if let Some(cause) = os.first().map(|change| change.field.to_owned()).or(other) {
            return Err(format!(
                "not used, as the reboot is also for {cause}, which is not among the config's files"
            ));
        }
        if rebooting.is_empty() {
            return Err("not used, as no file asks for a reboot".into());
        }
        for change in &mut rebooting {
            let reload = change
                .path
                .starts_with(Path::new(paths::UNIT_DIR))
                .then_some(LiveCommand::DaemonReload);
            let commands =
                reload.into_iter().chain(self.restarts.iter().cloned().map(LiveCommand::Restart));
            let actions =
                commands.map(|command| LiveAction { command, only_if_active: false }).collect();
            change.needs = Needs { level: Level::Reload, actions };
        }
        Ok(())
    }
}

/// Collects the service actions: for files, then units, then logins. All files are written before
/// the first action, so a rule is skipped if another runs all its actions in the same order.
fn gather(changes: &[Change]) -> Vec<LiveAction> {
    let mut ordered: Vec<_> =
        changes.iter().filter(|change| !change.needs.actions.is_empty()).collect();
    ordered.sort_by_key(|change| match change.subject {
        Subject::Storage | Subject::Parent => 0,
        Subject::Unit(_) | Subject::Enablement(_) => 1,
        Subject::SshKeys(_)
        | Subject::Password(_)
        | Subject::Account(_)
        | Subject::AccountIds(_) => 2,
    });
    let covers = |longer: &[LiveAction], shorter: &[LiveAction]| {
        let mut rest = longer.iter();
        shorter.iter().all(|wanted| {
            rest.any(|action| {
                action.command == wanted.command && action.only_if_active <= wanted.only_if_active
            })
        })
    };
    let mut runs: Vec<&[LiveAction]> = Vec::new();
    for run in ordered.iter().map(|change| change.needs.actions.as_slice()) {
        if !runs.iter().any(|other| covers(other, run)) {
            runs.retain(|other| !covers(run, other));
            runs.push(run);
        }
    }
    let mut reloaded = false;
    let is_repeat = |action: &LiveAction, reloaded: &mut bool| {
        action.command == LiveCommand::DaemonReload && std::mem::replace(reloaded, true)
    };
    runs.concat().into_iter().filter(|action| !is_repeat(action, &mut reloaded)).collect()
}
