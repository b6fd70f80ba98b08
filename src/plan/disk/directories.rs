//! Making the parents of a path.

use std::path::Path;

use super::entry::{FsEntry, Kind, Owner};
use super::tree::Tree;
use crate::base::error::{Error, Result};
use crate::config::Mode;

/// `directory` and those above it that do not exist, outermost first.
pub fn missing_directories<'p>(tree: &Tree<'_>, directory: &'p Path) -> Result<Vec<&'p Path>> {
    let mut missing = Vec::new();
    for ancestor in directory.ancestors() {
        match tree.get(ancestor)? {
            None => missing.push(ancestor),
            Some(node) if node.is_directory() => break,
            Some(node) => {
                return Err(Error::new(format!(
                    "{} is a {}, not a directory",
                    ancestor.display(),
                    node.type_name()
                )));
            }
        }
    }
    missing.reverse();
    Ok(missing)
}

/// Makes a directory for our own records.
pub fn ensure_directory(tree: &mut Tree<'_>, directory: &Path, mode: Mode) -> Result<()> {
    for path in missing_directories(tree, directory)? {
        let existing = tree.on_disk(path)?.filter(FsEntry::is_directory);
        tree.set(path, existing.or_else(|| Some(FsEntry::new(Kind::Directory, mode, Owner::ROOT))));
    }
    Ok(())
}

/// As `ensure_directory`, and sets its mode to 0700.
pub fn ensure_private(tree: &mut Tree<'_>, directory: &Path) -> Result<()> {
    ensure_directory(tree, directory, Mode::DIRECTORY)?;
    tree.set(directory, Some(FsEntry::new(Kind::Directory, Mode::PRIVATE_DIRECTORY, Owner::ROOT)));
    Ok(())
}
