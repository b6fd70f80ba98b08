//! Carries saved originals over to another deployment.
//!
//! Originals are kept in `/etc`, and each deployment has its own. Managed files outside `/etc` are
//! shared between deployments, so their originals must be copied across.

use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::paths;
use crate::config::Mode;
use crate::plan::builder::Builder;
use crate::plan::disk::directories::ensure_directory;
use crate::plan::edits::Edits;
use crate::plan::originals::is_keepable;

pub(in crate::plan) fn pack(builder: &mut Builder<'_>) -> Result<()> {
    discard(builder)?;
    let top = builder.state_dir.join(paths::MIGRATED_ORIGINALS);
    for (path, claim) in builder.claims.iter().filter(|(path, _)| !path.starts_with("/etc")) {
        let original = claim
            .original
            .as_deref()
            .cloned()
            .filter(|it| is_keepable(it) && !claim.keeps_contents);
        let Some(original) = original else { continue };
        let copy = top.join(claim.tag.declared.strip_prefix("/").unwrap_or(path));
        ensure_directory(
            &mut builder.tree,
            copy.parent().unwrap_or(&top),
            Mode::PRIVATE_DIRECTORY,
        )?;
        builder.tree.set(&copy, Some(original));
    }
    Ok(())
}

pub(in crate::plan) fn discard(builder: &mut Builder<'_>) -> Result<()> {
    for path in contents(builder)? {
        builder.tree.set(&path, None);
    }
    Ok(())
}

/// Every path in the directory of migrated originals, including the directory itself.
fn contents(builder: &Builder<'_>) -> Result<Vec<PathBuf>> {
    builder.tree.subtree(&builder.state_dir.join(paths::MIGRATED_ORIGINALS))
}

impl Edits<'_> {
    /// Adds the migrated originals to those of the booted deployment.
    pub fn unpack_originals(&mut self) -> Result<()> {
        let builder = &mut self.builder;
        let top = builder.state_dir.join(paths::MIGRATED_ORIGINALS);
        for copy in contents(builder)? {
            let original = builder.tree.get(&copy)?.filter(is_keepable);
            if let (Some(original), Ok(below)) = (original, copy.strip_prefix(&top)) {
                let declared = Path::new("/").join(below);
                builder.originals.record(&mut builder.tree, &declared, Some(&original))?;
            }
        }
        Ok(())
    }

    pub fn discard_migrated_originals(&mut self) -> Result<()> {
        discard(&mut self.builder)
    }
}
