//! Drop-ins that somebody else has put on the config's units.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::load_path::LoadPath;
use crate::base::error::Result;
use crate::plan::defaults;
use crate::plan::desired::Desired;
use crate::plan::disk::tree::Tree;
use crate::plan::location::{Location, Part, Scope};

#[derive(Serialize)]
pub struct ForeignDropin {
    pub unit: String,
    pub path: PathBuf,
}

/// On the system's units for which the config has a file, a drop-in or a quadlet.
pub fn find(tree: &Tree<'_>, config: &Desired) -> Result<Vec<ForeignDropin>> {
    let declared = || config.entries.iter().map(|entry| &entry.tag.declared);
    let locations = declared().filter_map(|path| Location::of(path));
    let is_definition =
        |it: &Location| it.scope == Scope::System && !matches!(it.part, Part::Link(_));
    let managed = Vec::from_iter(locations.filter(is_definition));
    if managed.is_empty() {
        return Ok(Vec::new());
    }
    let load_path = LoadPath::of_system(tree)?;
    let own = BTreeSet::from_iter(declared().filter_map(|path| tree.resolve(path).ok()));
    let mut found = Vec::new();
    for unit in BTreeSet::from_iter(managed.iter().filter_map(|it| load_path.unit_at(it))) {
        for path in load_path.local_dropins(&unit)? {
            if !own.contains(&path)
                && !defaults::is_default(tree, &path, tree.get(&path)?.as_ref())?
            {
                found.push(ForeignDropin { unit: unit.clone(), path });
            }
        }
    }
    Ok(found)
}
