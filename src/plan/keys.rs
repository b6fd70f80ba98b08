//! SSH keys.

use std::path::{Path, PathBuf};

use super::accounts::Account;
use super::desired::{Desired, Entry, Login, Principal, Subject, Tag, Want};
use super::draft::Draft;
use super::os_release::OsRelease;
use super::tree::Tree;
use crate::config::Mode;
use crate::error::Result;

const CLASSIC: &str = ".ssh/authorized_keys";
const FRAGMENTS: &str = ".ssh/authorized_keys.d";
const FRAGMENT: &str = ".ssh/authorized_keys.d/ignition";

/// Before version 9, sshd on RHCOS reads no fragments.
fn key_file_name(os: &OsRelease) -> &'static str {
    if os.enterprise_major().is_some_and(|major| (7..9).contains(&major)) {
        CLASSIC
    } else {
        FRAGMENT
    }
}

fn tag(login: &Login, declared: PathBuf) -> Tag {
    Tag { declared, subject: Subject::SshKeys(login.user.clone()), source: login.source.clone() }
}

/// The logins that have keys, each with its account.
fn keyed<'a>(
    draft: &'a Draft<'_>,
    desired: &'a Desired,
) -> impl Iterator<Item = (&'a Login, &'a Account)> {
    let logins = desired.logins.iter().filter(|login| !login.keys.is_empty());
    logins.filter_map(|login| Some((login, draft.accounts.user(&login.user)?)))
}

pub fn place(draft: &mut Draft<'_>, desired: &Desired) -> Result<()> {
    let os = OsRelease::read(&draft.tree)?;
    let name = Path::new(key_file_name(&os));
    let mut entries = Vec::new();
    let mut homeless = Vec::new();
    for (login, account) in keyed(draft, desired) {
        let entry = |path, want| Entry {
            tag: tag(login, path),
            want,
            user: Some(Principal::Id(account.owner.uid)),
            group: Some(Principal::Id(account.owner.gid)),
        };
        if !account.home.is_absolute() || account.home.parent().is_none() {
            homeless.push(tag(login, account.home.join(name)));
            continue;
        }
        let mut directories: Vec<_> = name
            .ancestors()
            .skip(1)
            .map(|directory| account.home.join(directory).components().collect::<PathBuf>())
            .collect();
        let home = draft.tree.follow(&account.home)?;
        if draft.tree.get(&home)?.is_some() && !draft.made.contains(&home) {
            directories.pop();
        }
        for directory in directories.into_iter().rev() {
            // The config's own word on a directory stands.
            if !draft.tree.resolve(&directory).is_ok_and(|path| draft.claims.contains_key(&path)) {
                entries.push(entry(
                    directory,
                    Want::Directory { mode: Some(Mode::PRIVATE_DIRECTORY), overwrite: false },
                ));
            }
        }
        entries
            .push(entry(account.home.join(name), Want::File(login.key_file(), Mode::PRIVATE_FILE)));
    }
    for tag in homeless {
        draft.refuse(&tag, "the account has no home directory to keep keys in");
    }
    for entry in &entries {
        draft.place(entry);
    }
    if let Some(entry) = entries.last().filter(|_| name == Path::new(FRAGMENT) && !os.is_coreos())
        && sshd_ignores_fragments(&draft.tree)
    {
        draft.warn(
            &entry.tag,
            format_args!(
                "sshd does not seem to read this file; add {FRAGMENT} to its AuthorizedKeysFile"
            ),
        );
    }
    Ok(())
}

fn sshd_ignores_fragments(tree: &Tree<'_>) -> bool {
    let Ok(Some(mut text)) = tree.read_text("/etc/ssh/sshd_config") else { return false };
    for path in tree.children(Path::new("/etc/ssh/sshd_config.d")).unwrap_or_default() {
        text += &tree.read_text(path).ok().flatten().unwrap_or_default();
    }
    let settings = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    !settings
        .into_iter()
        .any(|line| line.contains("authorized_keys.d") || line.contains("ssh-key-dir"))
}

/// The key files that Ignition or the Go daemon wrote for `old`. One that this OS would not use
/// is ours only if it holds exactly those keys, as it does after an upgrade from version 8.
pub fn inherited_files(draft: &Draft<'_>, old: &Desired) -> Result<Vec<Tag>> {
    let in_use = key_file_name(&OsRelease::read(&draft.tree)?);
    let mut tags = Vec::new();
    for (login, account) in keyed(draft, old) {
        for name in [CLASSIC, FRAGMENT] {
            let path = account.home.join(name);
            let holds_them =
                |text: &str| key_lines(text).eq(login.keys.iter().flat_map(|key| key_lines(key)));
            if name == in_use || read_keys(&draft.tree, &path).is_some_and(|text| holds_them(&text))
            {
                tags.push(tag(login, path));
            }
        }
    }
    Ok(tags)
}

/// Where a file or directory of keys would be in the home that its account has now.
pub fn in_present_home(draft: &Draft<'_>, tag: &Tag) -> Option<PathBuf> {
    let Subject::SshKeys(user) = &tag.subject else { return None };
    let mut names = [FRAGMENT, FRAGMENTS, CLASSIC, ".ssh"].into_iter();
    Some(draft.accounts.user(user)?.home.join(names.find(|name| tag.declared.ends_with(name))?))
}

/// Whether anyone could log in with a key.
pub fn any_key(tree: &Tree<'_>, accounts: &[Account]) -> bool {
    let can_log_in = |account: &&Account| {
        !account.shell.ends_with("/nologin") && !account.shell.ends_with("/false")
    };
    accounts.iter().filter(can_log_in).any(|account| {
        let fragments = tree
            .follow(account.home.join(FRAGMENTS))
            .and_then(|directory| tree.children(&directory));
        let mut files =
            fragments.unwrap_or_default().into_iter().chain([account.home.join(CLASSIC)]);
        files.any(|path| {
            read_keys(tree, &path).is_some_and(|text| key_lines(&text).next().is_some())
        })
    })
}

/// Users own these files, so one that is huge or unreadable must not stop an update.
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
