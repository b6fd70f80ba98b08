//! Infers what makes each change take effect on the running host. Where it is not sure, the answer
//! is a reboot.

mod manager;
mod managers;
mod places;
mod readers;
mod references;
mod restrictions;
mod runtime;
mod settings;
mod sysctl;
mod udev;
mod versions;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use self::runtime::{NoRuntime, Runtime, Sysctl, UnitDetails, UnitState};
pub use self::sysctl::EarlierValues;
pub use self::versions::{LAYERS, Versions};

use self::managers::{Managers, user_of};
use self::places::Effect;
use self::readers::Readers;
use self::sysctl::Sysctls;
use super::change::{Change, Difference};
use super::desired::Subject;
use super::disk::entry::FsEntry;
use super::disk::users::Account;
use super::location::Location;
use super::needs::{Level, LiveAction, LiveCommand, Needs, UnitRef};
use crate::base::error::Result;

pub trait Infer {
    fn needs(&self, change: &Change) -> Needs;
}

/// What the inference works from.
#[derive(Clone, Copy)]
pub struct Evidence<'a, 'd> {
    pub files: Versions<'a, 'd>,
    pub runtime: &'a dyn Runtime,
    pub accounts: &'a [Account],
    pub earlier_sysctls: &'a EarlierValues,
    /// The paths that earlier updates have changed, and that wait for a reboot.
    pub awaiting_reboot: &'a [String],
}

/// Each part is read when a change first needs it, so that a small update stays quick.
pub struct Inference<'a, 'd> {
    evidence: Evidence<'a, 'd>,
    /// The directories above the changed paths.
    parents: HashSet<PathBuf>,
    changes_modules: bool,
    managers: Managers<'a, 'd>,
    sysctls: OnceCell<Sysctls<'a>>,
    readers: OnceCell<Readers>,
    has_finished_booting: OnceCell<bool>,
}

/// Whether the path is in the table of well-known places.
pub fn is_well_known(path: &Path) -> bool {
    places::effect_of(path).is_some()
}

/// Whether the text of a file there goes into actions, or into the reasons for them.
pub fn is_quoted(path: &Path) -> bool {
    use Effect::*;
    let is_parsed =
        |it| matches!(it, Sysctl | Tmpfiles | Sysusers | Modules | Udev | Audit | Hostname);
    Location::of(path).is_some() || places::effect_of(path).is_some_and(is_parsed)
}

/// No boot but the first rebuilds the trust store.
pub fn action_despite_reboot(changes: &[Change]) -> Option<LiveAction> {
    let is_anchor = |it: &Change| {
        !it.is_noop() && matches!(places::effect_of(&it.path), Some(Effect::CaTrust(_)))
    };
    changes.iter().any(is_anchor).then(|| LiveCommand::CaTrust.into())
}

fn cached<T>(cell: &OnceCell<T>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = read()?;
    Ok(cell.get_or_init(|| value))
}

impl Infer for Inference<'_, '_> {
    fn needs(&self, change: &Change) -> Needs {
        let checked = self.infer(change).and_then(|needs| {
            Ok(match self.why_not_now(change, &needs)? {
                Some(why) => needs.and(Needs::reboot(why)),
                None => needs,
            })
        });
        checked.unwrap_or_else(|error| Needs::reboot(format!("its effect is unknown: {error}")))
    }
}

impl<'a, 'd> Inference<'a, 'd> {
    pub fn new(evidence: Evidence<'a, 'd>, changes: &[Change]) -> Self {
        let paths = changes.iter().flat_map(|it| it.resolved_path.iter().chain([&it.path]));
        let mut parents = HashSet::new();
        for path in paths {
            // Once one is known, so are all above it.
            _ = path.ancestors().skip(1).all(|parent| parents.insert(parent.into()));
        }
        let is_modules = |it: &Change| places::effect_of(&it.path) == Some(Effect::Modules);
        Self {
            evidence,
            parents,
            changes_modules: changes.iter().any(is_modules),
            managers: Managers::new(evidence.files, evidence.runtime, evidence.accounts),
            sysctls: OnceCell::new(),
            readers: OnceCell::new(),
            has_finished_booting: OnceCell::new(),
        }
    }

