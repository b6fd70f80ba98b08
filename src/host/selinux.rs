//! SELinux labels, which a file keeps when it is renamed into place.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Host;
use crate::base::error::Result;
use crate::plan::Mislabelled;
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

    /// The label to use until `relabel`: that of what is at `path` now, else its nearest directory's.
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
        self.restorecon(&["-F"], paths).map(drop)
    }

    /// Only the type counts, and not one that policy leaves to the administrator.
    pub fn mislabelled(&self, paths: &[&Path]) -> Result<Vec<Mislabelled>> {
        let report = self.restorecon(&["-n", "-v"], paths.iter().copied())?;
        Ok(report.lines().filter_map(parse_report).collect())
    }

    fn restorecon<'p>(
        &self,
        options: &[&str],
        paths: impl Iterator<Item = &'p Path>,
    ) -> Result<String> {
        let list: Vec<u8> =
            paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect();
        if list.is_empty() {
            return Ok(String::new());
        }
        self.runner.run("restorecon", &[options, &["-i", "-0", "-f", "-"]].concat(), &list)
    }
}

fn parse_report(line: &str) -> Option<Mislabelled> {
    let (rest, wanted) = line.strip_prefix("Would relabel ")?.rsplit_once(" to ")?;
    let (path, found) = rest.rsplit_once(" from ")?;
    Some(Mislabelled { path: path.into(), found: found.into(), wanted: wanted.into() })
}
