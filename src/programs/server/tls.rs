//! TLS: the versions and suites that are allowed, and a key pair that may be replaced at any time.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{InconsistentKeys, ServerConfig, SupportedCipherSuite};
use serde::Deserialize;

use super::args::Args;
use crate::api::tls_profile::{NamedProfile, Profile};
use crate::base::error::{Context, Error, Result};
use crate::http::{self, Layer};
use crate::kube::pem;
use crate::sys::sync::Shared;
use crate::sys::watched::Watched;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ApiServer {
    spec: ApiServerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApiServerSpec {
    tls_security_profile: Option<NamedProfile>,
}

/// An empty field defaults to that of the Intermediate profile.
impl Profile {
    pub fn of_flags(args: &Args) -> Self {
        Self { min_version: args.tls_min_version.clone(), ciphers: args.tls_cipher_suites.clone() }
    }

    pub fn of_api_server(object: ApiServer) -> Self {
        object.spec.tls_security_profile.unwrap_or_default().resolve()
    }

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
                log::warn!("{other:?} is no version of TLS that is served; the oldest is 1.2");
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

/// Fails if the key pair cannot be used now.
pub fn layer(args: &Args, profile: &Profile) -> Result<Layer> {
    let provider = Arc::new(CryptoProvider {
        cipher_suites: profile.suites(),
        ..aws_lc_rs::default_provider()
    });
    let has_old = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    let pair = KeyPair {
        files: [&args.certificate, &args.key].map(|path| (path.clone(), Watched::default())),
        provider: provider.clone(),
        latest: Shared::default(),
    };
    pair.refresh(&mut pair.latest.lock())?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13, &TLS12][..1 + usize::from(has_old)])
        .context(|| "setting up TLS")?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(pair));
    // Disable session resumption, as each machine connects only once.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(http::tls::layer(config))
}

struct KeyPair {
    /// The certificate and the key.
    files: [(PathBuf, Watched); 2],
    provider: Arc<CryptoProvider>,
    latest: Shared<Latest>,
}

#[derive(Default)]
struct Latest {
    good: Option<Arc<CertifiedKey>>,
    /// The file contents that `good` was loaded from.
    texts: [Arc<Vec<u8>>; 2],
    /// The last error that was logged, so that it is not repeated.
    complaint: String,
}

impl KeyPair {
    fn refresh(&self, latest: &mut Latest) -> Result<()> {
        let [certificate, key] = self.files.each_ref().map(|(path, file)| file.require(path, Ok));
        let texts = [certificate?, key?];
        if latest.good.is_some() && latest.texts == texts {
            return Ok(());
        }
        let [certificate, key] = self.files.each_ref().map(|(path, _)| path.display());
        let chain = pem::certificates(&texts[0]).context(|| &certificate)?;
        let private = PrivateKeyDer::from_pem_slice(&texts[1]).context(|| &key)?;
        let pair = CertifiedKey::new(
            chain,
            self.provider.key_provider.load_private_key(private).context(|| &key)?,
        );
        // Any other failure only means that rustls cannot tell, as with an X.509 v1 certificate.
        if pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(Error::new(format!("{key} is not the key of {certificate}")));
        }
        latest.texts = texts;
        if latest.good.replace(Arc::new(pair)).is_some() {
            log::info!("now serving the new {certificate}");
        }
        Ok(())
    }
}

impl ResolvesServerCert for KeyPair {
    /// During a rotation the files may not match, and then the last good pair is used.
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut latest = self.latest.lock();
        let complaint =
            self.refresh(&mut latest).err().map(|error| error.to_string()).unwrap_or_default();
        if !complaint.is_empty() && complaint != latest.complaint {
            log::warn!("keeping the earlier certificate: {complaint}");
        }
        latest.complaint = complaint;
        latest.good.clone()
    }
}

impl std::fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyPair")
    }
}
