//! The units that name each file, before the update or after it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::managers::Managers;
use super::references::{self, ReferenceKind};
use crate::base::error::Result;
use crate::plan::disk::users::Account;
use crate::plan::needs::{Level, Needs, UnitRef};

#[derive(Default)]
pub struct Readers {
    /// By resolved path.
    by_path: HashMap<PathBuf, BTreeSet<(UnitRef, ReferenceKind)>>,
    /// What a unit needs is the same for any file that it names.
    known: RefCell<BTreeMap<UnitRef, Needs>>,
}

impl Readers {
    /// `parents` are the directories above the changed paths.
    pub fn find(managers: &Managers<'_, '_>, parents: &HashSet<PathBuf>) -> Result<Self> {
        let mut readers = Self::default();
        readers.add(managers, None)?;
        for account in managers.residents_of(parents) {
            // What a user has made of their own units must not hold up the update.
            if let Err(error) = readers.add(managers, Some(account)) {
                log::debug!("reading the units of {}: {error}", account.name);
            }
        }
        Ok(readers)
    }

    fn add(&mut self, managers: &Managers<'_, '_>, account: Option<&Account>) -> Result<()> {
        let (manager, tree) = (managers.of(account)?, managers.files.after);
        let home = account.and_then(|it| managers.home(it));
        let can_name_files = |name: &&str| name.ends_with(".service") || name.ends_with(".socket");
        for name in manager.names().into_iter().filter(can_name_files) {
            let sides = [&manager.before, &manager.after].map(|it| it.definition(name));
            let definitions = sides.into_iter().filter_map(|it| it.ok().flatten());
            for definition in definitions {
                let unit = manager.unit_ref(&definition.name);
                for reference in references::of(&definition, home.as_deref()) {
                    let spellings = [tree.resolve(&reference.path), tree.follow(&reference.path)];
                    // A user's unit says nothing about who else reads a file outside their home.
                    let is_theirs =
                        |path: &PathBuf| home.as_ref().is_none_or(|it| path.starts_with(it));
                    for path in spellings.into_iter().flatten().filter(is_theirs) {
                        self.by_path
                            .entry(path)
                            .or_default()
                            .insert((unit.clone(), reference.kind));
                    }
                }
            }
        }
        Ok(())
    }

    /// None if no unit names the path. If it `is_well_known`, only a bind mount of it counts.
    pub fn needs(
        &self,
        managers: &Managers<'_, '_>,
        path: &Path,
        is_well_known: bool,
    ) -> Result<Option<Needs>> {
        let mut all = Vec::new();
        let is_specific = |it: &&Path| *it == path || !references::is_shared_directory(it);
        for named in path.ancestors().filter(is_specific) {
            let counts = |kind: ReferenceKind| match kind {
                ReferenceKind::Mount => !is_well_known || named == path,
                ReferenceKind::Argument => !is_well_known,
                ReferenceKind::File => !is_well_known && named == path,
            };
            let readers = self.by_path.get(named).into_iter().flatten();
            for (unit, kind) in readers.filter(|(_, kind)| counts(*kind)) {
                let needs = self.needs_of(managers, unit)?;
                // An idle job, such as a backup, may be given other programs' directories.
                let is_doubtful = *kind == ReferenceKind::Argument && named != path;
                if !is_doubtful || needs.level > Level::None {
                    all.push(needs);
                }
            }
        }
        Ok(all.into_iter().reduce(Needs::and))
    }

    fn needs_of(&self, managers: &Managers<'_, '_>, unit: &UnitRef) -> Result<Needs> {
        if let Some(known) = self.known.borrow().get(unit) {
            return Ok(known.clone());
        }
        let account = unit.user.as_ref().and_then(|user| managers.account(user));
        let mut needs = match account {
            Some(account) if !managers.is_running(account)? => {
                Needs::nothing(format!("{unit} is not running"))
            }
            _ => managers.of(account)?.needs(&unit.name, true)?,
        };
        needs.reason = needs.reason.map(|why| match why.strip_prefix(&format!("{unit} ")) {
            Some(rest) => format!("{unit} names it and {rest}"),
            None => format!("{unit} names it, and {why}"),
        });
        self.known.borrow_mut().insert(unit.clone(), needs.clone());
        Ok(needs)
    }
}
