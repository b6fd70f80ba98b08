//! The manifests that are built in.

use super::documents::{Kind, Operand};
use crate::api::objects::typed;
use crate::base::error::{Error, Result};
use crate::config::document;

macro_rules! built_in {
    ($($name:ident = $path:literal;)*) => {
        $(pub const $name: Manifest = Manifest(include_str!(concat!("../../../packaging/", $path)));)*
    };
}

built_in! {
    DEFINITIONS = "manifests/definitions.yaml";
    POOLS = "operands/pools.yaml";
    DAEMON_POD = "operands/daemon.yaml";
    DAEMON_HOST = "manifests/daemon-node-rbac.yaml";
    CONTROLLER = "operands/controller.yaml";
    CONTROLLER_ON_OPENSHIFT = "operands/controller-openshift-rbac.yaml";
    SERVER_ACCESS = "manifests/server-rbac.yaml";
    SERVER = "operands/server.yaml";
}

#[derive(Clone, Copy)]
pub struct Manifest(&'static str);

impl Manifest {
    /// The manifest's objects, except the Namespace, which is installed with the operator.
    pub fn objects(self) -> Result<Vec<Operand>> {
        let documents = document::all_to_json(self.0.into()).map_err(Error::new)?;
        let mut objects = documents.iter().map(typed).collect::<Result<Vec<Operand>>>()?;
        objects.retain(|object| object.kind != Kind::Namespace);
        Ok(objects)
    }
}
