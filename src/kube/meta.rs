//! What all objects have in common: an address, and metadata.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize};

use super::StringMap;

pub const MCO_NAMESPACE: &str = "openshift-machine-config-operator";
pub const MCO_API: &str = crate::config::API_VERSION;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A kind of object, as the API's paths name it.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    prefix: &'static str,
    namespace: Option<&'a str>,
    plural: &'static str,
}

impl<'a> Resource<'a> {
    pub const NODES: Self = Self::new("/api/v1", "nodes");
    pub const PODS: Self = Self::new("/api/v1", "pods");
    pub const EVENTS: Self = Self::new("/api/v1", "events");
    pub const CONFIG_MAPS: Self = Self::new("/api/v1", "configmaps");
    pub const SECRETS: Self = Self::new("/api/v1", "secrets");
    pub const LEASES: Self = Self::new("/apis/coordination.k8s.io/v1", "leases");
    pub const REPLICA_SETS: Self = Self::new("/apis/apps/v1", "replicasets");
    pub const DAEMON_SETS: Self = Self::new("/apis/apps/v1", "daemonsets");
    pub const MACHINE_CONFIGS: Self = Self::new(Self::MCO, "machineconfigs");
    pub const CONTROLLER_CONFIGS: Self = Self::new(Self::MCO, "controllerconfigs");
    pub const POOLS: Self = Self::new(Self::MCO, "machineconfigpools");
    pub const KUBELET_CONFIGS: Self = Self::new(Self::MCO, "kubeletconfigs");
    pub const RUNTIME_CONFIGS: Self = Self::new(Self::MCO, "containerruntimeconfigs");
    pub const OS_CONFIGS: Self = Self::new(Self::MCO, "machineosconfigs");
    pub const OS_BUILDS: Self = Self::new(Self::MCO, "machineosbuilds");
    pub const OS_IMAGE_STREAMS: Self = Self::new(Self::MCO, "osimagestreams");
    pub const MACHINE_CONFIG_NODES: Self = Self::new(Self::MCO, "machineconfignodes");
    pub const PINNED_IMAGE_SETS: Self = Self::new(Self::MCO, "pinnedimagesets");
    pub const INTERNAL_RELEASE_IMAGES: Self = Self::new(Self::MCO, "internalreleaseimages");
    pub const ROUTES: Self = Self::new("/apis/route.openshift.io/v1", "routes");
    pub const MACHINE_CONFIGURATIONS: Self =
        Self::new("/apis/operator.openshift.io/v1", "machineconfigurations");

    const MCO: &'static str = "/apis/machineconfiguration.openshift.io/v1";

    pub const fn new(prefix: &'static str, plural: &'static str) -> Self {
        Self { prefix, namespace: None, plural }
    }

    pub fn within(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    pub fn all(self) -> String {
        match self.namespace.map(escape) {
            Some(namespace) => format!("{}/namespaces/{namespace}/{}", self.prefix, self.plural),
            None => format!("{}/{}", self.prefix, self.plural),
        }
    }

    pub fn named(self, name: &str) -> String {
        format!("{}/{}", self.all(), escape(name))
    }

    pub fn everything(self) -> String {
        self.all() + "?"
    }

    pub fn only(self, name: &str) -> String {
        self.where_field("metadata.name", name)
    }

    pub fn labelled(self, selector: &str) -> String {
        format!("{}?labelSelector={}", self.all(), escape(selector))
    }

    /// Like `everything` and `only`, returns a path with a query string that may be extended.
    pub fn where_field(self, field: &str, value: &str) -> String {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        format!("{}?fieldSelector={}", self.all(), escape(&format!("{field}={value}")))
    }
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Whether this is a valid object name. Others, such as `..` or "", would change the API path.
pub fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || matches!(c, '-' | '.'))
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub finalizers: Vec<String>,
    pub labels: StringMap,
    pub annotations: StringMap,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

impl Meta {
    /// An empty annotation means the same as none.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).filter(|value| !value.is_empty())
    }

    /// A controller owner reference to this object, which must be of the MachineConfig API.
    pub fn as_owner(&self, kind: &str) -> OwnerReference {
        let (name, uid) = (self.name.clone(), self.uid.clone());
        OwnerReference {
            api_version: MCO_API.into(),
            kind: kind.into(),
            name,
            uid,
            controller: true,
        }
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// Go writes `null` for an empty list or map.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_change_what_a_path_addresses() {
        assert_eq!(
            Resource::PODS.within("a/b").named("c?d"),
            "/api/v1/namespaces/a%2Fb/pods/c%3Fd"
        );
        assert_eq!(
            Resource::NODES.where_field("f", "a,b=&"),
            "/api/v1/nodes?fieldSelector=f%3Da%5C%2Cb%5C%3D%26"
        );
        for (name, is_name) in [("a-1.b", true), ("", false), ("..", false), ("a/b", false)] {
            assert_eq!(is_object_name(name), is_name, "{name}");
        }
    }
}
