//! The manifest that a plan leaves on the host.

use std::collections::BTreeSet;

use super::builder::Builder;
use super::defaults;
use super::desired::Desired;
use super::disk::entry::{FsEntry, Kind};
use super::manifest::{ManagedPath, Manifest};
use crate::base::error::Result;

/// Builds the manifest, and adds the saved originals to the builder's tree.
pub fn build(builder: &mut Builder<'_>, desired: &Desired) -> Result<Manifest> {
    let mut entries = Vec::from_iter(std::mem::take(&mut builder.unreachable));
    let empty_dropins = BTreeSet::from_iter(desired.empty_dropins());
    let mut originals = Vec::new();
    for (path, claim) in builder.claims.iter() {
        let node = builder.tree.get(path)?;
        let is_directory = node.as_ref().is_some_and(FsEntry::is_directory);
        let original = claim.original.as_deref();
        if claim.keeps_contents {
            let (original, held) =
                (original.map(|it| it.attributes), ManagedPath::inherited(claim.tag.clone()));
            let appended = claim.appended.clone();
            entries.push((
                path.clone(),
                ManagedPath { keeps_contents: true, appended, original, ..held },
            ));
            continue;
        }
        if original.map_or(!is_directory, |original| !original.is_directory()) {
            originals.push((&*claim.tag, original));
        }
        let added_outside_etc = node.filter(|node| {
            matches!(node.kind, Kind::File(Some(_)))
                && original.is_none()
                && !path.starts_with("/etc")
                && !builder.is_credential_target(path)
        });
        let held = ManagedPath {
            tag: claim.tag.clone(),
            is_directory,
            keeps_contents: false,
            appended: None,
            is_empty_dropin: empty_dropins.contains(&*claim.tag.declared),
            follows_default: !is_directory && defaults::is_default(&builder.tree, path, original)?,
            original: original
                .filter(|original| original.is_directory())
                .map(|original| original.attributes),
            sha256: added_outside_etc.and_then(|file| file.contents()?.sha256().ok()),
        };
        entries.push((path.clone(), held));
    }
    builder.problems.extend(builder.originals.record_all(&mut builder.tree, originals)?);
    let directories = builder.made.clone();
    Ok(Manifest { entries: entries.into_iter().collect(), directories, ..Manifest::default() })
}
