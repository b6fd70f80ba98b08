//! Credential plugins, which kubectl runs for a token or a client certificate.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::error::{Context, Error, Result};
use crate::sys::command;

const KIND: &str = "ExecCredential";
pub const API_VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

#[derive(Clone, PartialEq)]
pub struct Plugin {
    pub api_version: String,
    pub command: PathBuf,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub install_hint: String,
    pub interactive_mode: InteractiveMode,
    pub cluster: Option<ClusterInfo>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterInfo {
    pub server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_tls_verify: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// The plugin's own settings for this cluster, which are passed on unread.
    pub config: serde_json::Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Input<'a> {
    kind: &'a str,
    api_version: &'a str,
    spec: InputSpec<'a>,
}

#[derive(Serialize)]
struct InputSpec<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a ClusterInfo>,
    interactive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Output {
    kind: String,
    api_version: String,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    expiration_timestamp: Option<String>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

#[derive(Clone)]
pub struct Credential {
    expiry: Option<Timestamp>,
    pub token: Option<String>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

/// What a plugin last returned. It is kept in memory only.
#[derive(Default)]
pub struct CredentialCache(Option<(Plugin, Credential)>);

impl CredentialCache {
    /// Runs the plugin only if need be.
    pub fn get(&mut self, plugin: &Plugin) -> Result<Credential> {
        let is_good = |(source, credential): &(Plugin, Credential)| {
            source == plugin && credential.expiry.is_none_or(|expiry| Timestamp::now() < expiry)
        };
        let cached = match self.0.take().filter(is_good) {
            Some(cached) => cached,
            None => {
                let name = || format!("the credential plugin {}", plugin.command.display());
                (plugin.clone(), plugin.run().context(name)?)
            }
        };
        Ok(self.0.insert(cached).1.clone())
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}

impl Plugin {
    fn run(&self) -> Result<Credential> {
        let interactive =
            self.interactive_mode != InteractiveMode::Never && io::stdin().is_terminal();
        if self.interactive_mode == InteractiveMode::Always && !interactive {
            return Err(Error::new("it needs a terminal on standard input"));
        }
        let spec = InputSpec { cluster: self.cluster.as_ref(), interactive };
        let input = serde_json::json!(Input { kind: KIND, api_version: &self.api_version, spec });
        let mut environment = self.environment.clone();
        environment.push(("KUBERNETES_EXEC_INFO".into(), input.to_string()));
        match command::run_for_user(&self.command, &self.arguments, &environment, interactive) {
            Ok(output) if output.status.success() => self.parse(&output.stdout),
            Ok(output) => Err(Error::new(output.status.to_string())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let hint = Vec::from_iter(self.install_hint.split_whitespace()).join(" ");
                let separator = if hint.is_empty() { "" } else { "; " };
                Err(Error::new(format!("it is not installed{separator}{hint}")))
            }
            Err(error) => Err(Error::from_source(error)),
        }
    }

    fn parse(&self, printed: &[u8]) -> Result<Credential> {
        // A parser's own message may quote the token.
        let json = crate::config::document::to_json(printed.into()).ok();
        let output = json.and_then(|json| Output::deserialize(json).ok()).unwrap_or_default();
        if output.kind != KIND || output.api_version != self.api_version {
            return Err(Error::new(format!("it printed no {KIND} of {}", self.api_version)));
        }
        let status = output.status.unwrap_or_default();
        let [token, certificate, key] =
            [status.token, status.client_certificate_data, status.client_key_data]
                .map(|text| text.filter(|text| !text.is_empty()));
        if certificate.is_some() != key.is_some() || (token.is_none() && key.is_none()) {
            return Err(Error::new("it returned neither a token, nor a certificate with its key"));
        }
        let expiry = status.expiration_timestamp.map(|time| time.parse::<Timestamp>());
        Ok(Credential {
            expiry: expiry.transpose().context(|| "expirationTimestamp")?,
            token,
            certificate_and_key: certificate.map(Into::into).zip(key.map(Into::into)),
        })
    }
}
