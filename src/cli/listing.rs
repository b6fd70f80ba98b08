//! Which members of a directory are inputs.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::read_regular_file;
use crate::base::error::{Error, Problem, Result, Source};
use crate::config;

const EXTENSIONS: [&str; 7] = ["yaml", "yml", "json", "ign", "bu", "butane", "fcc"];
/// What editors and package managers add to the name of a file's earlier version.
const BACKUP_ENDINGS: [&str; 6] = ["~", ".bak", ".old", ".orig", ".rpmsave", ".rpmorig"];

/// Turns a path that messages show into one that we can open.
pub type Locate<'a> = &'a dyn Fn(&Path) -> Result<PathBuf>;

/// The members of a directory that may be inputs, in the order of reading.
pub fn list(directory: &Path, locate: Locate<'_>) -> Result<Vec<PathBuf>> {
    let members = fs::read_dir(locate(directory)?).map_err(Error::from_source)?;
    let paths = members.map(|entry| Ok(directory.join(entry?.file_name())));
    let mut paths = paths.collect::<io::Result<Vec<_>>>().map_err(Error::from_source)?;
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    paths.retain(|path| !path.file_name().is_some_and(is_hidden) && !is_kustomization(path));
    paths.sort_by(|a, b| (a.file_stem(), a).cmp(&(b.file_stem(), b)));
    Ok(paths)
}

/// Reports a skipped path that may hold a config, whose entries would be removed from the host.
pub fn check_unread(path: &Path, siblings: &[PathBuf], locate: Locate<'_>) -> Option<Problem> {
    let (label, located) = (path.display().to_string(), locate(path).ok()?);
    if located.is_dir() {
        let message = "passed over, as directories are not searched; name it as an input";
        return Some(Problem::warning(&Source::new(&label), "", message));
    }
    let mut originals = BACKUP_ENDINGS.iter().filter_map(|ending| label.strip_suffix(ending));
    let is_backup = originals.any(|original| siblings.iter().any(|sibling| sibling == original));
    let is_config = !is_backup && config::holds_config(&read_regular_file(&located).ok()?);
    let advice = "holds a config, but only .bu, .yaml, .yml, .json and .ign files are read; rename it, \
                  or start its name with a dot to leave it out";
    is_config.then(|| error(label, advice))
}

/// Goes by the file name, as a kustomization need not have a `kind`.
pub fn is_kustomization(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"))
}

pub fn has_known_extension(path: &Path) -> bool {
    path.extension()
        .and_then(OsStr::to_str)
        .is_some_and(|extension| EXTENSIONS.contains(&&*extension.to_ascii_lowercase()))
}

pub(super) fn error(label: impl Display, message: impl Display) -> Problem {
    Problem::error(&Source::new(&label.to_string()), "", message)
}
