//! The rescue's unit, and the copy of the program that it runs.
//!
//! The copy is in `/var`, which every deployment shares, so it needs no package, pod or network.

use std::path::Path;
use std::sync::Arc;

use super::host_lock::HostLock;
use super::record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::config::Mode;
use crate::host::systemd::Systemd;

const UNIT: &str = "machine-config-rescue.service";
/// It meets the unit's conditions before there is a pending update.
const ARMED: &str = "/run/machine-config-rescue";

/// Has the rescue running, and waiting for the lock. Returns the paths that it has written.
pub fn arm(lock: &HostLock<'_>) -> Result<Vec<Arc<Path>>> {
    let host = lock.host;
    let systemd = Systemd::if_running(host)?
        .ok_or_else(|| Error::new("systemd is not running from this root"))?;
    host.keep_own_program(&lock.state, paths::RESCUE)?;
    let plan = lock.edit("the rescue's unit", |edits| {
        // It may be a mask.
        edits.remove(paths::RESCUE_UNIT)?;
        edits.write(paths::RESCUE_UNIT, include_str!("rescue.service").into(), Mode::FILE)?;
        edits.link(paths::RESCUE_LINK, paths::RESCUE_UNIT)
    })?;
    host.put_transient(ARMED, b"")?;
    systemd.restart(UNIT)?;
    Ok(plan.operations.into_iter().map(|operation| operation.path).collect())
}

/// Puts this program in the place of an earlier release's rescue, if the host has one.
pub fn take_over(lock: &HostLock<'_>) -> Result<()> {
    let has_other = lock.program != paths::RESCUE && lock.host.has(paths::RESCUE_UNIT)?;
    let Some(systemd) = Systemd::if_running(lock.host)?.filter(|_| has_other) else {
        return Ok(());
    };
    lock.host.keep_own_program(&lock.state, paths::RESCUE)?;
    systemd.restart_later(UNIT)
}

/// Call it only while no update is pending.
pub fn remove(lock: &HostLock<'_>) -> Result<()> {
    let (host, systemd) = (lock.host, Systemd::if_running(lock.host)?);
    systemd.iter().try_for_each(|systemd| systemd.stop_if_active(UNIT))?;
    let plan = lock.edit("the removal of the rescue's unit", |edits| {
        edits.remove(paths::RESCUE_LINK)?;
        edits.remove(paths::RESCUE_UNIT).map(drop)
    })?;
    host.remove_transient(ARMED)?;
    record::remove(host, paths::RESCUE)?;
    match systemd {
        Some(systemd) if !plan.operations.is_empty() => systemd.reload_units(),
        _ => Ok(()),
    }
}
