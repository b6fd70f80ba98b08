//! Gathers configs from files, directories, standard input and URLs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::files::{read_bounded, read_file, read_regular_file};
use super::host_folders::{self, HostFolders};
use super::listing::{Locate, check_unread, error, has_known_extension, is_kustomization, list};
use super::local_files::FilesDir;
use super::sources::{self, ACCEPT_CONFIG};
use crate::base::error::{Context, Error, Problem, Result, Source};
use crate::config::{self, Hash, Input, Inputs, LocalFiles, RemoteChildren};
use crate::sys::fetch::{self, PlainHttp, Request};

const NO_DOCUMENT: &str = "holds no document";

/// The options of a command line that bear on its inputs.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a> {
    pub roles: &'a [String],
    /// Holds the local files of every Butane config, in place of its own directory.
    pub files_dir: Option<&'a Path>,
    pub children: Children,
}

/// Which of the child configs that have an http or https source are fetched.
#[derive(Clone, Copy, Default)]
pub enum Children {
    #[default]
    All,
    /// They stay as references.
    None,
    /// Any other is refused, as the parent's signature does not cover it.
    Hashed,
}

/// What all hosts get from some inputs, and where their own configs are.
#[derive(Clone)]
pub struct Common<'a> {
    pub inputs: Inputs,
    reader: Reader<'a>,
    locate: Locate<'a>,
    folders: Vec<HostFolders>,
    /// Those of the Butane configs that have been read.
    local_files: LocalPaths,
}

/// The real paths of Butane's local files. These are part of a config, and no inputs of their own.
#[derive(Clone, Default)]
struct LocalPaths {
    named: HashSet<PathBuf>,
    with_directories: HashSet<PathBuf>,
}

impl Common<'_> {
    /// The hosts that have a folder.
    pub fn hosts(&self) -> BTreeSet<String> {
        self.folders.iter().flat_map(|it| it.names.clone()).collect()
    }

    /// Adds a host's own configs. Its name is asked for only if some input has hosts' folders.
    pub fn for_host(mut self, name: impl FnOnce() -> Result<String>) -> Result<Inputs> {
        if self.folders.is_empty() {
            return Ok(self.inputs);
        }
        let (name, all) = (name()?, Vec::from_iter(self.hosts()));
        for folders in std::mem::take(&mut self.folders) {
            match folders.choose(&name) {
                Ok(folder) => {
                    self.inputs.begin_host_folder(folder, all.clone());
                    self.read_members(&folders.directory.join(folder), false);
                }
                Err(problem) => self.inputs.problems.push(*problem),
            }
        }
        Ok(self.inputs)
    }

    fn read_directory(&mut self, directory: &Path) {
        if self.read_members(directory, true) == Some(0) {
            self.inputs.problems.push(error(directory.display(), NO_DOCUMENT));
        }
    }

    /// Returns how many members were inputs, or None if the directory cannot be listed.
    fn read_members(&mut self, directory: &Path, may_have_hosts: bool) -> Option<usize> {
        let locate = self.locate;
        let mut paths = match list(directory, locate) {
            Ok(paths) => paths,
            Err(cause) => {
                self.inputs.problems.push(error(directory.display(), cause));
                return None;
            }
        };
        let butane = self.find_butane(&paths);
        let Self { inputs, reader, folders, local_files, .. } = self;
        let is_among = |path: &Path, set: &HashSet<PathBuf>| {
            let real = || locate(path).ok()?.canonicalize().ok();
            !set.is_empty() && real().is_some_and(|real| set.contains(&real))
        };
        let is_local = |path: &Path| is_among(path, &local_files.with_directories);
        let is_hosts = |path: &mut PathBuf| {
            may_have_hosts
                && path.ends_with(host_folders::NAME)
                && locate(path).is_ok_and(|it| it.is_dir())
                && !is_among(path, &local_files.named)
        };
        let mut count = 0;
        for hosts in paths.extract_if(.., is_hosts) {
            folders.push(HostFolders::list(hosts, locate, &is_local, &mut inputs.problems));
            count += 1;
        }
        // A child's Butane source is no more an input than the `.ign` that is made from it.
        let is_childs_source =
            |it: &PathBuf| butane.contains(it) && is_local(&it.with_extension("ign"));
        paths.retain(|path| !is_local(path) && !is_childs_source(path));
        let by_stem =
            HashMap::<_, _>::from_iter(butane.iter().rev().map(|it| (it.file_stem(), it)));
        for path in &paths {
            let label = path.display().to_string();
            if !has_known_extension(path) {
                inputs.problems.extend(check_unread(path, &paths, locate));
                continue;
            }
            let source = by_stem.get(&path.file_stem());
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
            if reader.add(inputs, &label, bytes, file.as_deref()) {
                count += 1;
            } else if has_comment {
                inputs.problems.push(Problem::warning(&Source::new(&label), "", NO_DOCUMENT));
            } else {
                inputs.problems.push(error(&label, "is empty; make it again, or remove it"));
            }
        }
        Some(count)
    }

    /// Returns the Butane configs among `paths`, and notes their local files.
    fn find_butane(&mut self, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        let mut configs = BTreeSet::new();
        for path in paths.iter().filter(|path| has_known_extension(path)) {
            let Ok(located) = (self.locate)(path) else { continue };
            let bytes = read_regular_file(&located).unwrap_or_default();
            let Some(names) = config::local_paths(&bytes) else { continue };
            configs.insert(path.clone());
            let Ok(Some(directory)) = self.reader.files_for(Some(&located)) else { continue };
            for file in
                directory.with_nested(names).iter().filter_map(|name| directory.locate(name).ok())
            {
                self.local_files.with_directories.extend(file.ancestors().map(PathBuf::from));
                self.local_files.named.insert(file);
            }
        }
        configs
    }
}

