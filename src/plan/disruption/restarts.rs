//! `--restart`: the administrator's word that restarting some units is enough for their files.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::paths;
use crate::plan::change::{Change, OsChange};
use crate::plan::desired::Subject;
use crate::plan::disk::entry::FsEntry;
use crate::plan::live::is_well_known;
use crate::plan::location::{Part, Scope};
use crate::plan::needs::{Level, LiveCommand, Needs, UnitRef};
use crate::plan::unit_name::Name;

/// To have one of these in its path says nothing about whose a file is.
const COMMON_NAMES: [&str; 12] =
    ["etc", "usr", "var", "lib", "local", "opt", "srv", "bin", "sbin", "conf", "system", "systemd"];

/// Replaces the reboot with restarts of `units`, or says why it cannot.
pub fn replace_reboot(
    changes: &mut [Change],
    os: &[OsChange],
    units: &[String],
) -> Result<(), String> {
    let rebooting = Vec::from_iter(changes.iter().filter(|it| it.needs.level == Level::Reboot));
    let other = first_unrelated(changes, &rebooting, units).map(|it| it.path.display().to_string());
    if let Some(cause) = os.first().map(|change| change.field.to_owned()).or(other) {
        return Err(format!(
            "not used, as the reboot is also for {cause}; if a restart is enough for that too, say so in {}",
            paths::POLICY
        ));
    }
    let is_stopped = |unit: &UnitRef| {
        let mut commands = changes.iter().flat_map(|it| &it.needs.actions).map(|it| &it.command);
        commands.any(|command| matches!(command, LiveCommand::Stop(it) if it == unit))
    };
    let staying = units.iter().map(UnitRef::system).filter(|unit| !is_stopped(unit));
    let restarts = Vec::from_iter(staying.map(LiveCommand::Restart));
    let mut is_used = false;
    for change in changes.iter_mut().filter(|change| change.needs.level == Level::Reboot) {
        let reload = change.location().map(|_| LiveCommand::DAEMON_RELOAD);
        let actions = reload.into_iter().chain(restarts.iter().cloned()).map(Into::into).collect();
        change.needs = Needs { level: Level::Reload, actions, ..Needs::default() };
        is_used = true;
    }
    // The units may depend on a file that needs no restart of anything else.
    match changes.iter_mut().find(|change| change.needs.is_inferred()) {
        _ if is_used => {}
        Some(change) => {
            change.needs = change.needs.clone().and(Needs::run(restarts, "--restart asks for it"))
        }
        None => return Err("not used, as no file asks for a reboot".into()),
    }
    Ok(())
}

/// A file that nothing ties to the units counts as theirs only if nothing else can be meant.
fn first_unrelated<'c>(
    changes: &[Change],
    rebooting: &[&'c Change],
    units: &[String],
) -> Option<&'c Change> {
    let others = Vec::from_iter(rebooting.iter().copied().filter(|it| !is_related(it, units)));
    let is_unexplained = |change: &&Change| {
        change.subject == Subject::Storage
            && change.needs.units.is_empty()
            && change.location().is_none()
            && !is_well_known(&change.path)
    };
    if let Some(explained) = others.iter().copied().find(|it| !is_unexplained(it)) {
        return Some(explained);
    }
    let is_file = |it: &&&Change| it.type_name != "directory";
    let places = BTreeSet::from_iter(others.iter().filter(is_file).map(|it| place_of(&it.path)));
    let has_related = changes.iter().any(|it| !it.is_noop() && is_related(it, units));
    others.first().copied().filter(|_| has_related || places.len() > 1)
}

/// The first part of a path that is not common to many programs, with those before it.
fn place_of(path: &Path) -> &Path {
    let is_common =
        |it: &Path| it.iter().skip(1).all(|name| COMMON_NAMES.iter().any(|it| name == *it));
    path.ancestors().take_while(|it| !is_common(it)).last().unwrap_or(path)
}

fn is_related(change: &Change, units: &[String]) -> bool {
    let is_named = |name: &String| {
        let is_instance = |unit| Name::parse(unit).and_then(Name::template).as_ref() == Some(name);
        units.iter().any(|unit| unit == name || is_instance(unit))
    };
    if let Some(location) = change.location() {
        let is_gone = matches!(location.part, Part::File(_) | Part::Quadlet(_))
            && change.after.as_ref().is_none_or(FsEntry::is_mask);
        let inferred = change.needs.units.first().map(|unit| unit.name.clone());
        return location.scope == Scope::System
            && !is_gone
            && inferred.or(location.unit()).is_some_and(|unit| is_named(&unit));
    }
    match change.needs.units.as_slice() {
        _ if change.subject != Subject::Storage => false,
        [] => {
            // The name of a file in a well-known place does not say who reads it.
            let place = change.path.ancestors().take_while(|it| is_well_known(it)).last();
            units.iter().any(|unit| is_named_after(place.unwrap_or(&change.path), unit))
        }
        readers => readers.iter().all(|unit| unit.user.is_none() && is_named(&unit.name)),
    }
}

/// As `/etc/chrony.conf` is after `chronyd.service`, and `/etc/sysctl.d` after `systemd-sysctl`.
fn is_named_after(path: &Path, unit: &str) -> bool {
    let Some(Name { prefix, .. }) = Name::parse(unit) else { return false };
    let own = prefix.trim_start_matches("systemd-").to_lowercase();
    path.iter().filter_map(|name| name.to_str()?.split('.').next()).any(|name| {
        let name = name.to_lowercase();
        let is_same = |word: &str| word == own || Some(word) == own.strip_suffix('d');
        !name.is_empty() && (is_same(&name) || name.split(['-', '_']).any(is_same))
    })
}
