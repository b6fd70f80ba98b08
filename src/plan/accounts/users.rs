//! Creates, changes, locks and removes users.

use std::path::Path;

use super::database::{GID, HASH, ID, MEMBERS};
use super::defaults::IdKind;
use super::editor::{Editor, check_name, given, id_of};
use super::homes;
use super::table::Table;
use crate::base::error::{Error, Result, Source};
use crate::config::ignition::User;
use crate::plan::account_records::{AccountFile, Creator, Locked, Removed};
use crate::plan::disk::entry::Owner;

const GECOS: usize = 4;
const HOME: usize = 5;
const SHELL: usize = 6;
/// The field of the account's last day, in `shadow`.
const EXPIRY: usize = 7;
/// The fields of `passwd` that a config may set, by Ignition's names.
const FIELDS: [(&str, usize); 5] =
    [("uid", ID), ("primaryGroup", GID), ("gecos", GECOS), ("homeDir", HOME), ("shell", SHELL)];
const SUBORDINATE: [(IdKind, AccountFile); 2] =
    [(IdKind::User, AccountFile::Subuid), (IdKind::Group, AccountFile::Subgid)];

impl Editor<'_, '_> {
    pub fn ensure_user(&mut self, user: &User) -> Result<()> {
        let User { name, origin, .. } = user;
        if self.database.id(IdKind::User, name).is_none() {
            if user.is_placeholder() {
                let message = "the host has no such account, so its keys and password are skipped";
                self.warn(IdKind::User, name, &origin.0, message.into());
                return Ok(());
            }
            return self.create_user(user);
        }
        if let Some(Locked { shell, expiry }) = self.record(IdKind::User, name).locked.take() {
            self.database.set(AccountFile::Passwd, name, SHELL, &shell);
            self.database.set(AccountFile::Shadow, name, EXPIRY, &expiry);
            self.database.describe(&origin.0, format_args!("unlock user {name}"));
        }
        self.set_user_fields(user)
    }

    fn create_user(&mut self, user: &User) -> Result<()> {
        let User { name, origin, .. } = user;
        check_name(name)?;
        let is_system = user.system == Some(true);
        let base = self.defaults.text("HOME", "/home").trim_end_matches('/');
        let home = given(&user.home_dir).unwrap_or(format!("{base}/{name}"));
        // A home may outlive its account, as on a disk that was kept through a reinstall.
        let homes_uid = homes::owner_of(&self.builder.tree, Path::new(&home)).map(|it| it.uid);
        let uid = self.choose_id(IdKind::User, name, [id_of(user.uid), homes_uid], is_system)?;
        let gid = self.primary_gid_for(user, uid)?;
        let gecos = given(&user.gecos).unwrap_or_default();
        let shell = given(&user.shell).unwrap_or(self.defaults.shell().into());
        self.check_shell(user, None, &shell)?;
        self.database[AccountFile::Passwd]
            .push(&format!("{name}:x:{uid}:{gid}:{gecos}:{home}:{shell}"));

        let [least, most, warning, inactive] =
            ["PASS_MIN_DAYS", "PASS_MAX_DAYS", "PASS_WARN_AGE", "INACTIVE"].map(|setting| {
                let days = self.defaults.number(setting).filter(|_| !is_system);
                days.map(|days| days.to_string()).unwrap_or_default()
            });
        let line = format!("{name}:*:{}:{least}:{most}:{warning}:{inactive}::", self.today);
        self.database[AccountFile::Shadow].remove(name);
        self.database[AccountFile::Shadow].push(&line);

        let removed = self.record(IdKind::User, name).removed.clone();
        if !is_system && self.defaults.id_range(IdKind::User, false).contains(&uid) {
            self.add_subordinate_ids(name, removed.as_ref())?;
        }
        self.note_created(IdKind::User, name, uid);
        self.database.describe(&origin.0, format_args!("add user {name}"));
        let home = Path::new(&home);
        if let Some(attributes) = removed.and_then(|removed| removed.home) {
            homes::give_back(self.builder, name, home, attributes)?;
            homes::change_owner(self.builder, name, home, [attributes.owner, Owner { uid, gid }])?;
        }
        self.ensure_home(user, home, Owner { uid, gid })
    }

