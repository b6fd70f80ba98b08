//! Kernel command lines, which bootc does not show, from where OSTree keeps them.

use std::ffi::OsStr;
use std::path::Path;

use super::gvariant;
use crate::base::error::{Error, Result};
use crate::config::split_command_line;
use crate::host::Host;
use crate::plan::Disk;

const ENTRIES: &str = "/boot/loader/entries";
const STAGED: &str = "/run/ostree/staged-deployment";

/// The running kernel's command line, which may include the boot loader's own arguments.
pub fn of_kernel(host: &Host) -> Result<String> {
    read_text(host, Path::new("/proc/cmdline"))
}

/// A deployment's command line, from the boot loader entry whose `ostree=` points to it.
pub fn of_deployment(host: &Host, id: &str) -> Result<String> {
    let directory = host.follow(ENTRIES)?;
    for name in host.list(&directory)? {
        let entry = read_text(host, &directory.join(name))?;
        let line = entry.lines().find_map(|line| line.strip_prefix("options ")).unwrap_or_default();
        let link = split_command_line(line).find_map(|word| word.strip_prefix("ostree="));
        if let Some(link) = link
            && host.follow(link)?.file_name() == Some(OsStr::new(id))
        {
            return Ok(line.into());
        }
    }
    Err(Error::new(format!("{ENTRIES} has no entry for the deployment {id}")))
}

/// The staged deployment's command line, or None if it inherits the booted one's.
pub fn of_staged(host: &Host) -> Result<Option<String>> {
    let Some(record) = host.read_file(STAGED)? else { return Ok(None) };
    let damaged = || Error::new(format!("{STAGED} is not as OSTree writes it"));
    let entries = gvariant::dictionary(&record).ok_or_else(damaged)?;
    let found = entries.into_iter().find(|(key, _)| *key == "kargs");
    found.map(|(_, value)| Ok(gvariant::strings(value).ok_or_else(damaged)?.join(" "))).transpose()
}

fn read_text(host: &Host, path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&host.read_file(path)?.unwrap_or_default()).into())
}
