//! Infers what Ignition wrote on a host that has no record of its config.
//!
//! The first config that is applied there is most likely the one that provisioned it, perhaps
//! edited. Each of its entries that Ignition has written goes into a record, as the disk has it.
//! The update then starts from that record, as after `adopt`, and a rollback returns to it.

use std::path::Path;

use super::account_records::AccountFile;
use super::accounts::{DEFAULT_GROUPS, HASH, LAST_CHANGE, Table, keys, read_table};
use super::appends;
use super::desired::{Desired, EntryKind, Principal};
use super::disk::entry::{FsEntry, Owner};
use super::disk::tree::Tree;
use super::disk::users::{Account, Accounts};
use super::fetched::{Fetched, hash_of, read_entry};
use super::ignition_result::ProvisioningTime;
use super::{Adoption, CurrentState, Planner, defaults};
use crate::base::error::Result;
use crate::base::paths;
use crate::config::ignition::{
    self, Config, Dropin, File, Joined, Link, Resource, Unit, User, Version,
};
use crate::config::{MachineConfig, data_url, split_command_line};

struct Survey<'a> {
    tree: Tree<'a>,
    time: ProvisioningTime,
    accounts: Accounts,
    fetched: &'a Fetched,
}

impl Planner<'_> {
    /// The state to plan from, if the host has no config and Ignition has provisioned it.
    pub fn assume_provisioned(
        &self,
        config: &MachineConfig,
        fetched: &Fetched,
    ) -> Result<Option<CurrentState>> {
        let (tree, state) = (Tree::new(self.disk), self.current_state);
        if state.config.is_some() || !state.manifest.config_digest.is_empty() {
            return Ok(None);
        }
        let Some(time) = ProvisioningTime::read(&tree)? else { return Ok(None) };
        let survey = Survey { accounts: Accounts::read(&tree)?, tree, time, fetched };
        let ignition = survey.config(&config.ignition)?;
        let record =
            MachineConfig { name: Adoption::RECORD.into(), ignition, os: Default::default() };
        Ok(Some(CurrentState {
            digest: Some(record.digest()?),
            config: Some(record),
            image: state.image.clone(),
            os_update: state.os_update.clone(),
            reboot: state.reboot.clone(),
            boot_id: state.boot_id.clone(),
            ..CurrentState::default()
        }))
    }
}