    fn ensure_home(&mut self, user: &User, home: &Path, owner: Owner) -> Result<()> {
        if self.builder.tree.follow(home).is_ok_and(|path| self.builder.is_reserved(&path, true)) {
            return Err(Error::new(format!(
                "{} is the daemon's own, and cannot be a home",
                home.display()
            )));
        }
        match homes::owner_of(&self.builder.tree, home) {
            _ if user.no_create_home == Some(true) => {}
            None => homes::create(self.builder, user, home, owner, &self.defaults)?,
            Some(found) if found.uid == owner.uid || !self.builder.can_set_owners => {}
            Some(found) if found.uid != 0 && !user.ssh_authorized_keys.is_empty() => {
                let home = home.display();
                return Err(Error::new(format!(
                    "{home} belongs to the UID {}, so it cannot hold this user's keys; change its owner, or give another homeDir",
                    found.uid
                )));
            }
            Some(found) => {
                let message = format!("{} exists, and keeps its owner {found}", home.display());
                self.warn(IdKind::User, &user.name, &user.origin.0, message);
            }
        }
        Ok(())
    }

    /// Makes the user's own group, where `useradd` would.
    fn primary_gid_for(&mut self, user: &User, uid: u32) -> Result<u32> {
        let name = &user.name;
        if let Some(group) = given(&user.primary_group) {
            return self.gid_of(&group);
        }
        if user.no_user_group == Some(true) || !self.defaults.makes_user_groups() {
            let group = self.defaults.text("GROUP", "100");
            return self.gid_of(group).or_else(|error| group.parse().map_err(|_| error));
        }
        let Some(gid) = self.database.id(IdKind::Group, name) else {
            return self.create_group(name, [None, Some(uid)], user.system == Some(true));
        };
        // A group that happens to have the name may have rights that nobody meant to give.
        let is_meant = self.new.groups.iter().any(|group| group.name == *name)
            || self.record(IdKind::Group, name).creator != Creator::Host
            || !self.record(IdKind::User, name).ids.is_empty();
        match is_meant {
            true => Ok(gid),
            false => Err(Error::new(format!("a group named {name} exists; give a primaryGroup"))),
        }
    }

    fn gid_of(&self, group: &str) -> Result<u32> {
        let name = self.database.group_name(group);
        name.and_then(|name| self.database.id(IdKind::Group, &name)).ok_or_else(|| {
            Error::new(format!("the host has no group named {group:?}; add it under passwd.groups"))
        })
    }

    /// A range that a removed user had is kept for that user, whose files may have those IDs.
    fn add_subordinate_ids(&mut self, name: &str, removed: Option<&Removed>) -> Result<()> {
        for (kind, file) in SUBORDINATE {
            if !self.database.exists(file) || self.database[file].has(name) {
                continue;
            }
            if let Some(lines) = removed.and_then(|removed| removed.lines.get(&file)) {
                lines.iter().for_each(|line| self.database[file].push(line));
                continue;
            }
            let supplied = self.supplied.get(&file).map(Table::to_bytes).unwrap_or_default();
            let mut all = Table::parse(&[self.database[file].to_bytes(), supplied].concat());
            let kept = self.records.users.values().filter_map(|it| it.removed.as_ref());
            kept.filter_map(|it| it.lines.get(&file)).flatten().for_each(|line| all.push(line));
            let number = |(_, text): (String, String)| text.parse::<u32>().map_or(0, u64::from);
            all.retain(|fields| fields.len() == 3);
            let used = all.column(1).map(number).zip(all.column(2).map(number)).collect();
            if let Some((start, count)) = self.defaults.free_subordinate_ids(kind, used)? {
                self.database[file].push(&format!("{name}:{start}:{count}"));
            }
        }
        Ok(())
    }

