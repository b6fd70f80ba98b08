//! The first boot of a deployment, whose `/etc` may not be as the config wants it.
//!
//! This may run early in that boot, so its plans run none of the OS tools.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cluster::Hold;
use super::history::History;
use super::host_lock::{HostLock, Recovered};
use super::pending::PendingUpdate;
use super::record::Record;
use super::rollback;
use super::state_update::UpdateKind;
use super::status::LastError;
use super::update::Update;
use crate::base::error::Result;
use crate::base::paths;
use crate::base::state_file::Format;
use crate::config::read_record;
use crate::host::Host;
use crate::host::os::Os;
use crate::host::systemd::Systemd;
use crate::plan::{CurrentState, Disk, Level, Options, OsTarget, Plan};
use crate::sys::signals::DeferredStop;
use crate::transaction::TransactionOutcome;

/// The deployment that was last seen booted.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Seen {
    /// Identifies the deployment. Unlike its name, the inode of its `/etc` can be read without a tool.
    etc_inode: u64,
}

impl Format for Seen {
    const VERSION: u32 = 1;
}

impl Record for Seen {
    const NAME: &str = paths::DEPLOYMENT;
}

impl Seen {
    /// None if it is the one on record, or if `/etc` is no deployment's own, as with an overlay.
    /// One that an administrator has staged waits for the end of their hold.
    fn if_due(host: &Host) -> Result<Option<Self>> {
        if Os::if_image_based(host).is_none()
            || (Hold::find(host).is_some() && !has_os_update(host))
        {
            return Ok(None);
        }
        let identity = |path: &str| -> Result<_> {
            Ok(host.node(Path::new(path))?.and_then(|node| node.found).map(|it| it.identity))
        };
        let booted = match (identity("/etc")?, identity("/sysroot")?) {
            (Some((device, etc_inode)), Some((other, _))) if device == other => Self { etc_inode },
            _ => return Ok(None),
        };
        // A damaged record is simply replaced.
        Ok(Some(booted).filter(|booted| Self::read(host).ok().flatten().as_ref() != Some(booted)))
    }
}

/// Whether the next update will look at a deployment for the first time.
pub fn is_due(host: &Host) -> Result<bool> {
    Ok(Seen::if_due(host)?.is_some())
}

fn has_os_update(host: &Host) -> bool {
    PendingUpdate::load(host).is_ok_and(|pending| pending.os.is_some())
}

fn is_early(host: &Host) -> Result<bool> {
    Ok(!Systemd::if_running(host)?.map_or(Ok(false), |systemd| systemd.reached_basic_target())?)
}

/// Puts the config into the booted deployment. A failure must not keep anybody from repairing the
/// host, and the next update tries again.
pub(super) fn restore_config(lock: HostLock<'_>) -> HostLock<'_> {
    let host = lock.host;
    let (mut lock, outcome) = match plan(&lock) {
        Ok(None) => (lock, Ok(None)),
        Err(error) => (lock, Err(error)),
        Ok(Some((plan, reboot_due))) => {
            let update = Update::new(lock, plan, UpdateKind::NewDeployment);
            let outcome = DeferredStop::begin().and_then(|stop| update.carry_out(&stop));
            let recovered = Recovered {
                config: update.plan.to,
                outcome: TransactionOutcome::Finished,
                reboot_due,
                is_new_deployment: true,
            };
            (update.lock, outcome.map(|_| Some(recovered)))
        }
    };
    // Ask for a reboot only once the deployment is recorded, or it could repeat for ever.
    let record = || Seen::if_due(host)?.map_or(Ok(()), |seen| seen.write(host));
    match outcome.and_then(|recovered| record().map(|()| recovered)) {
        Ok(None) => {}
        Ok(Some(mut recovered)) => {
            recovered.reboot_due |= lock.recovered.is_some_and(|earlier| earlier.reboot_due);
            lock.recovered = Some(recovered);
        }
        Err(error) => {
            log::error!("the config cannot be put into this deployment: {error}");
            LastError::record(host, "the config to a new deployment", error.to_string());
        }
    }
    lock
}

/// The plan that restores the config, if one is needed, and whether it needs a reboot.
fn plan(lock: &HostLock<'_>) -> Result<Option<(Plan, bool)>> {
    let host = lock.host;
    let is_new = is_due(host)?;
    if !is_new && !has_os_update(host) {
        return Ok(None);
    }
    // Whoever goes on to read the state will report that it cannot be read.
    let Ok(mut current_state) = host.current_state() else { return Ok(None) };
    let planned = match after_switch(lock, &mut current_state)? {
        None if is_new => after_merge(host, current_state)?,
        other => other,
    };
    let Some(mut plan) = planned else { return Ok(None) };
    let needs = &mut plan.disruption.needs;
    if !is_early(host)? {
        let is_reboot_due = needs.level == Level::Reboot;
        return Ok(Some((plan, is_reboot_due)));
    }
    // No service can be restarted yet, and systemd has read its units already.
    needs.actions.clear();
    let is_reboot_due = needs.level != Level::None;
    Ok(Some((plan, is_reboot_due)))
}

/// A deployment that a rollback has switched to has the `/etc` that it was left with.
fn after_switch(lock: &HostLock<'_>, current_state: &mut CurrentState) -> Result<Option<Plan>> {
    let host = lock.host;
    let pending = current_state.os_update.as_ref();
    if !pending.is_some_and(|os| os.is_switch && os.boot_id != current_state.boot_id) {
        return Ok(None);
    }
    let history = History::of(host)?;
    // A config that is in no generation was written by another program, so leave it.
    let Some((found, present)) = history.at(current_state.identity()).zip(history.latest()) else {
        return Ok(None);
    };
    if found.number == present.number {
        return Ok(None);
    }
    lock.edit("the originals from the other deployment", |edits| edits.unpack_originals())?;
    if let Some(manifest) = found.read_manifest(host)? {
        current_state.manifest.take_etc_from(manifest);
    }
    let options = Options { is_forced: true, os_target: OsTarget::Untouched, ..Options::default() };
    rollback::plan(host, &host.planner(current_state), Some(present), None, options).map(Some)
}

/// A deployment that was staged, by whoever, has had its image's defaults merged into `/etc`.
fn after_merge(host: &Host, mut current_state: CurrentState) -> Result<Option<Plan>> {
    // With no record, only a boot or an update of ours is a sign that an image may have come.
    if !host.has(&format!("{}/{}", paths::STATE_DIR, Seen::NAME))?
        && !(current_state.manifest_matches
            && (current_state.os_update.is_some() || is_early(host)?))
    {
        return Ok(None);
    }
    if current_state.is_first_boots()
        && let Some(served) = host.read_file(paths::SERVED_CONFIG)?
    {
        current_state.config = Some(read_record(paths::SERVED_CONFIG, served)?);
    }
    let plan = host.planner(&current_state).repair_after_new_image()?;
    Ok(Some(plan).filter(|plan| plan.changes.iter().any(|change| !change.is_noop())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::Seen>("1/deployment.json");
    }
}
