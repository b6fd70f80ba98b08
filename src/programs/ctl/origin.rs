//! Where a host's config came from, so that an `apply` with no input does not undo a pushed one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::args::Args;
use crate::base::error::{Error, Result};
use crate::base::paths::LOCAL_CONFIGS;
use crate::cli::{inputs, listing};
use crate::config::MachineConfig;
use crate::host::Host;
use crate::lifecycle::history::History;

/// Turns a path on the host into one that this process can open.
pub fn locate(host: &Host, path: &Path) -> Result<PathBuf> {
    Ok(host.root.outside(&host.follow(path)?))
}

/// The command line's inputs, or nothing if they are all the host's own.
pub fn of(host: &Host, args: &Args) -> Vec<String> {
    let (directory, locate) = (Path::new(LOCAL_CONFIGS), |path: &Path| locate(host, path));
    let mut own = listing::list(directory, &locate).unwrap_or_default();
    own.push(directory.into());
    let own = Vec::from_iter(own.iter().filter_map(|path| locate(path).ok()));
    let is_own =
        |input: &OsString| Path::new(input).canonicalize().is_ok_and(|it| own.contains(&it));
    match args.inputs.iter().all(is_own) {
        true => Vec::new(),
        false => args.inputs.iter().map(|input| inputs::describe(input)).collect(),
    }
}

/// The inputs that the current config was pushed from, and by whom.
pub fn pushed(host: &Host) -> Result<Option<(Vec<String>, String)>> {
    let history = History::of(host)?;
    if history.generations.iter().all(|it| it.pushed_from.is_empty()) {
        return Ok(None);
    }
    let current = history.at(host.current_identity()?).filter(|it| !it.pushed_from.is_empty());
    Ok(current.map(|it| (it.pushed_from.clone(), it.by.clone())))
}

/// Fails if no input is named, and `own` would replace a config that came from elsewhere.
pub fn check(host: &Host, args: &Args, own: Option<&MachineConfig>) -> Result<()> {
    if !args.inputs.is_empty() || args.desired {
        return Ok(());
    }
    let Some((inputs, by)) = pushed(host)? else { return Ok(()) };
    if let Some((own, current)) = own.zip(host.current_state()?.config)
        && (&own.ignition, &own.os) == (&current.ignition, &current.os)
    {
        return Ok(());
    }
    Err(Error::new(format!(
        "the current config came from {}, by {by}; name that again, or to replace it run \
         `mcdctl apply {LOCAL_CONFIGS}`",
        inputs.join(", ")
    )))
}
