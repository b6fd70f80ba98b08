//! The API server's address, and our credentials for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pem;
use crate::base::error::Result;

/// Reads a file that may be absent. A kubeconfig's paths may be those of another root than ours.
pub type ReadFile = Arc<dyn Fn(&Path) -> Result<Option<Vec<u8>>> + Send + Sync>;

pub enum Loaded {
    Ready(Settings),
    /// This file does not exist yet.
    Missing(PathBuf),
}

#[derive(Default, PartialEq)]
pub struct Settings {
    pub server: String,
    pub(super) transport: Transport,
    pub(super) token: Option<String>,
}

/// The TLS and proxy settings of a connection.
#[derive(Default, PartialEq)]
pub(super) struct Transport {
    pub server_name: Option<String>,
    pub proxy: Option<String>,
    /// The CA bundle. If None, the system's CAs are trusted.
    pub authorities: Option<Vec<u8>>,
    pub skips_verification: bool,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) fn token_from(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().into()
}

impl Settings {
    /// The node name, if the client certificate is a kubelet's.
    pub fn node_name(&self) -> Option<String> {
        let (certificate, _) = self.transport.certificate_and_key.as_ref()?;
        Some(pem::common_name(certificate)?.strip_prefix("system:node:")?.into())
    }
}
