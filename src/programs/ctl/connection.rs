//! Reaching the API server from a workstation.

use super::args::Args;
use crate::api::node::Node;
use crate::base::error::{Context, Error, Result};
use crate::kube::{Client, Origin, Resource, is_object_name};

pub fn client(args: &Args) -> Result<Client> {
    let client = Client::new(Origin::of_user(args.kubeconfig.clone(), args.context.clone())?);
    client.check_credentials()?;
    Ok(client)
}

pub fn get_node(client: &Client, name: &str) -> Result<Node> {
    let path = Resource::NODES.named(name);
    let found = if is_object_name(name) { client.get(&path) } else { Ok(None) };
    let found = found.context(|| format!("reading the Node {name}"))?;
    found.ok_or_else(|| Error::new(format!("there is no Node {name:?}; see `kubectl get nodes`")))
}