    /// The kernel's values for the sysctls that the update sets for the first time.
    pub fn first_sysctl_values(&self) -> EarlierValues {
        self.sysctls.get().map(Sysctls::first_values).unwrap_or_default()
    }

    fn infer(&self, change: &Change) -> Result<Needs> {
        if let Subject::AccountIds(_) = change.subject {
            return Ok(Needs::reboot("running processes keep their IDs and their home"));
        }
        let path = change.path_on_disk();
        let effect = places::effect_of(&change.path).or_else(|| places::effect_of(path));
        let is_access = |it: &Difference| {
            use Difference::*;
            matches!(it, Mode { .. } | Owner { .. } | Label { .. } | Xattrs)
        };
        // NetworkManager ignores a profile that others can read.
        if !change.differences.is_empty()
            && change.differences.iter().all(is_access)
            && effect != Some(Effect::Profile)
        {
            return Ok(Needs::nothing("permissions are checked at each use"));
        }
        let is_directory = change.before.iter().chain(&change.after).all(FsEntry::is_directory);
        if is_directory
            && change.type_name == "directory"
            && (self.parents.contains(&*change.path) || effect.is_some())
        {
            return Ok(Needs::nothing("it only holds other files"));
        }
        if let Some(location) = change.location() {
            return self.managers.needs_for(&location);
        }
        let known = match effect {
            Some(effect) => Some(self.for_place(effect, &change.path)?),
            None if change.is_credential_store() => {
                Some(Needs::nothing("its credential is written to a file"))
            }
            None => self.is_read_at_login(path).then(|| Needs::nothing("each login reads it")),
        };
        if known.as_ref().is_some_and(|it| it.level == Level::Reboot) {
            return Ok(known.unwrap_or_default());
        }
        let named = self.for_readers(path, known.is_some())?;
        let all = known.into_iter().chain(named).reduce(Needs::and);
        Ok(all.unwrap_or_else(|| Needs::reboot("no rule covers it, and no unit names it")))
    }

    fn why_not_now(&self, change: &Change, needs: &Needs) -> Result<Option<String>> {
        if needs.level != Level::Reload {
            return Ok(None);
        }
        // The boot may be waiting for us, and would then hold up any unit that we start.
        let ask = || self.evidence.runtime.has_finished_booting();
        if !*cached(&self.has_finished_booting, ask)? {
            return Ok(Some("the boot has not finished".into()));
        }
        // The actions would bring an earlier change into effect, which their undo could not take back.
        let effect = places::effect_of(&change.path).filter(|it| it.reads_all_its_files());
        let acted_on = Vec::from_iter(needs.actions.iter().filter_map(|it| it.command.unit()));
        for earlier in
            self.evidence.awaiting_reboot.iter().map(Path::new).filter(|it| it.is_absolute())
        {
            if (effect.is_some() && places::effect_of(earlier) == effect)
                || (!acted_on.is_empty()
                    && self.units_of(earlier)?.iter().any(|it| acted_on.contains(&it)))
            {
                return Ok(Some(format!(
                    "an earlier change to {} waits for a reboot",
                    earlier.display()
                )));
            }
        }
        Ok(None)
    }

    /// The units whose start reads the path.
    fn units_of(&self, path: &Path) -> Result<Vec<UnitRef>> {
        let needs = match (Location::of(path), places::effect_of(path)) {
            (Some(location), _) => Some(self.managers.needs_for(&location)?),
            (_, Some(Effect::Restart(names))) => Some(self.restart_one_of(names)?),
            (_, effect) => {
                self.for_readers(&self.evidence.files.after.resolve(path)?, effect.is_some())?
            }
        };
        Ok(needs.unwrap_or_default().units)
    }

    fn for_readers(&self, path: &Path, is_well_known: bool) -> Result<Option<Needs>> {
        let readers = cached(&self.readers, || Readers::find(&self.managers, &self.parents))?;
        readers.needs(&self.managers, path, is_well_known)
    }

