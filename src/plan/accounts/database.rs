//! The host's account files, edited together as shadow's tools edit them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::defaults::IdKind;
use super::table::Table;
use crate::base::error::{Result, Source};
use crate::base::text::truncate_list;
use crate::config::{Contents, Mode};
use crate::plan::account_records::AccountFile;
use crate::plan::builder::Builder;
use crate::plan::desired::{Provenance, Subject};
use crate::plan::disk::entry::{FsEntry, Kind, Owner};
use crate::plan::disk::tree::Tree;

/// The field of a user's or group's ID, in `passwd` and in `group`.
pub const ID: usize = 2;
/// The field of a user's primary group, in `passwd`.
pub const GID: usize = 3;
/// The field of a group's members, in `group` and in `gshadow`.
pub const MEMBERS: usize = 3;
/// The field of the password hash, in `shadow` and in `gshadow`.
pub const HASH: usize = 1;
/// The field of the day on which the password was set, in `shadow`.
pub const LAST_CHANGE: usize = 2;
/// The field of a group's administrators, in `gshadow`.
const ADMINISTRATORS: usize = 2;

pub struct Database {
    files: [Edited; AccountFile::ALL.len()],
    /// The users and groups of the OS image, under `/usr/lib`. Those in `/etc` override them.
    pub os_users: Table,
    pub os_groups: Table,
    /// Whether an ID or a home has changed, which running processes do not follow.
    pub needs_reboot: bool,
}

#[derive(Default)]
struct Edited {
    node: Option<FsEntry>,
    before: Table,
    table: Table,
    /// Whether it may have been edited since the last call of `describe`.
    is_touched: bool,
    descriptions: Vec<String>,
    source: Source,
}

impl Index<AccountFile> for Database {
    type Output = Table;

    fn index(&self, file: AccountFile) -> &Table {
        &self.files[file as usize].table
    }
}

impl IndexMut<AccountFile> for Database {
    fn index_mut(&mut self, file: AccountFile) -> &mut Table {
        let edited = &mut self.files[file as usize];
        edited.is_touched = true;
        &mut edited.table
    }
}

pub fn read_table(tree: &Tree<'_>, path: &str) -> Result<Table> {
    Ok(Table::parse(&tree.read(path)?.unwrap_or_default()))
}

impl Database {
    pub fn read(tree: &Tree<'_>) -> Result<Self> {
        let mut files: [Edited; _] = Default::default();
        for (file, edited) in AccountFile::ALL.into_iter().zip(&mut files) {
            edited.node = tree.get(&tree.follow(file.path())?)?.filter(FsEntry::is_file);
            edited.table = read_table(tree, file.path())?;
            edited.before = edited.table.clone();
        }
        let os_users = read_table(tree, "/usr/lib/passwd")?;
        let os_groups = read_table(tree, "/usr/lib/group")?;
        Ok(Self { files, os_users, os_groups, needs_reboot: false })
    }

    pub fn exists(&self, file: AccountFile) -> bool {
        self.files[file as usize].node.is_some()
    }

    /// Says, for the plan, what the edits since the last call have done.
    pub fn describe(&mut self, source: &Source, description: impl ToString) {
        for edited in self.files.iter_mut().filter(|it| it.is_touched) {
            edited.is_touched = false;
            edited.descriptions.push(description.to_string());
            if !source.is_unknown() {
                edited.source.clone_from(source);
            }
        }
    }

    /// Sets a field. Unlike an edit through `IndexMut`, it counts only if it changes something.
    pub fn set(&mut self, file: AccountFile, name: &str, field: usize, value: &str) -> bool {
        self[file].get(name, field).is_some_and(|it| it != value)
            && self[file].set(name, field, value)
    }

    fn tables(&self, kind: IdKind) -> [&Table; 2] {
        match kind {
            IdKind::User => [&self[AccountFile::Passwd], &self.os_users],
            IdKind::Group => [&self[AccountFile::Group], &self.os_groups],
        }
    }

    pub fn field(&self, kind: IdKind, name: &str, field: usize) -> Option<String> {
        self.tables(kind).into_iter().find_map(|table| table.get(name, field))
    }

