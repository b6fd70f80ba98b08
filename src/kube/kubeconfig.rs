//! Kubeconfig files, as kubectl reads them.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use serde::Deserialize;

use super::settings::{Loaded, ReadFile, Settings, Transport, token_from};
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct User {
    client_certificate: String,
    client_certificate_data: String,
    client_key: String,
    client_key_data: String,
    token: String,
    #[serde(rename = "tokenFile")]
    token_file: String,
    username: String,
    r#as: String,
    exec: Option<Unsupported>,
    auth_provider: Option<Unsupported>,
}

#[derive(Deserialize)]
struct Unsupported {}

/// Of several files, the first to define a thing wins, and those that are absent are passed over.
pub fn load(paths: &[PathBuf], read: &ReadFile) -> Result<Loaded> {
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
    let settings =
        resolve(&files, &mut sources).context(|| format!("the kubeconfig {}", first.display()))?;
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

fn resolve(files: &[(&Path, Kubeconfig)], sources: &mut Sources<'_>) -> Result<Settings> {
    let find = |list: fn(&Kubeconfig) -> &[Entry], kind: &str, name: &str| {
        let mut entries = files
            .iter()
            .flat_map(|(path, file)| list(file).iter().map(move |entry| (*path, entry)));
        entries
            .find(|(_, entry)| entry.name == name)
            .ok_or_else(|| Error::new(format!("it has no {kind} named {name:?}")))
    };
    let current = files.iter().map(|(_, file)| &file.current_context).find(|name| !name.is_empty());
    let current = current.ok_or_else(|| Error::new("it has no current-context"))?;
    let (_, Entry { context, .. }) = find(|file| &file.contexts, "context", current)?;

    let (file, Entry { cluster, .. }) = find(|file| &file.clusters, "cluster", &context.cluster)?;
    let present = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let server = present(cluster.server.trim_end_matches('/'))
        .ok_or_else(|| Error::new("its cluster has no server"))?;
    let mut settings = Settings {
        server: if server.contains("://") { server } else { format!("https://{server}") },
        transport: Transport {
            server_name: present(&cluster.tls_server_name),
            proxy: present(&cluster.proxy_url),
            authorities: sources
                .get(&cluster.certificate_authority_data, &cluster.certificate_authority, file)
                .context(|| "certificate-authority")?,
            skips_verification: cluster.insecure_skip_tls_verify,
            certificate_and_key: None,
        },
        token: None,
    };
    if settings.transport.skips_verification && settings.transport.authorities.is_some() {
        return Err(Error::new("it has both insecure-skip-tls-verify and a certificate-authority"));
    }
    if context.user.is_empty() {
        return Ok(settings);
    }

    let (file, Entry { user, .. }) = find(|file| &file.users, "user", &context.user)?;
    if let Some(kind) = user.unsupported_kind() {
        return Err(Error::new(format!(
            "the user {:?} has a credential of the kind {kind:?}, which is not supported; use a client certificate, token or tokenFile",
            context.user
        )));
    }
    let certificate = sources
        .get(&user.client_certificate_data, &user.client_certificate, file)
        .context(|| "client-certificate")?;
    let key =
        sources.get(&user.client_key_data, &user.client_key, file).context(|| "client-key")?;
    if certificate.is_some() != key.is_some() {
        return Err(Error::new("client-certificate and client-key must be given together"));
    }
    settings.transport.certificate_and_key = certificate.zip(key);
    let from_file = sources.get("", &user.token_file, file)?.map(|bytes| token_from(&bytes));
    settings.token = from_file.or_else(|| present(&user.token));
    Ok(settings)
}

impl User {
    fn unsupported_kind(&self) -> Option<&'static str> {
        let kinds = [
            ("exec", self.exec.is_some()),
            ("auth-provider", self.auth_provider.is_some()),
            ("username", !self.username.is_empty()),
            ("as", !self.r#as.is_empty()),
        ];
        kinds.into_iter().find_map(|(kind, is_there)| is_there.then_some(kind))
    }
}

struct Sources<'a> {
    read: &'a ReadFile,
    missing: Option<PathBuf>,
}

impl Sources<'_> {
    /// Data that is given `inline`, else at a `path` that is relative to its `kubeconfig`.
    fn get(&mut self, inline: &str, path: &str, kubeconfig: &Path) -> Result<Option<Vec<u8>>> {
        if !inline.is_empty() {
            let unwrapped: String = inline.split_whitespace().collect();
            return BASE64_STANDARD.decode(unwrapped).map(Some).context(|| "not base64");
        }
        if path.is_empty() {
            return Ok(None);
        }
        let path = kubeconfig.with_file_name("").join(path);
        let bytes = (self.read)(&path)?.unwrap_or_default();
        if bytes.is_empty() {
            self.missing.get_or_insert(path);
        }
        Ok(Some(bytes))
    }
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
        load(&paths, &read)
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
        assert!(settings == Settings { server: "https://s:1".into(), transport, token });
    }

    #[test]
    fn what_is_not_there_yet_is_named() {
        for (text, missing) in [("", "/config"), (&with_user("{tokenFile: token}"), "/token")] {
            let loaded = load_from(&[("/config", text)]);
            assert!(matches!(loaded, Ok(Loaded::Missing(path)) if path == Path::new(missing)));
        }
    }

    #[test]
    fn faults_are_named() {
        for (text, message) in [
            (with_user("{exec: {command: aws}}"), "of the kind \"exec\""),
            (with_user("{auth-provider: {name: oidc}}"), "of the kind \"auth-provider\""),
            (with_user("{username: a, password: b}"), "of the kind \"username\""),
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
