//! The node's OS: what is done for it at start-up, and what follows the reboot of an update.

use std::time::{Duration, Instant};

use super::context::{Context, target_on_disk};
use super::progress::{Phase, Target, owes_reboot};
use super::reboot::{RebootRequest, check_reboot_bound};
use super::sync_result::{Requeue, SyncError, SyncResult};
use crate::api::node::annotation;
use crate::base::error::Result;
use crate::base::paths;
use crate::host::os::Os;
use crate::lifecycle::executor::{self, Executor};
use crate::lifecycle::{Action, HostLock, Role, Status, new_deployment, os, volatile};
use crate::plan::os::Deployments;
use crate::plan::{CurrentState, Plan, Rebooter};
use crate::programs::daemon::PROGRAM;

/// Less than the watchdog allows a step. What has been fetched by then is kept.
const RESTAGING_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Puts the config into a new deployment, on a host that has no unit to do that earlier.
pub fn restore_after_boot(cx: &mut Context) -> Result<()> {
    if new_deployment::is_due(&cx.host)? || volatile::is_due(&cx.host)? {
        let _inhibitor = cx.shutdown_guard.inhibit();
        HostLock::acquire(&cx.host, PROGRAM)?;
    }
    Ok(())
}

/// Clears up, tunes and reports on the OS. A failure on the host is only logged.
pub fn start_up(cx: &mut Context) -> SyncResult<()> {
    let host = cx.host.clone();
    let Some(os) = Os::if_image_based(&host).filter(|os| os.tool().is_some()) else {
        return Ok(());
    };
    let clear_up = || match os.has_leftovers()? {
        true => HostLock::acquire(&host, PROGRAM).map(drop),
        false => os.link_credentials(),
    };
    let is_control_plane = cx.cluster.node.is_control_plane();
    let tuned = if is_control_plane { os.tune_for_control_plane() } else { Ok(()) };
    let measured = os.booted().map(|booted| cx.metrics.values().note(&cx.cluster.name, booted));
    for error in [clear_up(), tuned, measured].into_iter().filter_map(Result::err) {
        log::warn!("{error}");
    }

    let failure = os::finalization_failure(&host);
    if failure.is_some() || cx.cluster.node.annotation(annotation::FINALIZE_FAILURE).is_some() {
        let line = super::cluster::shortened(&failure.unwrap_or_default());
        cx.cluster.annotate(annotation::FINALIZE_FAILURE, Some(&line))?;
    }
    Ok(())
}

/// Does what is left to do for an OS update. Returns whether it changed the host. It needs no
/// cluster, as the new files on the old OS may be why that is out of reach.
pub fn follow_os_update(
    cx: &mut Context,
    current_state: &CurrentState,
    desired: Option<&Target>,
) -> SyncResult<bool> {
    let Some(on_disk) = target_on_disk(current_state).filter(|_| current_state.os_update.is_some())
    else {
        return Ok(false);
    };
    // Any other target gets a plan of its own, which starts from what is booted.
    let is_forced = cx.progress.is_forced() || cx.host.has(paths::FORCE_FILE)?;
    let is_wanted = desired.is_none_or(|desired| *desired == on_disk && !is_forced);
    let started = Instant::now();
    let executor = Executor {
        host: &cx.host,
        program: PROGRAM,
        role: Role::OsFollower { is_wanted, rebooter: Rebooter::Daemon },
        inhibit: &|| cx.shutdown_guard.inhibit(),
        cancel: &|| started.elapsed() > RESTAGING_TIMEOUT,
    };
    match executor.step()? {
        Action::Wait(Status::Unknown(error)) => return Err(SyncError::degraded(error)),
        // Even if `mcdctl repair` staged it, the node is not at its config without a reboot.
        Action::Wait(Status::AwaitsReboot) if !owes_reboot(current_state) => {
            let _inhibitor = cx.shutdown_guard.inhibit();
            executor::owe_reboot(&cx.host, PROGRAM, None)?;
        }
        Action::Wait(_) => return Ok(false),
        Action::AbandonOsUpdate(_) => {
            cx.metrics.values().pivot_errors += 1;
            cx.progress.target = target_on_disk(&cx.host.current_state()?).unwrap_or_default();
            cx.progress.reboots = 0;
            cx.save()?;
        }
        _ => {}
    }
    Ok(true)
}

/// With no cluster to ask, goes on with an OS update for which the node is drained already.
pub fn follow_os_update_alone(
    cx: &mut Context,
    reboot: &mut RebootRequest,
) -> SyncResult<Option<Requeue>> {
    if cx.progress.phase != Phase::Rebooting || Os::if_image_based(&cx.host).is_none() {
        return Ok(None);
    }
    let current_state = cx.host.current_state()?;
    if follow_os_update(cx, &current_state, None)? {
        return Ok(Some(Requeue::NOW));
    }
    if !owes_reboot(&current_state) {
        return Ok(None);
    }
    check_reboot_bound(cx)?;
    reboot.request_reboot(cx).map(Some)
}

pub fn emit_os_started(cx: &Context, plan: &Plan) {
    let Some(staging) = plan.staging() else { return };
    let fields = Vec::from_iter(plan.os.iter().map(|change| change.field)).join(", ");
    if staging.changes_packages() {
        let image = staging.goal.image.as_deref().unwrap_or("the booted image");
        cx.cluster.emit_event("InClusterUpgrade", &format!("updating from {image}"));
    }
    cx.cluster.emit_event("OSUpdateStarted", &format!("changing {fields} for {}", plan.to));
}

pub fn emit_os_staged(cx: &Context, plan: &Plan) {
    if let Some(obstacle) = plan.os_not_applied.filter(|_| !plan.os.is_empty()) {
        cx.cluster
            .emit_event("OSUpgradeSkipped", &format!("OS settings are not applied, as {obstacle}"));
    }
    let Some(staging) = plan.staging() else { return };
    match &staging.image {
        Some(image) => cx.cluster.emit_event("OSUpgradeApplied", &format!("rebased to {image}")),
        None => cx.cluster.emit_event("OSUpgradeSkipped", "the image stays as it is"),
    }
    cx.cluster.emit_event("OSUpdateStaged", &format!("the OS for {} is staged", plan.to));
    cx.metrics.values().pivot_errors = 0;
}
