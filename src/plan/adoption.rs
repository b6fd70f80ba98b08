//! Which parts of the config that provisioned a host can be managed from then on.

use serde::Serialize;

use super::Tree;
use crate::config::MachineConfig;
use crate::config::ignition::{File, Keyed, is_absent};
use crate::error::Result;

pub struct Adoption {
    /// What the host is taken to be at. It keeps all that a later config may repeat.
    pub record: MachineConfig,
    /// What later configs are laid over.
    pub base: MachineConfig,
    pub unmanaged: Vec<Unmanaged>,
}

#[derive(Serialize)]
pub struct Unmanaged {
    pub place: String,
    pub reason: &'static str,
}

impl Adoption {
    pub fn of(mut record: MachineConfig, tree: &Tree<'_>) -> Result<Self> {
        let mut unmanaged = Vec::new();
        let mut leave = |place: String, reason| unmanaged.push(Unmanaged { place, reason });
        let is_writable =
            |file: &File| file.append.0.is_empty() && file.contents.inline().is_some();
        for file in std::mem::take(&mut record.ignition.storage.files) {
            let place = format!("storage.files[{}]", file.path);
            if !file.append.0.is_empty() {
                leave(place, "it was appended to");
            } else if !is_writable(&file) {
                leave(place, "its contents were fetched");
            } else if file.contents.source.is_none()
                && tree.get(&tree.resolve(&file.path)?)?.is_some_and(|node| !node.is_empty_file())
            {
                // Ignition keeps what is there, where to us no source means an empty file.
                leave(place, "the config gives it no contents, and the host does");
                continue;
            }
            record.ignition.storage.files.push(file);
        }

        let mut base = record.clone();
        let config = &mut base.ignition;
        config.storage.files.retain(is_writable);
        let storage = &config.storage;
        for (list, keys) in [
            ("storage.disks", keys(&storage.disks)),
            ("storage.raid", keys(&storage.raid)),
            ("storage.luks", keys(&storage.luks)),
            ("storage.filesystems", keys(&storage.filesystems)),
            ("passwd.groups", keys(&std::mem::take(&mut config.passwd.groups))),
        ] {
            keys.iter()
                .for_each(|key| leave(format!("{list}[{key}]"), "only provisioning sets it up"));
        }
        if !is_absent(&config.kernel_arguments) {
            leave(
                "kernelArguments".into(),
                "only spec.kernelArguments of a MachineConfig is managed",
            );
        }
        if !is_absent(&std::mem::take(&mut config.ignition.config)) {
            leave("ignition.config".into(), "the configs that it refers to are not fetched");
        }
        Ok(Self { record, base, unmanaged })
    }
}

fn keys(items: &[impl Keyed]) -> Vec<String> {
    items.iter().map(Keyed::key).collect()
}
