//! Writes the status of the node's MachineConfigNode. No update fails with that, and only one
//! that drains or reboots waits for it, for a few seconds at most.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::api::machine_config_node::{
    Images, IrreconcilableChange, KIND, MachineConfigNode, NOT_YET_SET, Report, Spec, Step,
    Versions,
};
use crate::api::node::{State, annotation};
use crate::base::error::Result;
use crate::base::paths;
use crate::config::{MachineConfig, read_record};
use crate::host::Host;
use crate::kube::{Resource, is_object_name};
use crate::lifecycle::cluster::NodeCache;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IN_FLIGHT: usize = 8;
/// The schema's limit.
const MAX_DIFF: usize = 4096;

#[derive(Default)]
pub struct NodeStatus {
    /// None unless the cluster has one, and we may read it.
    live: Option<MachineConfigNode>,
    /// The UID of the Node for which we have made sure that there is one, as far as we may.
    created_for: String,
    /// The last patch that was taken. A schema may drop fields, and then `live` never shows them.
    written: Option<Value>,
    /// The versions that our writes have made since anybody else's.
    own_versions: VecDeque<String>,
    /// The config that they were worked out for, and the changes.
    irreconcilable: (Option<String>, Vec<IrreconcilableChange>),
    /// Why the last write failed, if it did.
    failure: Option<String>,
}

impl NodeStatus {
    pub fn observe(&mut self, seen: Option<MachineConfigNode>) {
        // The watch brings our own writes back, perhaps after we have made the next.
        let is_own =
            |it: &MachineConfigNode| self.own_versions.contains(&it.metadata.resource_version);
        if !seen.as_ref().is_some_and(is_own) {
            (self.live, self.written) = (seen, None);
            self.own_versions.clear();
        }
    }

    pub fn needs_retry(&self) -> bool {
        self.failure.is_some() && self.live.is_some()
    }

    /// Our controller makes the object. The Go operator does too, but not while it waits for the
    /// masters, and those may be waiting for this. It fills in the pool later.
    fn create(&mut self, cluster: &Cluster) {
        let (client, resource) =
            (cluster.client.clone().with_timeout(TIMEOUT), Resource::MACHINE_CONFIG_NODES);
        let object = Spec::new(&cluster.node, None).object(&cluster.node);
        let found = client.get(&resource.named(&cluster.name));
        match found
            .and_then(|found| found.map_or_else(|| client.post(&resource.all(), &object), Ok))
        {
            Ok(live) => self.live = Some(live),
            Err(error) if error.is_transient() => return,
            Err(error) => log::debug!("creating the {KIND}: {error}"),
        }
        self.created_for.clone_from(&cluster.node.metadata.uid);
    }

    /// Publishes what `mcdctl status` shows on the host.
    pub fn publish(&mut self, host: &Host, cluster: &Cluster, node: &NodeCache, step: Step) {
        if self.live.is_none() && self.created_for != cluster.node.metadata.uid {
            self.create(cluster);
        }
        let Some(live) = &self.live else { return };
        if self.irreconcilable.0 != node.current_config {
            let changes = irreconcilable(host).inspect_err(|error| log::warn!("{error}"));
            self.irreconcilable = (node.current_config.clone(), changes.unwrap_or_default());
        }
        let name = |config: &Option<String>| config.clone().filter(|it| is_object_name(it));
        let has_failed = matches!(node.state, State::Degraded | State::Unreconcilable);
        let status = live.status_after(Report {
            step,
            message: node.reason.as_ref().filter(|_| has_failed).unwrap_or(&node.activity),
            failure: has_failed.then(|| node.state.name()),
            versions: Versions {
                current: name(&node.current_config),
                desired: name(&node.desired_config).unwrap_or(NOT_YET_SET.into()),
            },
            images: Images {
                current_image: cluster.node.annotation(annotation::CURRENT_IMAGE).map(String::from),
                desired_image: node.desired_image.clone(),
            },
            irreconcilable: &self.irreconcilable.1,
        });
        let patch = json!(status);
        if status == live.status || self.written.as_ref() == Some(&patch) {
            self.failure = None;
            return;
        }
        let path = format!("{}/status", Resource::MACHINE_CONFIG_NODES.named(&cluster.name));
        let body = json!({"metadata": {"resourceVersion": live.metadata.resource_version}, "status": patch});
        match cluster.client.clone().with_timeout(TIMEOUT).patch::<MachineConfigNode>(&path, &body)
        {
            Ok(new) => {
                self.own_versions.push_front(new.metadata.resource_version.clone());
                self.own_versions.truncate(MAX_IN_FLIGHT);
                (self.live, self.written, self.failure) = (Some(new), Some(patch), None);
            }
            // The watch is about to bring the newer object.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => {
                let failure = error.to_string();
                if self.failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    log::warn!("writing the {KIND}: {failure}");
                }
            }
        }
    }
}

/// LUKS is left out: no override lets it change, and it may hold keys.
fn irreconcilable(host: &Host) -> Result<Vec<IrreconcilableChange>> {
    let read = |path| host.read_file(path)?.map(|bytes| read_record(path, bytes)).transpose();
    let Some(provisioned) = read(paths::SERVED_CONFIG)? else { return Ok(Vec::new()) };
    let Some(current) = read(paths::CURRENT_CONFIG)? else { return Ok(Vec::new()) };
    let [old, new] = [provisioned, current].map(|MachineConfig { ignition, .. }| {
        let storage = ignition.storage;
        [
            ("disks", json!(storage.disks)),
            ("filesystems", json!(storage.filesystems)),
            ("raid", json!(storage.raid)),
        ]
    });
    let changed = old.into_iter().zip(new).filter(|(old, new)| old != new);
    let changes = changed.map(|((section, old), (_, new))| IrreconcilableChange {
        field_path: format!("spec.config.storage.{section}"),
        diff: format!("{:.MAX_DIFF$}", format!("- {old}\n+ {new}\n")),
    });
    Ok(changes.collect())
}
