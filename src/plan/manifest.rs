//! What we must remember about a host beyond `currentconfig` and the originals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cluster_files::ClusterFiles;
use super::desired::Provenance;
use super::fs_entry::Attributes;
use super::os::{OsPlan, OsUpdate};
use super::tree::Tree;
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::{self, MachineConfig};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// The SHA-256 of the `currentconfig` that was written with this ledger.
    pub config_digest: String,
    /// By resolved path.
    pub entries: BTreeMap<PathBuf, ManagedPath>,
    /// The directories that we made.
    pub directories: BTreeSet<PathBuf>,
    /// By user, the password hash from before we set one.
    pub passwords: BTreeMap<String, String>,
    /// Release 0.1.0 kept a reboot that is due here.
    #[serde(rename = "reboot")]
    pub old_reboot: Option<Reboot>,
}

impl Manifest {
    /// Takes what `other` knows of `/etc`, for a deployment whose `/etc` was left with that.
    pub fn take_etc_from(&mut self, other: Self) {
        let is_in_etc = |path: &PathBuf| path.starts_with("/etc");
        self.passwords = other.passwords;
        self.entries.retain(|path, _| !is_in_etc(path));
        self.entries.extend(other.entries.into_iter().filter(|(path, _)| is_in_etc(path)));
        self.directories.retain(|path| !is_in_etc(path));
        self.directories.extend(other.directories.into_iter().filter(is_in_etc));
    }
}

impl Format for Manifest {
    const VERSION: u32 = 1;
}

/// A managed path.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedPath {
    #[serde(flatten)]
    pub tag: Provenance,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_directory: bool,
    /// A file of which only the mode and owner are managed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_contents: bool,
    /// An empty drop-in that we wrote. The Go daemon and earlier releases wrote none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty_dropin: bool,
    /// Its original, or the lack of one, was the OS's default. That changes with the image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_default: bool,
    /// The earlier mode and owner of a directory, or of a file that keeps its contents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Attributes>,
    /// Of a file that we added outside `/etc`. It outlives a boot into an older deployment, whose
    /// `/etc` knows nothing of it, and then this shows that it is still ours.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl ManagedPath {
    /// A file or link that another program wrote.
    pub fn inherited(tag: Provenance) -> Self {
        Self {
            tag,
            is_directory: false,
            keeps_contents: false,
            is_empty_dropin: false,
            follows_default: false,
            original: None,
            sha256: None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reboot {
    /// The reboot is due for as long as this is the boot ID. A root that is not running has none.
    pub boot_id: Option<String>,
    #[serde(rename = "because")]
    pub for_files: BTreeSet<String>,
    /// These go if the update of the OS is withdrawn.
    pub for_os: BTreeSet<String>,
    pub by: Rebooter,
}

/// Who is to reboot the host. A later one takes the task from an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rebooter {
    #[default]
    Administrator,
    /// After a drain.
    Daemon,
    /// At once.
    Rollback,
}

impl Reboot {
    pub fn in_boot(boot_id: &Option<String>) -> Self {
        Self { boot_id: boot_id.clone(), ..Self::default() }
    }
}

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
    pub supplied: ClusterFiles,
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
            supplied: read_state(tree, paths::CLUSTER_FILES_RECORD)?,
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

pub fn read_state<T: Format + Default>(tree: &Tree<'_>, name: &str) -> Result<T> {
    let path = format!("{}/{name}", paths::STATE_DIR);
    let state = tree.read(&path)?.map(|bytes| state_file::decode(&bytes)).transpose();
    Ok(state.context(|| format!("reading {path}"))?.unwrap_or_default())
}

pub fn boot_id(tree: &Tree<'_>) -> Result<Option<String>> {
    Ok(tree.read_text("/proc/sys/kernel/random/boot_id")?.map(|id| id.trim().to_owned()))
}
