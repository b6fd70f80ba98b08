//! Gathers configs from files, directories, standard input and URLs.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::{read_bounded, read_file, read_regular_file};
use super::local_files::FilesDir;
use super::sources::{self, ACCEPT_CONFIG};
use crate::base::error::{Context, Error, Problem, Result, Source};
use crate::config::{self, Hash, Input, Inputs, LocalFiles, RemoteChildren};
use crate::sys::fetch::{self, PlainHttp, Request};

const EXTENSIONS: [&str; 7] = ["yaml", "yml", "json", "ign", "bu", "butane", "fcc"];
/// What editors and package managers add to the name of a file's earlier version.
const BACKUP_ENDINGS: [&str; 6] = ["~", ".bak", ".old", ".orig", ".rpmsave", ".rpmorig"];
const NO_DOCUMENT: &str = "holds no document";

/// Turns a path that messages show into one that we can open.
pub type Locate<'a> = &'a dyn Fn(&Path) -> Result<PathBuf>;

/// The options of a command line that bear on its inputs.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a> {
    pub roles: &'a [String],
    /// Holds the local files of every Butane config, in place of its own directory.
    pub files_dir: Option<&'a Path>,
    /// Leaves remote child configs as references.
    pub is_offline: bool,
}

impl Reader<'_> {
    /// Reads the inputs that a command line names.
    pub fn read(self, inputs: Inputs, locations: &[OsString]) -> Inputs {
        let mut inputs = self.configure(inputs);
        for location in locations {
            let path = Path::new(location);
            if path.is_dir() {
                inputs = self.read_directory(inputs, path, &|member| Ok(member.into()));
                continue;
            }
            let (label, bytes, path) = match location.to_str() {
                Some("-") => ("<stdin>".into(), read_bounded(io::stdin().lock(), 0), None),
                Some(url) if fetch::is_url(url) => (fetch::redact(url), download(url), None),
                _ if is_kustomization(path) => continue,
                _ => (path.display().to_string(), read_file(path), Some(path)),
            };
            if !self.add(&mut inputs, &label, bytes, path) {
                inputs.problems.push(error(&label, NO_DOCUMENT));
            }
        }
        inputs
    }

    pub fn read_directory(self, inputs: Inputs, directory: &Path, locate: Locate<'_>) -> Inputs {
        let mut inputs = self.configure(inputs);
        let mut paths = match list(directory, locate) {
            Ok(paths) => paths,
            Err(cause) => {
                inputs.problems.push(error(directory.display(), cause));
                return inputs;
            }
        };
        let (butane, local_files) = self.find_butane(&paths, locate);
        if !local_files.is_empty() {
            let is_local = |path: &Path| {
                locate(path)
                    .is_ok_and(|it| it.canonicalize().is_ok_and(|it| local_files.contains(&it)))
            };
            // A child's Butane source is no more an input than the `.ign` that is made from it.
            let is_childs_source =
                |it: &PathBuf| butane.contains(it) && is_local(&it.with_extension("ign"));
            paths.retain(|path| !is_local(path) && !is_childs_source(path));
        }
        let mut holds_any = false;
        for path in &paths {
            let label = path.display().to_string();
            if !has_known_extension(path) {
                inputs.problems.extend(check_unread(path, &paths, locate));
                continue;
            }
            let source = butane.iter().find(|it| it.file_stem() == path.file_stem());
            if let Some(source) = source.filter(|_| !butane.contains(path)) {
                let advice = "name one of them as the input, or remove the other";
                let source = source.display();
                inputs.problems.push(error(label, format!("may be made from {source}; {advice}")));
                continue;
            }
            let located = locate(path);
            let file = located.as_ref().ok().cloned();
            let bytes = located.and_then(|located| read_regular_file(&located));
            // An empty or `null` file may be a failed command's output. One with comments is meant.
            let has_comment = bytes.as_ref().is_ok_and(|bytes| bytes.contains(&b'#'));
            if self.add(&mut inputs, &label, bytes, file.as_deref()) {
                holds_any = true;
            } else if has_comment {
                inputs.problems.push(Problem::warning(&Source::new(&label), "", NO_DOCUMENT));
            } else {
                inputs.problems.push(error(&label, "is empty; make it again, or remove it"));
            }
        }
        if !holds_any {
            inputs.problems.push(error(directory.display(), NO_DOCUMENT));
        }
        inputs
    }

    /// The directory of the local files, for a config that was read from `file`.
    pub fn files_for(self, file: Option<&Path>) -> Result<Option<FilesDir>> {
        match self.files_dir {
            Some(directory) => FilesDir::open(directory).context(|| "--files-dir").map(Some),
            None => Ok(file.and_then(FilesDir::beside)),
        }
    }

    pub fn configure(self, inputs: Inputs) -> Inputs {
        inputs.with_roles(self.roles).with_remote_children(match self.is_offline {
            true => RemoteChildren::Keep,
            false => RemoteChildren::Fetch(sources::fetch_child),
        })
    }

    /// The Butane configs among `paths`, and the real paths of their local files and those files'
    /// directories. These are part of a config, and no inputs of their own.
    fn find_butane(
        self,
        paths: &[PathBuf],
        locate: Locate<'_>,
    ) -> (Vec<PathBuf>, HashSet<PathBuf>) {
        let (mut configs, mut local_files) = (Vec::new(), HashSet::new());
        for path in paths.iter().filter(|path| has_known_extension(path)) {
            let Ok(located) = locate(path) else { continue };
            let bytes = read_regular_file(&located).unwrap_or_default();
            let Some(names) = config::local_paths(&bytes) else { continue };
            configs.push(path.clone());
            let Ok(Some(directory)) = self.files_for(Some(&located)) else { continue };
            for file in
                directory.with_nested(names).iter().filter_map(|name| directory.locate(name).ok())
            {
                local_files.extend(file.ancestors().map(PathBuf::from));
            }
        }
        (configs, local_files)
    }

    /// Adds one input. Returns whether it held a document or caused an error.
    pub fn add(
        self,
        inputs: &mut Inputs,
        label: &str,
        bytes: Result<Vec<u8>>,
        file: Option<&Path>,
    ) -> bool {
        let default_name = default_name(Path::new(label.trim_matches(['<', '>'])));
        match bytes.and_then(|bytes| Ok((bytes, self.files_for(file)?))) {
            Ok((bytes, files)) => inputs.add_with_files(
                Input { label: label.into(), default_name, bytes },
                files.as_ref().map(|files| files as &dyn LocalFiles),
            ),
            Err(cause) => {
                inputs.problems.push(error(label, cause));
                true
            }
        }
    }
}

