//! Password hashes, as edits to `/etc/shadow`.

use std::collections::BTreeMap;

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
        Some(claim) if is_supplied => claim.original.clone(),
        _ => builder.tree.get(&path)?,
    };
    let file =
        file.filter(FsEntry::is_file).unwrap_or_else(|| FsEntry::private_file(Contents::new([])));
    let mut shadow = Shadow::parse(&file.bytes(builder.tree.disk)?);
    let mut originals = BTreeMap::new();
    let mut wanted = given_back.clone();
    for login in set {
        let original = given_back
            .get(&login.user)
            .map(|(hash, _)| hash.to_string())
            .or_else(|| shadow.hash(&login.user));
        originals.insert(login.user.clone(), original.unwrap_or_else(|| LOCKED.into()));
        wanted.insert(&login.user, (login.password_hash.as_deref().unwrap_or_default(), login));
    }
    wanted.retain(|user, (hash, _)| shadow.set(user, or_locked(hash)));

    if let Some((_, login)) = wanted.values().next() {
        let users: Vec<_> = wanted.keys().map(|user| user.as_str()).collect();
        let tag = Provenance {
            declared: paths::SHADOW.into(),
            subject: Subject::Password(users.join(", ")),
            source: login.source.clone(),
        };
        let edited = FsEntry { kind: Kind::File(Some(Contents::new(shadow.into_bytes()))), ..file };
        match builder.claims.get_mut(&path) {
            Some(claim) if is_supplied => claim.original = Some(edited),
            Some(claim) if claim.keeps_contents => {
                claim.tag.subject = tag.subject;
                builder.tree.set(&path, Some(edited));
            }
            Some(_) => builder.refuse(&tag, "the config has both a passwordHash and this file"),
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
    let Shadow(mut lines) = Shadow::parse(shadow);
    lines.retain(|fields| {
        let [user, found, ..] = fields.as_slice() else { return false };
        let login = config.logins.iter().find(|login| login.user.as_bytes() == user);
        let set = login.and_then(|login| login.password_hash.as_deref());
        set.is_some_and(|set| or_locked(set).as_bytes() != found)
    });
    Shadow(lines).into_bytes()
}

fn or_locked(hash: &str) -> &str {
    if hash.is_empty() { LOCKED } else { hash }
}

/// Lines of fields, as bytes so that whatever we do not edit survives.
struct Shadow(Vec<Vec<Vec<u8>>>);

impl Shadow {
    fn parse(bytes: &[u8]) -> Self {
        let fields = |line: &[u8]| line.split(|&byte| byte == b':').map(Vec::from).collect();
        let body = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        Self(if body.is_empty() {
            Vec::new()
        } else {
            body.split(|&byte| byte == b'\n').map(fields).collect()
        })
    }

    fn field(&mut self, user: &str) -> Option<&mut Vec<u8>> {
        self.0.iter_mut().find_map(|fields| match fields.as_mut_slice() {
            [name, hash, ..] if name == user.as_bytes() => Some(hash),
            _ => None,
        })
    }

    fn hash(&mut self, user: &str) -> Option<String> {
        self.field(user).map(|hash| String::from_utf8_lossy(hash).into_owned())
    }

    /// Returns whether that changed anything.
    fn set(&mut self, user: &str, hash: &str) -> bool {
        match self.field(user) {
            Some(field) => std::mem::replace(field, hash.into()) != hash.as_bytes(),
            None => {
                self.0.push([user, hash, "", "", "", "", "", "", ""].map(Vec::from).into());
                true
            }
        }
    }

    fn into_bytes(self) -> Vec<u8> {
        self.0.iter().flat_map(|fields| fields.join(&b':').into_iter().chain([b'\n'])).collect()
    }
}
