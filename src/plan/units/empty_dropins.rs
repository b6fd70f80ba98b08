//! An empty drop-in has an effect only if it hides another of the same name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::paths;
use crate::plan::change::Operation;
use crate::plan::disk::entry::FsEntry;
use crate::plan::disk::tree::Tree;
use crate::plan::unit_name::Name;

const DIRECTORIES: [&str; 5] = [
    paths::UNIT_DIR,
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
];

/// Whether the operation only adds or removes an empty file.
pub fn is_empty_dropin(Operation { before, after, .. }: &Operation) -> bool {
    matches!((before, after), (Some(node), None) | (None, Some(node)) if is_empty(node))
}

fn is_empty(node: &FsEntry) -> bool {
    node.is_empty_file() || node.contents().is_some_and(|it| it.size() == Ok(0))
}

/// The drop-ins that have any text: `UNIT.d/NAME`, or `NAME` for one that may apply to other units.
pub struct DropinNames(HashSet<PathBuf>);

impl DropinNames {
    pub fn scan(tree: &Tree<'_>) -> Result<Self> {
        let mut names = HashSet::new();
        for top in DIRECTORIES {
            let top = tree.follow(top)?;
            let is_dropins = |path: &PathBuf| path.extension().is_some_and(|it| it == "d");
            for directory in tree.children(&top)?.into_iter().filter(is_dropins) {
                for path in tree.children(&directory)? {
                    let Some(node) = tree.get(&path)?.filter(|it| !is_empty(it)) else { continue };
                    // The host's own may be for an alias.
                    let is_wide = node.found.is_some() || !is_for_one_unit(&directory);
                    let base = if is_wide { &directory } else { &top };
                    names.extend(path.strip_prefix(base).map(PathBuf::from));
                }
            }
        }
        Ok(Self(names))
    }

    /// Whether an empty drop-in at `path` would hide any of them.
    pub fn has(&self, path: &Path) -> bool {
        let mut names = path.ancestors().skip(1).take(2).flat_map(|it| path.strip_prefix(it));
        names.any(|name| self.0.contains(name))
    }
}

/// False for the directory of a template, of a prefix and of a whole type of unit.
fn is_for_one_unit(directory: &Path) -> bool {
    let name = directory.file_stem().and_then(|it| Name::parse(it.to_str()?));
    name.is_some_and(|name| !name.is_template() && !name.prefix.ends_with('-'))
}