impl<'a> Reader<'a> {
    /// Reads the inputs that a command line names.
    pub fn read(self, inputs: Inputs, locations: &[OsString]) -> Common<'a> {
        let mut common = self.begin(inputs, &|member| Ok(member.into()));
        for location in locations {
            let path = Path::new(location);
            if path.is_dir() {
                common.read_directory(path);
                continue;
            }
            let (label, bytes, path) = match location.to_str() {
                Some("-") => ("<stdin>".into(), read_bounded(io::stdin().lock(), 0), None),
                Some(url) if fetch::is_url(url) => (fetch::redact(url), download(url), None),
                _ if is_kustomization(path) => continue,
                _ => (path.display().to_string(), read_file(path), Some(path)),
            };
            if !self.add(&mut common.inputs, &label, bytes, path) {
                common.inputs.problems.push(error(&label, NO_DOCUMENT));
            }
        }
        common
    }

    pub fn read_directory(
        self,
        inputs: Inputs,
        directory: &Path,
        locate: Locate<'a>,
    ) -> Common<'a> {
        let mut common = self.begin(inputs, locate);
        common.read_directory(directory);
        common
    }

    fn begin(self, inputs: Inputs, locate: Locate<'a>) -> Common<'a> {
        let (folders, local_files) = Default::default();
        Common { inputs: self.configure(inputs), reader: self, locate, folders, local_files }
    }

    /// The directory of the local files, for a config that was read from `file`.
    pub fn files_for(self, file: Option<&Path>) -> Result<Option<FilesDir>> {
        match self.files_dir {
            Some(directory) => FilesDir::open(directory).context(|| "--files-dir").map(Some),
            None => Ok(file.and_then(FilesDir::beside)),
        }
    }

    pub fn configure(self, inputs: Inputs) -> Inputs {
        inputs.with_roles(self.roles).with_remote_children(match self.children {
            Children::All => RemoteChildren::Fetch(sources::fetch_child),
            Children::None => RemoteChildren::Keep,
            Children::Hashed => RemoteChildren::Fetch(sources::fetch_hashed_child),
        })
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
