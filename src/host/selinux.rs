//! SELinux labels, which a file keeps when it is renamed into place.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Host;
use crate::error::Result;
use crate::sys::command::Runner;
use crate::sys::optional;
use crate::sys::xattrs::{self, SELINUX_LABEL, Target, Xattrs};

pub struct Selinux<'a> {
    host: &'a Host,
    runner: &'a Runner,
}

impl<'a> Selinux<'a> {
    pub fn if_enabled(host: &'a Host) -> Result<Option<Self>> {
        Ok(host.runner_if("/sys/fs/selinux/enforce")?.map(|runner| Self { host, runner }))
    }

    /// A label to wear until `relabel`: that of what is at `path` now, else its nearest directory's.
    pub fn provisional_label(&self, path: &Path) -> io::Result<Xattrs> {
        for ancestor in path.ancestors() {
            if optional(self.host.root.stat(ancestor))?.is_some() {
                let mut xattrs = xattrs::read(Target::Path(&self.host.root.outside(ancestor)))?;
                xattrs.retain(|name, _| name == SELINUX_LABEL);
                return Ok(xattrs);
            }
        }
        Ok(Xattrs::new())
    }

    /// Gives each path the label that policy has for it.
    pub fn relabel<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> Result<()> {
        let list: Vec<u8> =
            paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect();
        if !list.is_empty() {
            self.runner.run("restorecon", &["-F", "-i", "-0", "-f", "-"], &list)?;
        }
        Ok(())
    }
}
