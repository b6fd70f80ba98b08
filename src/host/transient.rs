//! Files that only stand while some work is done, and so are no part of a transaction.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::Host;
use crate::base::error::{Context, Result};
use crate::sys::{durable, optional};

impl Host {
    /// Only root can read it.
    pub fn put_transient(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.create_at(path, |directory, name| durable::replace(directory, name, bytes))
    }

    pub(super) fn link_transient(&self, path: &str, target: &str) -> Result<()> {
        self.create_at(path, |directory, name| Ok(rustix::fs::symlinkat(target, directory, name)?))
    }

    pub fn remove_transient(&self, path: &str) -> Result<()> {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let directory = self.root.open_directory(&self.follow(parent)?);
        let removed = optional(directory.and_then(|directory| durable::remove(&directory, name)));
        removed.map(drop).context(|| format!("removing {path}"))
    }

    pub(super) fn make_directory(&self, path: &Path) -> Result<File> {
        let resolved = self.follow(path)?;
        let made =
            DirBuilder::new().recursive(true).mode(0o755).create(self.root.outside(&resolved));
        made.and_then(|()| self.root.open_directory(&resolved))
            .context(|| format!("making {}", path.display()))
    }

    fn create_at(&self, path: &str, create: impl Fn(&File, &str) -> io::Result<()>) -> Result<()> {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        create(&self.make_directory(Path::new(parent))?, name).context(|| format!("writing {path}"))
    }
}
