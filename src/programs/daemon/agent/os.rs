//! The node's OS: what is done for it at start-up, and what follows the reboot of an update.

use std::time::{Duration, Instant};

use super::progress::{Phase, Target, owes_reboot};
use super::sync_result::{Requeue, SyncError, SyncResult};
use super::{Agent, PROGRAM, target_on_disk};
use crate::api::node::annotation;
use crate::base::error::Result;
use crate::base::paths;
use crate::host::os::Os;
use crate::lifecycle::executor::{self, Executor};
use crate::lifecycle::{Action, HostLock, Role, Status, new_deployment, os, volatile};
use crate::plan::os::Deployments;
use crate::plan::{CurrentState, Plan, Rebooter};

/// Less than the watchdog allows a step. What has been fetched by then is kept.
const RESTAGING_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl Agent {
    /// Puts the config into a new deployment, on a host that has no unit to do that earlier.
    pub(super) fn arrive(&mut self) -> Result<()> {
        if !self.has_arrived
            && (new_deployment::is_due(&self.host)? || volatile::is_due(&self.host)?)
        {
            let _inhibitor = self.shutdown_guard.inhibit();
            HostLock::acquire(&self.host, PROGRAM)?;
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
        let Some(on_disk) =
            target_on_disk(current_state).filter(|_| current_state.os_update.is_some())
        else {
            return Ok(false);
        };
        // Any other target gets a plan of its own, which starts from what is booted.
        let is_forced = self.progress.is_forced() || self.host.has(paths::FORCE_FILE)?;
        let is_wanted = desired.is_none_or(|desired| *desired == on_disk && !is_forced);
        let started = Instant::now();
        let executor = Executor {
            host: &self.host,
            program: PROGRAM,
            role: Role::OsFollower { is_wanted, rebooter: Rebooter::Daemon },
            inhibit: &|| self.shutdown_guard.inhibit(),
            cancel: &|| started.elapsed() > RESTAGING_TIMEOUT,
        };
        match executor.step()? {
            Action::Wait(Status::Unknown(error)) => return Err(SyncError::degraded(error)),
            // Even if `mcdctl repair` staged it, the node is not at its config without a reboot.
            Action::Wait(Status::AwaitsReboot) if !owes_reboot(current_state) => {
                let _inhibitor = self.shutdown_guard.inhibit();
                executor::owe_reboot(&self.host, PROGRAM, None)?;
            }
            Action::Wait(_) => return Ok(false),
            Action::AbandonOsUpdate(_) => {
                self.metrics.values().pivot_errors += 1;
                self.progress.target =
                    target_on_disk(&self.host.current_state()?).unwrap_or_default();
                self.progress.reboots = 0;
                self.save()?;
            }
            _ => {}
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
        if !owes_reboot(&current_state) {
            return Ok(None);
        }
        self.check_reboot_bound()?;
        self.request_reboot().map(Some)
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
