//! Spec 2.0 to 2.2, translated as the Go operator translates it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::provisioning::{Partition, References, Security, Timeouts};
use super::{Dropin, Group, Joined, Keyed, Mode, Owner, Raid, Resource, Verification};
use crate::config::document::{self, Key, Report, Value};
use crate::config::{data_url, envelope, ignition as v3};

macro_rules! v2_section {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name { $($field: $type,)* }
    )*};
}

v2_section! {
    Config { ignition: Meta, networkd: Networkd, passwd: Passwd, storage: Storage, systemd: Systemd, }
    Meta { version: String, config: MetaConfig, security: Security, timeouts: Timeouts, }
    MetaConfig { append: Vec<Resource>, replace: Resource, }
    Networkd { units: Vec<IgnoredAny>, }
    Passwd { groups: Vec<Group>, users: Vec<User>, }
    User {
        name: String, password_hash: Option<String>, ssh_authorized_keys: Vec<String>, uid: Option<i64>,
        gecos: String, home_dir: String, no_create_home: bool, primary_group: String, groups: Vec<String>,
        no_user_group: bool, no_log_init: bool, shell: String, system: bool, create: Option<IgnoredAny>,
    }
    Storage {
        directories: Vec<Directory>, disks: Vec<Disk>, files: Vec<File>, filesystems: Vec<Filesystem>,
        links: Vec<Link>, raid: Vec<Raid>,
    }
    Disk { device: String, partitions: Vec<DiskPartition>, wipe_table: bool, }
    DiskPartition { number: i64, label: String, guid: String, type_guid: String, size: i64, start: i64, }
    Filesystem { name: String, mount: Option<IgnoredAny>, path: Option<String>, }
    File {
        filesystem: String, path: String, mode: Option<Mode>, user: Owner, group: Owner,
        overwrite: Option<bool>, append: bool, contents: Contents,
    }
    Contents { source: String, compression: String, verification: Verification, }
    Directory { filesystem: String, path: String, mode: Option<Mode>, user: Owner, group: Owner, overwrite: Option<bool>, }
    Link { filesystem: String, path: String, target: String, hard: bool, user: Owner, group: Owner, overwrite: Option<bool>, }
    Systemd { units: Vec<Unit>, }
    Unit { name: String, enable: bool, enabled: Option<bool>, mask: bool, contents: String, dropins: Vec<Dropin>, }
}

static SCHEMA: LazyLock<document::Schema> =
    LazyLock::new(|| envelope::ignition_schema(keys(), document::keys_of::<v3::Config>()));

pub fn keys() -> Vec<Key> {
    document::keys_of::<Config>()
}

/// Translates entries one to one, so that field paths in errors match the input.
pub fn read(value: &Value<'_>, report: &mut Report<'_>) -> v3::Config {
    let Config { ignition, networkd, passwd, storage, systemd } =
        document::read_strictly(value, report, &SCHEMA);
    if !networkd.units.is_empty() {
        report.error(
            "networkd.units",
            "networkd is unreconcilable; write the units as files under /etc/systemd/network",
        );
    }
    v3::Config {
        ignition: v3::Meta {
            version: ignition.version,
            config: References { merge: ignition.config.append, replace: ignition.config.replace },
            security: ignition.security,
            timeouts: ignition.timeouts,
            ..Default::default()
        },
        passwd: v3::Passwd {
            groups: passwd.groups,
            users: each(passwd.users, "passwd.users", report, user),
        },
        storage: self::storage(storage, report),
        systemd: v3::Systemd { units: systemd.units.into_iter().map(unit).collect() },
        ..Default::default()
    }
}

