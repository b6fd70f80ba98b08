//! The server's key pair, where no installer has made one. It is made once.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;

use super::objects::Objects;
use crate::api::node::CONTROL_PLANE;
use crate::api::objects::Secret;
use crate::base::error::{Context, Result};
use crate::kube::{MCO_NAMESPACE, Resource};

const TLS: &str = "machine-config-server-tls";
const YEARS: i32 = 10;

/// Creates the TLS Secret if it is absent. Returns its CA certificate, if it has one.
pub fn ensure(objects: &mut Objects, api_server_url: &str) -> Result<Vec<u8>> {
    let secrets = Resource::SECRETS.within(MCO_NAMESPACE);
    if objects.get(secrets, TLS)?.is_none() {
        let data = key_pair(names(objects, api_server_url)?).context(|| "making a certificate")?;
        let secret =
            json!({"metadata": {"name": TLS}, "type": "kubernetes.io/tls", "stringData": data});
        let created = objects.client.create(&secrets.all(), &secret);
        objects.check(created, || format!("creating the Secret {TLS}"))?;
        objects.await_change(secrets, TLS)?;
    }
    let secret: Secret = objects.read(secrets, TLS)?.unwrap_or_default();
    Ok(secret.text("ca.crt").into())
}

/// The names and addresses by which a machine may reach the control plane.
fn names(objects: &mut Objects, api_server_url: &str) -> Result<Vec<String>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Node {
        status: Status,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        addresses: Vec<Address>,
    }
    #[derive(Deserialize)]
    struct Address {
        address: String,
    }
    let nodes = objects.client.list::<Node>(&Resource::NODES.labelled(CONTROL_PLANE));
    let nodes = objects.check(nodes, || "listing the control plane".into())?;
    let url = api_server_url.parse::<Uri>().context(|| "the API server's URL")?;
    let host = url.host().map(|host| host.trim_matches(['[', ']']).to_owned());
    let addresses = nodes.into_iter().flat_map(|node| node.status.addresses).map(|it| it.address);
    let names =
        std::collections::BTreeSet::from_iter(addresses.chain(host).filter(|name| name.is_ascii()));
    Ok(names.into_iter().collect())
}

/// Generates a CA and a server certificate. The CA's private key is discarded.
fn key_pair(names: Vec<String>) -> Result<Value, rcgen::Error> {
    let yesterday = Offset::UTC.to_datetime(Timestamp::now() - SignedDuration::from_hours(24));
    let (year, month) = (i32::from(yesterday.year()), yesterday.month().unsigned_abs());
    let parameters = |name: &str, names: Vec<String>| {
        let mut parameters = CertificateParams::new(names)?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.not_before = rcgen::date_time_ymd(year, month, 1);
        parameters.not_after = rcgen::date_time_ymd(year + YEARS, month, 1);
        Ok::<_, rcgen::Error>(parameters)
    };
    let mut authority = parameters("machine-config-server-ca", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (mut leaf, key) = (parameters("machine-config-server", names)?, KeyPair::generate()?);
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let leaf = leaf.signed_by(&key, &authority)?;
    Ok(json!({"ca.crt": authority.pem(), "tls.crt": leaf.pem(), "tls.key": key.serialize_pem()}))
}
