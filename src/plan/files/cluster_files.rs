//! Files that a cluster supplies outside any config. Config entries for those paths are ignored.

use std::path::{Path, PathBuf};

use super::displaced::put_aside;
use crate::base::error::Result;
use crate::base::{paths, state_file};
use crate::config::{Mode, sha256};
use crate::plan::disk::directories::missing_directories;
use crate::plan::edits::Edits;
use crate::plan::manifest::{ClusterFiles, read_state};

pub struct ClusterFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// The mode of a new file. A private file holds a secret, and is never backed up.
    pub mode: Mode,
}

impl Edits<'_> {
    /// Writes `files`. An earlier one that is not among them is removed, unless it was edited.
    pub fn write_cluster_files(&mut self, files: &[ClusterFile]) -> Result<()> {
        let old: ClusterFiles = read_state(&self.builder.tree, paths::CLUSTER_FILES_RECORD)?;
        let mut new =
            ClusterFiles { directories: old.directories.clone(), ..ClusterFiles::default() };
        let mut to_remove = Vec::new();
        for ClusterFile { path, bytes, mode } in files {
            let (tree, digest) = (&self.builder.tree, sha256(bytes));
            let (resolved, found) = (tree.follow(path)?, self.digest_at(path)?);
            let is_foreign =
                found.is_some_and(|found| found != digest && old.files.get(path) != Some(&found));
            if is_foreign && *mode != Mode::PRIVATE_FILE {
                to_remove.extend(tree.on_disk(&resolved)?.map(|node| (resolved.clone(), node)));
            }
            let parents = missing_directories(tree, resolved.parent().unwrap_or(&resolved))?;
            new.directories.extend(parents.into_iter().map(PathBuf::from));
            self.write(path, bytes.clone(), *mode)?;
            new.files.insert(path.clone(), digest);
        }
        put_aside(&mut self.builder, to_remove)?;

        for (path, digest) in old.files.iter().filter(|(path, _)| !new.files.contains_key(*path)) {
            // The kubelet does not start without its CA file.
            if path != paths::KUBELET_CA && self.digest_at(path)?.as_ref() == Some(digest) {
                self.remove(path)?;
            }
        }
        for directory in old.directories.iter().rev() {
            let tree = &mut self.builder.tree;
            if tree.is_directory(directory)? && tree.children(directory)?.is_empty() {
                tree.set(directory, None);
                new.directories.remove(directory);
            }
        }
        if new != old {
            let record = self.builder.state_dir.join(paths::CLUSTER_FILES_RECORD);
            self.write(record, state_file::encode(&new)?, Mode::PRIVATE_FILE)?;
        }
        Ok(())
    }

    fn digest_at(&self, path: &Path) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| sha256(&bytes)))
    }
}
