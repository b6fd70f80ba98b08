//! Fetches the files of a config, before anything is drained or written.

use crate::base::error::{Error, Problem, Result};
use crate::cli::sources::Fetcher;
use crate::config::ignition::{Config, Resource};
use crate::config::limits;
use crate::host::Host;
use crate::plan::{Fetched, Tree};
use crate::sys::command::Cancel;

/// Gets every remote source that the host has no copy of. One with no hash is always fetched, and
/// `config` gets its hash.
pub fn fetch_files(host: &Host, config: &mut Config, cancel: Cancel<'_>) -> Result<Fetched> {
    let mut fetched = Fetched::default().with_kept(&Tree::new(host), &[config])?;
    let (mut fetcher, mut left) = (None, limits::FETCHED_BYTES);
    for file in &mut config.storage.files {
        let (source, path) = (file.origin.0.clone(), file.path.clone());
        let is_fetchable = |it: &&mut Resource| it.is_remote() && it.fetch_fault().is_none();
        for resource in file.resources_mut().filter(is_fetchable) {
            if fetched.get(resource).is_some() {
                continue;
            }
            let fetcher = match &mut fetcher {
                Some(fetcher) => fetcher,
                none => none.insert(Fetcher::new(&config.ignition, cancel)?),
            };
            let bytes = fetcher.get(resource, "*/*", left);
            let bytes =
                bytes.map_err(|why| Error::Refused(vec![Problem::error(&source, &path, why)]))?;
            left -= bytes.len();
            fetched.insert(resource, bytes);
        }
    }
    Ok(fetched)
}
