//! The OS's defaults for `/etc`, which OSTree keeps in `/usr/etc`.
//!
//! For each new deployment OSTree carries over what differs from the old defaults, and takes all
//! else from the new ones. So it keeps no part of a config that happens to match the old image.

use std::path::Path;

use super::{Difference, FsEntry, Tree};
use crate::base::error::Result;

const DEFAULTS: &str = "/usr/etc";

/// What the booted image has for a resolved path.
pub fn of(tree: &Tree<'_>, path: &Path) -> Result<Option<FsEntry>> {
    let Ok(below_etc) = path.strip_prefix("/etc") else { return Ok(None) };
    tree.on_disk(&Path::new(DEFAULTS).join(below_etc))
}

/// Whether `node`, or its absence, is what the booted image has for a resolved path.
pub fn is_default(tree: &Tree<'_>, path: &Path, node: Option<&FsEntry>) -> Result<bool> {
    if !path.starts_with("/etc") || !tree.is_directory(Path::new(DEFAULTS))? {
        return Ok(false);
    }
    Ok(match (of(tree, path)?, node) {
        (Some(default), Some(node)) => {
            let places = default.found_at().zip(node.found_at());
            default.attributes.owner == node.attributes.owner
                && Difference::between(&default, node, tree.disk)?.is_empty()
                && places.map_or(Ok(true), |(a, b)| tree.disk.same_xattrs(a, b))?
        }
        (default, node) => default.is_none() && node.is_none(),
    })
}
