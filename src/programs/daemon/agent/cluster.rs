//! The agent's dealings with the API server.

use std::sync::Arc;

use super::progress::Target;
use super::sync_result::{SyncError, SyncResult};
use crate::api::node::{Node, Patch, State, annotation};
use crate::api::policy::MachineConfiguration;
use crate::base::error::{Context, Result};
use crate::kube::events::{Recorder, Severity};
use crate::kube::{ApiResult, Client, Resource, is_object_name};
use crate::programs::daemon::credentials::Credentials;
use crate::programs::daemon::metrics::Metrics;
use crate::sys::logging::printable;

const MAX_REASON: usize = 2000;

pub struct Cluster {
    pub name: String,
    pub client: Client,
    writer: Client,
    /// With no UID, it has not been seen or is gone.
    pub node: Node,
    pub events: Recorder,
    metrics: Arc<Metrics>,
}

impl Cluster {
    pub fn new(
        Credentials { node, client, writer }: Credentials,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let events = Recorder::start(writer.clone(), "machineconfigdaemon")?;
        Ok(Self { name: node, client, writer, node: Node::default(), events, metrics })
    }

    pub fn has_node(&self) -> bool {
        !self.node.metadata.uid.is_empty() && self.node.metadata.deletion_timestamp.is_none()
    }

    /// Stores the Node from the watch, and returns whether a field that we act on has changed.
    pub fn observe(&mut self, mut seen: Node) -> ApiResult<bool> {
        let version = |node: &Node| node.metadata.resource_version.parse::<u64>().ok();
        if version(&seen) < version(&self.node) {
            if seen.means_the_same(&self.node) {
                return Ok(false);
            }
            // It is from before our last patch, or else etcd has been restored from a backup.
            seen = self.client.get(&Resource::NODES.named(&self.name))?.unwrap_or_default();
        }
        Ok(!std::mem::replace(&mut self.node, seen).means_the_same(&self.node))
    }

    pub fn amend(&mut self, edit: impl Fn(&Node) -> Patch) -> ApiResult<()> {
        self.node.amend(&self.writer, edit)?;
        self.metrics.values().entered(self.node.state());
        Ok(())
    }

    pub fn annotate(&mut self, key: &str, value: Option<&str>) -> ApiResult<()> {
        self.amend(|_| Patch::default().set_or_remove(key, value))
    }

    pub fn report(&mut self, state: State, reason: &str) -> ApiResult<()> {
        self.amend(|_| with_state(Patch::default(), state, reason))
    }

    pub fn emit_event(&self, reason: &'static str, message: &str) {
        self.events.record(&self.node.metadata, Severity::Normal, reason, message);
    }

    pub fn warn(&self, reason: &'static str, message: &str) {
        self.events.record(&self.node.metadata, Severity::Warning, reason, message);
    }

    /// As `warn`, unless the Node has this as its reason already.
    pub fn warn_once(&self, reason: &'static str, message: &str) {
        if self.node.annotation(annotation::REASON) != Some(&shortened(message)) {
            self.warn(reason, message);
        }
    }

    pub fn is_single_node(&self) -> bool {
        self.node.annotation(annotation::TOPOLOGY) == Some("SingleReplica")
    }

    /// The MachineConfig of that name, as JSON.
    pub fn config(&self, name: &str) -> ApiResult<Option<Vec<u8>>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        self.client.get_raw(&Resource::MACHINE_CONFIGS.named(name))
    }

    pub fn required_config(&self, name: &str) -> SyncResult<String> {
        let config = self.config(name)?.ok_or_else(|| {
            SyncError::degraded(format!(
                "the desired MachineConfig {name} does not exist; create it, or point the pool at another"
            ))
        })?;
        Ok(String::from_utf8(config).context(|| format!("reading the MachineConfig {name}"))?)
    }

    pub fn configuration(&self) -> ApiResult<Option<MachineConfiguration>> {
        match self.client.get(&Resource::MACHINE_CONFIGURATIONS.named(MachineConfiguration::NAME)) {
            Err(error) if error.is_forbidden() => {
                log::warn!("using the host's disruption policy: {error}");
                Ok(None)
            }
            other => other,
        }
    }
}

pub fn desired_by(node: &Node) -> Option<Target> {
    Some(Target {
        config: node.annotation(annotation::DESIRED_CONFIG)?.into(),
        image: node
            .annotation(annotation::DESIRED_IMAGE)
            .map(str::trim)
            .filter(|image| !image.is_empty())
            .map(String::from),
    })
}

pub fn with_state(patch: Patch, state: State, reason: &str) -> Patch {
    patch.set(annotation::STATE, state.name()).set(annotation::REASON, &shortened(reason))
}

pub fn shortened(reason: &str) -> String {
    format!("{:.MAX_REASON$}", printable(reason))
}
