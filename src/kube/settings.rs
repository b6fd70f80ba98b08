//! The API server's address, and our credentials for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::*;

use super::exec_plugin::Plugin;
use crate::base::error::{Context, Result};
use crate::sys::pem;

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
    /// For basic authentication and impersonation.
    pub(super) headers: Vec<(String, String)>,
    /// Where the token or the certificate is to come from.
    pub(super) plugin: Option<Box<Plugin>>,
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

/// Reads the files that a kubeconfig names, and notes the first that is not there yet.
pub(super) struct Sources<'a> {
    pub read: &'a ReadFile,
    pub missing: Option<PathBuf>,
}

impl Sources<'_> {
    /// Data that is given `inline`, else at a `path` that is relative to its `kubeconfig`.
    pub fn get(&mut self, inline: &str, path: &str, kubeconfig: &Path) -> Result<Option<Vec<u8>>> {
        if !inline.is_empty() {
            let unwrapped: String = inline.split_whitespace().collect();
            return BASE64_STANDARD.decode(unwrapped).map(Some).context(|| "not base64");
        }
        if path.is_empty() {
            return Ok(None);
        }
        let path = kubeconfig.with_file_name("").join(path);
        let bytes = (self.read)(&path)?.unwrap_or_default();
        if bytes.is_empty() {
            self.missing.get_or_insert(path);
        }
        Ok(Some(bytes))
    }
}
