//! A filesystem that a test has mounted.

use std::path::PathBuf;
use std::process::Command;

use super::{run, tool, wait_until};

/// Unmounted when it is dropped, which must be before its scratch root is.
pub struct Mounted(pub PathBuf);

impl Mounted {
    pub fn new(kind: &str, options: &str, source: impl Into<PathBuf>, target: PathBuf) -> Self {
        std::fs::create_dir_all(&target).ok();
        tool("mount", &[&"-t", &kind, &"-o", &options, &source.into(), &target]);
        Self(target)
    }

    /// Makes `path` a mount of its own, with the same contents.
    pub fn bound(path: PathBuf, options: &str) -> Self {
        Self::new("none", &format!("bind,{options}"), path.clone(), path)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        // A child that another test has just forked may hold one of our descriptors for a moment.
        wait_until("the filesystem is unmounted", || {
            (run(Command::new("umount").arg(&self.0)).code == Some(0)).then_some(())
        });
    }
}
