//! Why acting on a unit now would do harm, or would not bring what a reboot does.

use std::collections::BTreeSet;

use super::{Manager, Transition, Unit};
use crate::base::error::Result;
use crate::plan::live::restrictions::{
    LATE_TARGETS, NEVER_STOPPED, is_disruptive, why_left_alone, why_only_at_boot,
};
use crate::plan::live::runtime::UnitState;
use crate::plan::quadlet;
use crate::plan::units::{Definition, LoadPath};

impl Manager<'_, '_> {
    pub(super) fn obstacle(&self, unit: &Unit, transition: Transition) -> Result<Option<String>> {
        let [old_owners, owners] = [&self.before, &self.after].map(|it| it.wanted_by(&unit.name));
        let wanted_by = [old_owners, owners].concat();
        let acts = !matches!(transition, Transition::Stay(_));
        let is_relevant = acts || unit.is_changed || old_owners != owners;
        let at_boot = unit.definitions().find_map(|it| why_only_at_boot(it, &wanted_by));
        if let Some(why) = at_boot.filter(|_| is_relevant).or_else(|| self.quadlet_obstacle(unit)) {
            return Ok(Some(why.into()));
        }
        if !acts {
            let is_missed = is_relevant && self.is_run_by_each_boot(unit)?;
            return Ok(is_missed.then(|| "it runs once at each boot".into()));
        }
        if let Some(why) = self.why_left_alone(unit) {
            return Ok(Some(why.into()));
        }
        let is_lasting = unit.old.as_ref().is_some_and(Definition::has_lasting_effect);
        Ok(match transition {
            Transition::Stop(_) if NEVER_STOPPED.contains(&&*unit.name) => {
                Some("its containers would go on running".into())
            }
            Transition::Stop(_) if is_lasting && self.state(&unit.name) == UnitState::Active => {
                Some("it has no ExecStop= to take back what it has done".into())
            }
            Transition::Stop(_) => self.harmed_by_stop(unit)?,
            Transition::Restart if unit.name.ends_with(".target") => {
                Some("its restart would start units that were stopped".into())
            }
            Transition::Restart => (self.too_late_for(unit).or(self.harmed_by_restart(unit)?))
                .or(self.wrongly_pulled_in(unit)?),
            _ => self.too_late_for(unit).or(self.wrongly_pulled_in(unit)?),
        })
    }

