//! Images that the cluster builds for a pool. A new machine that starts on one saves a reboot.

use serde::Deserialize;

use crate::api::objects::stored_by_name;
use crate::api::pool::Reference;
use crate::kube::{ApiError, LastKnown, Meta, Store};

pub const REGISTRY_NAMESPACE: &str = "openshift-image-registry";

/// Caches for on-cluster image builds. Most clusters have none of these APIs.
#[derive(Default)]
pub struct BuiltImages {
    pub configs: Store<OsConfig>,
    pub builds: Store<OsBuild>,
    /// The Routes of the cluster's own registry.
    pub routes: Store<Route>,
}

macro_rules! objects {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($field: $type,)* }
    )*};
}

objects! {
    OsConfig { metadata: Meta, spec: OsConfigSpec, status: OsConfigStatus, }
    OsConfigSpec { machine_config_pool: Reference, }
    OsConfigStatus { current_image_pull_spec: String, }
    OsBuild { metadata: Meta, spec: OsBuildSpec, status: OsBuildStatus, }
    OsBuildSpec { machine_config: Reference, machine_o_s_config: Reference, }
    OsBuildStatus { conditions: Vec<Condition>, }
    Condition { r#type: String, status: String, }
    Route { metadata: Meta, spec: RouteSpec, }
    RouteSpec { host: String, }
}

stored_by_name!(OsConfig, OsBuild, Route);

impl BuiltImages {
    pub fn is_starting(&self) -> bool {
        self.configs.is_starting() || self.builds.is_starting() || self.routes.is_starting()
    }

    /// A watch error that may cost a new machine its image, and so a reboot. Errors for builds and
    /// Routes count only if the cluster builds images.
    pub fn failure(&self) -> Option<&ApiError> {
        let others = [&self.builds.failure, &self.routes.failure].into_iter().flatten();
        let mut others = others.filter(|error| !error.is_not_found());
        let is_in_use = !self.configs.objects.is_empty();
        self.configs.failure_if_optional().or(others.next().filter(|_| is_in_use))
    }

    pub fn image_for(&self, pool: &str, config: &str) -> Option<String> {
        let wanted = self
            .configs
            .objects
            .values()
            .find(|found| found.spec.machine_config_pool.name == pool)?;
        let has_succeeded =
            |Condition { r#type, status }: &Condition| r#type == "Succeeded" && status == "True";
        let is_built = self.builds.objects.values().any(|build| {
            build.spec.machine_o_s_config.name == wanted.metadata.name
                && build.spec.machine_config.name == config
                && build.status.conditions.iter().any(has_succeeded)
        });
        let image = &wanted.status.current_image_pull_spec;
        (is_built && !image.is_empty() && self.is_outside(image)).then(|| image.clone())
    }

    /// Whether the image is outside the cluster's registry, which a new machine cannot pull from.
    fn is_outside(&self, image: &str) -> bool {
        let host = image.split(['/', ':']).next().unwrap_or_default();
        matches!(self.routes.last_known, LastKnown::Listed | LastKnown::NoSuchApi)
            && !host.split('.').any(|label| label == "svc")
            && self.routes.objects.values().all(|route| route.spec.host != host)
    }
}
