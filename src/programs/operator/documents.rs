//! The objects that the operator applies and watches. Each keeps the fields that we do not read.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::tls_profile::Profile;
use crate::kube::{Object, Resource};

/// The desired state of an object that the operator installs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operand {
    pub api_version: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub document: Document,
}

/// An object of any kind, as the server has it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Document {
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub status: Value,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    ClusterRole,
    ClusterRoleBinding,
    ConfigMap,
    ControllerConfig,
    CustomResourceDefinition,
    DaemonSet,
    Deployment,
    MachineConfigPool,
    Namespace,
    Role,
    RoleBinding,
    Secret,
    ServiceAccount,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub managed_fields: Vec<ManagedFields>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    pub manager: String,
    pub operation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subresource: Option<String>,
    pub fields_v1: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The spec of a DaemonSet or a Deployment.
#[derive(Serialize, Deserialize)]
pub struct WorkloadSpec {
    pub template: PodTemplate,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub struct PodTemplate {
    pub metadata: Metadata,
    pub spec: PodSpec,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    /// Each of our pods has exactly one container.
    pub containers: (Container,),
    pub node_selector: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    args: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volume_mounts: Vec<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A control-plane Node, reduced to its addresses.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Master {
    metadata: Named,
    pub status: MasterStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MasterStatus {
    pub addresses: Vec<NodeAddress>,
}

#[derive(PartialEq, Deserialize)]
pub struct NodeAddress {
    pub address: String,
}

impl Object for Master {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

const CORE: &str = "/api/v1";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
pub const CONFIG: &str = "/apis/config.openshift.io/v1";
/// The name of each of OpenShift's settings.
pub const THE_ONE: &str = "cluster";
/// Where OpenShift's Prometheus scrapes the operands.
const OPENSHIFT_METRICS_PORT: u16 = 9001;
const METRICS_PORT: &str = "machine-config/metrics-port";

pub const DEPLOYMENTS: Resource<'_> = Resource::new("/apis/apps/v1", "deployments");
pub const SERVICES: Resource<'_> = Resource::new(CORE, "services");
pub const SERVICE_ACCOUNTS: Resource<'_> = Resource::new(CORE, "serviceaccounts");
pub const CLUSTER_OPERATORS: Resource<'_> = Resource::new(CONFIG, "clusteroperators");
pub const INFRASTRUCTURES: Resource<'_> = Resource::new(CONFIG, "infrastructures");
pub const NETWORKS: Resource<'_> = Resource::new(CONFIG, "networks");
pub const PROXIES: Resource<'_> = Resource::new(CONFIG, "proxies");
pub const DNSES: Resource<'_> = Resource::new(CONFIG, "dnses");
pub const IMAGES: Resource<'_> = Resource::new(CONFIG, "images");

impl Object for Document {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl Kind {
    pub fn is_rbac(self) -> bool {
        matches!(
            self,
            Self::ClusterRole | Self::ClusterRoleBinding | Self::Role | Self::RoleBinding
        )
    }

    pub fn is_workload(self) -> bool {
        matches!(self, Self::DaemonSet | Self::Deployment)
    }
}

impl Operand {
    pub fn new(api_version: &str, kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        let metadata = Metadata {
            name: name.into(),
            namespace: namespace.map(String::from),
            ..Metadata::default()
        };
        Self {
            api_version: api_version.into(),
            kind,
            document: Document { metadata, ..Document::default() },
        }
    }

    /// Sets a field beside `spec`.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.document.rest.insert(field.into(), value);
        self
    }

    /// Sets a field of `metadata`.
    pub fn with_metadata(mut self, field: &str, value: Value) -> Self {
        self.document.metadata.rest.insert(field.into(), value);
        self
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.document.metadata.annotations.insert(key.into(), value.into());
    }

    /// The object's API resource and name.
    pub fn address(&self) -> (Resource<'_>, &str) {
        let resource = match self.kind {
            Kind::ClusterRole => Resource::new(RBAC, "clusterroles"),
            Kind::ClusterRoleBinding => Resource::new(RBAC, "clusterrolebindings"),
            Kind::ConfigMap => Resource::CONFIG_MAPS,
            Kind::ControllerConfig => Resource::CONTROLLER_CONFIGS,
            Kind::CustomResourceDefinition => {
                Resource::new("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions")
            }
            Kind::DaemonSet => Resource::DAEMON_SETS,
            Kind::Deployment => DEPLOYMENTS,
            Kind::MachineConfigPool => Resource::POOLS,
            Kind::Namespace => Resource::new(CORE, "namespaces"),
            Kind::Role => Resource::new(RBAC, "roles"),
            Kind::RoleBinding => Resource::new(RBAC, "rolebindings"),
            Kind::Secret => Resource::SECRETS,
            Kind::ServiceAccount => SERVICE_ACCOUNTS,
        };
        let Metadata { name, namespace, .. } = &self.document.metadata;
        (namespace.as_ref().map_or(resource, |namespace| resource.within(namespace)), name)
    }
}

/// As in `DaemonSet machine-config-daemon`.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.document.metadata.name)
    }
}

impl PodTemplate {
    /// Serves the metrics where OpenShift's Prometheus looks for them, with the certificate that the
    /// cluster issues into `secret`.
    pub fn serve_metrics_to_openshift(&mut self, secret: &str) {
        const DIRECTORY: &str = "/etc/tls/private";
        let (pod, port) = (&mut self.spec, OPENSHIFT_METRICS_PORT);
        self.metadata.annotations.insert(METRICS_PORT.into(), port.to_string());
        pod.volumes.push(json!({"name": "proxy-tls", "secret": {"secretName": secret}}));
        let container = &mut pod.containers.0;
        container.volume_mounts.push(json!({"name": "proxy-tls", "mountPath": DIRECTORY}));
        container.args.retain(|it| !it.starts_with("--secure-listen-address="));
        container.args.extend([
            format!("--secure-listen-address=:{port}"),
            format!("--tls-cert-file={DIRECTORY}/tls.crt"),
            format!("--tls-private-key-file={DIRECTORY}/tls.key"),
        ]);
        for (_, probe) in container.rest.iter_mut().filter(|(key, _)| key.ends_with("Probe")) {
            probe["httpGet"]["port"] = port.into();
        }
    }
}

impl PodSpec {
    pub fn set_tls_profile(&mut self, profile: &Profile) {
        self.add_argument(&format!("--tls-min-version={}", profile.min_version));
        self.add_argument(&format!("--tls-cipher-suites={}", profile.suites_for_go().join(",")));
    }

    pub fn add_argument(&mut self, argument: &str) {
        self.containers.0.args.push(literal(argument));
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        self.containers.0.env.push(json!({"name": name, "value": literal(value)}));
    }

    pub fn run_on(&mut self, role: &str) {
        self.node_selector.insert(role.into(), String::new());
    }

    /// Not for OpenShift, which assigns a user itself and refuses any other.
    pub fn run_as_nobody(&mut self) {
        self.security_context =
            Some(json!({"runAsNonRoot": true, "runAsUser": 65534, "runAsGroup": 65534}));
    }
}

/// Escapes `$`, as the kubelet would expand `$(NAME)` in an argument or a variable.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
