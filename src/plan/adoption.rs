//! Which parts of the config that provisioned a host can be managed from then on.

use serde::Serialize;

use crate::config::MachineConfig;
use crate::config::ignition::{File, Keyed, Resource, is_absent};

pub struct Adoption {
    /// Recorded as the host's current config.
    pub record: MachineConfig,
    /// What `apply` accepts of it, onto which later configs are merged.
    pub base: MachineConfig,
    pub unmanaged: Vec<Unmanaged>,
}

#[derive(Serialize)]
pub struct Unmanaged {
    pub place: String,
    pub reason: &'static str,
}

impl Adoption {
    /// The name of the record.
    pub const RECORD: &str = "provisioned";
    /// The name of the base. Configs merge in the order of their names, so others override it.
    pub const BASE: &str = "00-provisioned";

    pub fn of(config: MachineConfig) -> Self {
        let mut unmanaged = Vec::new();
        let mut leave = |place: String, reason| unmanaged.push(Unmanaged { place, reason });
        let mut base = MachineConfig { name: Self::BASE.into(), ..config.clone() };
        let storage = &mut base.ignition.storage;
        let is_unfetchable = |it: &Resource| it.is_remote() && it.fetched_hash().is_none();
        for file in storage.files.extract_if(.., |file| file.resources().any(is_unfetchable)) {
            leave(format!("storage.files[{}]", file.path), "its source cannot be fetched");
        }
        for (list, keys) in [
            ("storage.disks", keys(&storage.disks)),
            ("storage.raid", keys(&storage.raid)),
            ("storage.luks", keys(&storage.luks)),
            ("storage.filesystems", keys(&storage.filesystems)),
        ] {
            keys.iter()
                .for_each(|key| leave(format!("{list}[{key}]"), "only provisioning sets it up"));
        }
        if !is_absent(&std::mem::take(&mut base.ignition.ignition.config)) {
            leave("ignition.config".into(), "the configs that it refers to were not fetched");
        }
        Self { record: MachineConfig { name: Self::RECORD.into(), ..config }, base, unmanaged }
    }

    /// Release 0.1.0 gave the record the name of the base, and left more out of the base. Those
    /// parts must not count as dropped from the config.
    pub fn migrate(record: &mut MachineConfig) {
        if record.name == Self::BASE {
            let is_managed = |file: &File| file.append.0.is_empty() && !file.contents.is_remote();
            record.ignition.storage.files.retain(is_managed);
            record.ignition.passwd.groups.clear();
        }
    }
}

fn keys(items: &[impl Keyed]) -> Vec<String> {
    items.iter().map(Keyed::key).collect()
}
