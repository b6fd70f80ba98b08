//! The first boot of a deployment, whose `/etc` may not be as the config wants it.
//!
//! This may run early in that boot, so its plans run none of the OS tools.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cluster::Hold;
use super::history::History;
use super::record::Record;
use super::state_update::UpdateKind;
use super::{HostLock, LastError, Recovered, Update, rollback};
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
    /// Each deployment has an `/etc` of its own. Unlike its name, this can be had at any time.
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
            || (has_state(host, Hold::NAME)? && !has_state(host, paths::OS_UPDATE)?)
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

/// Whether the next writer will look at a deployment for the first time.
pub fn is_due(host: &Host) -> Result<bool> {
    Ok(Seen::if_due(host)?.is_some())
}

fn has_state(host: &Host, name: &str) -> Result<bool> {
    host.has(&format!("{}/{name}", paths::STATE_DIR))
}

fn is_early(host: &Host) -> Result<bool> {
    Ok(!Systemd::if_running(host)?.map_or(Ok(false), |systemd| systemd.reached_basic_target())?)
}

/// Puts the config into the booted deployment. A failure must not keep anybody from mending the
/// host, and the next writer tries again.
pub(super) fn arrive(writer: HostLock<'_>) -> HostLock<'_> {
    let host = writer.host;
    let (mut writer, outcome) = match plan(&writer) {
        Ok(None) => (writer, Ok(None)),
        Err(error) => (writer, Err(error)),
        Ok(Some((plan, reboot_due))) => {
            let update = Update::new(writer, plan).on(UpdateKind::Arrival);
            let outcome = DeferredStop::begin().and_then(|stop| update.carry_out(&stop));
            let (config, ending) = (update.plan.to, TransactionOutcome::Finished);
            let recovered = Recovered { config, ending, reboot_due, is_arrival: true };
            (update.writer, outcome.map(|_| Some(recovered)))
        }
    };
    // With no record there is no reboot, which could otherwise repeat for ever.
    let record = || Seen::if_due(host)?.map_or(Ok(()), |seen| seen.write(host));
    match outcome.and_then(|recovered| record().map(|()| recovered)) {
        Ok(None) => {}
        Ok(Some(mut recovered)) => {
            recovered.reboot_due |= writer.recovered.is_some_and(|earlier| earlier.reboot_due);
            writer.recovered = Some(recovered);
        }
        Err(error) => {
            log::error!("the config cannot be put into this deployment: {error}");
            LastError::record(host, "the config to a new deployment", error.to_string());
        }
    }
    writer
}

/// Also returns whether it takes a reboot.
fn plan(writer: &HostLock<'_>) -> Result<Option<(Plan, bool)>> {
    let host = writer.host;
    let is_new = is_due(host)?;
    if !is_new && !has_state(host, paths::OS_UPDATE)? {
        return Ok(None);
    }
    // Whoever goes on to read the baseline will report that it cannot be read.
    let Ok(mut current_state) = host.current_state() else { return Ok(None) };
    let planned = match after_switch(writer, &mut current_state)? {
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
fn after_switch(writer: &HostLock<'_>, current_state: &mut CurrentState) -> Result<Option<Plan>> {
    let host = writer.host;
    let pending = current_state.os_update.as_ref();
    if !pending.is_some_and(|os| os.is_switch && os.reboot.boot_id != current_state.boot_id) {
        return Ok(None);
    }
    let history = History::of(host)?;
    // A config that is no generation is not from the past, but from another program.
    let Some((found, present)) = history.at(current_state).zip(history.latest()) else {
        return Ok(None);
    };
    if found.number == present.number {
        return Ok(None);
    }
    writer.edit("the originals from the other deployment", |edits| edits.unpack_originals())?;
    if let Some(manifest) = found.read_manifest(host)? {
        current_state.manifest.take_etc_from(manifest);
    }
    let options = Options { is_forced: true, os_target: OsTarget::Untouched, ..Options::default() };
    rollback::plan(host, &host.planner(current_state), Some(present), options).map(Some)
}

/// Any other has had its image's defaults merged into `/etc`, whoever staged it.
fn after_merge(host: &Host, mut current_state: CurrentState) -> Result<Option<Plan>> {
    // With no record, only a boot or an update of ours is a sign that an image may have come.
    if !has_state(host, Seen::NAME)?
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
