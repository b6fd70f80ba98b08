//! What the Go daemon refuses and we can apply. Under the Go controller we refuse it too, so that
//! its other daemons, and a return to them, never meet such a config.

use super::disk::users::{Account, Accounts};
use super::reconcile::unreconcilable;
use crate::base::error::Problem;
use crate::config::ignition::{Config, File, Group, User, is_absent};

/// A value is no change if the old config has it too, or if the host's accounts already show it.
pub fn check(old: &Config, new: &Config, accounts: &Accounts) -> Vec<Problem> {
    let mut problems = Vec::new();
    let (before, after) = (&old.storage, &new.storage);
    if old.kernel_arguments != new.kernel_arguments {
        let why = "kernel arguments go in spec.kernelArguments";
        problems.push(unreconcilable(&new.kernel_arguments.origin.0, "kernelArguments", why));
    }
    for file in after.files.iter().filter(|file| !file.append.0.is_empty()) {
        if !before.files.iter().any(|other| is_same_file(file, other)) {
            let place = format!("storage.files[{}].append", file.path);
            problems.push(unreconcilable(
                &file.origin.0,
                &place,
                "a file needs its whole text in contents",
            ));
        }
    }
    let remote = new.remote_sources().map(|(file, _)| file);
    for file in remote.chain(after.files.iter().filter(|file| file.has_credential())) {
        if !before.files.iter().any(|other| is_same_file(file, other)) {
            let place = format!("storage.files[{}].contents.source", file.path);
            problems.push(unreconcilable(&file.origin.0, &place, "only data: URLs are written"));
        }
    }
    for group in &new.passwd.groups {
        if !old.passwd.groups.contains(group) && !host_has_group(accounts, group) {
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
    problems.iter_mut().for_each(|problem| problem.message += ", under the Go controller");
    problems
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

fn check_user(old: Option<&User>, new: &User, accounts: &Accounts, problems: &mut Vec<Problem>) {
    let place = format!("passwd.users[{}]", new.name);
    let source = &new.origin.0;
    let account = accounts.user(&new.name);
    if account.is_none() {
        if new.should_exist == Some(false) {
            return;
        }
        if old.is_none() && new.name != User::DEFAULT {
            return problems.push(unreconcilable(
                source,
                &place,
                "the host has no such account, and accounts are made only at provisioning",
            ));
        }
    }

    let shown = |test: &dyn Fn(&Accounts, &Account) -> bool| {
        account.is_some_and(|account| test(accounts, account))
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
