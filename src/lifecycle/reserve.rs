//! Disk space that is set aside for a rollback, as the update may be what fills the disk.

use std::fs::File;

use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, openat};
use rustix::io::Errno;

use super::record;
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::Plan;
use crate::sys::durable;

/// For the journal, our records and the blocks that small files round up to.
const MARGIN: u64 = 1 << 20;
const BLOCK: u64 = 4096;

/// Adds room for all that the plan replaces or removes, and for the generation of a rollback.
pub fn grow(host: &Host, state: &File, plan: &Plan) -> Result<()> {
    let replaced = plan.operations.iter().filter_map(|it| it.before.as_ref()?.found.as_ref());
    let needed: u64 = replaced.map(|found| 2 * found.size + BLOCK).sum();
    let earlier =
        host.root.stat(&host.state_dir()?.join(paths::RESERVE)).map_or(MARGIN, |it| it.stx_size);
    let allocate = || {
        durable::remove(state, paths::RESERVE)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(state, paths::RESERVE, flags, Mode::RUSR | Mode::WUSR)?;
        match fallocate(file, FallocateFlags::empty(), 0, earlier + needed) {
            Err(Errno::NOTSUP) => Ok(()),
            other => other.map_err(std::io::Error::from),
        }
    };
    allocate().inspect_err(|_| _ = release(host)).context(|| "reserving space for a rollback")
}

/// Returns whether there was any.
pub fn release(host: &Host) -> Result<bool> {
    record::remove(host, paths::RESERVE)
}
