//! An update of the OS after its transaction: finding its deployment, staging it again, or giving up.

use super::history::History;
use super::host_lock::HostLock;
use super::next::{Deployed, MAX_STAGING_FAILURES};
use super::pending::PendingUpdate;
use super::recovery::edit;
use super::rollback::keep_credentials;
use super::state_update::UpdateKind;
use super::status::LastError;
use super::update::Update;
use crate::base::error::{Context, Error, Result};
use crate::config::{read_record, sha256};
use crate::host::Host;
use crate::host::journal::Journal;
use crate::host::systemd::Systemd;
use crate::plan::os::{Declared, Previous};
use crate::plan::{Options, OsChange, OsTarget, Rebooter};
use crate::sys::command::Cancel;
use crate::sys::signals::DeferredStop;

pub(super) fn locate(host: &Host) -> Result<Deployed> {
    let current = host.current_state()?;
    let planner = host.planner(&current);
    let (Some(update), Some(os)) = (&current.os_update, planner.deployments()) else {
        return Ok(Deployed::Booted);
    };
    let missing = update.goal.changes_to(os.booted()?);
    let missing = Vec::from_iter(missing.iter().map(OsChange::mismatch)).join("; ");
    Ok(if missing.is_empty() {
        Deployed::Booted
    } else if !update.is_outstanding(os.booted()?) {
        Deployed::Diverged(missing)
    } else if update.boot_id != current.boot_id {
        Deployed::Lost(missing, finalization_failure(host))
    } else if planner.os_drift()?.is_empty() {
        Deployed::Staged
    } else {
        Deployed::Lost(missing, None)
    })
}

/// Why a deployment was not finalised at the last shutdown, if it says.
pub fn finalization_failure(host: &Host) -> Option<String> {
    let found = Journal::if_running(host)
        .and_then(|journal| journal.map_or(Ok(None), |journal| journal.finalization_failure()));
    // There may well be no previous boot.
    found.inspect_err(|error| log::debug!("{error}")).ok().flatten()
}

/// Stages the update again. A failure counts toward the limit, unless a stop or shutdown caused it.
pub(super) fn restage<G>(
    host: &Host,
    program: &str,
    rebooter: Rebooter,
    cancel: Cancel<'_>,
    inhibit: &dyn Fn() -> G,
) -> Result<()> {
    // It may be early in a boot, and a network that is not up yet is no failure.
    if let Some(Err(error)) =
        Systemd::if_running(host)?.map(|systemd| systemd.start("network-online.target"))
    {
        log::warn!("{error}");
    }
    log::warn!("the new deployment is neither booted nor staged, so it is staged again");
    let boot_id = host.boot_id()?;
    let is_repeat = PendingUpdate::load(host)?.os.is_some_and(|os| os.boot_id == boot_id);
    let outcome =
        Update::prepare_unattended(host, program, UpdateKind::Os, |planner| planner.restage())
            .and_then(|(update, _)| {
                update.download(cancel)?;
                let _inhibitor = inhibit();
                update.rebooted_by(rebooter).carry_out(&DeferredStop::begin()?).map(drop)
            });
    let is_stopped = DeferredStop::begin()?.is_requested();
    let failure = match &outcome {
        Ok(()) if is_repeat => None,
        Err(Error::Busy(_)) | Ok(()) => return outcome,
        Err(_) if is_stopped || host.is_shutting_down() => return outcome,
        Err(error) => Some(error.to_string()),
    };
    edit(host, program, "the count of attempts", |edits| {
        let mut pending = PendingUpdate::load(host)?;
        if let Some(os) = &mut pending.os {
            os.repeats = os.repeats.saturating_add(failure.is_none().into());
            os.failures.extend(failure.clone());
            os.failures.truncate(MAX_STAGING_FAILURES);
        }
        pending.store(edits)
    })?;
    outcome
}

/// Gives the update up, and goes back to the files of the deployment that does boot.
pub fn abandon(lock: HostLock<'_>, cause: &str, rebooter: Rebooter) -> Result<()> {
    let host = lock.host;
    let failed = host.current_state()?;
    let go_back = || {
        let planner = host.planner(&failed);
        let plan = match failed.os_update.as_ref().and_then(|update| update.previous.clone()) {
            None => planner.plan_os(
                "the booted deployment",
                &OsTarget::AsBooted,
                &Declared::default(),
                |_| Ok(()),
            )?,
            Some(Previous { config, image }) => {
                let os_target = OsTarget::AsBooted;
                let mut options = Options {
                    image,
                    is_rollback: true,
                    is_forced: true,
                    os_target,
                    ..Options::default()
                };
                let history = History::of(host)?;
                let mut previous = history.generations.iter().nth_back(1);
                previous.take_if(|it| it.identity.digest != sha256(config.as_bytes()));
                let is_one_update = previous.is_some();
                options.earlier_manifest = previous.and_then(|it| it.read_manifest(host).ok()?);
                options.keeps_revocations = !is_one_update;
                let mut config = read_record("the earlier config", config.into())?;
                if let Some(later) = failed.config.as_ref().filter(|_| !is_one_update) {
                    keep_credentials(&mut config.ignition, later.ignition.clone());
                }
                planner.plan(&config, &options)?
            }
        };
        let update = Update::new(lock, plan, UpdateKind::Abandon { cause: cause.into() });
        update.rebooted_by(rebooter).carry_out(&DeferredStop::begin()?)
    };
    go_back().context(|| format!("{cause}; going back"))?;
    LastError::record(
        host,
        &failed.config.map(|config| config.name).unwrap_or_default(),
        cause.into(),
    );
    Ok(())
}
