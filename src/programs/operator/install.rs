//! Installs and removes operands.
//!
//! An operand that is not ready delays only the upgrade of later operands, and only until its
//! deadline. So a node that is down cannot keep a certificate or a fix from the other nodes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::documents::{Document, Kind, Operand, PodTemplate, WorkloadSpec};
use super::manifests::Manifest;
use super::steps::Steps;
use super::waits::{self, USUAL_LIMIT, Wait};
use crate::api::objects::typed;
use crate::api::pool::annotation::RELEASE_VERSION;
use crate::base::error::Result;
use crate::cli::program;

/// On each workload and the ControllerConfig: the version, image and build that it is from.
const RELEASE: &str = "machine-config/release";
/// On each pod, so that a new build under the old tag replaces it.
const BUILD: &str = "machine-config/build";
const GENERATED_BY: &str = "machineconfiguration.openshift.io/generated-by-version";
/// The parts of a ControllerConfig's spec that come with a release.
const RELEASED: [&str; 4] =
    ["osImageURL", "baseOSContainerImage", "baseOSExtensionsContainerImage", "images"];

impl Steps<'_> {
    /// Applies a workload together with its RBAC, or neither. `adapt` edits the pod template.
    pub fn install_all(
        &mut self,
        manifests: &[Manifest],
        adapt: impl Fn(&mut PodTemplate),
    ) -> Result<()> {
        let mut objects = Vec::new();
        for manifest in manifests {
            objects.extend(manifest.objects()?);
        }
        if let Some(workload) = objects.iter_mut().find(|object| object.kind.is_workload()) {
            if self.held(workload)?.is_some() {
                return Ok(());
            }
            workload.annotate(RELEASE, self.release());
            let mut spec: WorkloadSpec = typed(&workload.document.spec)?;
            spec.template.metadata.annotations.insert(BUILD.into(), program::build());
            self.image.put_in(&mut spec.template.spec);
            adapt(&mut spec.template);
            workload.document.spec = json!(spec);
        }
        objects.iter().try_for_each(|object| self.install(object))
    }

    pub fn install_controller_config(&mut self, mut wanted: Operand) -> Result<()> {
        let stamps = [
            (RELEASE, self.release()),
            (GENERATED_BY, program::build()),
            (RELEASE_VERSION, self.options.version().into()),
        ];
        let held = self.held(&wanted)?;
        for (key, ours) in stamps {
            let stamp =
                held.as_ref().map_or(Some(&ours), |live| live.metadata.annotations.get(key));
            stamp.into_iter().for_each(|stamp| wanted.annotate(key, stamp));
        }
        if let (Some(live), Some(spec)) = (held, wanted.document.spec.as_object_mut()) {
            spec.retain(|key, _| !RELEASED.contains(&key.as_str()));
            spec.extend(
                RELEASED
                    .iter()
                    .filter_map(|key| Some((key.to_string(), live.spec.get(key)?.clone()))),
            );
        }
        self.install(&wanted)
    }

    pub fn install(&mut self, wanted: &Operand) -> Result<()> {
        let live = self.objects.apply(wanted)?;
        self.await_ready(wanted, &live);
        Ok(())
    }

    /// Deletes a manifest's workload, roles, role bindings and Secrets.
    pub fn withdraw(&mut self, manifest: Manifest) -> Result<()> {
        for object in manifest.objects()?.iter().rev() {
            let is_grant = object.kind.is_rbac() || object.kind == Kind::Secret;
            // Keep this binding: nodes that have joined need it to renew their certificates.
            let is_needed = object.document.metadata.name == "system-bootstrap-node-renewal";
            if object.kind.is_workload() || (is_grant && !is_needed) {
                self.objects.withdraw(object)?;
            }
        }
        Ok(())
    }

    pub fn live(&mut self, wanted: &Operand) -> Result<Option<Arc<Document>>> {
        let (resource, name) = wanted.address();
        self.objects.get(resource, name)
    }

    pub fn await_ready(&mut self, wanted: &Operand, live: &Document) {
        let limit = match wanted.kind {
            Kind::ControllerConfig if waits::has_failed(live) => Duration::ZERO,
            Kind::ControllerConfig => USUAL_LIMIT / 2,
            _ => USUAL_LIMIT,
        };
        if let Some((obstacle, progress)) = waits::obstacle(wanted.kind, live) {
            self.waits.push(Wait {
                step: self.step,
                name: wanted.to_string(),
                obstacle,
                progress,
                limit,
            });
        }
    }

    fn release(&self) -> String {
        format!("{} {} {}", self.options.version(), self.image.name, program::build())
    }

    /// The live object, if it is from another release and its upgrade must wait for now.
    fn held(&mut self, wanted: &Operand) -> Result<Option<Arc<Document>>> {
        let is_waiting = self.waits.iter().any(|wait| !self.deadlines.is_overdue(wait));
        let release = self.release();
        Ok(self
            .live(wanted)?
            .filter(|live| is_waiting && live.metadata.annotations.get(RELEASE) != Some(&release)))
    }
}
