//! What one service manager must do for a unit, given its files before and after and its state.

mod obstacles;

use std::collections::{BTreeMap, BTreeSet};

use super::runtime::{Runtime, UnitState};
use crate::base::error::Result;
use crate::plan::disk::tree::Tree;
use crate::plan::needs::{LiveAction, LiveCommand, Needs, UnitRef, User};
use crate::plan::unit_name::Name;
use crate::plan::units::{Definition, LoadPath};

pub struct Manager<'a, 'd> {
    pub runtime: &'a dyn Runtime,
    /// The files after the update.
    pub tree: &'a Tree<'d>,
    pub user: Option<User>,
    pub before: LoadPath<'a, 'd>,
    pub after: LoadPath<'a, 'd>,
    /// None if there is no host to ask.
    pub states: Option<BTreeMap<String, UnitState>>,
}

/// What the update does to a unit, before any restriction is considered.
#[derive(Clone, Copy, PartialEq)]
enum Transition {
    Stop(&'static str),
    Restart,
    Start,
    Stay(&'static str),
}

struct Unit {
    /// Its real name.
    name: String,
    old: Option<Definition>,
    new: Option<Definition>,
    is_changed: bool,
}

impl Unit {
    fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.old.iter().chain(&self.new)
    }
}

impl Manager<'_, '_> {
    pub fn unit_ref(&self, name: &str) -> UnitRef {
        UnitRef { name: name.into(), user: self.user.clone() }
    }

    /// With no host, all is taken to run but what the update brings.
    fn state(&self, name: &str) -> UnitState {
        let is_in = |path: &LoadPath<'_, '_>| matches!(path.definition(name), Ok(Some(_)));
        match &self.states {
            Some(states) => states.get(name).copied().unwrap_or(UnitState::Inactive),
            None if is_in(&self.after) && !is_in(&self.before) => UnitState::Inactive,
            None => UnitState::Active,
        }
    }

    /// The name may be an alias.
    pub fn is_active(&self, name: &str) -> bool {
        let real = self.before.definition(name).ok().flatten().map(|unit| unit.name);
        self.state(real.as_deref().unwrap_or(name)) == UnitState::Active
    }

    /// The units that are loaded, and those that the host's own files configure.
    pub fn names(&self) -> BTreeSet<&str> {
        let loaded = self.states.iter().flatten().map(|(name, _)| name.as_str());
        loaded.chain(self.before.configured()).chain(self.after.configured()).collect()
    }

    /// For a change to the unit's own files.
    pub fn needs_for_definition(&self, name: &str) -> Result<Needs> {
        let reload = LiveCommand::DaemonReload { user: self.user.clone() };
        let needs = self.needs(name, false)?;
        let reason = needs.reason.clone().unwrap_or_default();
        Ok(Needs::run([reload], reason).and(needs))
    }

    /// `is_input_changed` says that a file which the unit names has changed.
    pub fn needs(&self, name: &str, is_input_changed: bool) -> Result<Needs> {
        let mut needs = match Name::parse(name).filter(|name| name.is_template()) {
            Some(template) => self.needs_for_instances(template, is_input_changed)?,
            None => self.needs_for_unit(name, is_input_changed)?,
        };
        needs.units = vec![self.unit_ref(name)];
        Ok(needs)
    }

    fn needs_for_instances(&self, template: Name<'_>, is_input_changed: bool) -> Result<Needs> {
        let name = template.with_instance("");
        let socket = self.after.definition(&format!("{}.socket", template.prefix))?;
        if socket.is_some_and(|socket| socket.flag("Accept") == Some(true)) {
            return Ok(Needs::nothing(format!("each new connection starts {name} anew")));
        }
        let is_instance =
            |unit: &&str| Name::parse(unit).and_then(Name::template).as_ref() == Some(&name);
        let mut needs = Needs::nothing(format!("no instance of {name} has to start or stop"));
        for instance in self.names().into_iter().filter(is_instance) {
            needs = needs.and(self.needs_for_unit(instance, is_input_changed)?);
        }
        Ok(needs)
    }