    /// A field that the config no longer sets gets its original back.
    pub fn set_user_fields(&mut self, user: &User) -> Result<()> {
        let User { name, origin, .. } = user;
        let old = self.old.users.iter().find(|it| it.name == *name);
        for (key, field) in FIELDS {
            let Some(current) = self.database.field(IdKind::User, name, field) else { break };
            let was_set = old.is_some_and(|old| value_of(old, field).is_some());
            let wanted = match value_of(user, field) {
                Some(value) => {
                    if !was_set {
                        let originals = &mut self.record(IdKind::User, name).originals;
                        originals.entry(key.into()).or_insert(current.clone());
                    }
                    Some(if field == GID { self.gid_of(&value)?.to_string() } else { value })
                }
                None => match self.record(IdKind::User, name).originals.remove(key) {
                    None if was_set => self.default_of(user, field)?,
                    original => original,
                },
            };
            let Some(wanted) = wanted.filter(|wanted| *wanted != current) else { continue };
            if !self.database[AccountFile::Passwd].has(name) {
                let why = format!("the user belongs to the OS image, so {key} cannot be changed");
                return Err(Error::new(why));
            }
            self.prepare_change(user, field, &current, &wanted)?;
            self.database.set(AccountFile::Passwd, name, field, &wanted);
            self.database.describe(&origin.0, format_args!("set {key} of {name} to {wanted:?}"));
        }
        Ok(())
    }

    /// What a field would be if the account had been made without it. IDs and homes stay.
    fn default_of(&mut self, user: &User, field: usize) -> Result<Option<String>> {
        let creator = self.record(IdKind::User, &user.name).creator;
        Ok(match field {
            _ if creator == Creator::Host && user.name != User::DEFAULT => None,
            SHELL => Some(self.defaults.shell().into()),
            GECOS => Some(String::new()),
            GID => {
                let uid = self.database.id(IdKind::User, &user.name).unwrap_or_default();
                let own = self.database.id(IdKind::Group, &user.name).filter(|gid| *gid == uid);
                Some(own.map_or_else(|| self.primary_gid_for(user, uid), Ok)?.to_string())
            }
            _ => None,
        })
    }

    fn prepare_change(&mut self, user: &User, field: usize, from: &str, to: &str) -> Result<()> {
        let User { name, origin, .. } = user;
        self.database.needs_reboot |= matches!(field, ID | GID | HOME);
        match (field, [from, to].map(str::parse::<u32>)) {
            (ID, [Ok(0), _]) => return Err(Error::new("root's UID cannot be changed")),
            (ID, [Ok(from), Ok(to)]) => {
                self.check_id(IdKind::User, name, to)?;
                [from, to].into_iter().for_each(|id| self.record(IdKind::User, name).reserve(id));
                let message = format!("files outside the home keep the UID {from}");
                self.warn(IdKind::User, name, &origin.0, message);
            }
            (HOME, _) => {
                let [from, to] = [from, to].map(Path::new);
                let is_same =
                    self.builder.tree.follow(from).ok() == self.builder.tree.follow(to).ok();
                if let Some(owner) = self.owner_of(name).filter(|_| !is_same) {
                    self.ensure_home(user, to, owner)?;
                    let message = format!("what is in {} stays there", from.display());
                    self.warn(IdKind::User, name, &origin.0, message);
                }
            }
            (SHELL, _) => self.check_shell(user, Some(from), to)?,
            _ => {}
        }
        Ok(())
    }

    /// sshd refuses a user whose shell is missing. A new one may be waiting for a package.
    fn check_shell(&mut self, user: &User, old: Option<&str>, shell: &str) -> Result<()> {
        let tree = &self.builder.tree;
        let exists = |path: &str| {
            tree.follow(path).and_then(|it| tree.get(&it)).is_ok_and(|it| it.is_some())
        };
        if exists(shell) || shell.ends_with("/nologin") || self.new_files.contains(shell) {
            return Ok(());
        }
        let message = format!("the host has no {shell}, so {} could not log in", user.name);
        if old.is_some_and(exists) && !self.is_rollback {
            return Err(Error::new(format!("{message}; install that first")));
        }
        self.warn(IdKind::User, &user.name, &user.origin.0, message);
        Ok(())
    }

