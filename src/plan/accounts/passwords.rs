//! Password hashes, as edits to `/etc/shadow`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::database::HASH;
use super::table::Table;
use crate::base::error::Result;
use crate::base::paths;
use crate::config::Contents;
use crate::plan::builder::Builder;
use crate::plan::desired::{Desired, Login, Provenance, Subject};
use crate::plan::disk::entry::{FsEntry, Kind};

/// Written instead of an empty hash, which would let anyone log in.
const LOCKED: &str = "*";

/// Sets the hashes that `new` has, and restores the earlier hash of users that only `old` had.
/// Returns the original hash of each user whose hash we manage.
pub fn place(
    builder: &mut Builder<'_>,
    old: &Desired,
    new: &Desired,
    remembered: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let has_hash = |login: &&Login| {
        login.password_hash.is_some() && builder.accounts.user(&login.user).is_some()
    };
    let earlier = |login: &Login| remembered.get(&login.user).map_or(LOCKED, String::as_str);
    let given_back: BTreeMap<_, _> = old
        .logins
        .iter()
        .filter(has_hash)
        .map(|login| (&login.user, (earlier(login), login)))
        .collect();
    let set: Vec<_> = new.logins.iter().filter(has_hash).collect();
    if given_back.is_empty() && set.is_empty() {
        return Ok(BTreeMap::new());
    }

    let path = builder.tree.follow(paths::SHADOW)?;
    // If a config supplies the whole shadow file, restore the hashes in its saved original.
    let is_supplied =
        set.is_empty() && builder.claims.get(&path).is_some_and(|claim| !claim.keeps_contents);
    let file = match builder.claims.get(&path) {
        Some(claim) if is_supplied => claim.original.as_deref().cloned(),
        _ => builder.tree.get(&path)?,
    };
    let file =
        file.filter(FsEntry::is_file).unwrap_or_else(|| FsEntry::private_file(Contents::new([])));
    let mut shadow = Table::parse(&file.bytes(builder.tree.disk)?);
    let mut originals = BTreeMap::new();
    let mut wanted = given_back.clone();
    for login in set {
        let original = given_back
            .get(&login.user)
            .map(|(hash, _)| hash.to_string())
            .or_else(|| shadow.get(&login.user, HASH));
        originals.insert(login.user.clone(), original.unwrap_or_else(|| LOCKED.into()));
        wanted.insert(&login.user, (login.password_hash.as_deref().unwrap_or_default(), login));
    }
    wanted.retain(|user, (hash, _)| set_hash(&mut shadow, user, or_locked(hash)));

    if let Some((_, login)) = wanted.values().next() {
        let users: Vec<_> = wanted.keys().map(|user| user.as_str()).collect();
        let tag =
            Provenance::new(paths::SHADOW, Subject::Password(users.join(", ")), &login.source);
        let edited = FsEntry { kind: Kind::File(Some(Contents::new(shadow.to_bytes()))), ..file };
        match builder.claims.get_mut(&path) {
            Some(claim) if is_supplied => claim.original = Some(edited.into()),
            Some(claim) if claim.keeps_contents => {
                Arc::make_mut(&mut claim.tag).subject = tag.subject.clone();
                builder.tree.set(&path, Some(edited));
            }
            Some(_) => builder.refuse(
                &tag,
                "the config has both a passwordHash and this file; remove one of them",
            ),
            None => {
                builder.tree.set(&path, Some(edited));
                builder.incidental.insert(path, tag);
            }
        }
    }
    Ok(originals)
}

/// The lines of a shadow file in which somebody has changed a hash that `config` set.
pub fn changed_by_hand(config: &Desired, shadow: &[u8]) -> Vec<u8> {
    let mut lines = Table::parse(shadow);
    lines.retain(|fields| {
        let [user, found, ..] = fields else { return false };
        let login = config.logins.iter().find(|login| login.user.as_bytes() == user);
        let set = login.and_then(|login| login.password_hash.as_deref());
        set.is_some_and(|set| or_locked(set).as_bytes() != found)
    });
    lines.to_bytes()
}

fn or_locked(hash: &str) -> &str {
    if hash.is_empty() { LOCKED } else { hash }
}

/// Returns whether that changed anything.
fn set_hash(shadow: &mut Table, user: &str, hash: &str) -> bool {
    let is_new = !shadow.has(user);
    if is_new {
        shadow.push(&format!("{user}::::::::"));
    }
    shadow.set(user, HASH, hash) || is_new
}