    pub fn id(&self, kind: IdKind, name: &str) -> Option<u32> {
        self.field(kind, name, ID)?.parse().ok()
    }

    pub fn ids(&self, kind: IdKind) -> impl Iterator<Item = (String, u32)> {
        let all = self.tables(kind).into_iter().flat_map(|table| table.column(ID));
        all.filter_map(|(name, id)| Some((name, id.parse().ok()?)))
    }

    /// The name of the group that a config gives by name or by number.
    pub fn group_name(&self, group: &str) -> Option<String> {
        let by_number = || self.ids(IdKind::Group).find(|(_, id)| group.parse() == Ok(*id));
        self.field(IdKind::Group, group, 0).or_else(|| Some(by_number()?.0))
    }

    /// The users whose primary group has this ID.
    pub fn primary_members(&self, gid: u32) -> Vec<String> {
        let all = self.tables(IdKind::User).into_iter().flat_map(|table| table.column(GID));
        all.filter(|(_, its)| its.parse() == Ok(gid)).map(|(name, _)| name).collect()
    }

    pub fn groups_of(&self, user: &str) -> BTreeSet<String> {
        let lists = self[AccountFile::Group].column(MEMBERS);
        lists.filter(|(_, list)| list.split(',').any(|it| it == user)).map(|it| it.0).collect()
    }

    pub fn add_group(&mut self, name: &str, gid: u32, members: &str) {
        self[AccountFile::Group].push(&format!("{name}:x:{gid}:{members}"));
        if self.exists(AccountFile::Gshadow) && !self[AccountFile::Gshadow].has(name) {
            self[AccountFile::Gshadow].push(&format!("{name}:!::{members}"));
        }
    }

    pub fn set_member(&mut self, group: &str, user: &str, is_member: bool) {
        for file in [AccountFile::Group, AccountFile::Gshadow] {
            let Edited { table, is_touched, .. } = &mut self.files[file as usize];
            *is_touched |= table.set_listed(group, MEMBERS, user, is_member);
        }
    }

    /// Takes a user out of every group, as a member and as an administrator.
    pub fn leave_all_groups(&mut self, user: &str) {
        let (group, gshadow) = (AccountFile::Group, AccountFile::Gshadow);
        for (file, field) in [(group, MEMBERS), (gshadow, MEMBERS), (gshadow, ADMINISTRATORS)] {
            let Edited { table, is_touched, .. } = &mut self.files[file as usize];
            *is_touched |= table.unlist(field, user);
        }
    }

    /// Removes and returns an account's lines in each of `files`.
    pub fn remove(
        &mut self,
        files: &[AccountFile],
        name: &str,
    ) -> BTreeMap<AccountFile, Vec<String>> {
        let mut lines = BTreeMap::new();
        for &file in files {
            if self[file].has(name) {
                lines.insert(file, self[file].remove(name));
            }
        }
        lines
    }

    /// Puts the files that have changed into the builder's tree, and returns their tags.
    pub fn write(self, builder: &mut Builder<'_>) -> Result<Vec<Arc<Provenance>>> {
        let mut tags = Vec::new();
        for (file, edited) in AccountFile::ALL.into_iter().zip(self.files) {
            if edited.table == edited.before {
                continue;
            }
            let description = truncate_list(edited.descriptions.into_iter(), 10).join(", ");
            let subject = match self.needs_reboot
                && matches!(file, AccountFile::Passwd | AccountFile::Group)
            {
                true => Subject::AccountIds(description),
                false => Subject::Account(description),
            };
            let tag = Provenance::new(file.path(), subject, &edited.source);
            let kind = Kind::File(Some(Contents::new(edited.table.to_bytes())));
            let mode = if file == AccountFile::Shadow { Mode::PRIVATE_FILE } else { Mode::FILE };
            let node = edited.node.unwrap_or(FsEntry::new(Kind::Marker, mode, Owner::ROOT));
            let path = builder.tree.follow(file.path())?;
            builder.make_parents(&path, &tag, Owner::ROOT)?;
            builder.tree.set(&path, Some(FsEntry { kind, ..node }));
            builder.incidental.insert(path, tag.clone());
            tags.push(tag);
        }
        Ok(tags)
    }
}
