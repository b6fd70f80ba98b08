//! The node's OS: what is done for it at start-up, and what follows the reboot of an update.

use super::progress::{Abandoned, Target};
use super::setback::Attempt;
use super::{Agent, PROGRAM, target_on_disk};
use crate::error::Result;
use crate::host::os::Os;
use crate::kube::node::{State, annotation};
use crate::paths;
use crate::plan::os::Deployments;
use crate::plan::{Baseline, Plan};
use crate::sys::signals::DeferredStop;
use crate::update::Writer;
use crate::update::os::{self, Standing};

impl Agent {
    /// None of this is worth holding up an update for.
    pub(super) fn attend_to_os(&mut self) -> Attempt<()> {
        let host = self.host.clone();
        let Some(os) = Os::if_image_based(&host).filter(|os| os.tool().is_some()) else {
            return Ok(());
        };
        let clear_up = || match os.has_leftovers()? {
            true => Writer::acquire(&host, PROGRAM).map(drop),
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

    /// Ends an OS update that has arrived, or that never will. Returns whether it did.
    pub(super) fn end_os_update(
        &mut self,
        standing: &Standing,
        baseline: &Baseline,
        desired: &Target,
    ) -> Attempt<bool> {
        let lifeline = self.lifeline.clone();
        // Any other target gets a plan of its own, which starts from what is booted.
        let is_stuck = target_on_disk(baseline).as_ref() == Some(desired)
            && !self.progress.is_forced()
            && !self.host.has(paths::FORCE_FILE)?;
        match standing {
            Standing::Arrived | Standing::Diverged(_) => {
                let _shield = lifeline.shield();
                os::conclude(&self.host, PROGRAM)?;
            }
            Standing::Failed(cause) if is_stuck => {
                let reason = format!(
                    "updating to {desired}: {cause}; the update was undone; remove the cause and create {}, or withdraw the config",
                    paths::FORCE_FILE
                );
                log::error!("{reason}");
                self.progress.abandoned =
                    Some(Abandoned { target: desired.clone(), reason: reason.clone() });
                self.save()?;
                let shield = lifeline.shield();
                os::give_up(&self.host, PROGRAM, cause, &DeferredStop::begin()?)?;
                drop(shield);
                let restored = self.host.baseline()?;
                self.failed_to_apply = target_on_disk(&restored);
                self.progress.digest = restored.ledger.config_digest;
                self.save()?;
                self.metrics.values().pivot_errors += 1;
                self.cluster.report(State::Degraded, &reason)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether the files may be the target's while the OS has yet to be staged for it.
    pub(super) fn lacks_deployment(
        &self,
        standing: &Standing,
        baseline: &Baseline,
    ) -> Result<bool> {
        Ok(match standing {
            Standing::Unstaged | Standing::Failed(_) => true,
            _ => self.progress.is_new_host && !self.host.planner(baseline).os_drift()?.is_empty(),
        })
    }

    /// A new host that lacks the OS of its first config has run no pods to speak of.
    pub(super) fn is_bootstrap_pivot(&self) -> bool {
        let first = self.cluster.node.annotation(annotation::CURRENT_CONFIG);
        self.progress.is_new_host
            && !self.progress.is_forced()
            && first == Some(&self.progress.target.config)
    }

    pub(super) fn tell_os_started(&self, plan: &Plan) {
        let Some(staging) = plan.staging() else { return };
        let fields = Vec::from_iter(plan.os.iter().map(|change| change.field)).join(", ");
        if staging.changes_packages() {
            let image = staging.goal.image.as_deref().unwrap_or("the booted image");
            self.cluster.tell("InClusterUpgrade", &format!("updating from {image}"));
        }
        self.cluster.tell("OSUpdateStarted", &format!("changing {fields} for {}", plan.to));
    }

    pub(super) fn tell_os_staged(&self, plan: &Plan) {
        if let Some(obstacle) = plan.os_not_applied.filter(|_| !plan.os.is_empty()) {
            self.cluster
                .tell("OSUpgradeSkipped", &format!("OS settings are not applied, as {obstacle}"));
        }
        let Some(staging) = plan.staging() else { return };
        match &staging.image {
            Some(image) => self.cluster.tell("OSUpgradeApplied", &format!("rebased to {image}")),
            None => self.cluster.tell("OSUpgradeSkipped", "the image stays as it is"),
        }
        self.cluster.tell("OSUpdateStaged", &format!("the OS for {} is staged", plan.to));
        self.metrics.values().pivot_errors = 0;
    }
}
