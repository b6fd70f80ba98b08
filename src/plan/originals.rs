//! Backups of what was at each path before we managed it, in the Go daemon's format.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::defaults;
use super::desired::Provenance;
use super::disk::directories::{ensure_directory, ensure_private};
use super::disk::entry::{FsEntry, Kind, Owner};
use super::disk::tree::Tree;
use crate::base::error::{Error, Problem, Result};
use crate::base::paths;
use crate::config::{Mode, sha256};

const COPY_SUFFIX: &str = ".mcdorig";
const MARKER_SUFFIX: &str = ".mcdnoorig";
const NAME_MAX: usize = 255;

pub struct Originals {
    pub shared_dir: PathBuf,
    copies: PathBuf,
    markers: PathBuf,
    /// Paths that end in `.mcdorig` but are a config's own files, not backups.
    managed_lookalikes: HashSet<PathBuf>,
    /// By declared path. These stay in the tree until `record_all`, as most are wanted again.
    taken_markers: HashSet<Arc<Path>>,
    /// Directories from which a backup or marker was removed, and which may be empty.
    thinned: BTreeSet<PathBuf>,
}

impl Originals {
    pub fn locate(tree: &Tree<'_>) -> Result<Self> {
        Ok(Self {
            shared_dir: tree.follow(paths::SHARED_DIR)?,
            copies: tree.follow(paths::ORIGINALS)?,
            markers: tree.follow(paths::NO_ORIGINALS)?,
            managed_lookalikes: HashSet::new(),
            taken_markers: HashSet::new(),
            thinned: BTreeSet::new(),
        })
    }

    /// Notes a path that a config names, so that it is never mistaken for a backup.
    pub fn note_managed(&mut self, declared: &Path) {
        if declared.as_os_str().as_encoded_bytes().ends_with(COPY_SUFFIX.as_bytes()) {
            self.managed_lookalikes.insert(declared.into());
        }
    }

    fn copy_of(&self, declared: &Path) -> Option<PathBuf> {
        record_path(&self.copies, declared, COPY_SUFFIX)
    }

    fn marker_of(&self, declared: &Path) -> Option<PathBuf> {
        record_path(&self.markers, declared, MARKER_SUFFIX)
    }

