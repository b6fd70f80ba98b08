//! Creates, changes and removes groups, and users' memberships of them.

use std::collections::{BTreeMap, BTreeSet};

use super::database::{GID, HASH, ID, MEMBERS};
use super::defaults::IdKind;
use super::editor::{Editor, check_name, given, id_of};
use crate::base::error::{Error, Result, Source};
use crate::config::ignition::{Group, User};
use crate::plan::account_records::{AccountFile, Removed};

const FILES: [AccountFile; 2] = [AccountFile::Group, AccountFile::Gshadow];

impl Editor<'_, '_> {
    pub fn ensure_group(&mut self, group: &Group) -> Result<()> {
        let Group { name, origin, .. } = group;
        if self.database.id(IdKind::Group, name).is_none() {
            let is_system = group.system == Some(true);
            self.create_group(name, [id_of(group.gid), None], is_system)?;
            self.database.describe(&origin.0, format_args!("add group {name}"));
        }
        self.set_group_fields(group)
    }

    pub fn create_group(
        &mut self,
        name: &str,
        ids: [Option<u32>; 2],
        is_system: bool,
    ) -> Result<u32> {
        check_name(name)?;
        let gid = self.choose_id(IdKind::Group, name, ids, is_system)?;
        self.database.add_group(name, gid, "");
        self.note_created(IdKind::Group, name, gid);
        Ok(gid)
    }

    /// A field that the config no longer sets gets its original back.
    pub fn set_group_fields(&mut self, group: &Group) -> Result<()> {
        let Group { name, origin, .. } = group;
        let Some(gid) = self.database.id(IdKind::Group, name) else { return Ok(()) };
        let old = self.old.groups.iter().find(|it| it.name == *name);
        let has_gshadow = self.database.exists(AccountFile::Gshadow);
        let hashes = if has_gshadow { AccountFile::Gshadow } else { AccountFile::Group };
        let hash = self.database[hashes].get(name, HASH).unwrap_or("!".into());

        let originals = &mut self.record(IdKind::Group, name).originals;
        let mut wanted = |field: &str, [old, new]: [Option<String>; 2], current: String| {
            if new.is_some() && old.is_none() {
                originals.entry(field.into()).or_insert(current.clone());
            }
            let locked = old.filter(|_| field == "passwordHash").map(|_| "!".to_owned());
            new.or_else(|| originals.remove(field).or(locked)).filter(|it| *it != current)
        };
        let configs = [old, Some(group)];
        let new_gid = wanted("gid", configs.map(|it| Some(it?.gid?.to_string())), gid.to_string());
        let hash_of = |it: Option<&Group>| Some(given(&it?.password_hash)?.trim_end().to_owned());
        let new_hash = wanted("passwordHash", configs.map(hash_of), hash);

        if (new_gid.is_some() || new_hash.is_some()) && self.database.os_groups.has(name) {
            return Err(Error::new("the group belongs to the OS image, and cannot be changed"));
        }
        if let Some(hash) = new_hash {
            if !self.database[hashes].set(name, HASH, &hash) {
                let members = self.database[AccountFile::Group].get(name, MEMBERS);
                self.database[hashes]
                    .push(&format!("{name}:{hash}::{}", members.unwrap_or_default()));
            }
            self.database.describe(&origin.0, format_args!("set the password of group {name}"));
        }
        if let Some(new_gid) = new_gid.and_then(|it| it.parse().ok()) {
            self.check_id(IdKind::Group, name, new_gid)?;
            self.database.set(AccountFile::Group, name, ID, &new_gid.to_string());
            for user in self.database.primary_members(gid) {
                self.database.set(AccountFile::Passwd, &user, GID, &new_gid.to_string());
            }
            [gid, new_gid].into_iter().for_each(|id| self.record(IdKind::Group, name).reserve(id));
            self.database.needs_reboot = true;
            self.database.describe(&origin.0, format_args!("set the gid of {name} to {new_gid}"));
            let message = format!("files outside its members' homes keep the GID {gid}");
            self.warn(IdKind::Group, name, &origin.0, message);
        }
        Ok(())
    }

    pub fn remove_group(&mut self, name: &str, source: &Source) -> Result<()> {
        let Some(gid) = self.database.id(IdKind::Group, name) else { return Ok(()) };
        if self.database.os_groups.has(name) {
            return Err(Error::new("the group belongs to the OS image, and cannot be removed"));
        }
        if let Some(user) = self.database.primary_members(gid).first() {
            return Err(Error::new(format!(
                "it is the primary group of {user}, and so must stay; remove that user, or give it another primaryGroup"
            )));
        }
        let lines = self.database.remove(&FILES, name);
        let record = self.record(IdKind::Group, name);
        record.reserve(gid);
        record.removed = Some(Removed { lines, groups: BTreeSet::new(), home: None });
        self.database.describe(source, format_args!("remove group {name}"));
        Ok(())
    }

