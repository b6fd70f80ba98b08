//! Reads files within the size limit of an input.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::base::error::{Context, Error, Result};
use crate::config::limits::{self, Exceeded};

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).context(|| "opening")?;
    let size = file.metadata().context(|| "reading")?.len();
    read_bounded(file, size)
}

/// As `read_file`, for a file found in a directory: refuses a pipe instead of blocking on it.
pub fn read_regular_file(path: &Path) -> Result<Vec<u8>> {
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
    let file = File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path);
    let file = file.context(|| "opening")?;
    let metadata = file.metadata().context(|| "reading")?;
    if !metadata.is_file() {
        return Err(Error::new("is not a regular file"));
    }
    read_bounded(file, metadata.len())
}

pub fn read_bounded(reader: impl Read, expected_size: u64) -> Result<Vec<u8>> {
    let limit = limits::INPUT_BYTES as u64;
    if expected_size <= limit {
        let mut bytes = Vec::with_capacity(expected_size as usize + 1);
        reader.take(limit + 1).read_to_end(&mut bytes).context(|| "reading")?;
        if bytes.len() <= limits::INPUT_BYTES {
            return Ok(bytes);
        }
    }
    Err(Error::new(Exceeded::Input.to_string()))
}
