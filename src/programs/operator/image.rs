//! The image of the operands. It is that of the operator's own pod, so one edit upgrades them all.

use serde::Deserialize;

use super::PROGRAM;
use super::args::Options;
use super::documents::{Container, Named, PodSpec};
use super::objects::Objects;
use crate::base::error::{Error, Result};
use crate::kube::{MCO_NAMESPACE, Resource};

#[derive(Default)]
pub struct Image {
    pub name: String,
    pull_policy: Option<String>,
    pull_secrets: Vec<Named>,
}

#[derive(Deserialize)]
struct OwnPod {
    spec: OwnPodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnPodSpec {
    containers: Vec<Container>,
    image_pull_secrets: Vec<Named>,
}

impl Image {
    /// Reads the pod and not its Deployment, which may already name an image that cannot be pulled.
    pub fn find(objects: &mut Objects, options: &Options) -> Result<Self> {
        let Some(pod) = &options.pod else {
            return Ok(Self { name: options.image.clone(), ..Self::default() });
        };
        let OwnPod { spec } = (objects.read(Resource::PODS.within(MCO_NAMESPACE), pod)?)
            .ok_or_else(|| Error::new(format!("there is no pod {pod}, which $POD_NAME names")))?;
        let own = (spec.containers.into_iter().find(|container| container.name == PROGRAM))
            .ok_or_else(|| Error::new(format!("the pod {pod} has no container {PROGRAM}")))?;
        Ok(Self {
            name: if options.image.is_empty() { own.image } else { options.image.clone() },
            pull_policy: own.image_pull_policy,
            pull_secrets: spec.image_pull_secrets,
        })
    }

    pub fn put_in(&self, pod: &mut PodSpec) {
        pod.containers.0.image.clone_from(&self.name);
        pod.containers.0.image_pull_policy.clone_from(&self.pull_policy);
        pod.image_pull_secrets.clone_from(&self.pull_secrets);
    }
}