    fn owner_of(&self, name: &str) -> Option<Owner> {
        let gid = self.database.field(IdKind::User, name, GID)?.parse().ok()?;
        Some(Owner { uid: self.database.id(IdKind::User, name)?, gid })
    }

    /// An expired account gets no login of any kind. Its line keeps the UID from `useradd`.
    pub fn lock_user(&mut self, name: &str, source: &Source) {
        let shell = self.database[AccountFile::Passwd].get(name, SHELL);
        let Some((shell, uid)) = shell.zip(self.database.id(IdKind::User, name)) else { return };
        let expiry = self.database[AccountFile::Shadow].get(name, EXPIRY).unwrap_or_default();
        let record = self.record(IdKind::User, name);
        // Somebody may have made another account of that name since.
        if record.removed.is_none() && record.ids.last().is_none_or(|last| *last == uid) {
            record.reserve(uid);
            record.locked.get_or_insert(Locked { shell, expiry });
            self.database.set(AccountFile::Passwd, name, SHELL, "/usr/sbin/nologin");
            self.database.set(AccountFile::Shadow, name, EXPIRY, "1");
            self.database.describe(source, format_args!("lock user {name}"));
        }
    }

    pub fn remove_user(&mut self, name: &str, source: &Source) -> Result<()> {
        let Some(owner) = self.owner_of(name) else { return Ok(()) };
        if owner.uid == 0 || self.database.os_users.has(name) {
            return Err(Error::new("the user belongs to the OS image, and cannot be removed"));
        }
        let home = self.database[AccountFile::Passwd].get(name, HOME).unwrap_or_default();
        let home = homes::take_away(self.builder, name, Path::new(&home), owner)?;
        if self.old.users.iter().any(|user| user.name == name && user.password_hash.is_some()) {
            let original = self.original_hashes.get(name).map_or("*", String::as_str);
            self.database.set(AccountFile::Shadow, name, HASH, original);
        }
        let groups = self.database.groups_of(name);
        self.database.leave_all_groups(name);
        let files =
            [AccountFile::Passwd, AccountFile::Shadow, AccountFile::Subuid, AccountFile::Subgid];
        let lines = self.database.remove(&files, name);
        let record = self.record(IdKind::User, name);
        record.reserve(owner.uid);
        record.removed = Some(Removed { lines, groups, home });
        self.database.describe(source, format_args!("remove user {name}"));

        let has_own_group = self.database.id(IdKind::Group, name) == Some(owner.gid)
            && self.database[AccountFile::Group].get(name, MEMBERS).is_some_and(|it| it.is_empty())
            && self.database.primary_members(owner.gid).is_empty()
            && self.new.groups.iter().all(|group| group.name != name);
        if has_own_group { self.remove_group(name, source) } else { Ok(()) }
    }

    pub fn restore_user(&mut self, name: &str) -> Result<()> {
        let Some(Removed { groups, home, .. }) = self.restore_lines(IdKind::User, name)? else {
            return Ok(());
        };
        groups.iter().for_each(|group| self.database.set_member(group, name, true));
        self.database.describe(&Source::default(), format_args!("restore user {name}"));
        match home.zip(self.database[AccountFile::Passwd].get(name, HOME)) {
            Some((attributes, home)) => {
                homes::give_back(self.builder, name, Path::new(&home), attributes)
            }
            None => Ok(()),
        }
    }
}

fn value_of(user: &User, field: usize) -> Option<String> {
    match field {
        ID => user.uid.map(|uid| uid.to_string()),
        GID => given(&user.primary_group),
        GECOS => given(&user.gecos),
        HOME => given(&user.home_dir),
        _ => given(&user.shell),
    }
}
