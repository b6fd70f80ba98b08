//! Our state files: JSON objects that start with the version of their format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Context, Error, Result};

const DAMAGED: &str = "damaged state (if it is beyond repair, remove the file)";

pub trait Format: Serialize + DeserializeOwned {
    const VERSION: u32;
}

pub fn encode<T: Format>(state: &T) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        state: &'a T,
    }
    serde_json::to_vec(&Versioned { version: T::VERSION, state }).context(|| "encoding state")
}

pub fn decode<T: Format>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let Header { version } = serde_json::from_slice(bytes).context(|| DAMAGED)?;
    if version != T::VERSION {
        return Err(Error::new(format!(
            "it has format version {version}, and this release reads {}; use a newer release",
            T::VERSION
        )));
    }
    serde_json::from_slice(bytes).context(|| DAMAGED)
}

/// Checks that nothing in a sample under `tests/formats` is lost in reading it.
#[cfg(test)]
pub fn assert_opens_whole<T: Format>(name: &str) {
    let sample =
        std::fs::read(format!("{}/tests/formats/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    assert_eq!(encode(&decode::<T>(&sample).unwrap()).unwrap(), sample.trim_ascii_end(), "{name}");
}
