//! What a config only refers to: local files and remote children. The caller supplies the I/O.

use super::contents::SizeBudget;
use super::ignition::{Meta, Resource, ValidationMode};
use crate::base::error::Result;

/// The directory that a Butane config's `local` paths are relative to.
pub trait LocalFiles {
    fn read(&self, path: &str) -> Result<Vec<u8>>;

    /// A directory and all that is below it, parents first, each by its path relative to `path`.
    fn walk(&self, path: &str) -> Result<Vec<(String, TreeEntry)>>;
}

pub enum TreeEntry {
    Directory,
    File { bytes: Vec<u8>, is_executable: bool },
    Link { target: String },
}

/// Gets a resource's decompressed and verified bytes, with a config's CAs, proxy and timeouts.
pub type Fetch = fn(&Resource, &Meta) -> Result<Vec<u8>>;

/// What to do with a child config that has an http or https source.
#[derive(Clone, Copy, Default)]
pub enum RemoteChildren {
    #[default]
    Refuse,
    /// Leave the reference in the config.
    Keep,
    Fetch(Fetch),
    FetchIfHashed(Fetch),
}

/// How one input is read.
pub struct ReadContext<'a> {
    pub validation: ValidationMode,
    pub size_budget: &'a mut SizeBudget,
    pub remote_children: RemoteChildren,
    /// None for an input that is in no directory, such as a URL.
    pub local_files: Option<&'a dyn LocalFiles>,
}
