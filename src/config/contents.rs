//! The bytes of a file, kept as the config spells them until they are needed.
//!
//! Checking, comparing and writing all decode here, so they cannot disagree.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256, Sha512};

use super::data_url::{self, Decoder};
use super::limits::{self, Exceeded};
use super::shared_text::SharedText;

const BUFFER: usize = 64 << 10;

/// A file's contents. Equality compares the encoded form, not the decoded bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Bytes(Arc<Vec<u8>>),
    DataUrl {
        url: SharedText,
        gzip: bool,
    },
    /// One after another.
    Pieces(Arc<[SharedText]>),
}

impl Contents {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bytes(Arc::new(bytes.into()))
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, String> {
        match self {
            Self::Bytes(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::DataUrl { url, gzip: false } => data_url::decode(url).map(Cow::Owned),
            _ => {
                let mut bytes = Vec::new();
                self.stream(&mut bytes, &mut SizeBudget::default())?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    /// As `bytes`, without holding them all. An error of `out` is passed on as it is.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.copy(out, &mut SizeBudget::default())
    }

    pub fn size(&self) -> Result<u64, String> {
        Ok(match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Pieces(pieces) => pieces.iter().map(|piece| piece.len() as u64).sum(),
            Self::DataUrl { url, gzip: false } => data_url::decoded_length(url)? as u64,
            Self::DataUrl { gzip: true, .. } => {
                let mut budget = SizeBudget::default();
                self.stream(&mut io::sink(), &mut budget)?;
                SizeBudget::default().0 - budget.0
            }
        })
    }

    pub fn sha256(&self) -> Result<String, String> {
        self.digest::<Sha256>(&mut SizeBudget::default())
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

    fn stream(&self, out: &mut dyn Write, size_budget: &mut SizeBudget) -> Result<(), String> {
        self.copy(out, size_budget).map_err(|error| error.to_string())
    }

    /// Only what is decoded is charged to the budget.
    fn copy(&self, out: &mut dyn Write, size_budget: &mut SizeBudget) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => out.write_all(bytes),
            Self::Pieces(pieces) => {
                let mut out = BufWriter::with_capacity(BUFFER, out);
                pieces.iter().try_for_each(|piece| out.write_all(piece.as_bytes()))?;
                out.flush()
            }
            Self::DataUrl { url, gzip } => {
                let mut decoder = Decoder::new(url).map_err(io::Error::other)?;
                if !gzip {
                    return pass_on(&mut decoder, out, size_budget)?;
                }
                let mut expanded = BufReader::new(MultiGzDecoder::new(&mut decoder));
                let read = pass_on(&mut expanded, out, size_budget)?;
                decoder.finish().map_err(io::Error::other)?;
                read.map_err(|error| {
                    io::Error::other(format!(
                        "the contents are marked as gzip but do not decompress: {error}"
                    ))
                })
            }
        }
    }
}

/// The inner error is the reader's. The budget is charged even for a corrupt stream, or many of
/// them could take for ever.
fn pass_on(
    reader: &mut dyn BufRead,
    out: &mut dyn Write,
    size_budget: &mut SizeBudget,
) -> io::Result<io::Result<()>> {
    loop {
        let piece = match reader.fill_buf() {
            Ok([]) => return Ok(Ok(())),
            Ok(piece) => piece,
            Err(error) => return Ok(Err(error)),
        };
        size_budget.charge(piece.len()).map_err(io::Error::other)?;
        out.write_all(piece)?;
        let length = piece.len();
        reader.consume(length);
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

pub fn sha256_of(mut reader: impl io::Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut reader, &mut hasher)?;
    Ok(hex(&hasher.finalize()))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
