//! The service managers of the system and of its users.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::manager::Manager;
use super::references::is_shared_directory;
use super::runtime::Runtime;
use super::versions::Versions;
use crate::base::error::{Error, Result};
use crate::plan::disk::users::Account;
use crate::plan::location::{Location, Part, Scope};
use crate::plan::needs::{Needs, UnitRef, User};
use crate::plan::units::LoadPath;

/// A manager, or why it could not be read.
type Cached<'a, 'd> = Result<Rc<Manager<'a, 'd>>, String>;

pub struct Managers<'a, 'd> {
    pub files: Versions<'a, 'd>,
    runtime: &'a dyn Runtime,
    accounts: &'a [Account],
    /// By UID, those that have been read. One that does not answer is not asked again.
    known: RefCell<BTreeMap<Option<u32>, Cached<'a, 'd>>>,
}

pub fn user_of(account: &Account) -> User {
    User { name: account.name.clone(), uid: account.owner.uid }
}

impl<'a, 'd> Managers<'a, 'd> {
    pub fn new(files: Versions<'a, 'd>, runtime: &'a dyn Runtime, accounts: &'a [Account]) -> Self {
        Self { files, runtime, accounts, known: RefCell::default() }
    }

    pub fn home(&self, account: &Account) -> Option<PathBuf> {
        self.files.after.follow(&account.home).ok()
    }

    pub fn account(&self, user: &User) -> Option<&'a Account> {
        self.accounts.iter().find(|it| it.name == user.name)
    }

    /// A user's, or else the system's.
    pub fn of(&self, account: Option<&Account>) -> Result<Rc<Manager<'a, 'd>>> {
        let uid = account.map(|it| it.owner.uid);
        if let Some(known) = self.known.borrow().get(&uid) {
            return known.clone().map_err(Error::new);
        }
        let read = self.read(account).map(Rc::new).map_err(|error| error.to_string());
        self.known.borrow_mut().insert(uid, read.clone());
        read.map_err(Error::new)
    }

    fn read(&self, account: Option<&Account>) -> Result<Manager<'a, 'd>> {
        let [before, after] = self.files.each(|tree| match account {
            Some(account) => LoadPath::of_user(tree, account.owner.uid, &account.home),
            None => LoadPath::of_system(tree),
        })?;
        let user = account.map(user_of);
        let is_running = account.map_or(Ok(true), |it| self.is_running(it))?;
        let states =
            if is_running { self.runtime.units(user.as_ref())? } else { Some(BTreeMap::new()) };
        Ok(Manager { runtime: self.runtime, tree: self.files.after, user, before, after, states })
    }

    pub fn is_running(&self, account: &Account) -> Result<bool> {
        Ok(self.of(None)?.is_active(&user_of(account).manager_unit()))
    }

    /// The accounts whose homes are among `directories`.
    pub fn residents_of(&self, directories: &HashSet<PathBuf>) -> Vec<&'a Account> {
        let is_among = |home: PathBuf| !is_shared_directory(&home) && directories.contains(&home);
        self.accounts.iter().filter(|it| self.home(it).is_some_and(is_among)).collect()
    }

    /// For a change to a part of a unit or of a quadlet.
    pub fn needs_for(&self, location: &Location) -> Result<Needs> {
        let Location { scope, part } = location;
        let reads = |account: &Account| match scope {
            Scope::Uid(uid) => account.owner.uid == *uid,
            Scope::Home(home) => self.home(account) == self.files.after.follow(home).ok(),
            Scope::System | Scope::AllUsers => true,
        };
        let (mut managers, mut all) = (Vec::new(), Vec::new());
        if *scope == Scope::System {
            managers.push(self.of(None)?);
        }
        for account in self.accounts.iter().filter(|it| *scope != Scope::System && reads(it)) {
            if self.is_running(account)? {
                managers.push(self.of(Some(account))?);
                continue;
            }
            // The same update may start it, and the gate then checks the unit.
            let user = Some(user_of(account)).filter(|_| *scope != Scope::AllUsers);
            let unit =
                location.unit().zip(user).map(|(name, user)| UnitRef { name, user: Some(user) });
            let needs = Needs::nothing("a user's systemd reads it when it starts");
            all.push(Needs { units: Vec::from_iter(unit), ..needs });
        }
        for manager in managers {
            let mut names = match part {
                Part::File(unit) | Part::Dropin(unit) | Part::Link(unit) => vec![unit.as_str()],
                Part::Quadlet(file) | Part::QuadletDropin(file) => {
                    let sides = [&manager.before, &manager.after];
                    sides.into_iter().filter_map(|it| it.unit_of_quadlet(file)).collect()
                }
                Part::SharedDropin => return Ok(Needs::reboot("it applies to many units")),
            };
            names.dedup();
            if names.is_empty() {
                return Ok(Needs::reboot("the unit that it generates is unknown"));
            }
            for name in names {
                all.push(manager.needs_for_definition(name)?);
            }
        }
        Ok(all
            .into_iter()
            .reduce(Needs::and)
            .unwrap_or_else(|| Needs::reboot("its user is unknown")))
    }
}
