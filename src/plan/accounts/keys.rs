//! SSH keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::sshd;
use crate::base::error::Result;
use crate::config::{Mode, ssh_key};
use crate::plan::builder::Builder;

use crate::plan::desired::{
    CLASSIC, Desired, Entry, EntryKind, FRAGMENTS, Login, Principal, Provenance, Subject,
};
use crate::plan::disk::os_release::OsRelease;
use crate::plan::disk::tree::Tree;
use crate::plan::disk::users::Account;
use crate::plan::options::Options;
use crate::plan::originals::is_keepable;

const FRAGMENT: &str = ".ssh/authorized_keys.d/ignition";

/// Before version 9, sshd on RHCOS reads no fragments.
fn key_file_name(os: &OsRelease) -> &'static str {
    if os.enterprise_major().is_some_and(|major| (7..9).contains(&major)) {
        CLASSIC
    } else {
        FRAGMENT
    }
}

fn tag(login: &Login, declared: PathBuf) -> Arc<Provenance> {
    Provenance::new(declared, Subject::SshKeys(login.user.clone()), &login.source)
}

fn keyed<'a>(
    builder: &'a Builder<'_>,
    desired: &'a Desired,
) -> impl Iterator<Item = (&'a Login, &'a Account)> {
    let logins = desired.logins.iter().filter(|login| !login.keys.is_empty());
    logins.filter_map(|login| Some((login, builder.accounts.user(&login.user)?)))
}

/// The path of `name` in an account's home, following the links that `own_link_target` accepts.
fn locate(tree: &Tree<'_>, account: &Account, name: &str) -> PathBuf {
    Path::new(name).iter().fold(account.home.clone(), |parent, step| {
        own_link_target(tree, account, &parent).unwrap_or(parent).join(step)
    })
}

/// A link's target, if that is a directory inside the account's home which the account owns, as
/// with dotfile managers. Writing there needs no privilege that the account lacks.
fn own_link_target(tree: &Tree<'_>, account: &Account, link: &Path) -> Option<PathBuf> {
    let (link, home) = (tree.resolve(link).ok()?, tree.follow(&account.home).ok()?);
    let target = tree.follow(link.parent()?.join(tree.get(&link).ok()??.link_target()?)).ok()?;
    let [directory, home_directory] = [&target, &home].map(|path| tree.get(path).ok().flatten());
    let directory = directory.filter(|node| node.is_directory())?;
    let is_own = directory.attributes.owner.uid == home_directory?.attributes.owner.uid;
    (is_own && target != home && target.starts_with(home) && target.to_str().is_some())
        .then_some(target)
}

/// A non-directory that the user has put where a directory of their key file should be.
fn obstacle(tree: &Tree<'_>, account: &Account, name: &str) -> Result<Option<PathBuf>> {
    locate(tree, account, name).parent().map_or(Ok(None), |parent| tree.user_obstacle(parent))
}

pub fn place(
    builder: &mut Builder<'_>,
    old: &Desired,
    new: &Desired,
    options: &Options,
) -> Result<()> {
    let os = OsRelease::read(&builder.tree)?;
    let name = key_file_name(&os);
    // Move obstacles aside, so that a user's symlink cannot keep a revoked key valid.
    for login in old.logins.iter().filter(|login| !login.keys.is_empty()) {
        let Some(account) = builder.accounts.user(&login.user) else { continue };
        let must_change = options.is_repair() || login.keys != new.keys_of(&login.user);
        if let Some(obstacle) = obstacle(&builder.tree, account, name)?.filter(|_| must_change) {
            builder.vacate(&obstacle, &tag(login, obstacle.clone()))?;
        }
    }
    for login in new.logins.iter().filter(|login| !login.keys.is_empty()) {
        let Some(account) = builder.accounts.user(&login.user).cloned() else { continue };
        let file = tag(login, locate(&builder.tree, &account, name));
        let earlier_keys = old.keys_of(&login.user);
        if !account.home.is_absolute() || account.home.parent().is_none() {
            builder.refuse(&file, "the account has no home directory to keep keys in");
            continue;
        }
        if let Some(obstacle) = obstacle(&builder.tree, &account, name)?
            && (login.keys == earlier_keys || options.is_rollback)
        {
            builder.warn_of_obstacle(&file, &obstacle);
            continue;
        }
        place_file(builder, login, &account, name)?;
        if name == FRAGMENT && !os.is_coreos() && !sshd::reads_fragments(&builder.tree) {
            let message = format!(
                "sshd does not read this file; put `AuthorizedKeysFile {CLASSIC} {FRAGMENT}` first in its config"
            );
            match options.is_rollback || login.keys.iter().all(|key| earlier_keys.contains(key)) {
                true => builder.warn(&file, message),
                false => builder.refuse(&file, message),
            }
        }
    }
    Ok(())
}

