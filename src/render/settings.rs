//! OpenShift's cluster-wide settings that a render depends on.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::objects::RawSpec;
use crate::api::objects::stored_by_name;
use crate::base::error::{Context, Result};
use crate::kube::{ApiResult, Client, LastKnown, Meta, Resource, Store};

const CONFIG_API: &str = "/apis/config.openshift.io/v1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ApiServer,
    ClusterImagePolicy,
    ClusterVersion,
    ContentSourcePolicy,
    DigestMirrorSet,
    Image,
    OsImageStream,
    TagMirrorSet,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::ApiServer,
        Self::ClusterImagePolicy,
        Self::ClusterVersion,
        Self::ContentSourcePolicy,
        Self::DigestMirrorSet,
        Self::Image,
        Self::OsImageStream,
        Self::TagMirrorSet,
    ];

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn resource(self) -> Resource<'static> {
        self.names().1
    }

    fn names(self) -> (&'static str, Resource<'static>) {
        let config = |kind, plural| (kind, Resource::new(CONFIG_API, plural));
        match self {
            Self::ApiServer => config("APIServer", "apiservers"),
            Self::ClusterImagePolicy => config("ClusterImagePolicy", "clusterimagepolicies"),
            Self::ClusterVersion => config("ClusterVersion", "clusterversions"),
            Self::ContentSourcePolicy => (
                "ImageContentSourcePolicy",
                Resource::new("/apis/operator.openshift.io/v1alpha1", "imagecontentsourcepolicies"),
            ),
            Self::DigestMirrorSet => config("ImageDigestMirrorSet", "imagedigestmirrorsets"),
            Self::Image => config("Image", "images"),
            Self::OsImageStream => ("OSImageStream", Resource::OS_IMAGE_STREAMS),
            Self::TagMirrorSet => config("ImageTagMirrorSet", "imagetagmirrorsets"),
        }
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Setting {
    pub metadata: Meta,
    pub spec: RawSpec,
    pub status: RawSpec,
}

stored_by_name!(Setting);

/// On plain Kubernetes it stays empty, and none of the APIs counts as served.
#[derive(Default)]
pub struct Settings([Store<Setting>; Kind::ALL.len()]);

impl Settings {
    /// Reads them once. An API that is not served is no error.
    pub fn list(client: &Client) -> ApiResult<Self> {
        let mut settings = Self::default();
        for kind in Kind::ALL {
            match client.list(&kind.resource().everything()) {
                Err(error) if error.is_not_found() => {}
                listed => settings.fill(kind, listed?),
            }
        }
        Ok(settings)
    }

    pub fn fill(&mut self, kind: Kind, objects: Vec<Setting>) {
        *self.store(kind) = Store::of(objects);
    }

    pub fn store(&mut self, kind: Kind) -> &mut Store<Setting> {
        &mut self.0[kind as usize]
    }

    /// Whether the API server has said of each kind what there is, if only that it has no such API.
    pub fn is_known(&self) -> bool {
        self.0.iter().all(|it| [LastKnown::Listed, LastKnown::NoSuchApi].contains(&it.last_known))
    }

    pub fn is_served(&self, kind: Kind) -> bool {
        self.0[kind as usize].is_filled()
    }

    pub fn all(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter().flat_map(Store::all)
    }

    /// The one object of a kind that has only one.
    pub fn single(&self, kind: Kind) -> Option<&Setting> {
        let name = if kind == Kind::ClusterVersion { "version" } else { "cluster" };
        self.0[kind as usize].objects.get(name).map(|it| &**it)
    }

    /// The spec of `single`, or the default if there is none.
    pub fn spec<T: DeserializeOwned + Default>(&self, kind: Kind) -> Result<T> {
        self.single(kind).map_or(Ok(T::default()), |it| it.spec.read()).context(|| kind.name())
    }

    /// The spec of each object, in the order of their names.
    pub fn specs<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>> {
        let read = |it: &Setting| {
            it.spec.read().context(|| format!("{} {}", kind.name(), it.metadata.name))
        };
        self.0[kind as usize].all().into_iter().map(read).collect()
    }
}
