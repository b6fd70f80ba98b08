//! The bytes of a file, kept as the config spells them until they are needed.
//!
//! Checking, comparing and writing all decode here, so they cannot disagree.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use sha2::{Digest, Sha256, Sha512};

use super::data_url;
use super::limits::{self, Exceeded};

/// A file's contents. Equality compares the encoded form, not the decoded bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Bytes(Arc<Vec<u8>>),
    DataUrl { url: Arc<str>, gzip: bool },
}

impl Contents {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bytes(Arc::new(bytes.into()))
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, String> {
        match self {
            Self::Bytes(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::DataUrl { url, gzip: false } => data_url::decode(url).map(Cow::Owned),
            Self::DataUrl { gzip: true, .. } => {
                let mut bytes = Vec::new();
                self.stream(&mut bytes, &mut SizeBudget::default())?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    /// Checks that the contents decode and match `hash`, without holding what gzip expands to.
    pub fn check(
        &self,
        hash: Option<&Hash<'_>>,
        size_budget: &mut SizeBudget,
    ) -> Result<(), Fault> {
        let Some(hash) = hash else {
            return self.stream(&mut io::sink(), size_budget).map_err(Fault::Undecodable);
        };
        let actual = if hash.is_sha256() {
            self.digest::<Sha256>(size_budget)
        } else {
            self.digest::<Sha512>(size_budget)
        };
        hash.compare(&actual.map_err(Fault::Undecodable)?).map_err(Fault::Mismatch)
    }

    fn digest<D: Digest + Write>(&self, size_budget: &mut SizeBudget) -> Result<String, String> {
        let mut hasher = D::new();
        self.stream(&mut hasher, size_budget)?;
        Ok(hex(&hasher.finalize()))
    }

    fn stream(&self, out: &mut impl Write, size_budget: &mut SizeBudget) -> Result<(), String> {
        let (encoded, gzip) = match self {
            Self::Bytes(bytes) => (Cow::Borrowed(bytes.as_slice()), false),
            Self::DataUrl { url, gzip } => (Cow::Owned(data_url::decode(url)?), *gzip),
        };
        let reader: &mut dyn Read =
            if gzip { &mut MultiGzDecoder::new(&*encoded) } else { &mut &*encoded };
        let mut bounded = reader.take(size_budget.0 + 1);
        let copied = io::copy(&mut bounded, out);
        // Charge the budget even for a corrupt stream, or many of them could take for ever.
        let left = bounded.limit();
        size_budget.0 = left.saturating_sub(1);
        match copied {
            _ if left == 0 => Err(Exceeded::Expanded.to_string()),
            Ok(_) => Ok(()),
            Err(error) => {
                Err(format!("the contents are marked as gzip but do not decompress: {error}"))
            }
        }
    }
}

pub enum Fault {
    Undecodable(String),
    Mismatch(String),
}

/// How many more bytes the contents of one run may expand to.
#[derive(Clone)]
pub struct SizeBudget(u64);

impl Default for SizeBudget {
    fn default() -> Self {
        Self(limits::EXPANDED_BYTES as u64)
    }
}

impl SizeBudget {
    pub fn charge(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.0.checked_sub(bytes as u64);
        self.0 = left.unwrap_or_default();
        left.map(drop).ok_or_else(|| Exceeded::Expanded.to_string())
    }
}

/// The value of `verification.hash`.
pub struct Hash<'a> {
    function: &'a str,
    sum: &'a str,
}

impl<'a> Hash<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (function, sum) = text.split_once('-').unwrap_or_default();
        let length = match function {
            "sha256" => 64,
            "sha512" => 128,
            _ => return Err("a hash is sha512-HEX or sha256-HEX".into()),
        };
        if sum.len() != length {
            return Err(format!("a {function} hash has {length} digits, not {}", sum.len()));
        }
        Ok(Self { function, sum })
    }

    pub fn verify(&self, bytes: &[u8]) -> Result<(), String> {
        let actual = if self.is_sha256() { sha256(bytes) } else { hex(&Sha512::digest(bytes)) };
        self.compare(&actual)
    }

    fn compare(&self, actual: &str) -> Result<(), String> {
        if actual.eq_ignore_ascii_case(self.sum) {
            return Ok(());
        }
        Err(format!("the contents do not match the hash; theirs is {}-{actual}", self.function))
    }

    pub fn is_sha256(&self) -> bool {
        self.function == "sha256"
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
