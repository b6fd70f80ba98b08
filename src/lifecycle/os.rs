//! An OS update beyond its transaction: the download before it, and the check after the reboot.

use super::{LastError, Update, UpdateKind, UpdateReport, edit, record};
use crate::base::error::{Context, Error, Result};
use crate::base::{paths, state_file};
use crate::config::{Mode, read_record};
use crate::host::Host;
use crate::host::journal::Journal;
use crate::host::os::Os;
use crate::host::systemd::Systemd;
use crate::plan::os::{Aim, Previous, Retreat, Staging};
use crate::plan::{CurrentState, Options, OsChange, OsTarget, Plan, Planner};
use crate::sys::command::Cancel;
use crate::sys::lock::Lock;
use crate::sys::signals::DeferredStop;

/// A power cut loses a staged deployment, so one miss is no verdict on it.
const MAX_ATTEMPTS: u32 = 2;
/// For staging it again. Meanwhile the host runs on files that were not meant for its OS.
const MAX_FAILURES: usize = 3;
/// For staging it again in one boot, when that succeeds and does not last.
const MAX_REPEATS: u32 = 3;

/// Where the last update of the OS stands.
#[derive(PartialEq)]
pub enum OsUpdateStatus {
    /// There is nothing to follow up.
    Settled,
    AwaitsReboot,
    /// The host has booted it.
    Booted,
    /// The host has left the old deployment, for one that differs in this way. That is drift, and
    /// the record stays until the next plan, as only it knows what was to go.
    Diverged(String),
    /// It is neither booted nor staged, and is to be staged again.
    Unstaged,
    /// The old deployment keeps booting, for this reason.
    Failed(String),
}

impl OsUpdateStatus {
    pub fn of(host: &Host, current_state: &CurrentState) -> Result<Self> {
        let planner = host.planner(current_state);
        let (Some(pending), Some(os)) = (&current_state.os_update, planner.deployments()) else {
            return Ok(Self::Settled);
        };
        let missing = pending.goal.changes_to(os.booted()?);
        let missing = Vec::from_iter(missing.iter().map(OsChange::mismatch)).join("; ");
        let is_same_boot = pending.reboot.boot_id == current_state.boot_id;
        Ok(if missing.is_empty() {
            Self::Booted
        } else if !pending.is_outstanding(os.booted()?) {
            Self::Diverged(format!(
                "the host has booted a deployment that is not as planned: {missing}"
            ))
        } else if is_same_boot && planner.os_drift()?.is_empty() {
            Self::AwaitsReboot
        } else if is_same_boot && pending.repeats >= MAX_REPEATS {
            Self::Failed(format!(
                "the new deployment was removed or locked {} times before a reboot ({missing}); look for another program that updates the OS",
                pending.repeats.saturating_add(1)
            ))
        } else if let Some(last) = pending.failures.get(MAX_FAILURES - 1) {
            Self::Failed(format!(
                "the new deployment was lost ({missing}), and could not be staged again: {last}"
            ))
        } else if is_same_boot || pending.attempts < MAX_ATTEMPTS {
            Self::Unstaged
        } else {
            let cause = finalization_failure(host).map_or(
                "the previous boot logged no failure to finalise it, so look for a power cut or a boot loader that falls back".into(),
                |line| format!("in the previous boot, {line}"),
            );
            Self::Failed(format!(
                "the new deployment did not boot in {MAX_ATTEMPTS} attempts ({missing}); {cause}"
            ))
        })
    }
}

/// Why a deployment was not finalised at the last shutdown, if it says.
pub fn finalization_failure(host: &Host) -> Option<String> {
    let found = Journal::if_running(host)
        .and_then(|journal| journal.map_or(Ok(None), |journal| journal.finalization_failure()));
    // There may well be no previous boot.
    found.inspect_err(|error| log::debug!("{error}")).ok().flatten()
}

/// It needs only a lock of its own, so that a slow link holds up no other change of the host.
pub fn download(host: &Host, program: &str, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
    let Some(os) = Os::if_image_based(host).filter(|_| staging.needs_download()) else {
        return Ok(());
    };
    let _lock = lock_idle(host, program)?;
    log::info!("downloading {}", staging.image.as_deref().unwrap_or("packages"));
    os.download(staging, cancel).context(|| "downloading")
}

/// So that a failure never has us cancel somebody else's work.
pub(super) fn lock_idle(host: &Host, program: &str) -> Result<Lock> {
    let lock = lock(host, program)?;
    Os::if_image_based(host).map_or(Ok(()), |os| os.check_idle()).map(|()| lock)
}

fn lock(host: &Host, program: &str) -> Result<Lock> {
    Lock::take(&record::open_directory(host)?, paths::OS_LOCK, program)
}

