//! Keeps what the Go controller made from OpenShift's node templates current.
//!
//! Those configs are edited in place, and only where their meaning is out of date. So taking over
//! changes no node, and a Go controller that comes back overwrites all that we have done.

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Base;
use super::cluster_inputs::{InputFile, PROXY, PROXY_DROP_IN, proxy_drop_in};
use crate::api::tls_profile::{ApiServerSpec, Profile, is_tls13};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::{document, escaped_data_url};
use crate::render::objects::{ComponentConfig, Source};
use crate::render::settings::{Kind, Settings};

const METRICS_PROXY: &str = "/etc/kubernetes/manifests/criometricsproxy.yaml";
/// On premises, a script that has the proxy's variables in its own text.
const PREPENDER: &str = "/usr/local/bin/resolv-prepender.sh";
const SUITES_FLAG: &str = "- --tls-cipher-suites=";
const VERSION_FLAG: &str = "- --tls-min-version=";

/// The new spec of one of the Go controller's configs.
pub struct Amendment<'a> {
    pub source: &'a Source,
    pub spec: Value,
}

pub fn amendments<'a>(
    sources: &[&'a Source],
    inputs: &[InputFile],
    settings: &Settings,
    kubelet_configs: &[&ComponentConfig],
) -> Result<Vec<Amendment<'a>>> {
    let profile = settings.spec::<ApiServerSpec>(Kind::ApiServer)?.profile();
    let profile = Some(&profile).filter(|_| settings.is_served(Kind::ApiServer));
    let mut amendments = Vec::new();
    for source in sources.iter().copied() {
        let owners = &source.metadata.owner_references;
        let mut tunings = kubelet_configs
            .iter()
            .filter(|it| owners.iter().any(|owner| owner.uid == it.metadata.uid));
        let profile = profile.filter(|_| !tunings.any(|it| has_own_profile(it)));
        let spec = amend(source, inputs, profile).context(|| source.name())?;
        amendments.extend(spec.map(|spec| Amendment { source, spec }));
    }
    Ok(amendments)
}

fn has_own_profile(kubelet_config: &ComponentConfig) -> bool {
    let spec: Value = kubelet_config.spec.read().unwrap_or_default();
    let overrides = &spec["kubeletConfig"];
    let fields =
        [&spec["tlsSecurityProfile"], &overrides["tlsMinVersion"], &overrides["tlsCipherSuites"]];
    fields.iter().any(|it| !it.is_null())
}

/// None if it is up to date.
fn amend(
    source: &Source,
    inputs: &[InputFile],
    profile: Option<&Profile>,
) -> Result<Option<Value>> {
    let (base, mut edits) = (Base::new([source]), Vec::new());
    for InputFile { path, bytes, .. } in inputs.iter().filter(|it| is_followed(it)) {
        let Some((_, old)) = base.find(path).filter(|(_, old)| !means_the_same(path, old, bytes))
        else {
            continue;
        };
        let lines = old.split_inclusive(|byte| *byte == b'\n');
        let heading = lines.take_while(|line| *path == PROXY && line.starts_with(b"#"));
        edits.push((*path, heading.flatten().chain(bytes).copied().collect()));
    }
    if let Some((proxy, (_, old))) =
        inputs.iter().find(|it| it.path == PROXY).zip(base.find(PREPENDER))
    {
        edits.extend(with_proxy_exports(&old, &proxy.bytes).map(|script| (PREPENDER, script)));
    }
    type Edit = fn(&str, &Profile) -> Result<Option<String>>;
    for (path, edit) in [(paths::KUBELET_CONF, kubelet_tls as Edit), (METRICS_PROXY, proxy_tls)] {
        let Some((profile, (_, old))) = profile.zip(base.find(path)) else { continue };
        let edited =
            document::decode(&old).map_err(Error::new).and_then(|text| edit(&text, profile));
        edits.extend(edited.context(|| path)?.map(|text| (path, Vec::from(text))));
    }
    let Some(spec) = source.spec.as_ref().filter(|_| !edits.is_empty()) else { return Ok(None) };

    let mut spec: Value = spec.read()?;
    for (path, bytes) in edits {
        for file in items(&mut spec, "/config/storage/files").filter(|it| it["path"] == path) {
            // The Go daemon compares URLs and not contents, so keep the spelling of the Go controller's.
            let old = file["contents"]["source"].as_str().and_then(|it| it.split_once(";base64,"));
            let source = match old {
                Some((media_type, _)) => {
                    format!("{media_type};base64,{}", BASE64_STANDARD.encode(&bytes))
                }
                None => escaped_data_url(&bytes),
            };
            file["contents"] = json!({"source": source});
        }
        if path == PROXY {
            let contents =
                if settings_in(&bytes).next().is_some() { proxy_drop_in() } else { String::new() };
            let drop_ins =
                items(&mut spec, "/config/systemd/units").flat_map(|unit| items(unit, "/dropins"));
            for drop_in in drop_ins.filter(|it| it["name"] == PROXY_DROP_IN) {
                drop_in["contents"] = json!(contents);
            }
        }
    }
    Ok(Some(spec))
}

/// The daemon takes the cluster's files from the ControllerConfig, whatever a config says. And no node
/// is to be left without a pull secret.
fn is_followed(InputFile { path, bytes, .. }: &InputFile) -> bool {
    !paths::CLUSTER_FILES.contains(path) && (*path != paths::PULL_SECRET || !bytes.is_empty())
}

