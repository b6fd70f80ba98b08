//! Taking a host out of its cluster's care. Its files and the record of its config stay.

use super::cluster::{DesiredCache, NodeCache};
use super::host_lock::HostLock;
use super::pending::PendingUpdate;
use super::record::Record;
use super::rescue_unit;
use super::status::Unfinished;
use crate::base::error::Result;
use crate::host::Host;
use crate::plan::Rebooter;

pub enum Uninstall {
    Done,
    /// With the reason. Nothing was changed.
    Refused(String),
}

pub fn run(host: &Host, program: &str) -> Result<Uninstall> {
    // Taking the lock would recover it, even under a hold.
    if let Some(unfinished) = Unfinished::find(host)? {
        return Ok(Uninstall::Refused(unfinished.to_string()));
    }
    let lock = HostLock::acquire(host, program)?;
    if let Some(stage) = unproven_stage(host)? {
        let config = host.current_state()?.config.map_or("a config".into(), |config| config.name);
        return Ok(Uninstall::Refused(format!("the update to {config} {stage}")));
    }
    rescue_unit::remove(&lock)?;
    DesiredCache::remove(host)?;
    NodeCache::remove(host)?;
    Ok(Uninstall::Done)
}

/// What is left of an update that has changed the host, and still needs the daemon or the rescue.
fn unproven_stage(host: &Host) -> Result<Option<&'static str>> {
    let pending = PendingUpdate::load(host)?;
    let reboot = pending.reboot_due(&host.boot_id()?);
    Ok(if reboot.is_some_and(|reboot| reboot.by != Rebooter::Administrator) {
        Some("is waiting for its reboot")
    } else if pending.verification.is_some() {
        Some("has not passed its health checks yet")
    } else if pending.os.is_some() {
        Some("has not booted its new deployment yet")
    } else {
        None
    })
}
