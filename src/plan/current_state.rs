//! What a host is at, by its own records.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::disk::tree::Tree;
use super::manifest::{ClusterFiles, Manifest, Reboot, boot_id, read_state};
use super::os::{OsPlan, OsUpdate};
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::config::{self, MachineConfig};

/// What is left to do after a plan, for it and for earlier ones.
#[derive(Clone, Default)]
pub struct FollowUp {
    pub reboot: Option<Reboot>,
    pub os: Option<OsUpdate>,
}

/// What tells one config from another, whatever their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The SHA-256 of its `currentconfig`.
    pub digest: String,
    /// An image that a cluster has put in the place of its own.
    pub image: Option<String>,
}

/// Where a host stands.
#[derive(Default)]
pub struct CurrentState {
    pub config: Option<MachineConfig>,
    pub(super) digest: Option<String>,
    /// An image that a cluster has put in the place of the config's.
    pub image: Option<String>,
    pub manifest: Manifest,
    pub cluster_files: ClusterFiles,
    pub os_update: Option<OsUpdate>,
    /// One that is due in this boot.
    pub reboot: Option<Reboot>,
    /// False after the Go daemon or another deployment has supplied the current config.
    pub manifest_matches: bool,
    pub boot_id: Option<String>,
}

impl CurrentState {
    /// All but what is pending.
    pub fn read(tree: &Tree<'_>, manifest: Manifest) -> Result<Self> {
        let image = tree.read_text(paths::CURRENT_IMAGE)?.map(|text| text.trim().to_owned());
        let mut current_state = Self {
            image: image.filter(|image| !image.is_empty()),
            manifest,
            cluster_files: read_state(tree, paths::CLUSTER_FILES_RECORD)?,
            boot_id: boot_id(tree)?,
            ..Self::default()
        };
        for path in [paths::CURRENT_CONFIG, paths::SERVED_CONFIG] {
            if let Some(bytes) = tree.read(path)? {
                let digest = current_state.digest.insert(config::sha256(&bytes));
                current_state.manifest_matches = current_state.manifest.config_digest == *digest;
                current_state.config = Some(config::read_record(path, bytes)
                    .context(|| "the host's config is unreadable (if it is beyond repair, remove the file and apply again)")?);
                break;
            }
        }
        Ok(current_state)
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { digest: self.digest.clone()?, image: self.image.clone() })
    }

    /// Whether all that it has is first boot's record, which names none of its files.
    pub fn is_first_boots(&self) -> bool {
        !self.manifest_matches
            && self.config.as_ref().is_some_and(|it| it.ignition.entry_count() == 0)
    }

    /// The image that the host is to have, if the config has a say in that.
    pub fn image_url(&self) -> Option<&str> {
        let configured = self.config.as_ref().map(|config| config.os.image.as_str());
        self.image.as_deref().or(configured).filter(|image| !image.is_empty())
    }

    /// What a reboot is due for.
    pub fn reboot_causes(&self) -> Vec<String> {
        self.reboot.iter().flat_map(|it| it.for_os.iter().chain(&it.for_files)).cloned().collect()
    }

    /// After a plan that needs a reboot for these `files`, and leaves the OS as `os` says.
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
