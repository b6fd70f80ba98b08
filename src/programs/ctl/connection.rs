//! Reaching the API server from a workstation.

use super::args::Args;
use crate::api::node::Node;
use crate::base::error::{Context, Error, Result};
use crate::kube::{Client, Origin, Resource, is_object_name};

pub fn client(args: &Args) -> Result<Client> {
    let usual =
        std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
    let usual = usual.filter(|_| Origin::paths_from_environment().is_none());
    let client = Client::new(Origin::own(args.kubeconfig.clone().or(usual))?);
    client.check_credentials()?;
    Ok(client)
}

pub fn get_node(client: &Client, name: &str) -> Result<Node> {
    let path = Resource::NODES.named(name);
    let found = if is_object_name(name) { client.get(&path) } else { Ok(None) };
    let found = found.context(|| format!("reading the Node {name}"))?;
    found.ok_or_else(|| Error::new(format!("there is no Node {name:?}; see `kubectl get nodes`")))
}