fn place_file(
    builder: &mut Builder<'_>,
    login: &Login,
    account: &Account,
    name: &str,
) -> Result<()> {
    let entry = |path, want| Entry {
        tag: tag(login, path),
        want,
        user: Some(Principal::Id(account.owner.uid)),
        group: Some(Principal::Id(account.owner.gid)),
    };
    let steps = Path::new(name).ancestors().skip(1).filter_map(Path::to_str);
    let mut directories = Vec::from_iter(steps.map(|step| locate(&builder.tree, account, step)));
    let home = builder.tree.follow(&account.home)?;
    if builder.tree.get(&home)?.is_some() && !builder.made.contains(&home) {
        directories.pop();
    }
    for directory in directories.into_iter().rev() {
        // If the config declares the directory itself, that entry wins.
        let is_declared =
            builder.tree.resolve(&directory).is_ok_and(|path| builder.claims.contains_key(&path));
        if !is_declared && own_link_target(&builder.tree, account, &directory).is_none() {
            let want =
                EntryKind::Directory { mode: Some(Mode::PRIVATE_DIRECTORY), overwrite: false };
            builder.place(&entry(directory, want));
        }
    }
    let want = EntryKind::File(login.key_file(), Mode::PRIVATE_FILE);
    let file = entry(locate(&builder.tree, account, name), want);
    if let Ok(path) = builder.tree.resolve(&file.tag.declared)
        && builder.tree.get(&path)?.is_some_and(|node| node.found.is_some() && !is_keepable(&node))
        && !builder.claims.contains_key(&path)
    {
        builder.vacate(&path, &file.tag)?;
    }
    builder.place(&file);
    Ok(())
}

pub fn files_in_use(builder: &Builder<'_>, desired: &Desired) -> Result<Vec<Arc<Provenance>>> {
    let name = key_file_name(&OsRelease::read(&builder.tree)?);
    let file = |(login, account)| tag(login, locate(&builder.tree, account, name));
    Ok(keyed(builder, desired).map(file).collect())
}

/// The key files that Ignition or the Go daemon wrote for `old`. One that this OS would not use
/// is ours only if it holds exactly those keys, as it does after an upgrade from version 8.
pub fn inherited_files(builder: &Builder<'_>, old: &Desired) -> Result<Vec<Arc<Provenance>>> {
    let in_use = key_file_name(&OsRelease::read(&builder.tree)?);
    let mut tags = Vec::new();
    for (login, account) in keyed(builder, old) {
        for name in [CLASSIC, FRAGMENT] {
            let path = locate(&builder.tree, account, name);
            let holds_them =
                |text: &str| key_lines(text).eq(login.keys.iter().flat_map(|key| key_lines(key)));
            if name == in_use
                || read_keys(&builder.tree, &path).is_some_and(|text| holds_them(&text))
            {
                tags.push(tag(login, path));
            }
        }
    }
    Ok(tags)
}

/// The path of a key file or directory in its account's current home, which may have moved.
pub fn in_present_home(builder: &Builder<'_>, tag: &Provenance) -> Option<PathBuf> {
    let Subject::SshKeys(user) = &tag.subject else { return None };
    let mut names = [FRAGMENT, FRAGMENTS, CLASSIC, ".ssh"].into_iter();
    let name = names.find(|name| Path::new(name).file_name() == tag.declared.file_name())?;
    Some(locate(&builder.tree, builder.accounts.user(user)?, name))
}

/// The keys in the file that Ignition writes for an account.
pub fn written_by_ignition(tree: &Tree<'_>, account: &Account) -> Vec<String> {
    let text = read_keys(tree, &locate(tree, account, FRAGMENT)).unwrap_or_default();
    text.lines().map(String::from).collect()
}

/// Whether somebody could log in to an account with a key.
pub fn has_valid_key(tree: &Tree<'_>, account: &Account) -> bool {
    if account.shell.ends_with("/nologin") || account.shell.ends_with("/false") {
        return false;
    }
    let fragment = locate(tree, account, FRAGMENT);
    let fragments = tree.follow(fragment.parent().unwrap_or(&fragment));
    let fragments = fragments.and_then(|directory| tree.children(&directory)).unwrap_or_default();
    let is_hidden =
        |path: &PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    let files = fragments.into_iter().filter(|path| !is_hidden(path));
    files.chain([locate(tree, account, CLASSIC)]).any(|path| {
        read_keys(tree, &path).is_some_and(|text| key_lines(&text).any(ssh_key::is_valid))
    })
}

/// Returns None for a huge or unreadable file: users own these, and must not block an update.
fn read_keys(tree: &Tree<'_>, path: &Path) -> Option<String> {
    let node = tree.get(&tree.follow(path).ok()?).ok()??;
    if node.found.is_some_and(|found| found.size > 1 << 20) {
        None
    } else {
        tree.read_text(path).ok()?
    }
}

fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}
