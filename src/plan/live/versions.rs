//! The host's files before and after an update.

use std::path::Path;

use crate::base::error::Result;
use crate::plan::disk::tree::Tree;
use crate::plan::units::layered_files;

/// Where systemd's tools look for a directory such as `sysctl.d`, in order of precedence.
pub const LAYERS: [&str; 4] = ["/etc", "/run", "/usr/local/lib", "/usr/lib"];

#[derive(Clone, Copy)]
pub struct Versions<'t, 'd> {
    pub before: &'t Tree<'d>,
    pub after: &'t Tree<'d>,
}

impl<'t, 'd> Versions<'t, 'd> {
    pub fn each<T>(self, read: impl Fn(&'t Tree<'d>) -> Result<T>) -> Result<[T; 2]> {
        Ok([read(self.before)?, read(self.after)?])
    }

    /// The text that is in force for a file of `/etc`, which may hide a vendor's of the same name.
    pub fn in_force(self, path: &Path) -> Result<[String; 2]> {
        let below = path.strip_prefix("/etc").unwrap_or(path);
        self.each(|tree| {
            for layer in LAYERS {
                let path = tree.resolve(Path::new(layer).join(below))?;
                if tree.get(&path)?.is_some() {
                    return Ok(tree.read_text(&path)?.unwrap_or_default());
                }
            }
            Ok(String::new())
        })
    }

    /// The texts of all the files in force in a directory such as `sysctl.d`, joined in order.
    pub fn all_in_force(self, directory: &str, suffix: &str) -> Result<[String; 2]> {
        let directories = LAYERS.map(|layer| Path::new(layer).join(directory));
        self.each(|tree| Ok(layered_files(tree, &directories, suffix)?.join("\n")))
    }
}

/// Without blank lines and comments.
pub fn statements(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}
