//! The server's key pair, where no installer has made one.
//!
//! The authority's key is in a Secret that no pod mounts. It signs a new certificate when a master
//! joins, so pointer configs that were handed out stay valid.

use std::collections::BTreeSet;

use base64::prelude::*;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::de::IgnoredAny;
use serde_json::json;
use ureq::http::Uri;

use super::objects::Objects;
use crate::api::objects::Secret;
use crate::base::error::{Context, Result};
use crate::kube::{MCO_NAMESPACE, Resource};

const TLS: &str = "machine-config-server-tls";
const SIGNER: &str = "machine-config-server-signer";
/// On a TLS Secret that we issued: the names in its certificate.
const NAMES: &str = "machine-config/names";
const YEARS: i32 = 10;

/// Keeps the TLS Secret, unless somebody else made it. Returns its CA certificate, if it has one.
pub fn ensure(objects: &mut Objects, api_server_url: &str) -> Result<Vec<u8>> {
    let live: Option<Secret> = objects.read(secrets(), TLS)?;
    let issued_for = live.as_ref().and_then(|it| it.metadata.annotations.get(NAMES));
    let names = names(objects, api_server_url)?;
    let lacks_a_name = |issued_for: &str| {
        names.iter().any(|name| !issued_for.split(' ').any(|issued| issued == name))
    };
    if let Some(live) = live.as_ref().filter(|_| !issued_for.is_some_and(lacks_a_name)) {
        return Ok(live.text("ca.crt").into());
    }
    let signer = signer(objects)?;
    let authority = signer.text("tls.crt");
    let (certificate, key) =
        issue(&signer.text("tls.key"), names.clone()).context(|| "making a certificate")?;
    let data = [("ca.crt", &*authority), ("tls.crt", &certificate), ("tls.key", &key)];
    write(objects, TLS, live.as_ref(), &data, Some(&names.join(" ")))?;
    log::info!("issued the server's certificate for {}", names.join(", "));
    Ok(authority.into())
}

fn secrets() -> Resource<'static> {
    Resource::SECRETS.within(MCO_NAMESPACE)
}

fn signer(objects: &mut Objects) -> Result<Secret> {
    if objects.get(secrets(), SIGNER)?.is_none() {
        let made = KeyPair::generate()
            .and_then(|key| Ok((authority()?.self_signed(&key)?.pem(), key.serialize_pem())));
        let (certificate, key) = made.context(|| "making a certificate authority")?;
        write(objects, SIGNER, None, &[("tls.crt", &certificate), ("tls.key", &key)], None)?;
    }
    objects.read(secrets(), SIGNER)?.ok_or("it has yet to appear").context(|| SIGNER)
}

fn write(
    objects: &mut Objects,
    name: &str,
    live: Option<&Secret>,
    data: &[(&str, &str)],
    names: Option<&str>,
) -> Result<()> {
    let mut secret = json!({"metadata": {"name": name}, "type": "kubernetes.io/tls"});
    data.iter().for_each(|(key, text)| secret["data"][key] = BASE64_STANDARD.encode(text).into());
    names.into_iter().for_each(|names| secret["metadata"]["annotations"][NAMES] = names.into());
    let written = match live {
        None => objects.client.create(&secrets().all(), &secret),
        Some(Secret { metadata, .. }) => {
            secret["metadata"]["resourceVersion"] = json!(metadata.resource_version);
            objects.client.patch(&secrets().named(name), &secret).map(|IgnoredAny| ())
        }
    };
    objects.check(written, || format!("writing the Secret {name}"))?;
    objects.await_change(secrets(), name)
}

/// The names and addresses by which a machine may reach the control plane.
fn names(objects: &mut Objects, api_server_url: &str) -> Result<Vec<String>> {
    let url = api_server_url.parse::<Uri>().context(|| "the API server's URL")?;
    let host = url.host().map(|host| host.trim_matches(['[', ']']));
    let masters = objects.masters()?;
    let addresses = masters.iter().flat_map(|it| &it.status.addresses).map(|it| &*it.address);
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic());
    let names = BTreeSet::from_iter(addresses.chain(host).filter(is_name));
    Ok(names.into_iter().map(String::from).collect())
}

/// Returns the server's certificate and its key.
fn issue(signing_key: &str, names: Vec<String>) -> Result<(String, String), rcgen::Error> {
    let issuer = Issuer::new(authority()?, KeyPair::from_pem(signing_key)?);
    let (mut leaf, key) = (parameters("machine-config-server", names)?, KeyPair::generate()?);
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    Ok((leaf.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
}

fn authority() -> Result<CertificateParams, rcgen::Error> {
    let mut authority = parameters("machine-config-server-ca", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(authority)
}

fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let yesterday = Offset::UTC.to_datetime(Timestamp::now() - SignedDuration::from_hours(24));
    let (year, month) = (i32::from(yesterday.year()), yesterday.month().unsigned_abs());
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, subject);
    parameters.not_before = rcgen::date_time_ymd(year, month, 1);
    parameters.not_after = rcgen::date_time_ymd(year + YEARS, month, 1);
    Ok(parameters)
}