    fn unit(&self, name: &str, is_input_changed: bool) -> Result<Unit> {
        let (old, new) = (self.before.definition(name)?, self.after.definition(name)?);
        let is_same = old.as_ref().zip(new.as_ref()).is_some_and(|(a, b)| a.runs_the_same_as(b));
        let name = new.as_ref().or(old.as_ref()).map_or(name, |it| &it.name).to_owned();
        Ok(Unit { name, old, new, is_changed: is_input_changed || !is_same })
    }

    fn transition(&self, unit: &Unit) -> Transition {
        let state = self.state(&unit.name);
        let [was_wanted_by, wanted_by] =
            [&self.before, &self.after].map(|it| it.wanted_by(&unit.name));
        let starts_at_boot = |owners: &[String]| owners.iter().any(|owner| self.is_active(owner));
        let is_newly_enabled =
            starts_at_boot(wanted_by) && !(unit.old.is_some() && starts_at_boot(was_wanted_by));
        let is_running_once = unit.old.as_ref().is_some_and(Definition::is_oneshot);
        match state {
            UnitState::Inactive | UnitState::Failed if unit.new.is_some() && is_newly_enabled => {
                Transition::Start
            }
            UnitState::Inactive => Transition::Stay("is not running"),
            _ if unit.new.is_none() => Transition::Stop("is removed or masked"),
            _ if wanted_by.is_empty() && !was_wanted_by.is_empty() => {
                Transition::Stop("is disabled")
            }
            _ if !unit.is_changed => Transition::Stay("can go on as it is"),
            UnitState::Failed => Transition::Stay("has failed, and is left for you to start"),
            UnitState::Starting if is_running_once => Transition::Stay("reads it at its next run"),
            UnitState::Starting | UnitState::Active => Transition::Restart,
        }
    }

    fn needs_for_unit(&self, name: &str, is_input_changed: bool) -> Result<Needs> {
        let unit = self.unit(name, is_input_changed)?;
        let this = self.unit_ref(&unit.name);
        match (&unit.old, &unit.new) {
            (None, None) if self.state(name) != UnitState::Inactive => {
                return Ok(Needs::reboot(format!("the file of {this} is unknown")));
            }
            (Some(old), Some(new)) if old.name != new.name => {
                return Ok(Needs::reboot(format!("{name} comes to mean another unit")));
            }
            (Some(_), None) | (None, Some(_)) if unit.name != name => {
                return Ok(Needs::nothing(format!("{name} is only an alias")));
            }
            _ => {}
        }
        let transition = self.transition(&unit);
        if let Some(why) = self.obstacle(&unit, transition)? {
            return Ok(Needs::reboot(format!("{this} is left to the boot: {why}")));
        }
        let mut needs = match transition {
            Transition::Stay(why) => Needs::nothing(format!("{this} {why}")),
            Transition::Stop(why) => {
                Needs::run([LiveCommand::Stop(this.clone())], format!("{this} {why}"))
            }
            Transition::Start => Needs::run(
                [self.action(LiveCommand::Start, &unit.name)?],
                format!("{this} is newly enabled"),
            ),
            Transition::Restart => {
                Needs::run([self.restart(&unit.name)?], format!("{this} is running"))
            }
        };
        if matches!(transition, Transition::Start | Transition::Restart) {
            needs = self.with_service_of_socket(&unit, transition, needs)?;
        }
        if matches!(transition, Transition::Stop(_) | Transition::Restart) {
            needs = self.with_pod_of_container(&unit, needs)?;
        }
        if unit.old.is_none() && unit.new.is_some() && transition != Transition::Start {
            needs =
                needs.and(Needs::run([LiveCommand::Load(this.clone())], format!("{this} is new")));
        }
        Ok(needs)
    }

