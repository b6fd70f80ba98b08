//! Reads the host's systemd credentials, for the files that hold them.

use std::path::{Path, PathBuf};

use super::desired::Piece;
use super::disk::tree::Tree;
use crate::base::error::{Context, Error, Result};

/// In the order in which systemd searches them. The first of each has what was passed to the system.
const PLAIN_STORES: [&str; 4] =
    ["/run/credentials/@system", "/etc/credstore", "/run/credstore", "/usr/lib/credstore"];
const ENCRYPTED_STORES: [&str; 4] = [
    "/run/credentials/@encrypted",
    "/etc/credstore.encrypted",
    "/run/credstore.encrypted",
    "/usr/lib/credstore.encrypted",
];
/// systemd's own limit.
const MAX_BYTES: usize = 1 << 20;

/// What a path has to do with credentials.
#[derive(Clone, Copy, PartialEq)]
pub enum CredentialUse {
    /// A credential is read from it.
    Store,
    /// A credential is to be written to it, and what is there now holds none.
    NewTarget,
    /// What is there now holds a credential.
    Target,
}

pub struct Credential {
    pub value: Vec<u8>,
    /// The file that it was read from.
    pub store: PathBuf,
    pub is_encrypted: bool,
}

/// The contents of a file, and the credentials in it. They are read from the planned tree, so a
/// config may bring an encrypted credential and use it at once.
pub fn join(tree: &Tree<'_>, pieces: &[Piece]) -> Result<(Vec<u8>, Vec<Credential>)> {
    let (mut bytes, mut credentials) = (Vec::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Text(text) => bytes.extend(&*text.bytes().map_err(Error::new)?),
            Piece::Credential(name) => {
                let credential = read(tree, name).context(|| format!("credential {name}"))?;
                bytes.extend(&credential.value);
                credentials.push(credential);
            }
        }
    }
    Ok((bytes, credentials))
}

fn read(tree: &Tree<'_>, name: &str) -> Result<Credential> {
    let plain = find(tree, &PLAIN_STORES, name)?;
    let is_encrypted = plain.is_none();
    let (value, path) = match (plain, find(tree, &ENCRYPTED_STORES, name)?) {
        (Some(plain), None) => plain,
        (None, Some((sealed, path))) => (tree.disk.decrypt_credential(name, &sealed)?, path),
        (Some((_, plain)), Some((_, sealed))) => {
            let (plain, sealed) = (plain.display(), sealed.display());
            return Err(Error::new(format!("both {plain} and {sealed} exist; remove one")));
        }
        (None, None) => {
            return Err(Error::new(format!(
                "the host does not have it; put it in /etc/credstore/{name}, \
                 or encrypt it to /etc/credstore.encrypted/{name}"
            )));
        }
    };
    // A shell leaves an empty file when the command that was to fill it fails.
    if value.is_empty() {
        return Err(Error::new(format!("{} is empty; write it again", path.display())));
    }
    Ok(Credential { value, store: path, is_encrypted })
}

fn find(tree: &Tree<'_>, stores: &[&str], name: &str) -> Result<Option<(Vec<u8>, PathBuf)>> {
    for store in stores {
        let path = tree.follow(Path::new(store).join(name))?;
        let Some(file) = tree.get(&path)? else { continue };
        // Encrypted, it is in base64 and has a header.
        let limit = if ENCRYPTED_STORES.contains(store) { 2 * MAX_BYTES } else { MAX_BYTES };
        if !file.is_file() || file.size_on_disk() > limit as u64 {
            return Err(Error::new(format!("{} is not a file of at most 1 MiB", path.display())));
        }
        return Ok(Some((file.bytes(tree.disk)?.into_owned(), path)));
    }
    Ok(None)
}
