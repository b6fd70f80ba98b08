//! Entries on a tmpfs, such as those under `/run`, which every reboot takes away.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::Contents;
use crate::plan::builder::Builder;
use crate::plan::{FsEntry, Plan, Planner, Tree};

/// A state file that exists while the config has entries on a tmpfs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volatile {
    /// The boot in which they were last written.
    pub boot_id: Option<String>,
}

impl Format for Volatile {
    const VERSION: u32 = 1;
}

fn is_volatile(tree: &Tree<'_>, path: &Path) -> Result<bool> {
    let device = |node: Option<FsEntry>| Some(node?.found?.identity.0);
    let of_etc = device(tree.on_disk(Path::new("/etc"))?);
    for directory in path.ancestors().skip(1) {
        if let Some(found) = device(tree.on_disk(directory)?.filter(FsEntry::is_directory)) {
            return Ok(Some(found) != of_etc && tree.disk.is_in_memory(directory)?);
        }
    }
    Ok(false)
}

pub(in crate::plan) fn record(builder: &mut Builder<'_>, boot_id: &Option<String>) -> Result<()> {
    let mut record = None;
    for path in builder.claims.keys() {
        if is_volatile(&builder.tree, path)? {
            record = Some(state_file::encode(&Volatile { boot_id: boot_id.clone() })?);
            break;
        }
    }
    let file = record.map(|json| FsEntry::private_file(Contents::new(json)));
    builder.tree.set(&builder.state_dir.join(paths::VOLATILE), file);
    Ok(())
}

impl Planner<'_> {
    /// The part of a repair that restores tmpfs entries. It needs no restart or reboot.
    pub fn repair_volatile(&self) -> Result<Plan> {
        let Some(config) = &self.current_state.config else { return Ok(Plan::default()) };
        let comparison = self.check(config)?;
        let mut plan = Plan { to: config.name.clone(), ..Plan::default() };
        for operation in comparison.operations {
            if is_volatile(&comparison.builder.tree, &operation.path)? {
                plan.operations.push(operation);
            }
        }
        Ok(plan)
    }
}
