//! Turns the ControllerConfig's data into files.

use base64::prelude::*;
use serde_json::Value;

use super::{Base, Generated, file};
use crate::api::objects::Proxy;
use crate::api::pool::{ARBITER, MASTER, WORKER};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::Mode;
use crate::config::ignition::{Config, Dropin, Unit};
use crate::kube::pem;
use crate::render::objects::{Certificate, FullControllerConfig, FullControllerSpec, Source};

pub const KUBELET_CA_BUNDLE: &str = "KubeAPIServerServingCAData";
const ROOT_CA: &str = "/etc/kubernetes/ca.crt";
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud.conf";
const PROXY: &str = "/etc/mco/proxy.env";
const PROXY_USERS: [&str; 3] = ["crio.service", "kubelet.service", "rpm-ostreed.service"];

/// Generates one MachineConfig per role, even an empty one, so that each pool has a source.
pub fn generate(
    controller_config: &FullControllerConfig,
    pull_secret: Option<&Value>,
    has_arbiter: bool,
    sources: &[&Source],
) -> Result<Vec<Generated>> {
    let files = files(&controller_config.spec, pull_secret)?;
    let roles = [MASTER, WORKER].into_iter().chain(has_arbiter.then_some(ARBITER));
    let generated = roles.map(|role| {
        let templates = sources.iter().filter(|it| it.role() == role && it.is_from_templates());
        let (templates, mut config) = (Base::new(templates.copied()), Config::default());
        for (path, mode, bytes) in &files {
            // Skip what the Go templates cover, or migrating to us would change every node.
            let is_covered = match templates.find(path) {
                Some((_, theirs)) => means_the_same(path, &theirs, bytes),
                None => !templates.0.is_empty() && paths::CLUSTER_FILES.contains(path),
            };
            if !is_covered && !bytes.trim_ascii().is_empty() {
                config.storage.files.push(file(path, *mode, bytes));
                config
                    .systemd
                    .units
                    .extend(PROXY_USERS.iter().filter(|_| *path == PROXY).map(proxied));
            }
        }
        let owner = controller_config.metadata.as_owner(FullControllerConfig::KIND);
        Generated::new(format!("02-{role}-cluster-inputs"), role, owner, config)
    });
    Ok(generated.collect())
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

fn files(
    spec: &FullControllerSpec,
    pull_secret: Option<&Value>,
) -> Result<Vec<(&'static str, Mode, Vec<u8>)>> {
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
    Ok(files)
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

fn proxied(name: &&str) -> Unit {
    let contents = Some(format!("[Service]\nEnvironmentFile={PROXY}\n"));
    let dropin = Dropin { name: "10-mco-default-env.conf".into(), contents, ..Dropin::default() };
    Unit { name: (*name).into(), dropins: vec![dropin], ..Unit::default() }
}

fn means_the_same(path: &str, theirs: &[u8], ours: &[u8]) -> bool {
    let json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let lines = |bytes| {
        let lines = <[u8]>::split(bytes, |byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        lines.filter(|line: &&[u8]| !line.is_empty() && !line.starts_with(b"#"))
    };
    match path {
        paths::PULL_SECRET => json(theirs) == json(ours),
        _ => lines(theirs).eq(lines(ours)),
    }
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
