//! The bearer token that a client may have to show.

use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};
use crate::sys::watched::Watched;

/// Digests are compared, so not even the token's length shows in the time taken.
pub struct Token {
    path: PathBuf,
    digest: Watched,
}

impl Token {
    pub fn open(path: PathBuf) -> Result<Self> {
        let token = Self { path, digest: Watched::default() };
        token.digest().map(|_| token)
    }

    pub fn digest(&self) -> Result<Arc<Vec<u8>>> {
        self.digest.require(&self.path, |bytes| {
            match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
                [] => Err(Error::new("it holds no token")),
                token if token.iter().any(u8::is_ascii_control) => {
                    Err(Error::new("it holds more than one line"))
                }
                token => Ok(Sha256::digest(token).to_vec()),
            }
        })
    }

    pub fn admits(&self, authorization: &str) -> Result<bool> {
        let (scheme, shown) = authorization.split_once(' ').unwrap_or_default();
        let is_ours = Sha256::digest(shown.trim()).ct_eq(&self.digest()?);
        Ok(scheme.eq_ignore_ascii_case("Bearer") && is_ours.into())
    }
}
