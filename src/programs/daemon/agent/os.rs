//! The node's OS: what is done for it at start-up, and what follows the reboot of an update.

use std::time::{Duration, Instant};

use super::progress::{Abandoned, Phase, Target};
use super::sync_result::{Requeue, SyncResult};
use super::{Agent, PROGRAM, target_on_disk};
use crate::api::node::{State, annotation};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::os::Os;
use crate::lifecycle::os::{self, OsUpdateStatus};
use crate::lifecycle::{HostLock, arrival, volatile};
use crate::plan::os::Deployments;
use crate::plan::{CurrentState, Plan};
use crate::sys::signals::DeferredStop;

/// Less than the watchdog allows a step. What has been fetched by then is kept.
const RESTAGING_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl Agent {
    /// Puts the config into a new deployment, on a host that has no unit to do that earlier.
    pub(super) fn arrive(&mut self) -> Result<()> {
        if !self.has_arrived && (arrival::is_due(&self.host)? || volatile::is_due(&self.host)?) {
            let inhibit = self.shutdown_guard.inhibit();
            let recovered = HostLock::acquire(&self.host, PROGRAM)?.recovered;
            drop(inhibit);
            self.progress.owes_reboot |= recovered.is_some_and(|it| it.reboot_due);
            self.save()?;
        }
        self.has_arrived = true;
        Ok(())
    }

    /// None of this is worth holding up an update for.
    pub(super) fn attend_to_os(&mut self) -> SyncResult<()> {
        let host = self.host.clone();
        let Some(os) = Os::if_image_based(&host).filter(|os| os.tool().is_some()) else {
            return Ok(());
        };
        let clear_up = || match os.has_leftovers()? {
            true => HostLock::acquire(&host, PROGRAM).map(drop),
            false => os.link_credentials(),
        };
        let is_control_plane = self.cluster.node.is_control_plane();
        let tuned = if is_control_plane { os.tune_for_control_plane() } else { Ok(()) };
        let measured =
            os.booted().map(|booted| self.metrics.values().note(&self.cluster.name, booted));
        for error in [clear_up(), tuned, measured].into_iter().filter_map(Result::err) {
            log::warn!("{error}");
        }

        let failure = os::finalization_failure(&host);
        if failure.is_some() || self.cluster.node.annotation(annotation::FINALIZE_FAILURE).is_some()
        {
            let line = super::cluster::shortened(&failure.unwrap_or_default());
            self.cluster.annotate(annotation::FINALIZE_FAILURE, Some(&line))?;
        }
        Ok(())
    }

    /// Does what is left to do for an OS update. Returns whether it changed the host. It needs no
    /// cluster, as the new files on the old OS may be why that is out of reach.
    pub(super) fn follow_os_update(
        &mut self,
        current_state: &CurrentState,
        desired: Option<&Target>,
    ) -> SyncResult<bool> {
        let (host, shutdown_guard) = (self.host.clone(), self.shutdown_guard.clone());
        let Some(on_disk) = target_on_disk(current_state) else { return Ok(false) };
        // Any other target gets a plan of its own, which starts from what is booted.
        let is_wanted = || {
            let is_forced = self.progress.is_forced() || host.has(paths::FORCE_FILE)?;
            Ok::<_, Error>(desired.is_none_or(|desired| *desired == on_disk && !is_forced))
        };
        match OsUpdateStatus::of(&host, current_state)? {
            OsUpdateStatus::Booted => {
                let _inhibitor = shutdown_guard.inhibit();
                os::conclude(&host, PROGRAM)?;
            }
            OsUpdateStatus::Unstaged if is_wanted()? => {
                self.set_status(format!("staging the OS for {on_disk} again"));
                let started = Instant::now();
                os::restage(&host, PROGRAM, &|| started.elapsed() > RESTAGING_TIMEOUT, |update| {
                    let _inhibitor = shutdown_guard.inhibit();
                    update.carry_out(&DeferredStop::begin()?)
                })?;
            }
            OsUpdateStatus::Failed(cause) if is_wanted()? => self.give_up(on_disk, &cause)?,
            OsUpdateStatus::AwaitsReboot => {
                // Even if `mcdctl repair` staged it, the node is not at its config without one.
                self.progress.owes_reboot = true;
                return Ok(false);
            }
            OsUpdateStatus::Settled
                if self
                    .progress
                    .abandoned
                    .as_ref()
                    .is_some_and(|abandoned| abandoned.target == on_disk) =>
            {
                // The host has got there by some other way.
                if host.planner(current_state).os_drift()?.is_empty() {
                    self.progress.abandoned = None;
                }
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// With no cluster to ask, goes on with an OS update for which the node is drained already.
    pub(super) fn follow_os_update_alone(&mut self) -> SyncResult<Option<Requeue>> {
        if self.progress.phase != Phase::Rebooting || Os::if_image_based(&self.host).is_none() {
            return Ok(None);
        }
        let current_state = self.host.current_state()?;
        if self.follow_os_update(&current_state, None)? {
            return Ok(Some(Requeue::NOW));
        }
        let is_for_os = current_state.os_update.is_some() || self.progress.abandoned.is_some();
        if !(is_for_os && current_state.is_reboot_due()) {
            return Ok(None);
        }
        self.progress.owes_reboot = true;
        self.check_reboot_bound()?;
        self.request_reboot().map(Some)
    }

    fn give_up(&mut self, target: Target, cause: &str) -> SyncResult<()> {
        let reason = format!(
            "updating to {target}: {cause}; the update was undone; remove the cause and create {}, or withdraw the config",
            paths::FORCE_FILE
        );
        self.progress.abandoned = Some(Abandoned { target, reason: reason.clone() });
        self.save()?;
        let shutdown_guard = self.shutdown_guard.clone();
        let inhibit = shutdown_guard.inhibit();
        os::give_up(&self.host, PROGRAM, cause, &DeferredStop::begin()?)?;
        drop(inhibit);
        let restored = self.host.current_state()?;
        self.failed_to_apply = target_on_disk(&restored);
        self.progress.target = self.failed_to_apply.clone().unwrap_or_default();
        (self.progress.digest, self.progress.reboots) = (restored.manifest.config_digest, 0);
        self.save()?;
        self.metrics.values().pivot_errors += 1;
        self.fail(State::Degraded, &reason);
        Ok(())
    }

    /// Whether the host is new, and has the files of its first config but not the OS.
    pub(super) fn lacks_deployment(&self, current_state: &CurrentState) -> Result<bool> {
        Ok(self.progress.is_new_host && !self.host.planner(current_state).os_drift()?.is_empty())
    }

    /// Such a host was cordoned as it joined, so it has no pods to speak of.
    pub(super) fn is_bootstrap_pivot(&self) -> bool {
        let node = &self.cluster.node;
        self.progress.is_new_host
            && !self.progress.is_forced()
            && node.spec.unschedulable
            && node.annotation(annotation::CURRENT_CONFIG) == Some(&self.progress.target.config)
    }

    pub(super) fn emit_os_started(&self, plan: &Plan) {
        let Some(staging) = plan.staging() else { return };
        let fields = Vec::from_iter(plan.os.iter().map(|change| change.field)).join(", ");
        if staging.changes_packages() {
            let image = staging.goal.image.as_deref().unwrap_or("the booted image");
            self.cluster.emit_event("InClusterUpgrade", &format!("updating from {image}"));
        }
        self.cluster.emit_event("OSUpdateStarted", &format!("changing {fields} for {}", plan.to));
    }

    pub(super) fn emit_os_staged(&self, plan: &Plan) {
        if let Some(obstacle) = plan.os_not_applied.filter(|_| !plan.os.is_empty()) {
            self.cluster.emit_event(
                "OSUpgradeSkipped",
                &format!("OS settings are not applied, as {obstacle}"),
            );
        }
        let Some(staging) = plan.staging() else { return };
        match &staging.image {
            Some(image) => {
                self.cluster.emit_event("OSUpgradeApplied", &format!("rebased to {image}"))
            }
            None => self.cluster.emit_event("OSUpgradeSkipped", "the image stays as it is"),
        }
        self.cluster.emit_event("OSUpdateStaged", &format!("the OS for {} is staged", plan.to));
        self.metrics.values().pivot_errors = 0;
    }
}
