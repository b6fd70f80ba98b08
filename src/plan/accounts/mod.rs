//! Users, groups, SSH keys and passwords.
//!
//! The account files are the host's, so they are edited line by line, and never managed whole.

pub mod comparison;
mod database;
mod defaults;
mod editor;
mod groups;
mod homes;
pub mod keys;
pub mod lockouts;
pub mod passwords;
mod sshd;
mod table;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::database::{HASH, LAST_CHANGE, read_table};
pub use self::table::Table;

use self::database::{Database, MEMBERS};
use self::defaults::{Defaults, IdKind};
use self::editor::Editor;

use super::account_records::{AccountFile, AccountRecords, Creator};
use super::builder::Builder;
use super::desired::Provenance;
use super::ignition_result::ProvisioningTime;
use super::manifest::Manifest;
use super::options::Options;
use crate::base::error::{Result, Source};
use crate::config::ignition::{Config, Group, Passwd, User, is_absent};

/// The groups that CoreOS gives its default user, whatever a config says.
pub const DEFAULT_GROUPS: [&str; 4] = ["adm", "sudo", "systemd-journal", "wheel"];

/// Whether a config asks for more than keys and passwords of users that may exist already.
pub fn has_settings(passwd: &Passwd) -> bool {
    !passwd.groups.is_empty() || passwd.users.iter().any(|user| !user.is_placeholder())
}

/// Brings the users and groups from `old` to `new`. Returns the records for the manifest, and the
/// tags of the files that it has edited.
pub fn place(
    builder: &mut Builder<'_>,
    [old, new]: [&Config; 2],
    manifest: &Manifest,
    options: &Options,
    today: u64,
) -> Result<(AccountRecords, Vec<Arc<Provenance>>)> {
    let has_core = new.passwd.users.is_empty() || builder.accounts.user(User::DEFAULT).is_some();
    let is_idle = !has_settings(&old.passwd) && !has_settings(&new.passwd) && has_core;
    if is_idle && manifest.accounts.as_ref().is_none_or(is_absent) {
        return Ok(Default::default());
    }
    let files = new.storage.files.iter().map(|file| file.path.as_str());
    let mut editor = Editor {
        database: Database::read(&builder.tree)?,
        defaults: Defaults::read(&builder.tree)?,
        builder,
        records: manifest.accounts.clone().unwrap_or_default(),
        supplied: supplied_lines(new),
        old: &old.passwd,
        new: &new.passwd,
        new_files: files.chain(new.storage.links.iter().map(|link| link.path.as_str())).collect(),
        is_rollback: options.is_rollback,
        earlier: options.earlier_manifest.as_ref().and_then(|earlier| earlier.accounts.as_ref()),
        original_hashes: &manifest.passwords,
        today,
    };
    if manifest.accounts.is_none() {
        editor.note_provisioned(!manifest.config_digest.is_empty())?;
    }
    if options.is_rollback && !options.keeps_revocations {
        editor.restore_removed();
    }
    editor.add_and_change();
    editor.drop_and_remove();

    let Editor { builder, database, mut records, .. } = editor;
    let edited = database.write(builder)?;
    let before = std::mem::take(&mut builder.accounts.users);
    builder.read_accounts()?;
    for was in before.iter().filter(|_| !edited.is_empty()) {
        if let Some(now) = builder.accounts.user(&was.name).cloned() {
            for home in BTreeSet::from([&was.home, &now.home]) {
                if let Err(error) =
                    homes::change_owner(builder, &now.name, home, [was.owner, now.owner])
                {
                    let report = if options.is_rollback { Builder::warn } else { Builder::refuse };
                    report(builder, &edited[0], error);
                }
            }
        }
    }
    records.users.retain(|_, record| !is_absent(record));
    records.groups.retain(|_, record| !is_absent(record));
    Ok((records, edited))
}

fn supplied_lines(config: &Config) -> BTreeMap<AccountFile, Table> {
    let lines_for = |file: AccountFile| {
        let entry = config.storage.files.iter().find(|entry| entry.path == file.path())?;
        let parts =
            entry.resources().filter_map(|it| Some(it.inline()?.bytes().ok()?.into_owned()));
        Some((file, Table::parse(&Vec::from_iter(parts).concat())))
    };
    AccountFile::ALL.into_iter().filter_map(lines_for).collect()
}

/// Refuses a config that would overwrite the account edits with a whole file of its own.
pub fn check_not_replaced(builder: &mut Builder<'_>, edited: &[Arc<Provenance>]) -> Result<()> {
    let subordinate = [AccountFile::Subuid, AccountFile::Subgid].map(AccountFile::path);
    for tag in edited.iter().filter(|tag| !subordinate.iter().any(|it| *tag.declared == **it)) {
        let path = builder.tree.follow(&tag.declared)?;
        if builder.claims.get(&path).is_some_and(|claim| !claim.keeps_contents) {
            builder.refuse(tag, "the config has both this file, and accounts that change it; remove the file or the accounts from the config");
        }
    }
    Ok(())
}