    fn why_left_alone(&self, unit: &Unit) -> Option<&'static str> {
        let kills_all = unit.old.as_ref().and_then(|it| it.last("KillMode")) != Some("process");
        if kills_all && self.runtime.runs_in(&unit.name) {
            return Some("this update runs in it");
        }
        unit.definitions().find_map(|it| why_left_alone(it, self.tree))
    }

    fn quadlet_obstacle(&self, unit: &Unit) -> Option<&'static str> {
        let kind = unit.new.as_ref()?.quadlet_kind()?;
        if !self.runtime.has_program(quadlet::GENERATOR) {
            return Some("the host has no podman that reads quadlets");
        }
        (unit.is_changed && unit.old.is_some() && matches!(kind, "network" | "volume")).then_some(
            "podman also keeps an existing network or volume as it is until you remove it",
        )
    }

    /// Such a service is inactive because it has finished or was skipped. Nobody has stopped it.
    fn is_run_by_each_boot(&self, unit: &Unit) -> Result<bool> {
        let Some(old) = unit.old.as_ref().filter(|_| self.state(&unit.name) == UnitState::Inactive)
        else {
            return Ok(false);
        };
        let details = self.runtime.details(&self.unit_ref(&unit.name))?;
        let owners = [&details.wanting, &details.requiring, self.before.wanted_by(&unit.name)];
        if !owners.into_iter().flatten().any(|owner| self.is_active(owner)) {
            return Ok(false);
        }
        Ok(match details.was_skipped {
            true => unit.new.as_ref().is_some_and(|new| new.conditions().ne(old.conditions())),
            false => {
                details.has_finished
                    || (old.is_oneshot() && old.flag("RemainAfterExit") != Some(true))
            }
        })
    }

    /// Whether the update stops or restarts that unit in any case.
    fn is_cycled(&self, name: &str) -> bool {
        self.unit(name, false).is_ok_and(|unit| {
            unit.old.is_some()
                && matches!(self.transition(&unit), Transition::Stop(_) | Transition::Restart)
        })
    }

    /// A running unit that should have come after it, or that its start would stop.
    fn too_late_for(&self, unit: &Unit) -> Option<String> {
        let new = unit.new.as_ref()?;
        let is_in_the_way = |other: &&str| {
            self.is_active(other) && !LATE_TARGETS.contains(other) && !self.is_cycled(other)
        };
        if let Some(later) = new.words("Before").filter(|_| new.is_oneshot()).find(is_in_the_way) {
            return Some(format!("it must run before {later}, which has started"));
        }
        let rival =
            new.words("Conflicts").filter(|it| !it.ends_with(".target")).find(is_in_the_way)?;
        Some(format!("it conflicts with {rival}, which is running"))
    }

    /// Nothing would start again what systemd stops with the unit.
    fn harmed_by_stop(&self, unit: &Unit) -> Result<Option<String>> {
        let other = self.all_dependents(&unit.name)?.into_iter().find(|it| !self.is_cycled(it));
        Ok(other.map(|other| format!("{other} would stop with it")))
    }

    fn harmed_by_restart(&self, unit: &Unit) -> Result<Option<String>> {
        for other in self.all_dependents(&unit.name)? {
            let dependent = self.unit(&other, false)?;
            let is_for_boot = |it: &Definition| why_only_at_boot(it, &[]).is_some();
            if other.ends_with(".target")
                || dependent.old.as_ref().is_none_or(is_for_boot)
                || self.why_left_alone(&dependent).is_some()
            {
                return Ok(Some(format!("{other} would restart with it")));
            }
        }
        Ok(None)
    }

    /// An inactive unit that its start would start too, and that must not be.
    fn wrongly_pulled_in(&self, unit: &Unit) -> Result<Option<String>> {
        let Some(new) = &unit.new else { return Ok(None) };
        let running = unit.old.as_ref().filter(|_| self.is_active(&unit.name));
        let pulled_in_before = running.map(|old| pulled_in(&self.before, old)).unwrap_or_default();
        let mut pending =
            Vec::from_iter(pulled_in(&self.after, new).into_iter().chain(triggered(new)));
        let mut seen = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if self.is_active(&name) || !seen.insert(name.clone()) {
                continue;
            }
            let Some(other) = self.after.definition(&name)? else { continue };
            if is_disruptive(&other, self.tree) {
                return Ok(Some(format!("it starts {name}, which may reboot or update the host")));
            }
            if pulled_in_before.contains(&name) && name.ends_with(".service") && !other.is_oneshot()
            {
                let details = self.runtime.details(&self.unit_ref(&name))?;
                let is_stopped = self.state(&name) == UnitState::Inactive;
                if is_stopped && !details.was_skipped && !details.has_finished {
                    return Ok(Some(format!("its restart would start {name}, which is stopped")));
                }
            }
            pending.extend(pulled_in(&self.after, &other));
        }
        Ok(None)
    }
}

fn pulled_in(load_path: &LoadPath<'_, '_>, unit: &Definition) -> BTreeSet<String> {
    let named =
        ["Wants", "Requires", "BindsTo", "Upholds"].into_iter().flat_map(|key| unit.words(key));
    let real = |name: &str| quadlet::default_unit(name).unwrap_or(name.into());
    named.chain(load_path.wants(&unit.name)).map(real).collect()
}

/// A timer or a path may fire as soon as it is started. A timer that goes by the calendar waits.
fn triggered(unit: &Definition) -> Option<String> {
    let (stem, kind) = unit.name.rsplit_once('.')?;
    let has_elapsed = ["OnBootSec", "OnStartupSec"].iter().any(|key| unit.last(key).is_some());
    let fires = kind == "path" || (kind == "timer" && has_elapsed);
    fires.then(|| unit.last("Unit").map_or(format!("{stem}.service"), Into::into))
}
