//! The manifests that are built in, and the kinds of object that the operator deals with.

use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::config::document;
use crate::kube::Resource;

macro_rules! built_in {
    ($($name:ident = $path:literal;)*) => {
        $(pub const $name: Manifest = Manifest(include_str!(concat!("../../../packaging/", $path)));)*
    };
}

built_in! {
    DEFINITIONS = "operands/definitions.yaml";
    POOLS = "operands/pools.yaml";
    DAEMON_POD = "operands/daemon.yaml";
    DAEMON_HOST = "manifests/daemon-node-rbac.yaml";
    CONTROLLER = "operands/controller.yaml";
    PULL_SECRET_ACCESS = "operands/pull-secret-rbac.yaml";
    SERVER_ACCESS = "manifests/server-rbac.yaml";
    SERVER = "operands/server.yaml";
}

#[derive(Clone, Copy)]
pub struct Manifest(&'static str);

impl Manifest {
    /// But for the namespace, which came with the operator.
    pub fn objects(self) -> Result<Vec<Value>> {
        let mut objects = document::all_to_json(self.0.into()).map_err(Error::new)?;
        objects.retain(|object| object["kind"] != "Namespace");
        Ok(objects)
    }
}

const CORE: &str = "/api/v1";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const CONFIG: &str = "/apis/config.openshift.io/v1";

pub const DEPLOYMENTS: Resource<'_> = Resource::new("/apis/apps/v1", "deployments");
pub const SERVICES: Resource<'_> = Resource::new(CORE, "services");
pub const CLUSTER_OPERATORS: Resource<'_> = Resource::new(CONFIG, "clusteroperators");
pub const INFRASTRUCTURES: Resource<'_> = Resource::new(CONFIG, "infrastructures");
pub const NETWORKS: Resource<'_> = Resource::new(CONFIG, "networks");
pub const PROXIES: Resource<'_> = Resource::new(CONFIG, "proxies");
pub const DNSES: Resource<'_> = Resource::new(CONFIG, "dnses");
pub const IMAGES: Resource<'_> = Resource::new(CONFIG, "images");

/// Where one of our manifests goes, and under which name.
pub fn address(object: &Value) -> Result<(Resource<'_>, &str)> {
    let resource = match object["kind"].as_str().unwrap_or_default() {
        "CustomResourceDefinition" => {
            Resource::new("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions")
        }
        "MachineConfigPool" => Resource::POOLS,
        "ControllerConfig" => Resource::CONTROLLER_CONFIGS,
        "ServiceAccount" => Resource::new(CORE, "serviceaccounts"),
        "ConfigMap" => Resource::CONFIG_MAPS,
        "Secret" => Resource::SECRETS,
        "ClusterRole" => Resource::new(RBAC, "clusterroles"),
        "ClusterRoleBinding" => Resource::new(RBAC, "clusterrolebindings"),
        "Role" => Resource::new(RBAC, "roles"),
        "RoleBinding" => Resource::new(RBAC, "rolebindings"),
        "DaemonSet" => Resource::DAEMON_SETS,
        "Deployment" => DEPLOYMENTS,
        other => return Err(Error::new(format!("{other:?} is no kind that we install"))),
    };
    let metadata = &object["metadata"];
    let resource = metadata["namespace"].as_str().map_or(resource, |it| resource.within(it));
    Ok((resource, metadata["name"].as_str().unwrap_or_default()))
}

/// As in `DaemonSet machine-config-daemon`.
pub fn title(object: &Value) -> String {
    [&object["kind"], &object["metadata"]["name"]]
        .map(|it| it.as_str().unwrap_or_default())
        .join(" ")
}

pub fn is_workload(object: &Value) -> bool {
    object["kind"] == "DaemonSet" || object["kind"] == "Deployment"
}
