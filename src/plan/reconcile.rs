//! Changes that only provisioning can make.

use super::disk::users::{Account, Accounts};
use crate::api::policy::StorageSection;
use crate::base::error::{Problem, Source};
use crate::config::ignition::{Config, File, Group, Keyed, Origin, User, is_absent};

/// Every rendered config names this user, whether or not the host has it.
const DEFAULT_USER: &str = "core";

/// A value is no change if the old config has it too, or if the host's accounts already show it.
pub fn check(
    old: &Config,
    new: &Config,
    accounts: Option<&Accounts>,
    overrides: &[StorageSection],
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let (before, after) = (&old.storage, &new.storage);
    let sections = [
        (
            StorageSection::Disks,
            changed("storage.disks", &before.disks, &after.disks, |it| &it.origin),
        ),
        (
            StorageSection::FileSystems,
            changed("storage.filesystems", &before.filesystems, &after.filesystems, |it| {
                &it.origin
            }),
        ),
        (StorageSection::Raid, changed("storage.raid", &before.raid, &after.raid, |it| &it.origin)),
    ];
    problems
        .extend(sections.into_iter().filter(|(it, _)| !overrides.contains(it)).flat_map(|it| it.1));
    problems.extend(changed("storage.luks", &before.luks, &after.luks, |luks| &luks.origin));
    if old.kernel_arguments != new.kernel_arguments {
        let why = "Ignition's kernelArguments act only at provisioning; use spec.kernelArguments of a MachineConfig";
        problems.push(unreconcilable(&new.kernel_arguments.origin.0, "kernelArguments", why));
    }
    for file in after.files.iter().filter(|file| !file.append.0.is_empty()) {
        if !before.files.iter().any(|other| is_same_file(file, other)) {
            let place = format!("storage.files[{}].append", file.path);
            problems.push(unreconcilable(
                &file.origin.0,
                &place,
                "appending cannot be repeated or undone; give the whole file in contents",
            ));
        }
    }
    for group in &new.passwd.groups {
        if !old.passwd.groups.contains(group)
            && !accounts.is_some_and(|accounts| host_has_group(accounts, group))
        {
            let place = format!("passwd.groups[{}]", group.name);
            problems.push(unreconcilable(
                &group.origin.0,
                &place,
                "groups are made and changed only at provisioning",
            ));
        }
    }
    for user in &new.passwd.users {
        check_user(
            old.passwd.users.iter().find(|other| other.name == user.name),
            user,
            accounts,
            &mut problems,
        );
    }
    problems
}

fn unreconcilable(source: &Source, field: &str, why: &str) -> Problem {
    Problem::error(source, field, format_args!("unreconcilable: {why}"))
}

fn changed<T: Keyed + PartialEq>(
    field: &str,
    old: &[T],
    new: &[T],
    origin: fn(&T) -> &Origin,
) -> Vec<Problem> {
    let differing = new.iter().filter(|item| !old.contains(item)).map(|item| {
        (item, "this is set up only at provisioning, and the host was provisioned otherwise")
    });
    let dropped = old.iter().filter(|item| new.iter().all(|other| other.key() != item.key()));
    let all = differing.chain(
        dropped
            .map(|item| (item, "the host was provisioned with this, so the config must keep it")),
    );
    all.map(|(item, why)| unreconcilable(&origin(item).0, &format!("{field}[{}]", item.key()), why))
        .collect()
}

fn is_same_file(a: &File, b: &File) -> bool {
    (&a.path, &a.append, &a.contents.source, a.mode, &a.user, &a.group)
        == (&b.path, &b.append, &b.contents.source, b.mode, &b.user, &b.group)
}

fn host_has_group(accounts: &Accounts, group: &Group) -> bool {
    match accounts.group(&group.name) {
        None => group.should_exist == Some(false),
        Some(actual) => {
            group.should_exist != Some(false)
                && group.password_hash.is_none()
                && group.gid.is_none_or(|gid| gid == i64::from(actual.gid))
        }
    }
}