impl Editor<'_, '_> {
    /// Makes the first records. Ignition has made the old config's users that the image lacks,
    /// unless the host `was_managed`: then the config may have come to name any user since.
    fn note_provisioned(&mut self, was_managed: bool) -> Result<()> {
        let tree = &self.builder.tree;
        let [users, groups] =
            ["passwd", "group"].map(|it| read_table(tree, &format!("/usr/etc/{it}")));
        let (image_users, image_groups, time) = (users?, groups?, ProvisioningTime::read(tree)?);
        for User { name, groups, .. } in &self.old.users {
            let day = self.database[AccountFile::Shadow].get(name, LAST_CHANGE);
            let is_that_old = time.zip(day).is_some_and(|(time, day)| time.covers_day(&day));
            let is_added = name != User::DEFAULT
                && !image_users.has(name)
                && !self.database.os_users.has(name)
                && self.database.id(IdKind::User, name).is_some_and(|uid| uid != 0);
            let is_from_os = |group: &&String| {
                let members = image_groups.get(group, MEMBERS).unwrap_or_default();
                members.split(',').any(|member| member == name)
                    || (name == User::DEFAULT && DEFAULT_GROUPS.contains(&group.as_str()))
            };
            let record = self.record(IdKind::User, name);
            record.found_in.extend(groups.iter().filter(is_from_os).cloned());
            if is_added && (is_that_old || !was_managed) {
                record.creator = Creator::Ignition;
            }
        }
        Ok(())
    }

    /// Only a rollback brings a removed account back, with the password and groups that it had.
    fn restore_removed(&mut self) {
        let source = &Source::default();
        for name in Vec::from_iter(self.records.users.keys().cloned()) {
            let earlier = self.earlier.and_then(|earlier| earlier.users.get(&name));
            if earlier.is_none_or(|it| it.removed.is_none())
                && self.undoes(IdKind::User, &name, |it| it.predecessor.is_some())
            {
                self.attempt(IdKind::User, &name, source, |it| it.remove_user(&name, source));
                let record = self.record(IdKind::User, &name);
                *record = *record.predecessor.take().unwrap_or_default();
            }
        }
        let AccountRecords { users, groups } = self.records.clone();
        for name in groups.keys() {
            let is_users = self.undoes(IdKind::User, name, |it| it.removed.is_some());
            if is_users || self.undoes(IdKind::Group, name, |it| it.removed.is_some()) {
                self.attempt(IdKind::Group, name, source, |it| {
                    it.restore_lines(IdKind::Group, name).map(drop)
                });
                self.database.describe(source, format_args!("restore group {name}"));
            }
        }
        for name in users.keys() {
            if self.undoes(IdKind::User, name, |it| it.removed.is_some()) {
                self.attempt(IdKind::User, name, source, |it| it.restore_user(name));
            }
            self.restore_memberships(name);
        }
    }

    fn add_and_change(&mut self) {
        for group in self.new.groups.iter().filter(|it| it.should_exist != Some(false)) {
            self.attempt(IdKind::Group, &group.name, &group.origin.0, |it| it.ensure_group(group));
        }
        let users = self.new.users.iter().filter(|it| it.should_exist != Some(false));
        for user in users.clone() {
            self.attempt(IdKind::User, &user.name, &user.origin.0, |it| it.ensure_user(user));
        }
        // A user may be in the group of one that comes later.
        for user @ User { name, origin, .. } in users {
            self.attempt(IdKind::User, name, &origin.0, |it| it.set_memberships(name, Some(user)));
        }
    }

    fn drop_and_remove(&mut self) {
        let (Passwd { users, groups }, source) = (self.new, &Source::default());
        let old_users = self.old.users.iter().map(|user| &user.name);
        let mut dropped = BTreeSet::from_iter(old_users.chain(self.records.users.keys()).cloned());
        users.iter().for_each(|user| _ = dropped.remove(&user.name));
        for name in &dropped {
            self.attempt(IdKind::User, name, source, |it| it.drop_user(name));
        }
        for User { name, origin, .. } in users.iter().filter(|it| it.should_exist == Some(false)) {
            self.attempt(IdKind::User, name, &origin.0, |it| {
                it.set_memberships(name, None)?;
                it.remove_user(name, &origin.0)
            });
        }

        let old_groups = self.old.groups.iter().map(|group| &group.name);
        let mut dropped =
            BTreeSet::from_iter(old_groups.chain(self.records.groups.keys()).cloned());
        groups.iter().for_each(|group| _ = dropped.remove(&group.name));
        for name in &dropped {
            let is_undone = self.undoes_creation(IdKind::Group, name)
                && self.database.id(IdKind::User, name).is_none();
            self.attempt(IdKind::Group, name, source, |it| match is_undone {
                true => it.remove_group(name, source),
                // It stays, which keeps its GID from `groupadd`.
                false => it.set_group_fields(&Group { name: name.clone(), ..Group::default() }),
            });
        }
        for Group { name, origin, .. } in groups.iter().filter(|it| it.should_exist == Some(false))
        {
            self.attempt(IdKind::Group, name, &origin.0, |it| it.remove_group(name, &origin.0));
        }
    }

    fn drop_user(&mut self, name: &str) -> Result<()> {
        self.set_memberships(name, None)?;
        let record = self.record(IdKind::User, name).clone();
        if self.undoes_creation(IdKind::User, name) {
            self.remove_user(name, &Source::default())
        } else if record.creator == Creator::Host {
            self.set_user_fields(&User { name: name.into(), ..User::default() })
        } else {
            self.lock_user(name, &Source::default());
            Ok(())
        }
    }
}
