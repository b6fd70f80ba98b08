//! The kubeconfig with which a new kubelet asks for its own credentials.

use std::path::PathBuf;

use base64::prelude::*;

use super::args::Args;
use crate::base::error::{Error, Result};
use crate::sys::watched::Watched;

pub struct Kubeconfig {
    server: String,
    token: (PathBuf, Watched<String>),
    authority: (PathBuf, Watched),
}

impl Kubeconfig {
    pub fn new(args: &Args) -> Self {
        let [token, authority] = ["token", "ca.crt"].map(|name| args.token_directory.join(name));
        Self {
            server: scalar(&args.api_server_url),
            token: (token, Watched::default()),
            authority: (authority, Watched::default()),
        }
    }

    /// With no `bundle`, uses the `ca.crt` next to the token.
    pub fn render(&self, bundle: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let authority = match bundle {
            Some(bundle) => BASE64_STANDARD.encode(bundle),
            None => {
                BASE64_STANDARD.encode(&*self.authority.1.require(&self.authority.0, not_empty)?)
            }
        };
        let token = self.token.1.require(&self.token.0, |bytes| {
            let token =
                String::from_utf8(not_empty(bytes)?).map_err(|_| Error::new("it is not text"))?;
            if token.trim() != token {
                log::warn!(
                    "the bootstrap token has white space around it, which a kubelet cannot send"
                );
            }
            Ok(scalar(&token))
        })?;
        let server = &self.server;
        let lines = [
            &format!(
                "clusters:\n- cluster:\n    certificate-authority-data: {authority}\n    server: {server}\n  name: local"
            ),
            "contexts:\n- context:\n    cluster: local\n    user: kubelet\n  name: kubelet",
            "current-context: kubelet",
            &format!("users:\n- name: kubelet\n  user:\n    token: {token}\n"),
        ];
        Ok(lines.join("\n").into())
    }
}

/// A file is empty for an instant when it is rewritten in place.
fn not_empty(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if bytes.trim_ascii().is_empty() { Err(Error::new("it is empty")) } else { Ok(bytes) }
}

/// A YAML scalar. Ordinary URLs and tokens stay unquoted, as scripts extract them from the text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.len() > "false".len()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:/".contains(c))
        && !text.ends_with(':');
    if is_plain { text.into() } else { serde_json::Value::from(text).to_string() }
}
