//! Turns the ControllerConfig's data into files.

use base64::prelude::*;
use serde_json::Value;

use super::{Generated, file};
use crate::api::objects::Proxy;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::Mode;
use crate::config::ignition::{Config, Dropin, Unit};
use crate::kube::OwnerReference;
use crate::render::objects::{Certificate, FullControllerSpec};
use crate::sys::pem;

pub const KUBELET_CA_BUNDLE: &str = "KubeAPIServerServingCAData";
const ROOT_CA: &str = "/etc/kubernetes/ca.crt";
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud.conf";
pub(super) const PROXY: &str = "/etc/mco/proxy.env";
pub(super) const PROXY_DROP_IN: &str = "10-mco-default-env.conf";
const PROXY_USERS: [&str; 3] = ["crio.service", "kubelet.service", "rpm-ostreed.service"];

/// A file that follows an input. It is empty while the input is.
pub struct InputFile {
    pub path: &'static str,
    mode: Mode,
    pub bytes: Vec<u8>,
}

/// For a role that has no configs from OpenShift's templates. It may be empty, and is made all the
/// same, so that each pool has a source.
pub(super) fn generate(role: &str, owner: OwnerReference, files: &[InputFile]) -> Generated {
    let mut config = Config::default();
    for InputFile { path, mode, bytes } in
        files.iter().filter(|it| !it.bytes.trim_ascii().is_empty())
    {
        config.storage.files.push(file(path, *mode, bytes));
        config.systemd.units.extend(PROXY_USERS.iter().filter(|_| *path == PROXY).map(proxied));
    }
    Generated::new(format!("02-{role}-cluster-inputs"), role, owner, config)
}

/// The CA bundles, each with its name in the status and its path on a node.
fn bundles(spec: &FullControllerSpec) -> [(&'static str, &'static str, &Option<String>); 4] {
    [
        (KUBELET_CA_BUNDLE, paths::KUBELET_CA, &spec.supplied.kubelet_ca),
        ("CloudProviderCAData", paths::CLOUD_CA, &spec.supplied.cloud_ca),
        ("RootCAData", ROOT_CA, &spec.root_ca),
        ("AdditionalTrustBundle", paths::TRUST_BUNDLE, &spec.additional_trust_bundle),
    ]
}

fn decode(data: &Option<String>) -> Result<Vec<u8>, base64::DecodeError> {
    BASE64_STANDARD.decode(data.as_deref().unwrap_or_default())
}

pub(super) fn files(
    spec: &FullControllerSpec,
    pull_secret: Option<&Value>,
) -> Result<Vec<InputFile>> {
    let pull_secret = pull_secret.map(|secret| format!("{secret}\n")).unwrap_or_default();
    let mut files = vec![
        (paths::PULL_SECRET, Mode::PRIVATE_FILE, pull_secret.into()),
        // Both are private, as they may hold cloud or proxy credentials.
        (
            CLOUD_CONFIG,
            Mode::PRIVATE_FILE,
            spec.cloud_provider_config.clone().unwrap_or_default().into(),
        ),
        (PROXY, Mode::PRIVATE_FILE, environment(&spec.proxy)?.into()),
    ];
    for (name, path, data) in bundles(spec) {
        files.push((path, Mode::FILE, decode(data).context(|| name)?));
    }
    Ok(files.into_iter().map(|(path, mode, bytes)| InputFile { path, mode, bytes }).collect())
}

fn environment(proxy: &Proxy) -> Result<String> {
    let line = |(name, value): (&str, &String)| {
        if value.contains(|c: char| c.is_control() || "\\\"'".contains(c)) {
            return Err(Error::new(format!(
                "{name} has a quote, a backslash or a control character"
            )));
        }
        Ok(format!("{name}={value}\n"))
    };
    proxy.variables().map(line).collect()
}

pub(super) fn proxy_drop_in() -> String {
    format!("[Service]\nEnvironmentFile={PROXY}\n")
}

fn proxied(name: &&str) -> Unit {
    let contents = Some(proxy_drop_in());
    let dropin = Dropin { name: PROXY_DROP_IN.into(), contents, ..Dropin::default() };
    Unit { name: (*name).into(), dropins: vec![dropin], ..Unit::default() }
}

/// The certificates to list in the status. Unreadable ones are left out.
pub fn certificates(spec: &FullControllerSpec) -> Vec<Certificate> {
    let registries = spec.supplied.image_registry_bundle_data.iter();
    let registries = registries.chain(&spec.supplied.image_registry_bundle_user_data);
    let all = (bundles(spec).into_iter().map(|(name, _, data)| (name, data)))
        .chain(registries.map(|bundle| (bundle.file.as_str(), &bundle.data)));
    let mut listed = Vec::new();
    for (name, data) in all {
        let bundle = pem::certificates(&decode(data).unwrap_or_default()).unwrap_or_default();
        listed.extend(bundle.iter().filter_map(pem::summary).map(|summary| {
            let [not_before, not_after] = summary.validity.map(|time| Some(format!("{time:.0}")));
            let (subject, signer) = (summary.subject, summary.signer);
            Certificate { subject, signer, not_before, not_after, bundle_file: name.into() }
        }));
    }
    listed
}