impl Survey<'_> {
    fn config(
        &self,
        Config { kernel_arguments, passwd, storage, systemd, .. }: &Config,
    ) -> Result<Config> {
        let mut found = Config::default();
        found.storage.files = storage.files.iter().filter_map(|it| self.file(it)).collect();
        found.storage.links = storage.links.iter().filter_map(|it| self.link(it)).collect();
        let presets = self.tree.read_text(paths::IGNITION_PRESET)?.unwrap_or_default();
        found.systemd.units =
            systemd.units.iter().filter_map(|it| self.unit(it, &presets)).collect();
        let accounts =
            passwd.users.iter().filter_map(|it| Some((it, self.accounts.user(&it.name)?)));
        let accounts = Vec::from_iter(accounts);
        if !accounts.is_empty() {
            let shadow = read_table(&self.tree, paths::SHADOW)?;
            for (user, account) in accounts {
                found.passwd.users.extend(self.user(user, account, &shadow)?);
            }
        }
        let booted = self.tree.read_text("/proc/cmdline")?.unwrap_or_default();
        let booted = Vec::from_iter(split_command_line(&booted));
        let is_booted = |entry: &&String| split_command_line(entry).all(|it| booted.contains(&it));
        found.kernel_arguments.should_exist =
            kernel_arguments.should_exist.iter().filter(is_booted).cloned().collect();
        found.ignition.version = Version::lowest_for(&found).to_string();
        Ok(found)
    }

    /// What is at a path, unless it is the OS's default.
    fn node(&self, path: &str) -> Option<FsEntry> {
        let path = self.tree.resolve(path).ok()?;
        let node = self.tree.on_disk(&path).ok()??;
        (!defaults::is_default(&self.tree, &path, Some(&node)).ok()?).then_some(node)
    }

    fn wanted(&self, file: &File) -> Option<EntryKind> {
        Desired::kind_of(file, &|resource| self.fetched.get(resource).cloned())
    }

    fn file(&self, declared: &File) -> Option<File> {
        let (node, mut file) = (self.node(&declared.path)?, declared.clone());
        let bytes = read_entry(&self.tree, &node)?;
        if let Some(text) = self.appended_to_default(declared, &node, &bytes) {
            let append = Joined(vec![inline(text)]);
            return Some(File { path: file.path, append, ..File::default() });
        }
        while let Some(EntryKind::Attributes { appended, .. }) = self.wanted(&file) {
            if appends::holds(&bytes, &appended?.bytes().ok()?) {
                return Some(File { path: file.path, append: file.append, ..File::default() });
            }
            file.append.0.pop();
        }
        let Some(EntryKind::File(contents, _)) = self.wanted(&file) else { return None };
        if *contents.bytes().ok()? != bytes {
            if !self.time.covers(&node) {
                return None;
            }
            file.append.0.clear();
            match file.contents.is_remote() {
                true => file.contents.verification.hash = Some(hash_of(&bytes)),
                false => file.contents = inline(&bytes),
            }
        }
        file.mode = Some(node.attributes.mode);
        self.set_owner(&mut file.user, &mut file.group, node.attributes.owner);
        Some(file)
    }

    /// What Ignition has added to the OS's default of a file that nobody has changed since.
    fn appended_to_default<'b>(
        &self,
        file: &File,
        node: &FsEntry,
        bytes: &'b [u8],
    ) -> Option<&'b [u8]> {
        // `useradd` has added to these too.
        let is_account_file = AccountFile::ALL.iter().any(|it| it.path() == file.path);
        let only_appends = file.contents.source.is_none() && !file.append.0.is_empty();
        let default = defaults::of(&self.tree, node.found_at()?).ok()??;
        let text = bytes.strip_prefix(&read_entry(&self.tree, &default)?[..])?;
        (only_appends && !is_account_file && self.time.covers(node)).then_some(text)
    }

    fn set_owner(&self, user: &mut ignition::Owner, group: &mut ignition::Owner, found: Owner) {
        let [given_user, given_group] = [&*user, &*group].map(Principal::of);
        let given = self.accounts.owner(given_user.as_ref(), given_group.as_ref(), Owner::ROOT);
        if given.ok() != Some(found) {
            let by_id = |id: u32| ignition::Owner { id: Some(id.into()), name: None };
            (*user, *group) = (by_id(found.uid), by_id(found.gid));
        }
    }

    fn link(&self, declared: &Link) -> Option<Link> {
        let (node, mut link) = (self.node(&declared.path)?, declared.clone());
        if link.hard == Some(true) {
            let target = self.node(Path::new(&link.path).with_file_name(&link.target).to_str()?)?;
            return target.is_same_inode(&node).then_some(link);
        }
        link.target = node.link_target()?.to_str()?.into();
        self.set_owner(&mut link.user, &mut link.group, node.attributes.owner);
        (link.target == declared.target || self.time.covers(&node)).then_some(link)
    }

    fn text(&self, path: &str, declared: Option<&str>) -> Option<String> {
        let node = self.node(path)?;
        let text = String::from_utf8(read_entry(&self.tree, &node)?).ok()?;
        (text == declared? || self.time.covers(&node)).then_some(text)
    }

    fn unit(&self, declared: &Unit, presets: &str) -> Option<Unit> {
        let dropin = |it: &Dropin| {
            let contents = self.text(&declared.dropin_path(it), it.contents.as_deref())?;
            Some(Dropin { contents: Some(contents), ..it.clone() })
        };
        let is_masked = self.node(&declared.path()).is_some_and(|node| node.is_mask());
        let unit = Unit {
            name: declared.name.clone(),
            enabled: preset_of(&declared.name, presets),
            mask: declared.mask.filter(|mask| *mask && is_masked),
            contents: self.text(&declared.path(), declared.text()),
            dropins: declared.dropins.iter().filter_map(dropin).collect(),
            ..Unit::default()
        };
        (unit != Unit { name: unit.name.clone(), ..Unit::default() }).then_some(unit)
    }

    fn user(&self, declared: &User, account: &Account, shadow: &Table) -> Result<Option<User>> {
        let name = &account.name;
        let ssh_authorized_keys = keys::written_by_ignition(&self.tree, account);
        let day = shadow.get(name, LAST_CHANGE);
        if ssh_authorized_keys.is_empty() && !day.is_some_and(|day| self.time.covers_day(&day)) {
            return Ok(None);
        }
        let is_member = |group: &&String| {
            self.accounts.group(group).is_some_and(|group| group.members.contains(name))
        };
        // If nobody has changed the groups since, each membership is Ignition's or the OS's.
        let mut groups = declared.groups.clone();
        if !groups.is_empty()
            && self.node(AccountFile::Group.path()).is_some_and(|file| self.time.covers(&file))
        {
            let all = read_table(&self.tree, AccountFile::Group.path())?;
            let is_from_os =
                |it: &String| name == User::DEFAULT && DEFAULT_GROUPS.contains(&it.as_str());
            let more = all.column(0).map(|it| it.0).filter(|it| !is_from_os(it));
            groups.extend(more.filter(|it| !declared.groups.contains(it)));
        }
        let is_primary = |group: &String| {
            self.accounts.group(group).is_some_and(|it| it.gid == account.owner.gid)
        };
        Ok(Some(User {
            name: name.clone(),
            // A config that gives a user no keys, or no groups, may just be about something else.
            ssh_authorized_keys: if declared.ssh_authorized_keys.is_empty() {
                Vec::new()
            } else {
                ssh_authorized_keys
            },
            password_hash: declared.password_hash.as_ref().and(shadow.get(name, HASH)),
            groups: groups.iter().filter(is_member).cloned().collect(),
            uid: declared.uid.map(|_| account.owner.uid.into()),
            gecos: declared.gecos.as_ref().map(|_| account.gecos.clone()),
            home_dir: declared.home_dir.as_ref().and(account.home.to_str().map(String::from)),
            shell: declared.shell.as_ref().map(|_| account.shell.clone()),
            primary_group: declared.primary_group.clone().filter(is_primary),
            ..User::default()
        }))
    }
}

fn inline(bytes: &[u8]) -> Resource {
    Resource { source: Some(data_url(bytes).into()), ..Resource::default() }
}

/// What Ignition's preset file says of a unit. It lists a template's instances after the template.
fn preset_of(unit: &str, presets: &str) -> Option<bool> {
    presets.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let (verb, name) = (words.next()?, words.next()?);
        let is_it = name == unit || words.any(|it| name.replace("@.", &format!("@{it}.")) == unit);
        is_it.then_some(verb == "enable")
    })
}
