//! A file that is asked for often, and read only when it may have changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::sync::Shared;
use super::{now, optional};
use crate::base::error::{Context, Result};

/// In seconds. Two writes within one tick of the filesystem's clock leave the same stamp.
const COARSEST_TICK: u64 = 2;

pub struct Watched<T = Vec<u8>>(Shared<Option<Seen<T>>>);

struct Seen<T> {
    /// None if the file had changed too recently for its stamp to be reliable.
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
    /// Returns the same `Arc` while the parsed value is unchanged, and None if the file is absent.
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_settled_file_is_not_read_again_until_it_is_rewritten_or_swapped() {
        let scratch = tempfile::tempdir().unwrap();
        let [rewritten, old, new, link] =
            ["a", "b", "c", "d"].map(|name| scratch.path().join(name));
        for (path, text) in [(&rewritten, "1"), (&new, "2"), (&old, "1")] {
            fs::write(path, text).unwrap();
        }
        symlink(&old, &link).unwrap();
        let files = [&rewritten, &link].map(|path| (path, Watched::default()));
        let (was_read, started) = (Cell::new(true), Instant::now());
        let read = || {
            let parse = |bytes| Ok((was_read.set(true), bytes).1);
            files.each_ref().map(|(path, file)| file.require(path, parse).unwrap()[0])
        };
        while was_read.replace(false) {
            assert!(read() == *b"11" && started.elapsed().as_secs() < 60);
            std::thread::sleep(Duration::from_millis(50));
        }
        fs::write(&rewritten, "2").unwrap();
        fs::remove_file(&link).and_then(|()| symlink(&new, &link)).unwrap();
        assert_eq!(read(), *b"22");
    }
}
