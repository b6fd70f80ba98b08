//! Removing old revisions. It needs no API server, and takes no lock.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::args::Prune;
use super::layout::{Layout, Revision, names_in, read};
use crate::base::error::{Context, Error, Result};
use crate::cli::program;
use crate::sys::logging::printable;
use crate::sys::optional;

/// A temporary file of this age is taken to have no writer any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 60);

/// Continues past paths that cannot be removed, and reports them at the end.
pub fn run(request: &Prune) -> Result<()> {
    let mut to_remove = old_revisions(request)?;
    if let Some(cert_dir) = &request.cert_dir {
        find_abandoned(cert_dir, &mut to_remove)?;
    }
    let mut failures = Vec::new();
    for path in to_remove {
        let shown = path.display().to_string();
        if request.is_dry_run {
            program::print(&format!("remove  {}\n", printable(&shown)))?;
            continue;
        }
        match optional(if path.is_dir() {
            fs::remove_dir_all(&path)
        } else {
            fs::remove_file(&path)
        }) {
            Ok(_) => log::info!("removed {shown}"),
            Err(error) => failures.push(format!("removing {shown}: {error}")),
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::new(failures.join("; "))) }
}

fn old_revisions(Prune { layout, newest_eligible, protected, .. }: &Prune) -> Result<Vec<PathBuf>> {
    let resource_dir = &layout.resource_dir;
    fs::read_dir(resource_dir).context(|| format!("listing {}", resource_dir.display()))?;
    let (live, mut old) = (live_revisions(layout)?, Vec::new());
    for name in names_in(resource_dir)? {
        let (path, name) = (resource_dir.join(&name), name.to_string_lossy());
        if !name.starts_with(&layout.pod) || path.is_symlink() || !path.is_dir() {
            continue;
        }
        match layout.revision_named(&name) {
            None => log::warn!("skipping {}, whose name holds no revision", path.display()),
            Some(revision) if revision > *newest_eligible || protected.contains(&revision) => {}
            Some(revision) if live.contains(&revision) => {
                log::warn!("keeping {}, which a live manifest or a link uses", path.display())
            }
            Some(_) => old.push(path),
        }
    }
    Ok(old)
}

/// The revisions used by the pod's manifest, or by another one such as a startup monitor's.
fn live_revisions(layout: &Layout) -> Result<BTreeSet<Revision>> {
    let mut live = match layout.live_manifest()? {
        Some(manifest) => layout.revisions_of(&manifest)?,
        None => {
            log::warn!("{} has no {}", layout.manifest_dir.display(), layout.manifest_name());
            BTreeSet::new()
        }
    };
    for name in names_in(&layout.manifest_dir)? {
        let path = layout.manifest_dir.join(&name);
        if path.is_file() && !name.as_encoded_bytes().starts_with(b".") {
            live.extend(layout.revisions_mentioned_in(&read(&path)?.unwrap_or_default()));
        }
    }
    // Keep link targets too, such as the startup monitor's link to the last good revision.
    for name in names_in(&layout.resource_dir)? {
        if let Ok(target) = fs::read_link(layout.resource_dir.join(name)) {
            let names = target.iter().filter_map(|name| name.to_str());
            live.extend(names.filter_map(|name| layout.revision_named(name)));
        }
    }
    Ok(live)
}

/// Finds library-go's abandoned temporary files, whose names end in `.tmp` and a number.
fn find_abandoned(directory: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for name in names_in(directory)? {
        let path = directory.join(&name);
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let stem = name.to_str().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit());
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if metadata.is_dir() {
            find_abandoned(&path, found)?;
        } else if metadata.is_file() && stem.ends_with(".tmp") && age > Some(ABANDONED_AFTER) {
            found.push(path);
        }
    }
    Ok(())
}
