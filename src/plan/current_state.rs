//! A host's current config and pending work, according to its state files.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::adoption::Adoption;
use super::disk::tree::Tree;
use super::manifest::{ClusterFiles, Manifest, Reboot, boot_id, read_state};
use super::os::{OsPlan, OsUpdate};
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::config::{self, MachineConfig};

/// The reboot and OS update that are still pending after a plan, including those of earlier plans.
#[derive(Clone, Default)]
pub struct FollowUp {
    pub reboot: Option<Reboot>,
    pub os: Option<OsUpdate>,
}

/// Identifies a config by its content, not its name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The SHA-256 of its `currentconfig`.
    pub digest: String,
    /// The cluster's override of the config's OS image.
    pub image: Option<String>,
}

impl Identity {
    /// That which a config has once it is applied, with no override of its image.
    pub fn of(config: &MachineConfig) -> Result<Self> {
        Ok(Self { digest: config.digest()?, image: None })
    }
}

#[derive(Default)]
pub struct CurrentState {
    pub config: Option<MachineConfig>,
    pub(super) digest: Option<String>,
    /// The cluster's override of the config's OS image.
    pub image: Option<String>,
    pub manifest: Manifest,
    pub cluster_files: ClusterFiles,
    pub os_update: Option<OsUpdate>,
    /// A reboot that is pending in the current boot.
    pub reboot: Option<Reboot>,
    /// False after the Go daemon or another deployment has supplied the current config.
    pub manifest_matches: bool,
    pub boot_id: Option<String>,
}

impl CurrentState {
    /// The first that exists counts.
    pub const CONFIG_PATHS: [&str; 2] = [paths::CURRENT_CONFIG, paths::SERVED_CONFIG];

    pub fn read_image(tree: &Tree<'_>) -> Result<Option<String>> {
        let image = tree.read_text(paths::CURRENT_IMAGE)?.map(|text| text.trim().to_owned());
        Ok(image.filter(|image| !image.is_empty()))
    }

    /// Reads everything except the pending reboot and OS update.
    pub fn read(tree: &Tree<'_>, manifest: Manifest) -> Result<Self> {
        let mut current_state = Self {
            image: Self::read_image(tree)?,
            manifest,
            cluster_files: read_state(tree, paths::CLUSTER_FILES_RECORD)?,
            boot_id: boot_id(tree)?,
            ..Self::default()
        };
        for path in Self::CONFIG_PATHS {
            if let Some(bytes) = tree.read(path)? {
                let digest = current_state.digest.insert(config::sha256(&bytes));
                current_state.manifest_matches = current_state.manifest.config_digest == *digest;
                current_state.config = Some(config::read_record(path, bytes)
                    .context(|| "the host's config is unreadable (if it is beyond repair, remove the file and apply again)")?);
                if current_state.manifest.config_digest.is_empty() {
                    current_state.config.iter_mut().for_each(Adoption::migrate);
                }
                break;
            }
        }
        Ok(current_state)
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { digest: self.digest.clone()?, image: self.image.clone() })
    }

    /// Whether the current config is only first boot's record, which lists no files.
    pub fn is_first_boots(&self) -> bool {
        !self.manifest_matches
            && self.config.as_ref().is_some_and(|it| it.ignition.entry_count() == 0)
    }

    /// The OS image that the host should run, if the config or an override names one.
    pub fn image_url(&self) -> Option<&str> {
        let configured = self.config.as_ref().map(|config| config.os.image.as_str());
        self.image.as_deref().or(configured).filter(|image| !image.is_empty())
    }

    /// The OS fields and paths for which a reboot is pending.
    pub fn reboot_causes(&self) -> Vec<String> {
        self.reboot.iter().flat_map(|it| it.for_os.iter().chain(&it.for_files)).cloned().collect()
    }

    /// What is pending after a plan that needs a reboot for `files`, and whose OS part is `os`.
    pub(super) fn follow_up(&self, files: BTreeSet<String>, os: &OsPlan) -> FollowUp {
        let mut reboot = self.reboot.clone().unwrap_or_else(|| Reboot::in_boot(&self.boot_id));
        reboot.for_files.extend(files);
        match &os.pending {
            Some(update) if update.boot_id == self.boot_id && os.needs_reboot => {
                reboot.for_os = os.changes.iter().map(|change| change.field.into()).collect()
            }
            Some(update) if update.boot_id == self.boot_id => {}
            _ => reboot.for_os.clear(),
        }
        let is_due = reboot != Reboot::in_boot(&self.boot_id);
        FollowUp { reboot: is_due.then_some(reboot), os: os.pending.clone() }
    }
}
