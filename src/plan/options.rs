//! How a config is to be planned.

use super::disruption::policy::Policy;
use super::manifest::Manifest;
use super::os::OsTarget;

#[derive(Default)]
pub struct Options {
    /// Takes the place of the host's policy file.
    pub policy: Option<Policy>,
    /// Units whose restart stands in for a reboot that only files ask for.
    pub restarts: Vec<String>,
    /// Removes the file that marks first boot as unfinished.
    pub ends_first_boot: bool,
    /// Takes the place of the config's image.
    pub image: Option<String>,
    /// Clears whatever is in the way of a managed path, as a repair does.
    pub is_forced: bool,
    /// The host has been at this config, so none of it is unreconcilable.
    pub is_rollback: bool,
    /// The ledger that the host had then, which names the inputs.
    pub earlier_manifest: Option<Manifest>,
    /// No file calls for a reload or a reboot, as the caller sees to those.
    pub skips_actions: bool,
    /// What is displaced is renamed and not copied, so that no lack of space can stop the plan.
    pub displaces_by_rename: bool,
    pub os_target: OsTarget,
}

impl Options {
    /// Whether it is to put right all drift, whoever has caused it.
    pub(super) fn is_repair(&self) -> bool {
        self.is_forced && !self.is_rollback
    }
}
