//! What wakes the agent.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::Agent;
use super::cluster::Cluster;
use super::sync_result::Requeue;
use crate::api::node::Node;
use crate::api::objects::ControllerConfig;
use crate::base::error::Result;
use crate::kube::{self, ApiResult, Resource};
use crate::sys::sync::spawn;

const QUEUE_LENGTH: usize = 16;
/// A step that fails may itself touch the disk, and must not set off the next at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub enum Wake {
    Node(ApiResult<Option<Node>>),
    ControllerConfig(ApiResult<Option<ControllerConfig>>),
    /// With the paths that were renamed into place.
    Disk(Vec<PathBuf>),
    Download,
}

pub struct EventQueue {
    pub sender: SyncSender<Wake>,
    receiver: Receiver<Wake>,
    /// Why the watch of the Node is down.
    outage: Option<String>,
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

impl Agent {
    /// Returns when the time has come or there is news, having taken in all that has arrived.
    pub(super) fn wait(&mut self, next: Requeue, is_retry: bool) {
        let started = Instant::now();
        let mut patience = if let Requeue::After(delay) = next { delay } else { Duration::MAX };
        let receive = |queue: &EventQueue, patience: Duration| {
            queue.receiver.recv_timeout(patience.saturating_sub(started.elapsed()))
        };
        while let Ok(wake) = receive(&self.queue, patience) {
            let pause = match wake {
                Wake::Disk(_) if is_retry => PAUSE_AFTER_FAILURE,
                _ => Duration::ZERO,
            };
            if self.take_in(wake) {
                patience = patience.min(pause);
            }
        }
    }

    /// Returns whether it is news.
    fn take_in(&mut self, wake: Wake) -> bool {
        match wake {
            Wake::Node(Ok(node)) => {
                let was_cut_off = self.queue.outage.take().is_some();
                // If the server could not be asked, the watch is about to start afresh.
                self.cluster.observe(node.unwrap_or_default()).unwrap_or(true) || was_cut_off
            }
            Wake::Node(Err(error)) => {
                self.queue.outage = Some(error.to_string());
                true
            }
            Wake::ControllerConfig(Ok(config)) => self.certificates.observe(config),
            Wake::ControllerConfig(Err(error)) => {
                log::debug!("watching the ControllerConfig: {error}");
                false
            }
            Wake::Download => true,
            Wake::Disk(arrivals) => {
                self.metrics.values().logins += self.monitor.count_logins(&self.host, &arrivals);
                true
            }
        }
    }
}