fn each<A, B>(
    items: Vec<A>,
    list: &str,
    report: &mut Report<'_>,
    translate: fn(A, &str, &mut Report<'_>) -> B,
) -> Vec<B> {
    let items = items.into_iter().enumerate();
    items.map(|(i, item)| translate(item, &format!("{list}[{i}]"), report)).collect()
}

/// Spec 2 cannot tell an empty or false value from an absent one.
fn present<T: Default + PartialEq>(value: T) -> Option<T> {
    (!v3::is_absent(&value)).then_some(value)
}

fn storage(old: Storage, report: &mut Report<'_>) -> v3::Storage {
    for (i, Filesystem { name, mount, path }) in old.filesystems.iter().enumerate() {
        if name != "root" {
            report.error(
                format_args!("storage.filesystems[{i}]"),
                "filesystems are unreconcilable, and spec 2 ones cannot be translated",
            );
        } else if mount.is_some() || path.is_some() {
            report.warn(
                format_args!("storage.filesystems[{i}]"),
                "the root filesystem is left as it is",
            );
        }
    }
    v3::Storage {
        directories: each(old.directories, "storage.directories", report, directory),
        disks: each(old.disks, "storage.disks", report, disk),
        files: each(old.files, "storage.files", report, file),
        links: each(old.links, "storage.links", report, link),
        raid: old.raid,
        ..Default::default()
    }
}

fn node_path(filesystem: &str, path: String, place: &str, report: &mut Report<'_>) -> String {
    if filesystem != "root" {
        report.error(
            format_args!("{place}.filesystem"),
            format_args!("{path}: spec 2 needs \"filesystem: root\" here"),
        );
    }
    if !path.starts_with('/') {
        return path;
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

fn file(old: File, place: &str, report: &mut Report<'_>) -> v3::File {
    if old.append && old.overwrite == Some(true) {
        report.error(
            format_args!("{place}.append"),
            "a file cannot be both appended to and overwritten",
        );
    }
    let resource = Resource {
        source: Some(
            present(old.contents.source).map_or_else(|| data_url::EMPTY.into(), Into::into),
        ),
        compression: present(old.contents.compression),
        verification: old.contents.verification,
        ..Default::default()
    };
    let (contents, append) =
        if old.append { (Resource::default(), vec![resource]) } else { (resource, vec![]) };
    v3::File {
        path: node_path(&old.filesystem, old.path, place, report),
        mode: old.mode,
        user: old.user,
        group: old.group,
        overwrite: Some(!old.append && old.overwrite.unwrap_or(true)),
        contents,
        append: Joined(append),
        ..Default::default()
    }
}

fn directory(old: Directory, place: &str, report: &mut Report<'_>) -> v3::Directory {
    let Directory { filesystem, path, mode, user, group, overwrite } = old;
    let path = node_path(&filesystem, path, place, report);
    v3::Directory { path, mode, user, group, overwrite, ..Default::default() }
}

fn link(old: Link, place: &str, report: &mut Report<'_>) -> v3::Link {
    let Link { filesystem, path, target, hard, user, group, overwrite } = old;
    let path = node_path(&filesystem, path, place, report);
    v3::Link { path, target, hard: present(hard), user, group, overwrite, ..Default::default() }
}

fn disk(old: Disk, place: &str, report: &mut Report<'_>) -> v3::Disk {
    let partitions =
        each(old.partitions, &format!("{place}.partitions"), report, |old, place, report| {
            if old.size != 0 || old.start != 0 {
                report.error(
                    place,
                    "sizes in sectors cannot be translated; use spec 3 with sizeMiB and startMiB",
                );
            }
            Partition {
                number: present(old.number),
                label: present(old.label),
                guid: present(old.guid),
                type_guid: present(old.type_guid),
                ..Default::default()
            }
        });
    v3::Disk {
        device: old.device,
        partitions,
        wipe_table: present(old.wipe_table),
        ..Default::default()
    }
}

fn unit(mut old: Unit) -> v3::Unit {
    for dropin in &mut old.dropins {
        dropin.contents.take_if(|contents| contents.is_empty());
    }
    v3::Unit {
        name: old.name,
        enabled: old.enabled.or(present(old.enable)),
        mask: present(old.mask),
        contents: present(old.contents),
        dropins: old.dropins,
        ..Default::default()
    }
}

fn user(old: User, place: &str, report: &mut Report<'_>) -> v3::User {
    if old.create.is_some() {
        report.error(format_args!("{place}.create"), "creating an account is unreconcilable; remove create, and give its fields on the user itself");
    }
    v3::User {
        name: old.name,
        password_hash: old.password_hash,
        ssh_authorized_keys: old.ssh_authorized_keys,
        uid: old.uid,
        gecos: present(old.gecos),
        home_dir: present(old.home_dir),
        no_create_home: present(old.no_create_home),
        primary_group: present(old.primary_group),
        groups: old.groups,
        no_user_group: present(old.no_user_group),
        no_log_init: present(old.no_log_init),
        shell: present(old.shell),
        system: present(old.system),
        ..Default::default()
    }
}

/// Spec 2 lets an entry be repeated, and the last one counts.
pub fn drop_repeats(config: &mut v3::Config) {
    keep_last(&mut config.storage.files, |_, _| {});
    keep_last(&mut config.systemd.units, |last, earlier| last.dropins.extend(earlier.dropins));
    keep_last(&mut config.passwd.users, |last, earlier| {
        last.ssh_authorized_keys.extend(earlier.ssh_authorized_keys)
    });
    for unit in &mut config.systemd.units {
        keep_first(&mut unit.dropins);
    }
    for user in &mut config.passwd.users {
        keep_first(&mut user.ssh_authorized_keys);
    }
}

fn keep_last<T: Keyed>(items: &mut Vec<T>, inherit: fn(&mut T, T)) {
    let mut positions = HashMap::new();
    for item in std::mem::take(items).into_iter().rev() {
        match positions.entry(item.key()) {
            Entry::Occupied(position) => inherit(&mut items[*position.get()], item),
            Entry::Vacant(position) => {
                position.insert(items.len());
                items.push(item);
            }
        }
    }
    items.reverse();
}

fn keep_first<T: Keyed>(items: &mut Vec<T>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.key()));
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schema_reaches_the_last_and_deepest_keys() {
        let has = |parent: &str, name: &str| {
            super::SCHEMA.keys.iter().any(|key| key.parent == parent && key.name == name)
        };
        assert!(has("systemd.units.dropins", "contents"));
    }
}