    /// podman stops a pod when its last container ends, and that would fail the container's restart.
    fn with_pod_of_container(&self, container: &Unit, mut needs: Needs) -> Result<Needs> {
        let file = container.old.as_ref().and_then(|it| it.quadlet.as_ref().and(it.last("Pod")));
        let Some(pod) = file.and_then(|it| self.before.unit_of_quadlet(it)) else {
            return Ok(needs);
        };
        let goes_on = |name: &str| {
            let is_stopped = |it: Unit| matches!(self.transition(&it), Transition::Stop(_));
            self.is_active(name) && !self.unit(name, false).is_ok_and(is_stopped)
        };
        if !goes_on(pod) || self.before.wants(pod).any(|it| it != container.name && goes_on(it)) {
            return Ok(needs);
        }
        let pod = self.unit(pod, true)?;
        let of_pod = self.unit_ref(&pod.name);
        if let Some(why) = self.obstacle(&pod, Transition::Restart)? {
            return Ok(Needs::reboot(format!("{of_pod} is left to the boot: {why}")));
        }
        // The pod restarts its containers, but not one that leaves it.
        let stays = container.new.as_ref().is_some_and(|new| new.last("Pod") == file);
        needs.actions.retain(|action| action.command.is_stop() || !stays);
        let reason = format!("{of_pod} ends with its last container");
        Ok(Needs::run([self.restart(&pod.name)?], reason).and(needs))
    }

    /// The service that a socket starts, if one process serves all its connections and is running.
    fn running_service_of(&self, socket: &Unit) -> Option<String> {
        let definition = socket.new.as_ref().or(socket.old.as_ref())?;
        let default = format!("{}.service", socket.name.strip_suffix(".socket")?);
        let service = definition.last("Service").map_or(default, Into::into);
        (definition.flag("Accept") != Some(true) && self.is_active(&service)).then_some(service)
    }

    /// systemd starts no socket while its service is running, and that has the old one open.
    fn with_service_of_socket(
        &self,
        socket: &Unit,
        transition: Transition,
        needs: Needs,
    ) -> Result<Needs> {
        let Some(service) = self.running_service_of(socket) else { return Ok(needs) };
        let service = self.unit(&service, true)?;
        let [of_socket, of_service] = [socket, &service].map(|unit| self.unit_ref(&unit.name));
        if let Some(why) = self.obstacle(&service, Transition::Stop(""))? {
            return Ok(Needs::reboot(format!("{of_service} is left to the boot: {why}")));
        }
        let stays = !matches!(self.transition(&service), Transition::Stop(_));
        let commands = [
            (transition == Transition::Restart).then(|| LiveCommand::Stop(of_socket.clone())),
            Some(LiveCommand::Stop(of_service.clone())),
            Some(LiveCommand::Start(of_socket)),
            stays.then(|| LiveCommand::Start(of_service.clone())),
        ];
        Ok(Needs::run(commands.into_iter().flatten(), format!("{of_service} is using the socket")))
    }

    /// With its ties to other units. Those that restart with it are asked of systemd.
    pub fn restart(&self, name: &str) -> Result<LiveAction> {
        let mut action = self.action(LiveCommand::Restart, name)?;
        action.relations.dependents = self.all_dependents(name)?.into_iter().collect();
        Ok(LiveAction { only_if_active: true, ..action })
    }

    fn action(&self, command: fn(UnitRef) -> LiveCommand, name: &str) -> Result<LiveAction> {
        let mut action = LiveAction::from(command(self.unit_ref(name)));
        if let Some(unit) = self.after.definition(name)? {
            action.is_lasting = unit.has_lasting_effect();
            action.relations.after = unit.words("After").map(String::from).collect();
            action.relations.before = unit.words("Before").map(String::from).collect();
        }
        Ok(action)
    }

    /// The running units that systemd stops and restarts with this one, however indirectly.
    fn all_dependents(&self, name: &str) -> Result<BTreeSet<String>> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![name.to_owned()]);
        while let Some(unit) = pending.pop() {
            for other in self.runtime.details(&self.unit_ref(&unit))?.requiring {
                if other != name && self.is_active(&other) && found.insert(other.clone()) {
                    pending.push(other);
                }
            }
        }
        Ok(found)
    }
}
