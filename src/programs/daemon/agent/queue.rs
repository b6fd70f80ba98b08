//! What wakes the agent.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};

use serde::de::DeserializeOwned;

use super::cluster::Cluster;
use crate::api::machine_config_node::MachineConfigNode;
use crate::api::node::Node;
use crate::api::objects::ControllerConfig;
use crate::base::error::Result;
use crate::kube::{self, ApiResult, Resource};
use crate::sys::sync::spawn;

const QUEUE_LENGTH: usize = 16;

pub enum Wake {
    Node(ApiResult<Option<Node>>),
    ControllerConfig(ApiResult<Option<ControllerConfig>>),
    MachineConfigNode(ApiResult<Option<MachineConfigNode>>),
    /// With the paths that were renamed into place.
    Disk(Vec<PathBuf>),
    Download,
}

pub struct EventQueue {
    pub sender: SyncSender<Wake>,
    pub receiver: Receiver<Wake>,
    /// Why the watch of the Node is down.
    pub outage: Option<String>,
}

impl EventQueue {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(QUEUE_LENGTH);
        let queue = Self { sender, receiver, outage: None };
        queue.follow(cluster, Resource::NODES, &cluster.name, Wake::Node)?;
        queue.follow(
            cluster,
            Resource::CONTROLLER_CONFIGS,
            ControllerConfig::NAME,
            Wake::ControllerConfig,
        )?;
        queue.follow(
            cluster,
            Resource::MACHINE_CONFIG_NODES,
            &cluster.name,
            Wake::MachineConfigNode,
        )?;
        Ok(queue)
    }

    fn follow<T: DeserializeOwned + 'static>(
        &self,
        cluster: &Cluster,
        resource: Resource<'static>,
        name: &str,
        wrap: fn(ApiResult<Option<T>>) -> Wake,
    ) -> Result<()> {
        let (client, sender, name) = (cluster.client.clone(), self.sender.clone(), name.to_owned());
        spawn("watch", move || {
            kube::follow(&client, resource, &name, |state| match sender.send(wrap(state)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            })
        })
    }

    pub fn is_cut_off(&self) -> bool {
        self.outage.is_some()
    }

    /// Why we cannot tell what the cluster wants.
    pub fn obstacle(&self, cluster: &Cluster) -> Option<String> {
        let outage = self.outage.as_ref().map(|why| format!("waiting for the API server: {why}"));
        outage.or_else(|| {
            (!cluster.has_node()).then(|| format!("waiting for the Node {}", cluster.name))
        })
    }
}