    pub fn has_record(&self, tree: &Tree<'_>, declared: &Path) -> Result<bool> {
        for record in [self.copy_of(declared), self.marker_of(declared)].into_iter().flatten() {
            if tree.on_disk(&record)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes a managed path's backup or marker, and returns its original.
    pub fn take(
        &mut self,
        tree: &mut Tree<'_>,
        path: &Path,
        declared: &Arc<Path>,
    ) -> Result<Option<FsEntry>> {
        let had_marker = self.take_marker(tree, declared)?;
        let copy = self.remove(tree, self.copy_of(declared))?;
        if copy.is_some() || had_marker {
            return Ok(copy);
        }
        if let Some(backup) = self.take_sibling(tree, path, declared)? {
            return Ok(Some(backup));
        }
        // With no backup and no marker, Ignition wrote the file, so the OS default is the original.
        Ok(defaults::of(tree, path)?.filter(is_keepable))
    }

    /// Takes the backup that an earlier daemon left of a path that no config manages. A "no
    /// original" marker is ignored, as the administrator may have put a file there since.
    pub fn take_unheld(
        &mut self,
        tree: &mut Tree<'_>,
        path: &Path,
        declared: &Arc<Path>,
    ) -> Result<Option<FsEntry>> {
        match self.take_copy(tree, declared)? {
            None => self.take_sibling(tree, path, declared),
            copy => Ok(copy),
        }
    }

    /// Takes the marker too, and returns the backup, with no fallback if there is none.
    pub fn take_copy(
        &mut self,
        tree: &mut Tree<'_>,
        declared: &Arc<Path>,
    ) -> Result<Option<FsEntry>> {
        self.take_marker(tree, declared)?;
        self.remove(tree, self.copy_of(declared))
    }

    /// Returns whether there was one.
    fn take_marker(&mut self, tree: &mut Tree<'_>, declared: &Arc<Path>) -> Result<bool> {
        let Some(marker) = self.marker_of(declared) else { return Ok(false) };
        match tree.peek(&marker)? {
            Some(node) if node.is_file() => Ok(self.taken_markers.insert(declared.clone())),
            Some(_) => Ok(self.remove(tree, Some(marker))?.is_some()),
            None => Ok(false),
        }
    }

    fn remove(&mut self, tree: &mut Tree<'_>, record: Option<PathBuf>) -> Result<Option<FsEntry>> {
        let node = take_node(tree, record.as_deref())?;
        self.thinned
            .extend(record.filter(|_| node.is_some()).and_then(|it| Some(it.parent()?.into())));
        Ok(node)
    }

    /// The oldest Go daemons kept a backup beside the file.
    fn take_sibling(
        &self,
        tree: &mut Tree<'_>,
        path: &Path,
        declared: &Path,
    ) -> Result<Option<FsEntry>> {
        // Anybody could have put a file of any size there.
        if tree.is_user_controlled(path)? {
            return Ok(None);
        }
        let is_managed = with_suffix(declared, COPY_SUFFIX)
            .is_some_and(|name| self.managed_lookalikes.contains(&name));
        take_node(tree, with_suffix(path, COPY_SUFFIX).filter(|_| !is_managed).as_deref())
    }

    /// Saves the originals of all managed paths, and removes the records that are left over.
    pub fn record_all(
        &mut self,
        tree: &mut Tree<'_>,
        mut originals: Vec<(&Provenance, Option<&FsEntry>)>,
    ) -> Result<Vec<Problem>> {
        originals.retain(|(tag, it)| it.is_some() || !self.taken_markers.remove(&tag.declared));
        // These go first, as a new record may need a directory in the place of one.
        for declared in std::mem::take(&mut self.taken_markers) {
            self.remove(tree, self.marker_of(&declared))?;
        }
        let problems = Vec::from_iter(originals.into_iter().filter_map(|(tag, original)| {
            let error = self.record(tree, &tag.declared, original).err()?;
            Some(Problem::error(&tag.source, tag.declared.display(), error))
        }));
        self.tidy(tree)?;
        Ok(problems)
    }

    /// Saves a managed path's original, or a marker if it had none.
    pub fn record(
        &self,
        tree: &mut Tree<'_>,
        declared: &Path,
        original: Option<&FsEntry>,
    ) -> Result<()> {
        let path = match original {
            Some(_) => self.copy_of(declared),
            None => self.marker_of(declared),
        };
        let path = path.ok_or_else(|| Error::new("the path must be absolute"))?;
        let node = match original {
            Some(original) => original.clone(),
            None => (tree.on_disk(&path)?.filter(FsEntry::is_file)).unwrap_or(FsEntry::new(
                Kind::Marker,
                Mode::PRIVATE_FILE,
                Owner::ROOT,
            )),
        };
        ensure_directory(tree, path.parent().unwrap_or(&path), Mode::PRIVATE_DIRECTORY)?;
        if tree.is_directory(&path)? {
            return Err(Error::new(format!(
                "its record cannot be kept, as {} is a directory",
                path.display()
            )));
        }
        tree.set(&path, Some(node));
        Ok(())
    }

    /// Removes backup directories that have become empty, and makes the top ones private.
    fn tidy(&mut self, tree: &mut Tree<'_>) -> Result<()> {
        while let Some(directory) = self.thinned.pop_last() {
            let is_ours =
                directory.starts_with(&self.copies) || directory.starts_with(&self.markers);
            if is_ours && tree.children(&directory)?.is_empty() {
                tree.set(&directory, None);
                self.thinned.extend(directory.parent().map(PathBuf::from));
            }
        }
        for top in [&self.copies, &self.markers] {
            if tree.is_directory(top)? {
                ensure_private(tree, top)?;
            }
        }
        Ok(())
    }
}

pub fn is_keepable(node: &FsEntry) -> bool {
    node.is_file() || node.link_target().is_some()
}

/// Removes a file or link from the tree, and returns it.
pub fn take_node(tree: &mut Tree<'_>, path: Option<&Path>) -> Result<Option<FsEntry>> {
    let Some(path) = path else { return Ok(None) };
    let node = tree.get(path)?.filter(is_keepable);
    if node.is_some() {
        tree.set(path, None);
    }
    Ok(node)
}

/// A name that leaves no room for the suffix is replaced by its digest.
fn record_path(top: &Path, declared: &Path, suffix: &str) -> Option<PathBuf> {
    let path = top.join(declared.strip_prefix("/").ok()?);
    let name = path.file_name()?.as_encoded_bytes();
    with_suffix(&path, suffix).or_else(|| Some(path.with_file_name(sha256(name) + suffix)))
}

fn with_suffix(path: &Path, suffix: &str) -> Option<PathBuf> {
    let mut name = path.file_name()?.to_owned();
    name.push(suffix);
    (name.len() <= NAME_MAX).then(|| path.with_file_name(name))
}

/// The largest user-controlled file that we copy, so that a user cannot fill our filesystems.
const MAX_COPIED_BYTES: u64 = 1 << 20;

pub fn is_too_large_to_copy(tree: &Tree<'_>, path: &Path, node: &FsEntry) -> Result<bool> {
    Ok(node.is_file() && node.size_on_disk() > MAX_COPIED_BYTES && tree.is_user_controlled(path)?)
}
