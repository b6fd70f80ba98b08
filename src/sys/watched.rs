//! A file that is asked for often, and read only when it may have changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::sync::Shared;
use super::{now, optional};
use crate::error::{Context, Result};

/// In seconds. Two writes within one tick of the filesystem's clock leave the same stamp.
const COARSEST_TICK: u64 = 2;

pub struct Watched<T = Vec<u8>>(Shared<Option<Seen<T>>>);

struct Seen<T> {
    /// None if it was too fresh to go by.
    stamp: Option<Stamp>,
    value: Arc<T>,
}

/// The device, inode and size, and the change time in seconds and nanoseconds.
type Stamp = (u64, u64, u64, i64, i64);

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self(Shared::default())
    }
}

impl<T: PartialEq> Watched<T> {
    /// Returns the very same value for as long as the file means the same, and none if it is absent.
    pub fn get(
        &self,
        path: &Path,
        parse: impl FnOnce(Vec<u8>) -> Result<T>,
    ) -> Result<Option<Arc<T>>> {
        let reading = || format!("reading {}", path.display());
        let Some(found) = optional(path.metadata()).context(reading)? else { return Ok(None) };
        let stamp = (found.dev(), found.ino(), found.size(), found.ctime(), found.ctime_nsec());
        let mut seen = self.0.lock();
        if let Some(seen) = seen.as_ref().filter(|seen| seen.stamp == Some(stamp)) {
            return Ok(Some(seen.value.clone()));
        }
        let is_settled = now().abs_diff(found.ctime().unsigned_abs()) > COARSEST_TICK;
        let fresh = parse(std::fs::read(path).context(reading)?).context(reading)?;
        let old = seen.take().map(|seen| seen.value).filter(|old| **old == fresh);
        let value = old.unwrap_or_else(|| Arc::new(fresh));
        *seen = Some(Seen { stamp: is_settled.then_some(stamp), value: value.clone() });
        Ok(Some(value))
    }

    pub fn require(&self, path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<Arc<T>> {
        self.get(path, parse)?.ok_or("there is no such file").context(|| path.display())
    }
}