    /// Puts back the lines of a user or group that was removed.
    pub fn restore_lines(&mut self, kind: IdKind, name: &str) -> Result<Option<Removed>> {
        let record = self.record(kind, name).clone();
        let (Some(removed), Some(&id), None) =
            (record.removed, record.ids.last(), self.database.id(kind, name))
        else {
            return Ok(None);
        };
        self.check_id(kind, name, id)?;
        for (&file, lines) in &removed.lines {
            lines.iter().for_each(|line| self.database[file].push(line));
        }
        self.record(kind, name).removed = None;
        Ok(Some(removed))
    }

    /// `new` is None for a user who has left the config.
    pub fn set_memberships(&mut self, name: &str, new: Option<&User>) -> Result<()> {
        if self.database.id(IdKind::User, name).is_none() {
            return Ok(());
        }
        let old = self.old.users.iter().find(|user| user.name == name);
        let [listed_before, listed] = [old, new].map(|user| {
            let groups = user.iter().flat_map(|user| &user.groups);
            BTreeMap::from_iter(groups.map(|it| (self.database.group_name(it), it.clone())))
        });
        if let Some(unknown) = listed.get(&None) {
            let advice = "add it under passwd.groups";
            return Err(Error::new(format!("the host has no group named {unknown:?}; {advice}")));
        }
        let source = new.map(|user| user.origin.0.clone()).unwrap_or_default();
        let current = self.database.groups_of(name);
        for group in listed_before.keys().filter(|it| !listed.contains_key(*it)).flatten() {
            let was_found = self.record(IdKind::User, name).found_in.remove(group);
            // Whoever takes a group off a user's list means to revoke it, whoever gave it.
            if !was_found || (new.is_some() && !self.is_rollback) {
                self.record(IdKind::User, name).revoked.extend(was_found.then(|| group.clone()));
                self.database.set_member(group, name, false);
                self.drop_unused_copy(group);
                self.database.describe(&source, format_args!("take {name} out of {group}"));
            }
        }
        for key in listed.keys() {
            let Some(group) = key else { continue };
            if !current.contains(group) {
                if self.supplied.get(&AccountFile::Group).is_some_and(|lines| lines.has(group)) {
                    let advice = "take it out there; a group of the OS image needs no such line";
                    return Err(Error::new(format!(
                        "the config writes a line for {group} to /etc/group; {advice}"
                    )));
                }
                self.copy_os_group(group);
                self.database.set_member(group, name, true);
                self.database.describe(&source, format_args!("add {name} to {group}"));
            } else if !listed_before.contains_key(key) {
                self.record(IdKind::User, name).found_in.insert(group.clone());
            }
        }
        Ok(())
    }

    /// For a rollback: gives back the memberships of the host's own that have been revoked since.
    pub fn restore_memberships(&mut self, name: &str) {
        let earlier = self.earlier.and_then(|earlier| earlier.users.get(name));
        let revoked = &mut self.record(IdKind::User, name).revoked;
        let is_later = |group: &String| !earlier.is_some_and(|it| it.revoked.contains(group));
        for group in Vec::from_iter(revoked.extract_if(.., is_later)) {
            let old = self.old.users.iter().find(|user| user.name == name);
            if old.is_some_and(|old| old.groups.contains(&group)) {
                self.record(IdKind::User, name).found_in.insert(group.clone());
            }
            self.database.set_member(&group, name, self.database.id(IdKind::User, name).is_some());
            self.database.describe(&Source::default(), format_args!("add {name} to {group}"));
        }
    }

    /// A group under `/usr/lib` can get members only through a copy in `/etc`.
    fn copy_os_group(&mut self, name: &str) {
        let (false, Some(gid)) =
            (self.database[AccountFile::Group].has(name), self.database.id(IdKind::Group, name))
        else {
            return;
        };
        let lacking = Vec::from_iter(FILES.into_iter().filter(|it| !self.database[*it].has(name)));
        let members = self.database.os_groups.get(name, MEMBERS).unwrap_or_default();
        self.database.add_group(name, gid, &members);
        self.record(IdKind::Group, name).copied_to = lacking;
    }

    fn drop_unused_copy(&mut self, name: &str) {
        let members = self.database[AccountFile::Group].get(name, MEMBERS);
        if members.is_some() && members == self.database.os_groups.get(name, MEMBERS) {
            let files = std::mem::take(&mut self.record(IdKind::Group, name).copied_to);
            self.database.remove(&files, name);
        }
    }
}
