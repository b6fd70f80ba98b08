//! What the edits of users and of groups share: the files, the records and the rules for IDs.

use std::collections::{BTreeMap, BTreeSet};

use super::database::{Database, GID};
use super::defaults::{Defaults, IdKind};
use super::table::Table;
use crate::base::error::{Error, Problem, Result, Source};
use crate::config::ignition::Passwd;
use crate::plan::account_records::{AccountFile, AccountRecord, AccountRecords, Creator};
use crate::plan::builder::Builder;

const MAX_NAME: usize = 32;

pub struct Editor<'a, 'd> {
    pub builder: &'a mut Builder<'d>,
    pub database: Database,
    pub defaults: Defaults,
    pub records: AccountRecords,
    pub old: &'a Passwd,
    pub new: &'a Passwd,
    /// The paths of the files and links that the new config has.
    pub new_files: BTreeSet<&'a str>,
    /// The lines that the config's own files put into the account files.
    pub supplied: BTreeMap<AccountFile, Table>,
    pub is_rollback: bool,
    /// For a rollback, the records of the generation that it goes back to, if it has any.
    pub earlier: Option<&'a AccountRecords>,
    /// By user, the password hash from before a config set one.
    pub original_hashes: &'a BTreeMap<String, String>,
    /// In days since 1970.
    pub today: u64,
}

pub fn place_of(kind: IdKind, name: &str) -> String {
    match kind {
        IdKind::User => format!("passwd.users[{name}]"),
        IdKind::Group => format!("passwd.groups[{name}]"),
    }
}

fn of_kind(records: &AccountRecords, kind: IdKind) -> &BTreeMap<String, AccountRecord> {
    match kind {
        IdKind::User => &records.users,
        IdKind::Group => &records.groups,
    }
}

impl Editor<'_, '_> {
    pub fn record(&mut self, kind: IdKind, name: &str) -> &mut AccountRecord {
        let records = match kind {
            IdKind::User => &mut self.records.users,
            IdKind::Group => &mut self.records.groups,
        };
        records.entry(name.into()).or_default()
    }

    /// Runs one account's edit. Its failure refuses the update, but never stops a rollback.
    pub fn attempt(
        &mut self,
        kind: IdKind,
        name: &str,
        source: &Source,
        edit: impl FnOnce(&mut Self) -> Result<()>,
    ) {
        if let Err(error) = edit(self) {
            let problem = if self.is_rollback { Problem::warning } else { Problem::error };
            self.builder.problems.push(problem(source, place_of(kind, name), error));
        }
    }

    pub fn warn(&mut self, kind: IdKind, name: &str, source: &Source, message: String) {
        self.builder.problems.push(Problem::warning(source, place_of(kind, name), message));
    }

    /// Whether this is a rollback to before the account's record came to pass `test`.
    pub fn undoes(&self, kind: IdKind, name: &str, test: fn(&AccountRecord) -> bool) -> bool {
        let holds = |records| of_kind(records, kind).get(name).is_some_and(test);
        let is_in_old = match kind {
            IdKind::User => self.old.users.iter().any(|user| user.name == name),
            IdKind::Group => self.old.groups.iter().any(|group| group.name == name),
        };
        self.is_rollback && holds(&self.records) && self.earlier.map_or(is_in_old, |it| !holds(it))
    }

    pub fn undoes_creation(&self, kind: IdKind, name: &str) -> bool {
        self.undoes(kind, name, |it| it.creator == Creator::Config && it.removed.is_none())
    }

    /// The IDs that other accounts have or once had, with their names.
    fn taken_ids(&self, kind: IdKind, name: &str) -> BTreeMap<u32, String> {
        let records = of_kind(&self.records, kind).iter();
        let reserved = records.flat_map(|(name, it)| it.ids.iter().map(|id| (name.clone(), *id)));
        let all = reserved.chain(self.database.ids(kind));
        all.filter(|(other, _)| other != name).map(|(other, id)| (id, other)).collect()
    }

    pub fn check_id(&self, kind: IdKind, name: &str, id: u32) -> Result<u32> {
        let Some(other) = self.taken_ids(kind, name).remove(&id) else { return Ok(id) };
        let how = match self.database.id(kind, &other) == Some(id) {
            true => format!("is {other}'s"),
            false => format!("was {other}'s, and may still own files"),
        };
        Err(Error::new(format!("the {} {id} {how}; choose another", kind.name())))
    }

    /// A new account's ID: the config's, else its earlier one, else `preferred`, else the next.
    pub fn choose_id(
        &mut self,
        kind: IdKind,
        name: &str,
        [given, preferred]: [Option<u32>; 2],
        is_system: bool,
    ) -> Result<u32> {
        if let Some(id) = given {
            return self.check_id(kind, name, id);
        }
        let used = BTreeSet::from_iter(self.taken_ids(kind, name).into_keys());
        let promised: BTreeSet<u32> = match kind {
            IdKind::User => self.new.users.iter().filter_map(|it| id_of(it.uid)).collect(),
            // A user's primary group need not exist.
            IdKind::Group => (self.database[AccountFile::Passwd].column(GID))
                .filter_map(|(user, gid)| gid.parse().ok().filter(|_| user != name))
                .chain(self.new.groups.iter().filter_map(|it| id_of(it.gid)))
                .collect(),
        };
        let range = self.defaults.id_range(kind, is_system);
        let earlier = self.record(kind, name).ids.last().copied();
        let mut candidates = earlier.into_iter().chain(preferred.filter(|id| range.contains(id)));
        match candidates.find(|id| !used.contains(id) && !promised.contains(id)) {
            Some(id) => Ok(id),
            None => self.defaults.free_id(kind, is_system, &used, &promised),
        }
    }

    /// Notes that the config has made an account.
    pub fn note_created(&mut self, kind: IdKind, name: &str, id: u32) {
        let record = self.record(kind, name);
        let earlier = std::mem::take(record);
        (record.creator, record.ids) = (Creator::Config, earlier.ids.clone());
        let was_the_hosts = earlier.removed.is_some() && earlier.creator != Creator::Config;
        record.predecessor = if was_the_hosts { Some(earlier.into()) } else { earlier.predecessor };
        record.reserve(id);
    }
}

pub fn id_of(given: Option<i64>) -> Option<u32> {
    given?.try_into().ok()
}

/// To Ignition, an empty field is not set.
pub fn given(field: &Option<String>) -> Option<String> {
    field.clone().filter(|text| !text.is_empty())
}

/// The rule of `useradd` and `groupadd`.
pub fn check_name(name: &str) -> Result<()> {
    let stem = name.strip_suffix('$').unwrap_or(name);
    let is_valid = name.len() <= MAX_NAME
        && !stem.starts_with('-')
        && stem.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        && !stem.chars().all(|c| c.is_ascii_digit())
        && !matches!(stem, "." | "..");
    match is_valid {
        true => Ok(()),
        false => Err(Error::new(format!(
            "a new account's name has up to {MAX_NAME} letters, digits, _ . and -, and is not only digits"
        ))),
    }
}
