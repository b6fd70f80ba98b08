//! Kubeconfig files, as kubectl reads them.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::kubeconfig_user::User;
use super::settings::{Loaded, ReadFile, Settings, Sources, Transport};
use crate::base::error::{Context, Error, Result, Source, refuse_on_error};
use crate::config::document::{self, Report, Text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: String,
    contexts: Vec<Entry>,
    clusters: Vec<Entry>,
    users: Vec<Entry>,
}

/// An item of `contexts`, `clusters` or `users`. Only the matching field is set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    context: ContextRef,
    cluster: Cluster,
    user: User,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextRef {
    cluster: String,
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: String,
    proxy_url: String,
    insecure_skip_tls_verify: bool,
    certificate_authority: String,
    certificate_authority_data: String,
}

/// How a program uses its kubeconfig.
#[derive(Default)]
pub struct Usage<'a> {
    /// In place of `current-context`.
    pub context: Option<&'a str>,
    /// A service has nobody to log in, and may be reading the files of another root.
    pub runs_plugins: bool,
}

/// Of several files, the first to define a thing wins, and those that are absent are passed over.
pub fn load(paths: &[PathBuf], read: &ReadFile, usage: &Usage<'_>) -> Result<Loaded> {
    let mut files = Vec::new();
    for path in paths {
        if let Some(bytes) = read(path)? {
            files.extend(parse(path, bytes)?.map(|parsed| (path.as_path(), parsed)));
        }
    }
    let Some((first, _)) = files.first() else {
        return Ok(Loaded::Missing(paths.first().cloned().unwrap_or_default()));
    };
    let mut sources = Sources { read, missing: None };
    let settings = resolve(&files, usage, &mut sources)
        .context(|| format!("the kubeconfig {}", first.display()))?;
    Ok(sources.missing.map_or(Loaded::Ready(settings), Loaded::Missing))
}

/// Returns None for an empty file, which its writer may have only just created.
fn parse(path: &Path, bytes: Vec<u8>) -> Result<Option<Kubeconfig>> {
    let text = document::decode(&bytes).context(|| path.display())?;
    let text = Text::new(&text);
    let documents = text.documents().context(|| path.display())?;
    let Some(value) = documents.first() else { return Ok(None) };
    let mut report = Report::new(&text, value, Source::new(&path.to_string_lossy()));
    let parsed = document::read(value, &mut report);
    refuse_on_error(report.finish()).context(|| "reading a kubeconfig")?;
    Ok(Some(parsed))
}

fn resolve(
    files: &[(&Path, Kubeconfig)],
    usage: &Usage<'_>,
    sources: &mut Sources<'_>,
) -> Result<Settings> {
    let find = |list: fn(&Kubeconfig) -> &[Entry], kind: &str, name: &str| {
        let mut entries = files
            .iter()
            .flat_map(|(path, file)| list(file).iter().map(move |entry| (*path, entry)));
        entries
            .find(|(_, entry)| entry.name == name)
            .ok_or_else(|| Error::new(format!("it has no {kind} named {name:?}")))
    };
    let current = files.iter().map(|(_, file)| &file.current_context).find(|name| !name.is_empty());
    let current = usage.context.or(current.map(String::as_str));
    let current = current.ok_or_else(|| Error::new("it has no current-context"))?;
    let (_, Entry { context, .. }) = find(|file| &file.contexts, "context", current)?;

    let (cluster_file, Entry { cluster, .. }) =
        find(|file| &file.clusters, "cluster", &context.cluster)?;
    let present = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let server = present(cluster.server.trim_end_matches('/'))
        .ok_or_else(|| Error::new("its cluster has no server"))?;
    let mut settings = Settings {
        server: if server.contains("://") { server } else { format!("https://{server}") },
        transport: Transport {
            server_name: present(&cluster.tls_server_name),
            proxy: present(&cluster.proxy_url),
            authorities: sources
                .get(
                    &cluster.certificate_authority_data,
                    &cluster.certificate_authority,
                    cluster_file,
                )
                .context(|| "certificate-authority")?,
            skips_verification: cluster.insecure_skip_tls_verify,
            certificate_and_key: None,
        },
        ..Settings::default()
    };
    if settings.transport.skips_verification && settings.transport.authorities.is_some() {
        return Err(Error::new("it has both insecure-skip-tls-verify and a certificate-authority"));
    }
    if context.user.is_empty() {
        return Ok(settings);
    }

    let (file, Entry { user, .. }) = find(|file| &file.users, "user", &context.user)?;
    let naming = || format!("the user {:?}", context.user);
    user.add_to(&mut settings, file, sources).context(naming)?;
    if settings.plugin.is_some() && !usage.runs_plugins {
        return Err(Error::new(format!(
            "{} has a credential of the kind \"exec\", which is not supported; use a client certificate, token or tokenFile",
            naming()
        )));
    }
    if let Some(info) = settings.plugin.as_mut().and_then(|plugin| plugin.cluster.as_mut()) {
        info.config = plugin_config(cluster_file, &context.cluster, sources.read).into();
    }
    Ok(settings)
}

