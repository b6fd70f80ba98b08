//! Putting operands in place, and taking them away.
//!
//! What is not ready holds up only a new release of what comes after it, and only until it is
//! overdue. So a node that is down keeps neither a certificate nor a fix from the others.

use std::sync::Arc;

use serde_json::{Value, json};

use super::manifests::{self, Manifest, is_workload, title};
use super::objects::Document;
use super::steps::Steps;
use super::waits::{self, USUAL_LIMIT, Wait};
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
    /// A workload and its rights move together. `adapt` gets the spec of its pod.
    pub fn install_all(
        &mut self,
        manifests: &[Manifest],
        adapt: impl Fn(&mut Value),
    ) -> Result<()> {
        let mut objects = Vec::new();
        for manifest in manifests {
            objects.extend(manifest.objects()?);
        }
        if let Some(workload) = objects.iter_mut().find(|object| is_workload(object)) {
            if self.held(workload)?.is_some() {
                return Ok(());
            }
            workload["metadata"]["annotations"][RELEASE] = self.release();
            let template = &mut workload["spec"]["template"];
            template["metadata"]["annotations"][BUILD] = json!(program::build());
            template["spec"]["containers"][0]["image"] = json!(self.options.image);
            adapt(&mut template["spec"]);
        }
        objects.iter().try_for_each(|object| self.install(object))
    }

    pub fn install_settings(&mut self, mut wanted: Value) -> Result<()> {
        let stamps = [
            (RELEASE, self.release()),
            (GENERATED_BY, json!(program::build())),
            (RELEASE_VERSION, json!(self.options.version())),
        ];
        let held = self.held(&wanted)?;
        for (key, ours) in stamps {
            let stamp =
                held.as_ref().map_or(ours, |live| live.0["metadata"]["annotations"][key].clone());
            if !stamp.is_null() {
                wanted["metadata"]["annotations"][key] = stamp;
            }
        }
        if let (Some(live), Some(spec)) = (held, wanted["spec"].as_object_mut()) {
            spec.retain(|key, _| !RELEASED.contains(&key.as_str()));
            spec.extend(
                RELEASED
                    .iter()
                    .filter_map(|key| Some((key.to_string(), live.0["spec"].get(key)?.clone()))),
            );
        }
        self.install(&wanted)
    }

    pub fn install(&mut self, wanted: &Value) -> Result<()> {
        let live = self.objects.apply(wanted)?;
        self.await_ready(wanted, &live);
        Ok(())
    }

    /// Its workload, and all that grants anybody anything.
    pub fn withdraw(&mut self, manifest: Manifest) -> Result<()> {
        let is_grant = |it: &Value| {
            ["ClusterRoleBinding", "RoleBinding", "Secret"].iter().any(|kind| it["kind"] == *kind)
        };
        // Nodes that have joined go on renewing their certificates.
        let is_needed = |it: &Value| it["metadata"]["name"] == "system-bootstrap-node-renewal";
        let objects = manifest.objects()?;
        let mut unwanted =
            objects.iter().rev().filter(|it| is_workload(it) || is_grant(it) && !is_needed(it));
        unwanted.try_for_each(|object| self.objects.withdraw(object))
    }

    pub fn live(&mut self, wanted: &Value) -> Result<Option<Arc<Document>>> {
        let (resource, name) = manifests::address(wanted)?;
        self.objects.get(resource, name)
    }

    pub fn await_ready(&mut self, wanted: &Value, live: &Document) {
        let kind = wanted["kind"].as_str().unwrap_or_default();
        let limit = if kind == "ControllerConfig" { USUAL_LIMIT / 2 } else { USUAL_LIMIT };
        if let Some((obstacle, progress)) = waits::obstacle(kind, &live.0) {
            self.waits.push(Wait {
                step: self.step,
                name: title(wanted),
                obstacle,
                progress,
                limit,
            });
        }
    }

    fn release(&self) -> Value {
        json!(format!("{} {} {}", self.options.version(), self.options.image, program::build()))
    }

    /// The object of an earlier release, if it is to stay at that for now.
    fn held(&mut self, wanted: &Value) -> Result<Option<Arc<Document>>> {
        let is_waiting = self.waits.iter().any(|wait| !self.deadlines.is_overdue(wait));
        let release = self.release();
        Ok(self
            .live(wanted)?
            .filter(|live| is_waiting && live.0["metadata"]["annotations"][RELEASE] != release))
    }
}
