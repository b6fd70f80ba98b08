//! Compares the users and groups of two configs, with no host.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::error::{Context, Result, Source};
use crate::config::ignition::{Group, Passwd};
use crate::config::{Contents, Mode, sha256};
use crate::plan::change::{Change, Difference, Operation};
use crate::plan::desired::{Provenance, Subject};
use crate::plan::disk::entry::{FsEntry, Kind, Owner};

/// An account as a file of its fields, which can be shown as a diff.
struct Shown {
    text: String,
    /// The fields whose change needs a reboot.
    ids: String,
    source: Source,
}

impl Shown {
    fn new(fields: &impl Serialize, ids: impl std::fmt::Debug, source: &Source) -> Result<Self> {
        let text = serde_json::to_string_pretty(fields).context(|| "encoding an account")? + "\n";
        Ok(Self { text, ids: format!("{ids:?}"), source: source.clone() })
    }

    fn file(&self) -> FsEntry {
        FsEntry::new(Kind::File(Some(Contents::new(self.text.as_str()))), Mode::FILE, Owner::ROOT)
    }
}

/// By place. A user's keys and password are left out, as they are compared apart.
fn show(Passwd { users, groups }: &Passwd) -> Result<BTreeMap<String, Shown>> {
    let mut accounts = BTreeMap::new();
    for user in users.iter().filter(|user| !user.is_placeholder()) {
        let ids = (user.uid, &user.primary_group, &user.home_dir);
        let shown = Shown::new(&user.account(), ids, &user.origin.0)?;
        accounts.insert(format!("passwd.users[{}]", user.name), shown);
    }
    for group in groups {
        let hide = |hash: &String| format!("(hidden, {:.8})", sha256(hash.as_bytes()));
        let fields =
            Group { password_hash: group.password_hash.as_ref().map(hide), ..group.clone() };
        let shown = Shown::new(&fields, group.gid, &group.origin.0)?;
        accounts.insert(format!("passwd.groups[{}]", group.name), shown);
    }
    Ok(accounts)
}

pub fn changes(old: &Passwd, new: &Passwd) -> Result<Vec<Change>> {
    let (old, new) = (show(old)?, show(new)?);
    let mut changes = Vec::new();
    for (place, latest) in BTreeMap::from_iter(old.iter().chain(&new)) {
        let (before, after) = (old.get(place), new.get(place));
        let (subject, differences) = match before.zip(after) {
            Some((before, after)) if before.text == after.text => continue,
            Some((before, after)) if before.ids != after.ids => {
                (Subject::AccountIds(String::new()), vec![Difference::Contents])
            }
            Some(_) => (Subject::Account(String::new()), vec![Difference::Contents]),
            None => (Subject::Account(String::new()), Vec::new()),
        };
        let (before, after) = (before.map(Shown::file), after.map(Shown::file));
        let tag = Provenance::new(place, subject, &latest.source);
        let change =
            Change::new(&tag, Operation { path: tag.declared.clone(), before, after }, differences);
        changes.push(Change { is_reachable_by_all: true, ..change });
    }
    Ok(changes)
}
