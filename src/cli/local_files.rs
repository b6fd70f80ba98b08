//! The local files of a Butane config, which must all be inside one directory.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::files::read_regular_file;
use crate::base::error::{Context, Error, Result};
use crate::config::limits::{self, Exceeded};
use crate::config::{self, LocalFiles, TreeEntry};

pub struct FilesDir {
    /// With no links in it.
    top: PathBuf,
    bytes_read: Cell<usize>,
}

impl FilesDir {
    pub fn open(directory: &Path) -> Result<Self> {
        let top = directory.canonicalize().context(|| directory.display())?;
        if !top.is_dir() {
            return Err(Error::new(format!("{} is not a directory", directory.display())));
        }
        Ok(Self { top, bytes_read: Cell::new(0) })
    }

    /// The directory of the file that `config` leads to. A pipe has none.
    pub fn beside(config: &Path) -> Option<Self> {
        Self::open(config.canonicalize().ok().filter(|it| it.is_file())?.parent()?).ok()
    }

    /// As for Butane, an absolute path is relative to the directory too.
    pub fn locate(&self, path: &str) -> Result<PathBuf> {
        let joined = self.top.join(path.trim_start_matches('/'));
        let real = joined.canonicalize().context(|| joined.display())?;
        if !real.starts_with(&self.top) {
            return Err(Error::new(format!(
                "{path} leads out of the directory of local files; move the file into it, or name another with --files-dir"
            )));
        }
        Ok(real)
    }

    /// `paths`, and those that the Butane children among them name in turn.
    pub fn with_nested(&self, mut paths: Vec<String>) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        while let Some(path) = paths.pop() {
            let bytes = || read_regular_file(&self.locate(&path).ok()?).ok();
            if !all.contains(&path) {
                paths.extend(bytes().and_then(|it| config::local_paths(&it)).unwrap_or_default());
                all.insert(path);
            }
        }
        all
    }

    fn read_located(&self, path: &Path) -> Result<Vec<u8>> {
        let bytes = read_regular_file(path).context(|| path.display())?;
        self.bytes_read.update(|so_far| so_far + bytes.len());
        if self.bytes_read.get() > limits::EXPANDED_BYTES {
            return Err(Error::new(Exceeded::Expanded.to_string()));
        }
        Ok(bytes)
    }
}

impl LocalFiles for FilesDir {
    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.read_located(&self.locate(path)?)
    }

    fn walk(&self, path: &str) -> Result<Vec<(String, TreeEntry)>> {
        let top = self.locate(path)?;
        if !top.is_dir() {
            return Err(Error::new(format!("{} is not a directory", top.display())));
        }
        let (mut pending, mut entries) = (vec![top.clone()], Vec::new());
        while let Some(path) = pending.pop() {
            let name = || path.display();
            let text = |text: &Path| {
                let fault = || Error::new(format!("{path:?} has a name that is not UTF-8"));
                text.to_str().map(String::from).ok_or_else(fault)
            };
            let metadata = path.symlink_metadata().context(name)?;
            let entry = if metadata.is_dir() {
                let first = pending.len();
                for child in fs::read_dir(&path).context(name)? {
                    pending.push(child.context(name)?.path());
                }
                pending[first..].sort_by(|a, b| b.cmp(a));
                TreeEntry::Directory
            } else if metadata.is_symlink() {
                TreeEntry::Link { target: text(&path.read_link().context(name)?)? }
            } else {
                let is_executable = metadata.permissions().mode() & 0o111 != 0;
                TreeEntry::File { bytes: self.read_located(&path)?, is_executable }
            };
            entries.push((text(path.strip_prefix(&top).unwrap_or(&path))?, entry));
            if entries.len() + pending.len() > limits::ENTRIES {
                return Err(Error::new(Exceeded::Entries.to_string()));
            }
        }
        Ok(entries)
    }
}
