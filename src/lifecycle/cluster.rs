//! What the daemon and `mcdctl` leave for each other on a node, so that `mcdctl` needs neither
//! credentials nor the API server.

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::api::node::State;
use crate::api::objects::Bare;
use crate::api::policy::StorageSection;
use crate::api::pool::annotation;
use crate::base::error::refuse_on_error;
use crate::base::error::{Problem, Result};
use crate::base::state_file::Format;
use crate::config::ignition::Resource;
use crate::config::{Input, Inputs, MachineConfig};
use crate::host::Host;
use crate::plan::{Activation, Options, Policy};
use crate::sys::now;

/// The node as the daemon last saw it. A host that has this belongs to a cluster.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeCache {
    pub node: String,
    pub current_config: Option<String>,
    pub desired_config: Option<String>,
    pub desired_image: Option<String>,
    pub state: State,
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_control_plane: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_live_updates: bool,
    /// The daemon's status line.
    pub activity: String,
}

/// While this exists the daemon changes nothing, and no unattended apply goes ahead.
#[derive(Serialize, Deserialize)]
pub struct Hold {
    /// In seconds since 1970.
    pub time: u64,
    pub note: String,
}

/// What the cluster wants, as the API server sent it. It is kept while the host is not there yet.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct DesiredCache {
    pub name: String,
    pub image: Option<String>,
    /// The MachineConfig, as JSON.
    pub config: String,
    /// The NodeDisruptionPolicy, as JSON, if the cluster has one.
    pub policy: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<StorageSection>,
}

impl NodeCache {
    pub fn activation(&self) -> Activation {
        Activation::live_if(self.has_live_updates)
    }
}

impl Hold {
    pub fn new(note: &str) -> Self {
        Self { time: now(), note: note.into() }
    }

    /// One whose record cannot be read holds all the same.
    pub fn find(host: &Host) -> Option<Self> {
        Self::read(host).unwrap_or_else(|error| Some(Self::new(&format!("held ({error})"))))
    }
}

impl DesiredCache {
    /// The config, the options to plan it with, and the warnings about both.
    pub fn parse(
        &self,
        current: Option<&MachineConfig>,
    ) -> Result<(MachineConfig, Options, Vec<Problem>)> {
        let mut inputs = Inputs::default();
        let (label, default_name) = (self.name.clone(), self.name.clone());
        inputs.add(Input { label, default_name, bytes: self.config.clone().into() });
        inputs.tolerate_slips_of(current);
        let mut rendered = inputs.render()?;
        let (image, follows_go_rules) = (self.image.clone(), self.is_rendered_by_go());
        if !follows_go_rules {
            refuse_on_error(
                rendered
                    .config
                    .ignition
                    .unhashed_sources(Resource::NEEDS_HASH_IN_CLUSTER)
                    .collect(),
            )?;
        }
        let mut options = Options { image, follows_go_rules, ..Options::default() };
        if let Some(text) = &self.policy {
            let (policy, warnings) = Policy::of_cluster(text.clone(), self.overrides.clone())?;
            options.policy = Some(policy);
            rendered.warnings.extend(warnings);
        }
        Ok((rendered.config, options, rendered.warnings))
    }

    /// Both controllers note their version on a rendered config, and only ours what it tolerates.
    fn is_rendered_by_go(&self) -> bool {
        serde_json::from_str(&self.config).is_ok_and(|Bare { metadata }| {
            metadata.annotation(annotation::CONTROLLER_VERSION).is_some()
                && metadata.annotation(annotation::TOLERATED).is_none()
        })
    }
}

impl Format for NodeCache {
    const VERSION: u32 = 1;
}

impl Record for NodeCache {
    const NAME: &str = "cluster.json";
}

impl Format for Hold {
    const VERSION: u32 = 1;
}

impl Record for Hold {
    const NAME: &str = "hold.json";
}

impl Format for DesiredCache {
    const VERSION: u32 = 1;
}

impl Record for DesiredCache {
    const NAME: &str = "desired.json";
}