fn check_user(
    old: Option<&User>,
    new: &User,
    accounts: Option<&Accounts>,
    problems: &mut Vec<Problem>,
) {
    let place = format!("passwd.users[{}]", new.name);
    let source = &new.origin.0;
    let host = accounts.and_then(|accounts| Some((accounts, accounts.user(&new.name)?)));
    if accounts.is_some() && host.is_none() {
        if new.should_exist == Some(false) {
            return;
        }
        if old.is_none() && new.name != DEFAULT_USER {
            return problems.push(unreconcilable(
                source,
                &place,
                "the host has no such account, and accounts are made only at provisioning",
            ));
        }
        problems.push(Problem::warning(
            source,
            &place,
            "the host has no such account, so its keys and password are skipped",
        ));
    }

    let shown = |test: &dyn Fn(&Accounts, &Account) -> bool| {
        host.is_some_and(|(accounts, account)| test(accounts, account))
    };
    macro_rules! is_unchanged {
        ($field:ident) => {
            is_absent(&new.$field) || old.is_some_and(|old| old.$field == new.$field)
        };
    }
    let in_group = |accounts: &Accounts, account: &Account, name: &str| {
        accounts.group(name).is_some_and(|group| {
            group.gid == account.owner.gid || group.members.contains(&account.name)
        })
    };
    let primary_gid =
        |accounts: &Accounts| accounts.group(new.primary_group.as_deref()?).map(|group| group.gid);
    let fields = [
        (
            "uid",
            is_unchanged!(uid) || shown(&|_, account| new.uid == Some(account.owner.uid.into())),
        ),
        (
            "gecos",
            is_unchanged!(gecos) || shown(&|_, account| new.gecos.as_ref() == Some(&account.gecos)),
        ),
        (
            "homeDir",
            is_unchanged!(home_dir)
                || shown(&|_, account| new.home_dir.as_deref() == account.home.to_str()),
        ),
        (
            "shell",
            is_unchanged!(shell) || shown(&|_, account| new.shell.as_ref() == Some(&account.shell)),
        ),
        (
            "primaryGroup",
            is_unchanged!(primary_group)
                || shown(&|accounts, account| primary_gid(accounts) == Some(account.owner.gid)),
        ),
        (
            "groups",
            old.is_some_and(|old| new.groups.iter().all(|name| old.groups.contains(name)))
                || new.groups.is_empty()
                || shown(&|accounts, account| {
                    new.groups.iter().all(|name| in_group(accounts, account, name))
                }),
        ),
        ("noCreateHome", is_unchanged!(no_create_home) || new.no_create_home == Some(false)),
        ("noUserGroup", is_unchanged!(no_user_group) || new.no_user_group == Some(false)),
        ("noLogInit", is_unchanged!(no_log_init) || new.no_log_init == Some(false)),
        ("system", is_unchanged!(system) || new.system == Some(false)),
        ("shouldExist", is_unchanged!(should_exist) || new.should_exist == Some(true)),
    ];
    for name in old.iter().flat_map(|old| &old.groups).filter(|name| !new.groups.contains(name)) {
        let is_member = |accounts: &Accounts, _: &Account| {
            accounts.group(name).is_some_and(|group| group.members.contains(&new.name))
        };
        if shown(&is_member) {
            let why = format!(
                "{0} is still in {name}; run `gpasswd --delete {0} {name}` first",
                new.name
            );
            problems.push(unreconcilable(source, &format!("{place}.groups"), &why));
        }
    }
    for (field, _) in fields.into_iter().filter(|(_, unchanged)| !unchanged) {
        problems.push(unreconcilable(
            source,
            &format!("{place}.{field}"),
            "only sshAuthorizedKeys and passwordHash can change after provisioning",
        ));
    }
}
