//! Keeps a MachineConfigNode for each Node, with its pool and its desired config. The node's daemon
//! writes the status.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::writer::Writer;
use crate::api::machine_config_node::{KIND, Spec};
use crate::api::node::Node;
use crate::kube::{ApiResult, Object, Resource, Store};
use crate::rollout::NodeIndex;

/// The time budget per pass, so that a large cluster's objects do not delay its updates.
const ALLOWANCE: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_secs(5);

/// A MachineConfigNode, without all that its daemon changes.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    metadata: Identity,
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: String,
    uid: String,
    owner_references: Vec<Identity>,
}

impl Object for NodeSpec {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

#[derive(Default)]
pub struct MachineConfigNodes {
    unchecked: BTreeSet<String>,
    /// After a failure, when to go on.
    resumes: Option<Instant>,
}

impl MachineConfigNodes {
    /// Takes the names of Nodes or MachineConfigNodes that have changed.
    pub fn note(&mut self, changed: &BTreeSet<String>) {
        self.unchecked.extend(changed.iter().cloned());
    }

    pub fn reconcile(
        &mut self,
        nodes: &Store<Node>,
        specs: &Store<NodeSpec>,
        index: &NodeIndex,
        writer: &mut Writer,
    ) {
        if !specs.is_filled() {
            return;
        }
        let began = Instant::now();
        if let Some(left) = self.resumes.and_then(|time| time.checked_duration_since(began)) {
            return writer.alarm.set(left);
        }
        let mut failed = Vec::new();
        while let Some(name) = self.unchecked.pop_first() {
            let (node, live) = (nodes.objects.get(&name), specs.objects.get(&name));
            let pool = index.home_of(&name);
            match sync(node.map(|it| &**it), live.map(|it| &**it), pool, writer) {
                // The watch has yet to bring what made the write fail, and then we look again.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => {
                    writer.fail(format_args!("writing the {KIND} {name}"), &error);
                    failed.push(name);
                    self.resumes = Some(began + RETRY);
                }
                Ok(()) => {}
            }
            if began.elapsed() > ALLOWANCE {
                writer.alarm.set(Duration::ZERO);
                break;
            }
        }
        self.unchecked.extend(failed);
    }
}

fn sync(
    node: Option<&Node>,
    live: Option<&NodeSpec>,
    pool: Option<&str>,
    writer: &Writer,
) -> ApiResult<()> {
    let (client, resource) = (&writer.client, Resource::MACHINE_CONFIG_NODES);
    let Some(node) = node else {
        return live
            .map_or(Ok(()), |it| client.delete(&resource.named(it.name()), &it.metadata.uid));
    };
    let (name, uid) = (&node.metadata.name, &node.metadata.uid);
    let spec = Spec::new(node, pool);
    if live.is_some_and(|it| {
        it.spec == spec && it.metadata.owner_references.iter().any(|it| it.uid == *uid)
    }) {
        return Ok(());
    }
    let object = spec.object(node);
    match live {
        Some(_) => client.patch(&resource.named(name), &object).map(|IgnoredAny| ()),
        None => client.create(&resource.all(), &object),
    }
}
