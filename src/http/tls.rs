//! TLS over a connection: the versions and suites that are allowed, and the certificate.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedCipherSuite};
use serde::Deserialize;

use super::key_pair::KeyPair;
use super::{Layer, Stream, Timed};
use crate::base::error::{Context, Result};

/// An empty field defaults to that of OpenShift's Intermediate profile.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    #[serde(rename = "minTLSVersion")]
    pub min_version: String,
    pub ciphers: Vec<String>,
}

impl Profile {
    /// As in Go, the list does not affect TLS 1.3. Unsupported settings are skipped with a warning.
    fn suites(&self) -> Vec<SupportedCipherSuite> {
        let all = aws_lc_rs::ALL_CIPHER_SUITES;
        let is_modern = |suite: &SupportedCipherSuite| suite.tls13().is_some();
        let is_named = |suite: &SupportedCipherSuite, name: &str| {
            essence(name) == essence(&format!("{:?}", suite.suite()))
        };
        let allows_old = match self.min_version.as_str() {
            "VersionTLS13" => false,
            "" | "VersionTLS12" => true,
            other => {
                log::warn!("{other:?} is not a supported version of TLS; the oldest is 1.2");
                true
            }
        };
        let (known, unknown): (Vec<_>, Vec<_>) = self
            .ciphers
            .iter()
            .map(String::as_str)
            .partition(|name| all.iter().any(|suite| is_named(suite, name)));
        if !unknown.is_empty() {
            log::warn!(
                "passing over cipher suites that are unknown or weak: {}",
                unknown.join(", ")
            );
        }
        let is_listed = |suite: &SupportedCipherSuite| {
            known.is_empty() || known.iter().any(|name| is_named(suite, name))
        };
        all.iter()
            .copied()
            .filter(|suite| is_modern(suite) || (allows_old && is_listed(suite)))
            .collect()
    }
}

/// Normalises a cipher suite's IANA, Go, OpenSSL or rustls name for comparison.
fn essence(name: &str) -> String {
    let words = name.split(['_', '-']).filter(|word| !matches!(*word, "TLS" | "TLS13" | "WITH"));
    words.collect::<String>().replace("POLY1305SHA256", "POLY1305")
}

/// `files` are a certificate and its key. Without them, both are made now and kept in memory.
pub fn layer(profile: &Profile, files: Option<[PathBuf; 2]>) -> Result<Layer> {
    let provider = Arc::new(CryptoProvider {
        cipher_suites: profile.suites(),
        ..aws_lc_rs::default_provider()
    });
    let has_old = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13, &TLS12][..1 + usize::from(has_old)])
        .context(|| "setting up TLS")?
        .with_no_client_auth();
    let mut config = match files {
        Some(files) => builder.with_cert_resolver(Arc::new(KeyPair::open(files, provider)?)),
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".into()])
                .context(|| "making a certificate")?;
            let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
            builder.with_single_cert(vec![made.cert.into()], key).context(|| "setting up TLS")?
        }
    };
    // Disable session resumption, as a client connects only once, or stays connected.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    let config = Arc::new(config);
    Ok(Arc::new(move |socket| {
        let connection = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        Ok(Box::new(StreamOwned::new(connection, socket)))
    }))
}

impl Stream for StreamOwned<ServerConnection, Timed> {
    fn finish(&mut self) -> io::Result<()> {
        self.conn.send_close_notify();
        self.flush().and_then(|()| self.sock.finish())
    }
}
