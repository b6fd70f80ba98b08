//! Which parts of the config that provisioned a host can be managed from then on.

use serde::Serialize;

use crate::config::MachineConfig;
use crate::config::ignition::{File, Keyed, is_absent};

pub struct Adoption {
    /// Recorded as the host's current config. It keeps everything that a later config may repeat.
    pub record: MachineConfig,
    /// The manageable part, onto which later configs are merged.
    pub base: MachineConfig,
    pub unmanaged: Vec<Unmanaged>,
}

#[derive(Serialize)]
pub struct Unmanaged {
    pub place: String,
    pub reason: &'static str,
}

impl Adoption {
    pub fn of(record: MachineConfig) -> Self {
        let mut unmanaged = Vec::new();
        let mut leave = |place: String, reason| unmanaged.push(Unmanaged { place, reason });
        for file in &record.ignition.storage.files {
            unmanageable(file)
                .inspect(|reason| leave(format!("storage.files[{}]", file.path), reason));
        }

        let mut base = record.clone();
        let config = &mut base.ignition;
        config.storage.files.retain(|file| unmanageable(file).is_none());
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
        Self { record, base, unmanaged }
    }
}

fn unmanageable(file: &File) -> Option<&'static str> {
    match &file.contents {
        _ if !file.append.0.is_empty() => Some("it was appended to"),
        contents if contents.source.is_none() => None,
        contents => contents.inline().is_none().then_some("its contents were fetched"),
    }
}

fn keys(items: &[impl Keyed]) -> Vec<String> {
    items.iter().map(Keyed::key).collect()
}