/// None if the script exports no proxy, or the right one. No value has a quote.
fn with_proxy_exports(script: &[u8], environment: &[u8]) -> Option<Vec<u8>> {
    let [script, environment] = [script, environment].map(String::from_utf8_lossy);
    let is_export = |line: &&str| {
        let name = line.strip_prefix("export ").and_then(|it| it.split_once('=')).map(|it| it.0);
        matches!(name, Some("HTTP_PROXY" | "HTTPS_PROXY" | "NO_PROXY"))
    };
    let mut lines = Vec::from_iter(script.split_inclusive('\n'));
    let first = lines.iter().position(is_export)?;
    let old = String::from_iter(lines.extract_if(.., |line| is_export(line)));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%*+,-./:=@[]_".contains(c);
    let new = String::from_iter(environment.lines().filter_map(|it| it.split_once('=')).map(
        |(name, value)| {
            let quote = if value.chars().all(is_plain) { "" } else { "'" };
            format!("export {name}={quote}{value}{quote}\n")
        },
    ));
    lines.insert(first, &new);
    (old.replace('\'', "") != new.replace('\'', "")).then(|| lines.concat().into())
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn means_the_same(path: &str, theirs: &[u8], ours: &[u8]) -> bool {
    let json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    match path {
        paths::PULL_SECRET => json(theirs) == json(ours),
        _ => settings_in(theirs).eq(settings_in(ours)),
    }
}

/// The lines that are neither blank nor comments.
fn settings_in(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    tls_min_version: String,
    tls_cipher_suites: Option<Vec<String>>,
}

impl Tls {
    fn of_kubelet(text: &str) -> Result<Self> {
        let config = document::to_json(text.into()).map_err(Error::new)?;
        serde_json::from_value(config).context(|| "its TLS settings")
    }

    /// Go programs ignore the names of TLS 1.3's suites, and older releases did not list them.
    fn is(&self, profile: &Profile) -> bool {
        let listed = self.tls_cipher_suites.iter().flatten().map(String::as_str);
        let wanted = profile.suites_for_go().into_iter();
        self.tls_min_version == profile.min_version
            && listed.filter(|it| !is_tls13(it)).eq(wanted.filter(|it| !is_tls13(it)))
    }
}

/// Edits the lines, so that the file is byte for byte what the Go controller would make.
fn kubelet_tls(text: &str, profile: &Profile) -> Result<Option<String>> {
    if Tls::of_kubelet(text)?.is(profile) {
        return Ok(None);
    }
    let (mut edited, mut lines) = (String::new(), text.lines().peekable());
    while let Some(line) = lines.next() {
        if line.starts_with("tlsMinVersion:") {
            edited += &format!("tlsMinVersion: {}\n", profile.min_version);
            continue;
        }
        edited += &format!("{line}\n");
        if line == "tlsCipherSuites:" {
            let mut indent = "";
            while let Some(item) = lines.next_if(|it| it.trim_start().starts_with("- ")) {
                indent = &item[..item.len() - item.trim_start().len()];
            }
            edited
                .extend(profile.suites_for_go().iter().map(|suite| format!("{indent}- {suite}\n")));
        }
    }
    if Tls::of_kubelet(&edited).is_ok_and(|it| it.is(profile)) {
        return Ok(Some(edited));
    }
    // It is JSON, or lacks a key.
    let mut config = document::to_json(text.into()).map_err(Error::new)?;
    let members = config.as_object_mut().ok_or_else(|| Error::new("it is not a mapping"))?;
    members.insert("tlsMinVersion".into(), json!(profile.min_version));
    members.insert("tlsCipherSuites".into(), json!(profile.suites_for_go()));
    Ok(Some(format!("{config:#}\n")))
}

fn proxy_tls(text: &str, profile: &Profile) -> Result<Option<String>> {
    let value = |flag| text.lines().find_map(|line| line.trim().strip_prefix(flag));
    let Some((version, suites)) = value(VERSION_FLAG).zip(value(SUITES_FLAG)) else {
        return Ok(None);
    };
    let listed = suites.split_terminator(',').map(String::from).collect();
    let found = Tls { tls_min_version: version.into(), tls_cipher_suites: Some(listed) };
    let set = |text: &str, flag, old: &str, new: &str| {
        text.replace(&format!("{flag}{old}"), &format!("{flag}{new}"))
    };
    Ok((!found.is(profile)).then(|| {
        let text = set(text, VERSION_FLAG, version, &profile.min_version);
        set(&text, SUITES_FLAG, suites, &profile.suites_for_go().join(","))
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_follows_the_proxy_and_never_runs_its_value() {
        let script = "set -e\nexport HTTP_PROXY=http://u:old@p\nexport NO_PROXY=a,b\n\nrun\n";
        let edit = |script: &str, environment: &str| {
            super::with_proxy_exports(script.as_bytes(), environment.as_bytes())
                .map(|it| String::from_utf8(it).unwrap())
        };
        assert_eq!(edit(script, "HTTP_PROXY=http://u:old@p\nNO_PROXY=a,b\n"), None);
        let rotated = edit(script, "HTTPS_PROXY=http://u:$(x)@p\n").unwrap();
        assert_eq!(rotated, "set -e\nexport HTTPS_PROXY='http://u:$(x)@p'\n\nrun\n");
        assert_eq!(edit(&rotated, "HTTPS_PROXY=http://u:$(x)@p\n"), None);
        assert_eq!(edit(script, "").unwrap(), "set -e\n\nrun\n");
    }
}