/// Removes what work on the OS left when it was cut short. The caller has seen to any transaction.
pub(super) fn clear_leftovers(host: &Host, program: &str) {
    let Some(os) = Os::if_image_based(host) else { return };
    let clear = || {
        if os.has_leftovers()? {
            lock(host, program).and_then(|_lock| os.abandon())
        } else {
            Ok(())
        }
    };
    match clear() {
        // Then they belong to a download that is under way.
        Ok(()) | Err(Error::Busy(_)) => {}
        Err(error) => log::warn!("{error}; `mcdctl recover` or the next update will clear up"),
    }
}

/// Ends an update that has `Booted`.
pub fn conclude(host: &Host, program: &str) -> Result<()> {
    edit(host, program, "the end of the OS update", |edits| {
        if OsUpdateStatus::of(host, &host.current_state()?)? == OsUpdateStatus::Booted {
            edits.forget_os_update()?;
        }
        Ok(())
    })
}

/// For an update that is `Unstaged`. Failures are counted, so that it has `Failed` in the end.
/// One that comes with a stop or a shutdown is not. `carry_out` lets the caller shield that part.
pub fn restage(
    host: &Host,
    program: &str,
    cancel: Cancel<'_>,
    carry_out: impl FnOnce(&Update<'_>) -> Result<UpdateReport>,
) -> Result<()> {
    // It may be early in a boot, and a network that is not up yet is no failure.
    if let Some(Err(error)) =
        Systemd::if_running(host)?.map(|systemd| systemd.start("network-online.target"))
    {
        log::warn!("{error}");
    }
    log::warn!("the new deployment is neither booted nor staged, so it is staged again");
    let current_state = host.current_state()?;
    let is_repeat =
        current_state.os_update.is_some_and(|it| it.reboot.boot_id == current_state.boot_id);
    let outcome = Update::prepare_unattended(host, program, restaging)
        .and_then(|(update, _)| update.download(cancel).and_then(|()| carry_out(&update)));
    let is_stopped = DeferredStop::begin()?.is_requested();
    let failure = match &outcome {
        Ok(_) if is_repeat => None,
        Err(Error::Busy(_)) | Ok(_) => return outcome.map(drop),
        Err(_) if is_stopped || host.is_shutting_down() => return outcome.map(drop),
        Err(error) => Some(error.to_string()),
    };
    edit(host, program, "the count of attempts", |edits| {
        let Some(mut pending) = host.current_state()?.os_update else { return Ok(()) };
        pending.repeats = pending.repeats.saturating_add(failure.is_none().into());
        pending.failures.extend(failure.clone());
        pending.failures.truncate(MAX_FAILURES);
        edits.write(record_path(), state_file::encode(&pending)?, Mode::PRIVATE_FILE)
    })?;
    outcome.map(drop)
}

fn record_path() -> String {
    format!("{}/{}", paths::STATE_DIR, paths::OS_UPDATE)
}

/// The plan that stages the current config's OS again.
pub(super) fn restaging(planner: &Planner<'_>) -> Result<Plan> {
    let CurrentState { config, image, .. } = planner.current_state;
    let Some(config) = config else {
        return planner.plan_os("no config", Aim::AsBooted, |_| Ok(()));
    };
    let aim = match planner.current_state.os_update.as_ref().and_then(|it| it.retreat.as_ref()) {
        Some(Retreat::Back { image: booted }) => {
            Aim::Back(&config.os, image.as_deref(), booted.as_deref())
        }
        Some(Retreat::Arguments) => Aim::Arguments(&config.os),
        None => Aim::Config(&config.os, image.as_deref()),
    };
    planner.plan_os(&config.name, aim, |_| Ok(()))
}

/// Ends an update that has `Failed`, by going back to the files of the deployment that does boot.
pub fn give_up(host: &Host, program: &str, cause: &str, stop: &DeferredStop) -> Result<()> {
    let make_plan = |planner: &Planner<'_>| {
        let pending = planner.current_state.os_update.as_ref();
        let Some(Previous { config, image }) = pending.and_then(|pending| pending.previous.clone())
        else {
            return planner.plan_os("the booted deployment", Aim::AsBooted, |_| Ok(()));
        };
        let options = Options {
            image,
            is_rollback: true,
            is_forced: true,
            os_target: OsTarget::AsBooted,
            ..Options::default()
        };
        planner.plan(&read_record(paths::OS_UPDATE, config.into())?, &options)
    };
    let going_back = || format!("{cause}; going back");
    let (update, failed) =
        Update::prepare_unattended(host, program, make_plan).context(going_back)?;
    let update = update.on(UpdateKind::Rollback { to: None, cause: Some(cause.into()) });
    update.carry_out(stop).context(going_back)?;
    LastError::record(
        host,
        &failed.config.map(|config| config.name).unwrap_or_default(),
        cause.into(),
    );
    Ok(())
}