    fn is_read_at_login(&self, path: &Path) -> bool {
        let mut homes = self.evidence.accounts.iter().filter_map(|it| self.managers.home(it));
        homes.any(|home| path.strip_prefix(home).is_ok_and(places::is_read_at_login))
    }

    fn for_place(&self, effect: Effect, path: &Path) -> Result<Needs> {
        let Evidence { files, runtime, earlier_sysctls, .. } = self.evidence;
        let is_active = |unit: &str| self.managers.of(None).map(|system| system.is_active(unit));
        let (program, suffix) = effect.program_and_suffix();
        if !program.is_empty() && !runtime.has_program(program) {
            return Ok(Needs::reboot(format!("the host has no {program}")));
        }
        if !path.to_string_lossy().ends_with(suffix) && path != Path::new("/etc/modules") {
            return Ok(Needs::reboot(format!("only files that end in {suffix} are read there")));
        }
        match effect {
            Effect::ReadAtEachUse => Ok(Needs::nothing("it is read at each use")),
            Effect::Reboot(why) => Ok(Needs::reboot(why)),
            Effect::Restart(names) => {
                let needs = self.restart_one_of(names)?;
                Ok(match settings::why_restart_falls_short(files, path)? {
                    Some(why) if needs.level > Level::None => needs.and(Needs::reboot(why)),
                    _ => needs,
                })
            }
            Effect::Sysctl => {
                let read = || Sysctls::read(files, runtime, earlier_sysctls, self.changes_modules);
                cached(&self.sysctls, read)?.needs(files, path)
            }
            Effect::Tmpfiles => settings::tmpfiles(files, path),
            Effect::Sysusers => settings::sysusers(files, path),
            Effect::Modules => settings::modules(files, runtime, path),
            Effect::Udev if !is_active("systemd-udevd.service")? => {
                Ok(Needs::reboot("udev is not running"))
            }
            Effect::Udev => Ok(udev::needs(files.in_force(path)?)),
            Effect::Audit if !is_active("auditd.service")? => {
                Ok(Needs::reboot("auditd is not running"))
            }
            Effect::Audit => settings::audit(files, runtime),
            Effect::CaTrust(_) => {
                let update =
                    Needs::run([LiveCommand::CaTrust], "programs read the store as they start");
                Ok(update.and(self.restart_one_of(&["crio.service", "containerd.service"])?))
            }
            Effect::Hostname if is_active("kubelet.service")? => {
                Ok(Needs::reboot("the kubelet has registered the old name"))
            }
            Effect::Hostname => settings::hostname(files, path),
            Effect::Profile if !is_active("NetworkManager.service")? => {
                Ok(Needs::nothing("NetworkManager reads it when it starts"))
            }
            Effect::Profile => settings::profile(files, runtime, path),
            Effect::Linger => self.linger(path),
        }
    }

    fn restart_one_of(&self, names: &[&str]) -> Result<Needs> {
        let system = self.managers.of(None)?;
        let Some(name) = names.iter().find(|name| system.is_active(name)) else {
            let first = names.first().copied().unwrap_or_default();
            return Ok(Needs::nothing(format!("{first} is not running")));
        };
        let real = system.before.definition(name)?.map_or(name.to_string(), |unit| unit.name);
        let restart = system.restart(&real)?;
        let unit = UnitRef::system(real);
        Ok(Needs {
            units: vec![unit.clone()],
            ..Needs::run([restart], format!("{unit} reads it as it starts"))
        })
    }

    fn linger(&self, path: &Path) -> Result<Needs> {
        let after = self.evidence.files.after;
        let account = self.evidence.accounts.iter().find(|it| path.ends_with(&it.name));
        Ok(match (account, after.get(&after.resolve(path)?)?) {
            (Some(account), Some(_)) => {
                let start = LiveCommand::Start(UnitRef::system(user_of(account).manager_unit()));
                Needs::run([start], "the user's units are to run with no login")
            }
            _ => Needs::reboot("the user's systemd is left to the boot"),
        })
    }
}
