//! How a config is to be planned.

use super::disruption::Activation;
use super::disruption::policy::Policy;
use super::fetched::Fetched;
use super::manifest::Manifest;
use super::os::OsTarget;
use crate::api::policy::StorageSection;

#[derive(Default)]
pub struct Options {
    /// Overrides the host's policy file.
    pub policy: Option<Policy>,
    pub activation: Activation,
    /// Units to restart instead of rebooting, if the reboot is only for them and their files.
    pub restarts: Vec<String>,
    /// Removes the file that marks first boot as unfinished.
    pub ends_first_boot: bool,
    /// Overrides the config's OS image.
    pub image: Option<String>,
    /// Clears whatever is in the way of a managed path, as a repair does.
    pub is_forced: bool,
    /// The host has had this config before, so nothing in it counts as unreconcilable.
    pub is_rollback: bool,
    /// The administrator says that the host has the config's disks, RAID, LUKS and filesystems.
    pub accepts_storage: bool,
    /// For a rollback over several updates: no account or membership that they revoked comes back.
    pub keeps_revocations: bool,
    /// For a rollback: the manifest of that config, which names the input of each entry.
    pub earlier_manifest: Option<Manifest>,
    /// Plans no reload or reboot for files, as the caller handles those.
    pub skips_actions: bool,
    /// Backs up displaced files by rename instead of copy, so a full disk cannot fail the plan.
    pub displaces_by_rename: bool,
    pub os_target: OsTarget,
    /// The bytes of the config's remote sources, where the host may have no copy.
    pub fetched: Fetched,
    /// Refuses the changes to accounts, appends and sources that the Go daemon refuses.
    pub follows_go_rules: bool,
}

impl Options {
    pub(super) fn overrides(&self) -> &[StorageSection] {
        self.policy.as_ref().map_or(&[], |policy| &policy.overrides)
    }

    /// Whether the plan corrects all drift, whoever caused it.
    pub(super) fn is_repair(&self) -> bool {
        self.is_forced && !self.is_rollback
    }
}