/// The cluster's extension for credential plugins. Its shape is the plugin's own affair.
fn plugin_config(file: &Path, cluster: &str, read: &ReadFile) -> Option<serde_json::Value> {
    let named = |list: &serde_json::Value, name: &str| {
        list.as_array()?.iter().find(|item| item["name"] == name).cloned()
    };
    let whole = document::to_json(read(file).ok()??).ok()?;
    let cluster = named(&whole["clusters"], cluster)?;
    let extension = named(&cluster["cluster"]["extensions"], "client.authentication.k8s.io/exec")?;
    extension.get("extension").cloned()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const PAIRED: &str =
        "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n";

    /// The files whose names end in `config` are the list of kubeconfigs.
    fn load_from(files: &[(&str, &str)]) -> Result<Loaded> {
        let files: Vec<(PathBuf, Vec<u8>)> =
            files.iter().map(|(path, text)| (path.into(), text.as_bytes().into())).collect();
        let mut paths: Vec<_> = files.iter().map(|(path, _)| path.clone()).collect();
        paths.retain(|path| path.ends_with("config"));
        let read: ReadFile = Arc::new(move |wanted| {
            Ok(files.iter().find(|(path, _)| path == wanted).map(|(_, bytes)| bytes.clone()))
        });
        load(&paths, &read, &Usage::default())
    }

    fn with_user(user: &str) -> String {
        format!(
            "{PAIRED}clusters: [{{name: k, cluster: {{server: s}}}}]\nusers: [{{name: u, user: {user}}}]"
        )
    }

    #[test]
    fn files_merge_and_each_resolves_its_own_paths() {
        let first = format!(
            "{PAIRED}clusters: [{{name: k, cluster: {{server: 'https://s:1/', certificate-authority: ca, tls-server-name: n, proxy-url: p}}}}]"
        );
        let second = "current-context: other\npreferences: {}\nclusters: [{name: k, cluster: {server: wrong}}]\nusers: [{name: u, user: {token: stale, tokenFile: /t, client-certificate-data: Y2VydA==, client-key: pki/key, exec: null}}]";
        let files = [
            ("/a/config", first.as_str()),
            ("/b/config", second),
            ("/a/ca", "bundle"),
            ("/b/pki/key", "key"),
            ("/t", "fresh\n"),
        ];
        let Ok(Loaded::Ready(settings)) = load_from(&files) else { panic!("not loaded") };
        let transport = Transport {
            server_name: Some("n".into()),
            proxy: Some("p".into()),
            authorities: Some("bundle".into()),
            skips_verification: false,
            certificate_and_key: Some(("cert".into(), "key".into())),
        };
        let token = Some("fresh".into());
        assert!(
            settings
                == Settings {
                    server: "https://s:1".into(),
                    transport,
                    token,
                    ..Settings::default()
                }
        );
    }

    #[test]
    fn what_is_not_there_yet_is_named() {
        for (text, missing) in [("", "/config"), (&with_user("{tokenFile: token}"), "/token")] {
            let loaded = load_from(&[("/config", text)]);
            assert!(matches!(loaded, Ok(Loaded::Missing(path)) if path == Path::new(missing)));
        }
    }

    #[test]
    fn fuzz_kubeconfigs_load_or_give_an_error() {
        let samples = [
            with_user("{token: t, tokenFile: /t, as: a, as-groups: [b], as-user-extra: {c: [d]}}"),
            with_user(
                "{client-certificate-data: Y2VydA==, client-key: /t, username: a, password: b}",
            ),
            with_user(
                "{exec: {command: a, apiVersion: client.authentication.k8s.io/v1, args: [b], env: [{name: c, value: d}], interactiveMode: Never, provideClusterInfo: true}}",
            ),
            with_user("{auth-provider: {name: oidc, config: {id-token: a}}}"),
        ];
        let words = "null|[]|{}|certificate-authority-data: |insecure-skip-tls-verify: true|proxy-url: |extensions: |https://|&a |*a";
        crate::base::fuzz::text(&samples.each_ref().map(String::as_str), words, |text| {
            let text = text.to_owned();
            let read: ReadFile = Arc::new(move |path| {
                Ok(Some(if path == "/config" { text.clone().into() } else { b"word".into() }))
            });
            let usage = Usage { context: None, runs_plugins: true };
            match load(&["/config".into()], &read, &usage) {
                Ok(Loaded::Ready(Settings { server, transport, .. })) => {
                    assert!(server.contains("://"), "{server}");
                    assert!(!(transport.skips_verification && transport.authorities.is_some()));
                    "ready".into()
                }
                Ok(Loaded::Missing(_)) => "empty".into(),
                Err(error) => error.to_string(),
            }
        });
    }

    #[test]
    fn faults_are_named() {
        for (text, message) in [
            (
                with_user(
                    "{exec: {command: aws, apiVersion: client.authentication.k8s.io/v1beta1}}",
                ),
                "of the kind \"exec\"",
            ),
            (with_user("{exec: {command: aws}}"), "exec: apiVersion must be"),
            (with_user("{auth-provider: {name: gcp}}"), "auth-provider \"gcp\" is not supported"),
            (with_user("{auth-provider: {name: oidc}}"), "has no id-token"),
            (with_user("{username: a, token: b}"), "both a token and a username"),
            (with_user("{as-groups: [a]}"), "need as"),
            (with_user("{client-key-data: a2V5}"), "must be given together"),
            (with_user("{client-key-data: '!'}"), "client-key: not base64"),
            (PAIRED.into(), "no cluster named \"k\""),
            ("clusters: []".into(), "no current-context"),
            ("clusters: 3".into(), "/config:1: clusters"),
        ] {
            let error = load_from(&[("/config", &text)]).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
