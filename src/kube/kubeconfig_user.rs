//! A kubeconfig's user: its credentials, and whom it impersonates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use serde::Deserialize;

use super::exec_plugin::{API_VERSIONS, ClusterInfo, InteractiveMode, Plugin};
use super::meta::escape;
use super::settings::{Settings, Sources, token_from};
use crate::base::error::{Context, Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    client_certificate: String,
    client_certificate_data: String,
    client_key: String,
    client_key_data: String,
    token: String,
    #[serde(rename = "tokenFile")]
    token_file: String,
    username: String,
    password: String,
    r#as: String,
    as_uid: String,
    as_groups: Vec<String>,
    as_user_extra: BTreeMap<String, Vec<String>>,
    exec: Option<Exec>,
    auth_provider: Option<AuthProvider>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exec {
    api_version: String,
    command: String,
    args: Vec<String>,
    env: Vec<Variable>,
    install_hint: String,
    provide_cluster_info: bool,
    interactive_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthProvider {
    name: String,
    config: OidcConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct OidcConfig {
    id_token: String,
}

impl User {
    /// `settings` must have the cluster's part already. `file` is the kubeconfig that has this user.
    pub fn add_to(
        &self,
        settings: &mut Settings,
        file: &Path,
        sources: &mut Sources<'_>,
    ) -> Result<()> {
        let certificate = sources
            .get(&self.client_certificate_data, &self.client_certificate, file)
            .context(|| "client-certificate")?;
        let key =
            sources.get(&self.client_key_data, &self.client_key, file).context(|| "client-key")?;
        if certificate.is_some() != key.is_some() {
            return Err(Error::new("client-certificate and client-key must be given together"));
        }
        settings.transport.certificate_and_key = certificate.zip(key);
        settings.token = match (sources.get("", &self.token_file, file)?, &self.auth_provider) {
            (Some(bytes), _) => Some(token_from(&bytes)),
            _ if !self.token.is_empty() => Some(self.token.clone()),
            (None, provider) => provider.as_ref().map(AuthProvider::token).transpose()?,
        };
        settings.headers = self.impersonation()?;
        if !self.username.is_empty() {
            if settings.token.is_some() {
                return Err(Error::new("it has both a token and a username"));
            }
            let pair = BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password));
            settings.headers.push(("Authorization".into(), format!("Basic {pair}")));
        }
        // As with kubectl, any other credential goes before a plugin's.
        let has_other = settings.token.is_some()
            || settings.transport.certificate_and_key.is_some()
            || !self.username.is_empty();
        if let Some(exec) = self.exec.as_ref().filter(|_| !has_other) {
            settings.plugin = Some(exec.plugin(settings, file).context(|| "exec")?.into());
        }
        Ok(())
    }

    fn impersonation(&self) -> Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        let mut add = |name: &str, value: &String| {
            if !value.is_empty() {
                headers.push((format!("Impersonate-{name}"), value.clone()));
            }
        };
        add("User", &self.r#as);
        add("Uid", &self.as_uid);
        self.as_groups.iter().for_each(|group| add("Group", group));
        for (key, values) in &self.as_user_extra {
            values.iter().for_each(|value| add(&format!("Extra-{}", escape(key)), value));
        }
        if self.r#as.is_empty() && !headers.is_empty() {
            return Err(Error::new(
                "as-uid, as-groups and as-user-extra need as (the user to impersonate)",
            ));
        }
        Ok(headers)
    }
}

impl AuthProvider {
    fn token(&self) -> Result<String> {
        match (self.name.as_str(), self.config.id_token.as_str()) {
            ("oidc", "") => Err(Error::new("its auth-provider has no id-token; run kubectl once")),
            ("oidc", token) => Ok(token.into()),
            (other, _) => Err(Error::new(format!(
                "the auth-provider {other:?} is not supported; use its exec plugin"
            ))),
        }
    }
}

impl Exec {
    fn plugin(&self, Settings { server, transport, .. }: &Settings, file: &Path) -> Result<Plugin> {
        if self.command.is_empty() {
            return Err(Error::new("it has no command"));
        }
        if !API_VERSIONS.contains(&&*self.api_version) {
            return Err(Error::new(format!("apiVersion must be {}", API_VERSIONS.join(" or "))));
        }
        let interactive_mode = match self.interactive_mode.as_str() {
            "Never" => InteractiveMode::Never,
            "IfAvailable" | "" => InteractiveMode::IfAvailable,
            "Always" => InteractiveMode::Always,
            _ => return Err(Error::new("interactiveMode must be Never, IfAvailable or Always")),
        };
        // A bare name is looked up in PATH.
        let directory =
            if self.command.contains('/') { file.with_file_name("") } else { PathBuf::new() };
        let cluster = self.provide_cluster_info.then(|| ClusterInfo {
            server: server.clone(),
            tls_server_name: transport.server_name.clone(),
            insecure_skip_tls_verify: transport.skips_verification,
            certificate_authority_data: (transport.authorities.as_ref())
                .map(|bundle| BASE64_STANDARD.encode(bundle)),
            proxy_url: transport.proxy.clone(),
            config: serde_json::Value::Null,
        });
        Ok(Plugin {
            api_version: self.api_version.clone(),
            command: directory.join(&self.command),
            arguments: self.args.clone(),
            environment: self.env.iter().map(|it| (it.name.clone(), it.value.clone())).collect(),
            install_hint: self.install_hint.clone(),
            interactive_mode,
            cluster,
        })
    }
}
