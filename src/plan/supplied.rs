//! Files that a cluster supplies apart from any config. While it does, no config touches them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::desired::Tag;
use super::displaced::put_aside;
use super::draft::missing_directories;
use super::edits::Edits;
use super::ledger::read_state;
use crate::base::error::Result;
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::{Mode, sha256};

pub struct SuppliedFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// For a new file. A private one holds a secret, of which no copy is kept.
    pub mode: Mode,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Supplied {
    /// The SHA-256 of what we last wrote at each path.
    files: BTreeMap<PathBuf, String>,
    /// The resolved directories that we made for them.
    directories: BTreeSet<PathBuf>,
}

impl Format for Supplied {
    const VERSION: u32 = 1;
}

impl Supplied {
    pub(super) fn has(&self, tag: &Tag) -> bool {
        self.files.contains_key(&tag.declared)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }
}

impl Edits<'_> {
    /// Makes these the supplied files. An earlier one goes only if it is still as we wrote it.
    pub fn supply(&mut self, files: &[SuppliedFile]) -> Result<()> {
        let old: Supplied = read_state(&self.draft.tree, paths::SUPPLIED)?;
        let mut new = Supplied { directories: old.directories.clone(), ..Supplied::default() };
        let mut doomed = Vec::new();
        for SuppliedFile { path, bytes, mode } in files {
            let (tree, digest) = (&self.draft.tree, sha256(bytes));
            let (resolved, found) = (tree.follow(path)?, self.digest_at(path)?);
            let is_foreign =
                found.is_some_and(|found| found != digest && old.files.get(path) != Some(&found));
            if is_foreign && *mode != Mode::PRIVATE_FILE {
                doomed.extend(tree.on_disk(&resolved)?.map(|node| (resolved.clone(), node)));
            }
            let parents = missing_directories(tree, resolved.parent().unwrap_or(&resolved))?;
            new.directories.extend(parents.into_iter().map(PathBuf::from));
            self.write(path, bytes.clone(), *mode)?;
            new.files.insert(path.clone(), digest);
        }
        put_aside(&mut self.draft, doomed)?;

        for (path, digest) in old.files.iter().filter(|(path, _)| !new.files.contains_key(*path)) {
            // The kubelet does not start without its CA file.
            if path != paths::KUBELET_CA && self.digest_at(path)?.as_ref() == Some(digest) {
                self.remove(path)?;
            }
        }
        for directory in old.directories.iter().rev() {
            let tree = &mut self.draft.tree;
            if tree.is_directory(directory)? && tree.children(directory)?.is_empty() {
                tree.set(directory, None);
                new.directories.remove(directory);
            }
        }
        if new != old {
            let record = self.draft.state_dir.join(paths::SUPPLIED);
            self.write(record, state_file::encode(&new)?, Mode::PRIVATE_FILE)?;
        }
        Ok(())
    }

    fn digest_at(&self, path: &Path) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| sha256(&bytes)))
    }
}
