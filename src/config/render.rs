//! Merges several configs into one.

use std::collections::HashSet;

use super::ignition::{self, Keyed, Merge, Version};
use super::limits::{self, Exceeded};
use super::{KernelType, MachineConfig, Os};
use crate::base::error::{Problem, Result, Source};

/// Folds configs from first to last. A single config keeps its name.
pub fn render(configs: Vec<MachineConfig>, problems: &mut Vec<Problem>) -> Result<MachineConfig> {
    let several = configs.len() > 1;
    let mut rendered = MachineConfig::default();
    let mut ignitions = Vec::new();
    for config in configs {
        rendered.name = config.name;
        rendered.os.merge(config.os);
        ignitions.push(config.ignition);
    }
    rendered.ignition = ignition::Config::merge_in_order(ignitions);
    for file in &mut rendered.ignition.storage.files {
        file.contents.compression.take_if(|compression| compression.is_empty());
        // Ignition rejects `overwrite` on a file that has no source.
        if file.contents.source.is_some() {
            file.overwrite.get_or_insert(true);
        }
    }
    rendered.ignition.ignition.version = Version::lowest_for(&rendered.ignition).to_string();
    if rendered.os.kernel_type != KernelType::Default
        && rendered.os.extensions.iter().any(|name| name == "kernel-devel")
    {
        problems.push(Problem::error(
            &Source::default(),
            "spec.extensions",
            "kernel-devel needs the default kernelType",
        ));
    }
    problems.extend(rendered.check_limits());
    if several {
        problems.extend(ignition::check_merged(&rendered.ignition));
        rendered.name.clear();
        rendered.name = format!("rendered-local-{:.32}", rendered.digest()?);
    }
    Ok(rendered)
}

impl Os {
    fn merge(&mut self, child: Self) {
        self.image.merge(child.image);
        self.extensions_image.merge(child.extensions_image);
        self.kernel_arguments.extend(child.kernel_arguments);
        self.extensions.extend(child.extensions);
        self.fips |= child.fips;
        if child.kernel_type != KernelType::Default {
            self.kernel_type = child.kernel_type;
        }
    }
}

impl MachineConfig {
    /// Checks the merged config, as inputs that are each within the limits may exceed them in sum.
    pub fn check_limits(&self) -> Option<Problem> {
        let ignition::Config { passwd, kernel_arguments, .. } = &self.ignition;
        let of_users =
            passwd.users.iter().map(|user| user.ssh_authorized_keys.len() + user.groups.len());
        let items = of_users.sum::<usize>()
            + passwd.groups.len()
            + kernel_arguments.should_exist.len()
            + kernel_arguments.should_not_exist.len()
            + self.os.kernel_arguments.len()
            + self.os.extensions.len();
        (items.max(self.ignition.entry_count()) > limits::ENTRIES)
            .then(|| Problem::error(&Source::default(), "the merged config", Exceeded::Entries))
    }

    /// This config, plus all that `earlier` holds and this one does not name.
    ///
    /// Unlike in a merge, a file that both name inherits nothing, just as if this config had been
    /// written over the disk.
    pub fn added_to(self, earlier: &Self) -> Self {
        let Self { name, ignition, mut os } = self;
        let mut sum = Self { name, ..earlier.clone() };

        let old = &mut sum.ignition;
        forget(&mut old.storage.files, &ignition.storage.files);
        forget(&mut old.storage.directories, &ignition.storage.directories);
        forget(&mut old.storage.links, &ignition.storage.links);
        forget(&mut old.storage.filesystems, &ignition.storage.filesystems);
        forget(&mut old.storage.luks, &ignition.storage.luks);
        forget(&mut old.storage.raid, &ignition.storage.raid);
        for user in ignition.passwd.users.iter().filter(|user| !user.ssh_authorized_keys.is_empty())
        {
            if let Some(before) =
                old.passwd.users.iter_mut().find(|before| before.name == user.name)
            {
                before.ssh_authorized_keys.clear();
            }
        }
        for unit in &ignition.systemd.units {
            let Some(before) = old.systemd.units.iter_mut().find(|before| before.name == unit.name)
            else {
                continue;
            };
            forget(&mut before.dropins, &unit.dropins);
            if unit.text().is_some() {
                before.mask = unit.mask;
            }
        }
        old.merge_child(ignition);
        old.ignition.version = Version::lowest_for(old).to_string();

        // Arguments depend on their neighbours, so skip them only if the whole sequence is there.
        let wanted = os.kernel_arguments.as_slice();
        if !wanted.is_empty()
            && sum.os.kernel_arguments.windows(wanted.len()).any(|run| run == wanted)
        {
            os.kernel_arguments.clear();
        }
        os.extensions.retain(|extension| !sum.os.extensions.contains(extension));
        sum.os.merge(os);
        sum
    }
}

/// Drops each old item whose key is also in `new`.
fn forget<T: Keyed>(old: &mut Vec<T>, new: &[T]) {
    let named: HashSet<_> = new.iter().map(Keyed::key).collect();
    old.retain(|item| !named.contains(&item.key()));
}