/// The name of a config that has none of its own.
pub fn default_name(path: &Path) -> String {
    let name = if has_known_extension(path) { path.file_stem() } else { path.file_name() };
    name.unwrap_or_default().display().to_string()
}

/// How to name an input to somebody who reads of it later, in another directory.
pub fn describe(location: &OsStr) -> String {
    match location.to_str() {
        Some("-") => "standard input".into(),
        Some(url) if fetch::is_url(url) => fetch::redact(url),
        _ => std::path::absolute(location).unwrap_or(location.into()).display().to_string(),
    }
}

/// The URL's fragment, if it has one, is the hash that the body must have.
fn download(url: &str) -> Result<Vec<u8>> {
    let (url, fragment) = url.split_once('#').map_or((url, None), |(url, it)| (url, Some(it)));
    let hash = fragment.map(Hash::parse).transpose().context(|| "after the #")?;
    let plain = if hash.is_some() { PlainHttp::Anywhere } else { PlainHttp::OnLoopback };
    let request = Request { url, accept: ACCEPT_CONFIG, headers: Vec::new(), plain };
    let bytes = read_bounded(fetch::get(&request, &Default::default())?.0, 0)?;
    hash.map_or(Ok(()), |hash| hash.verify(&bytes)).map_err(Error::new)?;
    Ok(bytes)
}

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
fn check_unread(path: &Path, siblings: &[PathBuf], locate: Locate<'_>) -> Option<Problem> {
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
fn is_kustomization(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"))
}

fn has_known_extension(path: &Path) -> bool {
    path.extension()
        .and_then(OsStr::to_str)
        .is_some_and(|extension| EXTENSIONS.contains(&&*extension.to_ascii_lowercase()))
}

fn error(label: impl Display, message: impl Display) -> Problem {
    Problem::error(&Source::new(&label.to_string()), "", message)
}
