//! Our state files: JSON objects that start with the version of their format.

use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Serialize};

use super::error::{Context, Error, Result};

const BUFFER: usize = 64 << 10;

/// The error for a state file that is corrupt, and not merely from another release.
#[derive(Debug)]
pub struct Damaged(serde_json::Error);

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "damaged state (if it is beyond repair, remove the file): {}", self.0)
    }
}

impl std::error::Error for Damaged {}

pub trait Format: Serialize + DeserializeOwned {
    const VERSION: u32;

    /// The paths that are used as they stand. One that is not absolute and canonical is damage.
    fn resolved_paths(&self) -> impl Iterator<Item = &Path> {
        std::iter::empty()
    }
}

pub fn encode<T: Format>(state: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(&mut bytes, state).context(|| "encoding state")?;
    Ok(bytes)
}

/// As `encode`, without holding all the bytes.
pub fn write<T: Format>(out: impl Write, state: &T) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        state: &'a T,
    }
    let mut out = BufWriter::with_capacity(BUFFER, out);
    serde_json::to_writer(&mut out, &Versioned { version: T::VERSION, state })?;
    out.flush()
}

pub fn decode<T: Format>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let Header { version } =
        serde_json::from_slice(bytes).map_err(|error| Error::from_source(Damaged(error)))?;
    if version != T::VERSION {
        return Err(Error::new(format!(
            "it has format version {version}, and this release reads {}; use a newer release",
            T::VERSION
        )));
    }
    let state = serde_json::from_slice(bytes).and_then(|state: T| {
        let is_resolved = |path: &Path| {
            let plain = path.components().filter(|it| *it != Component::ParentDir);
            path.is_absolute() && PathBuf::from_iter(plain).as_os_str() == path.as_os_str()
        };
        if let Some(path) = state.resolved_paths().find(|path| !is_resolved(path)) {
            return Err(de::Error::custom(format_args!("{path:?} is not a plain, absolute path")));
        }
        Ok(state)
    });
    state.map_err(|error| Error::from_source(Damaged(error)))
}

/// Checks that nothing in a sample under `tests/formats` is lost in reading it.
#[cfg(test)]
pub fn assert_opens_whole<T: Format>(name: &str) {
    let sample = sample(name);
    assert_eq!(encode(&decode::<T>(&sample).unwrap()).unwrap(), sample.trim_ascii_end(), "{name}");
}

#[cfg(test)]
pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/formats/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
