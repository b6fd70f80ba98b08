//! The bytes of fetched files, kept by their hashes so that only `apply` needs the network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::paths;
use crate::config::ignition::{Config, File, Resource};
use crate::config::{Contents, Hash, Mode, limits, sha256};
use crate::plan::disk::directories::ensure_directory;
use crate::plan::disk::entry::FsEntry;
use crate::plan::disk::tree::Tree;

#[derive(Clone, Default)]
pub struct Fetched(BTreeMap<String, Contents>);

fn directory(tree: &Tree<'_>) -> Result<PathBuf> {
    Ok(tree.follow(paths::STATE_DIR)?.join(paths::FETCHED))
}

/// The bytes of the file at `path`, if it is no larger than what may be fetched.
fn read(tree: &Tree<'_>, path: &Path) -> Option<Vec<u8>> {
    read_entry(tree, &tree.on_disk(&tree.resolve(path).ok()?).ok()??)
}

/// The bytes of `file`, if it is a regular file no larger than what may be fetched.
pub(super) fn read_entry(tree: &Tree<'_>, file: &FsEntry) -> Option<Vec<u8>> {
    let is_fit = file.is_file() && file.size_on_disk() <= limits::FETCHED_BYTES as u64;
    is_fit.then(|| Some(file.bytes(tree.disk).ok()?.into_owned()))?
}

pub fn hash_of(bytes: &[u8]) -> String {
    format!("sha256-{}", sha256(bytes))
}

impl Fetched {
    /// What the host has for `configs`, in addition to `self`: its copies, or else the files
    /// themselves, as when Ignition has fetched them.
    pub fn with_kept(&self, tree: &Tree<'_>, configs: &[&Config]) -> Result<Self> {
        let mut all = self.clone();
        for file in configs.iter().flat_map(|config| &config.storage.files) {
            for key in file.resources().filter_map(Resource::fetched_hash) {
                let (false, Ok(hash)) = (all.0.contains_key(&key), Hash::parse(&key)) else {
                    continue;
                };
                let places = [directory(tree)?.join(&key), file.path.clone().into()];
                let mut candidates = places.iter().filter_map(|path| read(tree, path));
                let bytes = candidates.find(|bytes| hash.verify(bytes).is_ok());
                all.0.extend(bytes.map(|bytes| (key.clone(), Contents::new(bytes))));
            }
        }
        Ok(all)
    }

    pub fn get(&self, resource: &Resource) -> Option<&Contents> {
        self.0.get(&resource.fetched_hash()?)
    }

    /// Gives the resource the hash of `bytes` if it has none, so that the config says what it means.
    pub fn insert(&mut self, resource: &mut Resource, bytes: Vec<u8>) {
        resource.verification.hash.get_or_insert_with(|| hash_of(&bytes));
        self.0.extend(resource.fetched_hash().map(|key| (key, Contents::new(bytes))));
    }

    /// Takes a file that Ignition has fetched, from a source with no hash, to be as it was then.
    pub fn pin_to_disk(tree: &Tree<'_>, File { path, contents, append, .. }: &mut File) {
        let is_web = contents.source.as_deref().is_some_and(crate::sys::fetch::is_url);
        if is_web && contents.verification.hash.is_none() && append.0.is_empty() {
            contents.verification.hash = read(tree, Path::new(path)).as_deref().map(hash_of);
        }
    }

    /// Adds the copies to the state directory.
    pub fn keep(&self, tree: &mut Tree<'_>) -> Result<()> {
        for (key, contents) in &self.0 {
            let directory = directory(tree)?;
            ensure_directory(tree, &directory, Mode::PRIVATE_DIRECTORY)?;
            tree.set(&directory.join(key), Some(FsEntry::private_file(contents.clone())));
        }
        Ok(())
    }
}

/// Removes each copy whose hash is in none of the recorded configs at `records`.
pub fn remove_unused(tree: &mut Tree<'_>, records: impl Iterator<Item = PathBuf>) -> Result<()> {
    let mut unused = tree.children(&directory(tree)?)?;
    for record in records {
        if unused.is_empty() {
            break;
        }
        let config = tree.read_text(record)?.unwrap_or_default().to_ascii_lowercase();
        let is_named = |copy: &Path| copy.file_name()?.to_str().map(|key| config.contains(key));
        unused.retain(|copy| is_named(copy) == Some(false));
    }
    unused.iter().for_each(|copy| tree.set(copy, None));
    Ok(())
}
