//! A certificate and its key, in files that may be replaced at any time.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::InconsistentKeys;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::base::error::{Context, Error, Result};
use crate::sys::pem;
use crate::sys::sync::Shared;
use crate::sys::watched::Watched;

pub struct KeyPair {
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
    /// Fails if it cannot be used now.
    pub fn open(paths: [PathBuf; 2], provider: Arc<CryptoProvider>) -> Result<Self> {
        let files = paths.map(|path| (path, Watched::default()));
        let pair = Self { files, provider, latest: Shared::default() };
        pair.refresh(&mut pair.latest.lock())?;
        Ok(pair)
    }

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
