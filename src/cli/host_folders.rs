//! The `hosts` directory among a directory's inputs, which has a folder for each host.

use std::path::{Path, PathBuf};

use super::listing::{Locate, check_unread, error, has_known_extension, list};
use crate::base::error::{Problem, Source};
use crate::config::host_names;

pub const NAME: &str = "hosts";

#[derive(Clone)]
pub struct HostFolders {
    pub directory: PathBuf,
    pub names: Vec<String>,
}

impl HostFolders {
    /// Reports each config that is not in a folder, and so would reach no host.
    pub fn list(
        directory: PathBuf,
        locate: Locate<'_>,
        is_local_file: &dyn Fn(&Path) -> bool,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let members = list(&directory, locate).unwrap_or_else(|cause| {
            problems.push(error(directory.display(), cause));
            Vec::new()
        });
        let mut names = Vec::new();
        for path in &members {
            match locate(path).map(|located| located.metadata()) {
                Ok(Ok(found)) if found.is_dir() => {
                    names.extend(path.file_name().map(|name| name.display().to_string()))
                }
                Ok(Ok(_)) if is_local_file(path) => {}
                Ok(Ok(_)) if has_known_extension(path) => {
                    let folder = path.with_extension("");
                    let advice =
                        format!("is in no host's folder; move it into {}/", folder.display());
                    problems.push(error(path.display(), advice));
                }
                Ok(Ok(_)) => problems.extend(check_unread(path, &members, locate)),
                Ok(Err(cause)) => problems.push(error(path.display(), cause)),
                Err(cause) => problems.push(error(path.display(), cause)),
            }
        }
        Self { directory, names }
    }

    /// The name of the host's folder, or else a warning or an error about the lack of one.
    pub fn choose(&self, host: &str) -> Result<&str, Box<Problem>> {
        let label = self.directory.display().to_string();
        let none = || {
            let message = format!("has no folder for {host}, which gets only the common configs");
            Problem::warning(&Source::new(&label), "", message)
        };
        let folder = host_names::folder_of(host, &self.names).map_err(|why| error(&label, why))?;
        Ok(folder.ok_or_else(none)?)
    }
}
