//! Certificates and keys in PEM.

use std::sync::Arc;

use base64::prelude::*;
use jiff::Timestamp;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey};
use x509_cert::der::Decode;

use crate::base::error::{Context, Error, Result};

/// Every certificate of a bundle, which must have at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    Some(all.context(|| "reading PEM")?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| Error::new("there is no certificate in it"))
}

pub fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

/// Checks the pair first: ureq panics if certificate and key do not match, as during a rotation.
pub fn client_identity(
    certificate: &[u8],
    key: &[u8],
    provider: &Arc<CryptoProvider>,
) -> Result<ClientCert> {
    let chain = certificates(certificate).context(|| "the client certificate")?;
    let converted = for_ureq(&chain);
    let der = PrivateKeyDer::from_pem_slice(key).context(|| "the client key")?;
    CertifiedKey::from_der(chain, der, provider).context(|| "the client certificate and key")?;
    let key = PrivateKey::from_pem(key).context(|| "the client key")?;
    Ok(ClientCert::new_with_certs(&converted, key))
}

pub fn common_name(pem: &[u8]) -> Option<String> {
    let leaf = x509_cert::Certificate::from_der(certificates(pem).ok()?.first()?).ok()?;
    Some(leaf.tbs_certificate().subject().common_name().ok()??.value().into())
}

pub struct Summary {
    pub subject: String,
    pub signer: String,
    pub validity: [Timestamp; 2],
}

pub fn summary(certificate: &CertificateDer<'_>) -> Option<Summary> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let signed = certificate.tbs_certificate();
    let [from, to] = [signed.validity().not_before, signed.validity().not_after].map(|time| {
        Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration()).unwrap_or(Timestamp::MAX)
    });
    let (subject, signer) = (signed.subject().to_string(), signed.issuer().to_string());
    Some(Summary { subject, signer, validity: [from, to] })
}

pub fn encode(certificate: &CertificateDer<'_>) -> String {
    let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", String::from_iter(lines))
}
