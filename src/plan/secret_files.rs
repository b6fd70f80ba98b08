//! Places the files that hold credentials. Their bytes go nowhere else, so such a file is never saved
//! as an original, kept as displaced, hashed or shown in a diff.

use std::collections::BTreeSet;
use std::path::Path;

use super::account_records::AccountFile;
use super::builder::Builder;
use super::credentials::{self, Credential, CredentialUse};
use super::desired::{Entry, EntryKind, Piece};
use super::disk::entry::FsEntry;
use super::disruption::policy::REGISTRIES;
use super::fetched::read_entry;
use super::live;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::config::ignition::Config;
use crate::config::{Contents, Mode, limits};

pub struct SecretFile<'a> {
    pub entry: &'a Entry,
    pub pieces: &'a [Piece],
    pub mode: Mode,
}

/// Fails for a file that we parse ourselves, as its text could then reach a log or a record.
pub fn check_path(path: &Path) -> Result<()> {
    let is_account_file = AccountFile::ALL.iter().any(|file| path == file.path());
    let is_ours = path.starts_with(paths::SHARED_DIR) || path == REGISTRIES;
    if is_account_file || is_ours || live::is_quoted(path) {
        return Err(Error::new(
            "cannot hold a credential, as its text may be logged or recorded; for a unit, \
             use LoadCredential=, or put the credential in a file that EnvironmentFile= names",
        ));
    }
    Ok(())
}

/// Notes where the old config has written credentials.
pub fn note_earlier(builder: &mut Builder<'_>, old: &Config) {
    let files = old.storage.files.iter().filter(|file| file.has_credential());
    let declared = BTreeSet::from_iter(files.map(|file| Path::new(&file.path)));
    // A link among their parents may have changed since.
    let held = builder.unmanaged.iter().filter(|(_, tag)| declared.contains(&*tag.declared));
    let resolved = declared.iter().flat_map(|path| builder.tree.resolve(path));
    let paths = held.map(|(path, _)| path.to_path_buf()).chain(resolved);
    builder.credential_uses.extend(paths.map(|path| (path, CredentialUse::Target)));
}

impl SecretFile<'_> {
    /// A credential that cannot be read refuses any plan but a rollback, and its file stays as it is.
    pub fn place(
        &self,
        builder: &mut Builder<'_>,
        is_rollback: bool,
        may_leave: impl FnOnce() -> bool,
    ) -> Result<()> {
        let tag = &self.entry.tag;
        let resolved = builder.tree.resolve(&tag.declared);
        let Ok(path) = resolved else { return builder.place_or_leave(self.entry, may_leave) };
        if let Err(error) = check_path(&tag.declared).and(check_path(&path)) {
            builder.refuse(tag, error);
            return Ok(());
        }
        let is_small = |file: &FsEntry| file.size_on_disk() <= limits::INPUT_BYTES as u64;
        let found = builder.tree.on_disk(&path)?.filter(is_small);
        let found_bytes = found.and_then(|file| read_entry(&builder.tree, &file));
        let joined = credentials::join(&builder.tree, self.pieces).and_then(|(bytes, used)| {
            used.iter().try_for_each(|it| check_store(builder, it))?;
            let found = found_bytes.as_deref().unwrap_or_default();
            let is_found = is_in_found_file(builder, &path, found, &bytes, &used)?;
            Ok((bytes, used, is_found))
        });
        let (bytes, is_found) = match joined {
            Ok((bytes, used, is_found)) => {
                for Credential { store, .. } in used {
                    builder.credential_uses.entry(store).or_insert(CredentialUse::Store);
                }
                (bytes, is_found)
            }
            Err(error) => {
                match is_rollback {
                    true => builder.warn(tag, format_args!("is left as it is: {error}")),
                    false => builder.refuse(tag, error),
                }
                match found_bytes.filter(|_| builder.holds_credential(&path)) {
                    Some(earlier) => (earlier, true),
                    None => return Ok(()),
                }
            }
        };
        if self.mode.is_world_readable() && builder.tree.is_reachable_by_all(&path) {
            builder.warn(tag, format_args!("has mode {}, so every user can read it", self.mode));
        }

        let has_secret = builder.holds_credential(&path) || is_found;
        let usage = if has_secret { CredentialUse::Target } else { CredentialUse::NewTarget };
        builder.credential_uses.insert(path.clone(), usage);
        // The host's own file, with the secret put there by hand, must not be copied as the original.
        // It is its own original instead: it stays when the config lets go of it.
        let is_own =
            |file: &FsEntry| has_secret && file.is_file() && file.found_at() == Some(&path);
        let own = builder.tree.get(&path)?.filter(is_own);
        let want = EntryKind::File(Contents::new(bytes), self.mode);
        builder.place_or_leave(&Entry { want, ..self.entry.clone() }, may_leave)?;
        if let Some(claim) = builder.claims.get_mut(&path).filter(|it| it.original.is_none()) {
            (claim.keeps_contents, claim.original) = (own.is_some(), own.map(Box::new));
        }
        Ok(())
    }
}

/// Fails if the config replaces the host's own plain credential, which would become an original.
fn check_store(
    builder: &Builder<'_>,
    Credential { store, is_encrypted, .. }: &Credential,
) -> Result<()> {
    let claim = builder.claims.get(store).filter(|claim| !claim.keeps_contents && !is_encrypted);
    match claim.and_then(|claim| claim.original.as_deref()) {
        Some(own) if own.is_file() && own.found_at() == Some(store) => Err(Error::new(format!(
            "the config would replace the host's own {}; remove that file first, or take it out of the config",
            store.display()
        ))),
        _ => Ok(()),
    }
}

/// Whether the file on the disk has one of the credentials in it. It fails for a file of the host's
/// own that differs otherwise, as a copy of that would hold the secret, and without one text is lost.
fn is_in_found_file(
    builder: &Builder<'_>,
    path: &Path,
    found: &[u8],
    wanted: &[u8],
    credentials: &[Credential],
) -> Result<bool> {
    let is_found = credentials
        .iter()
        .map(|it| it.value.trim_ascii())
        .any(|secret| !secret.is_empty() && found.windows(secret.len()).any(|part| part == secret));
    let is_own = builder.tree.get(path)?.is_some_and(|file| file.found_at() == Some(path));
    if is_found
        && is_own
        && !builder.holds_credential(path)
        && found.trim_ascii() != wanted.trim_ascii()
    {
        return Err(Error::new(
            "the host's own file has the credential in it among other text, so it cannot be saved \
             as an original; move it away, or give the config the same text",
        ));
    }
    Ok(is_found)
}
