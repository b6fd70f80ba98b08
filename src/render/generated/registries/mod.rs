//! Turns OpenShift's registry settings, mirror sets and signature policies into files.

mod conf;
mod mirrors;
mod policy;
mod scope;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use self::conf::Conf;
use self::policy::Policy;
use super::{Base, Generated, file};
use crate::base::error::{Context, Error, Result};
use crate::config::ignition::Config;
use crate::config::{Mode, document};
use crate::kube::{OwnerReference, null_as_default};
use crate::render::objects::Source;
use crate::render::settings::{Kind, Settings};

const CONF: &str = "/etc/containers/registries.conf";
const SEARCH: &str = "/etc/containers/registries.conf.d/01-image-searchRegistries.conf";
const POLICY: &str = "/etc/containers/policy.json";
const ATTACHMENTS: &str = "/etc/containers/registries.d/sigstore-registries.yaml";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ImageSpec {
    registry_sources: RegistrySources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistrySources {
    #[serde(rename = "insecureRegistries", deserialize_with = "null_as_default")]
    insecure: Vec<String>,
    #[serde(rename = "blockedRegistries", deserialize_with = "null_as_default")]
    blocked: Vec<String>,
    #[serde(rename = "allowedRegistries", deserialize_with = "null_as_default")]
    allowed: Vec<String>,
    #[serde(rename = "containerRuntimeSearchRegistries", deserialize_with = "null_as_default")]
    searched: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VersionStatus {
    desired: Release,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Release {
    image: String,
}

/// None if the role needs no such config, or has the Go controller's and that means the same.
pub fn generate(
    role: &str,
    owner: OwnerReference,
    settings: &Settings,
    sources: &[&Source],
) -> Result<Option<Generated>> {
    let name = format!("99-{role}-generated-registries");
    let present = sources.iter().copied().find(|it| it.name() == name);
    let templates = sources.iter().filter(|it| it.role() == role && it.is_from_templates());
    let wanted = files(settings, &Base::new(templates.copied().filter(|it| it.name() != name)))?;

    let (earlier, mut config) = (Base::new(present), Config::default());
    let mut is_same = earlier.file_count() == wanted.len();
    for (path, text) in wanted {
        // Keep the bytes of a file that means the same, so that no node is updated for it.
        let kept = earlier
            .find(path)
            .filter(|(_, old)| meaning(path, old) == meaning(path, text.as_bytes()));
        is_same &= kept.is_some();
        config.storage.files.push(file(path, Mode::FILE, kept.map_or(text.into(), |(_, old)| old)));
    }
    let is_needed = !is_same || present.is_some_and(Source::is_ours);
    Ok(is_needed.then(|| Generated::new(name, role, owner, config)))
}

fn files(settings: &Settings, base: &Base<'_>) -> Result<Vec<(&'static str, String)>> {
    let RegistrySources { insecure, mut blocked, mut allowed, searched } =
        settings.spec::<ImageSpec>(Kind::Image)?.registry_sources;
    let mut scopes = insecure.iter().chain(&blocked).chain(&allowed);
    scopes.try_for_each(|it| scope::check(it)).context(|| "the Image cluster")?;
    if !blocked.is_empty() && !allowed.is_empty() {
        return Err(Error::new(
            "the Image cluster has both allowedRegistries and blockedRegistries; remove one of them",
        ));
    }
    let (mirrored, signed) = (mirrors::read(settings)?, policy::signed_scopes(settings)?);

    // A node that could not pull the release's own images would never come back.
    let release = release_repository(settings)?;
    let mut by_digest = Conf::default();
    by_digest.add(&mirrored[..mirrored.partition_point(|it| it.is_by_digest)], &[], &[])?;
    let is_open = |mirror: &String| !blocked.iter().any(|it| scope::is_within(mirror, it));
    let has_open_mirror = by_digest.mirrors_of(&release).iter().any(is_open);
    let covers_release = |scope: &String| scope::is_within(&release, scope);
    for spared in blocked.extract_if(.., |it| !has_open_mirror && covers_release(it)) {
        log::warn!(
            "not blocking {spared}, as it holds the release image, which has no usable mirror"
        );
    }
    allowed.extend(blocked.iter().any(covers_release).then(|| release.clone()));

    let (mut files, mut conf) = (Vec::new(), Conf::default());
    if !(insecure.is_empty() && blocked.is_empty() && mirrored.is_empty()) {
        if let Some((_, bytes)) = base.find(CONF) {
            conf = toml::from_slice(&bytes).context(|| CONF)?;
        }
        conf.add(&mirrored, &blocked, &insecure)?;
        files.push((CONF, toml::to_string(&conf).context(|| CONF)?));
    }
    blocked.retain(|it| *it != release);
    if !(allowed.is_empty() && blocked.is_empty() && signed.is_empty()) {
        let found = base.find(POLICY).map(|(_, bytes)| serde_json::from_slice(&bytes));
        let mut policy: Policy = found.transpose().context(|| POLICY)?.unwrap_or_default();
        policy.add(&allowed, &blocked, &signed)?;
        files.push((POLICY, format!("{:#}", json!(policy))));
    }
    if !signed.is_empty() {
        files.push((ATTACHMENTS, attachments(&signed, &conf)));
    }
    if !searched.is_empty() {
        files.push((
            SEARCH,
            format!("unqualified-search-registries = {}\n", toml::Value::from(searched)),
        ));
    }
    Ok(files)
}

/// Empty if the cluster has no ClusterVersion.
fn release_repository(settings: &Settings) -> Result<String> {
    let status = settings.single(Kind::ClusterVersion).map(|it| it.status.read());
    let status: VersionStatus =
        status.transpose().context(|| "ClusterVersion")?.unwrap_or_default();
    Ok(scope::repository(&status.desired.image).into())
}

/// Has clients look for signatures wherever a signed image may be pulled from.
fn attachments(signed: &policy::Requirements, conf: &Conf) -> String {
    let mut scopes = Vec::new();
    for outer in signed.keys() {
        let repository = scope::repository(outer);
        scopes.push(outer.clone());
        scopes.extend(
            conf.scopes()
                .any(|it| scope::is_within(repository, it) && !scope::is_wildcard(it))
                .then(|| repository.into()),
        );
        scopes.extend(conf.mirrors_of(repository));
        for inner in
            conf.scopes().filter(|it| scope::is_within(it, outer) && !scope::is_wildcard(it))
        {
            scopes.extend(conf.mirrors_of(inner).into_iter().chain([inner.into()]));
        }
    }
    let setting = json!({"use-sigstore-attachments": true});
    format!(
        "{:#}\n",
        json!({"docker": BTreeMap::from_iter(scopes.into_iter().map(|it| (it, &setting)))})
    )
}

/// A file's data, however it is written. Go writes some keys that have no value.
fn meaning(path: &str, bytes: &[u8]) -> Option<Value> {
    fn prune(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(members) => {
                members.retain(|_, member| member != "");
                members.values_mut().for_each(prune);
            }
            _ => {}
        }
    }
    let mut value = match path.ends_with(".conf") {
        true => toml::from_slice(bytes).ok()?,
        false => document::to_json(bytes.into()).ok()?,
    };
    prune(&mut value);
    Some(value)
}
