//! The bearer token of the config server, and its rotation.
//!
//! The server is told the next token in advance. So a new pointer config works at once, although
//! a changed Secret takes a minute or two to reach a pod.

use std::time::Duration;

use base64::prelude::*;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use super::objects::Objects;
use crate::api::objects::Secret;
use crate::base::error::{Error, Result};
use crate::kube::{MCO_NAMESPACE, Resource};

pub const SECRET: &str = "machine-config-server-auth-token";
/// The key that the server reads: each token that is valid now, one to a line.
pub const ACCEPTED: &str = "accepted-tokens";
/// An administrator sets this annotation to ask for a rotation.
const ROTATE: &str = "machine-config/rotate-token";
const PREVIOUS_EXPIRES: &str = "machine-config/previous-token-expires";

#[derive(Clone, Debug, Default, PartialEq)]
struct Tokens {
    current: String,
    next: String,
    previous: Option<(String, Timestamp)>,
}

/// Returns the token for pointer configs.
pub fn ensure(objects: &mut Objects, overlap: Duration) -> Result<String> {
    let secrets = Resource::SECRETS.within(MCO_NAMESPACE);
    let live: Option<Secret> = objects.read(secrets, SECRET)?;
    let found = live.as_ref().map(Tokens::of).unwrap_or_default();
    let is_asked = live.as_ref().is_some_and(|it| it.metadata.annotations.contains_key(ROTATE));
    let now = Timestamp::now();
    let expiry = now.checked_add(overlap).unwrap_or(Timestamp::MAX);
    let tokens = found.clone().advanced(is_asked.then_some(expiry), now)?;
    if let Some((_, expiry)) = tokens.previous {
        objects.alarm.set(now.duration_until(expiry).unsigned_abs());
    }
    let accepted = tokens.accepted();
    if live.as_ref().is_some_and(|it| it.text(ACCEPTED) == accepted) && tokens == found && !is_asked
    {
        return Ok(tokens.current);
    }

    let (previous, expiry) =
        tokens.previous.as_ref().map(|(it, until)| (it, until.to_string())).unzip();
    let encode = |text: &String| BASE64_STANDARD.encode(text);
    let mut secret = json!({"data": {"token": encode(&tokens.current), "next-token": encode(&tokens.next), ACCEPTED: encode(&accepted)}});
    let written = match live {
        None => {
            secret["metadata"] = json!({"name": SECRET});
            objects.client.create(&secrets.all(), &secret)
        }
        Some(Secret { metadata, .. }) => {
            let annotations = json!({ROTATE: null, PREVIOUS_EXPIRES: expiry});
            secret["metadata"] =
                json!({"resourceVersion": metadata.resource_version, "annotations": annotations});
            secret["data"]["previous-token"] = json!(previous.map(encode));
            objects.client.patch(&secrets.named(SECRET), &secret).map(|IgnoredAny| ())
        }
    };
    objects.check(written, || format!("writing the Secret {SECRET}"))?;
    objects.await_change(secrets, SECRET)?;
    if is_asked {
        log::info!("rotated the server's token");
    }
    Ok(tokens.current)
}

impl Tokens {
    fn of(secret: &Secret) -> Self {
        let expiry =
            secret.metadata.annotation(PREVIOUS_EXPIRES).and_then(|time| time.parse().ok());
        let token = |key| secret.text(key).trim().to_owned();
        let previous = Some(token("previous-token")).filter(|token| !token.is_empty());
        Self { current: token("token"), next: token("next-token"), previous: previous.zip(expiry) }
    }

    /// With `rotation`, the current token gives way to the next, and stays valid until that time.
    fn advanced(mut self, rotation: Option<Timestamp>, now: Timestamp) -> Result<Self> {
        if let Some(expiry) = rotation.filter(|_| !self.current.is_empty()) {
            self.previous = Some((std::mem::replace(&mut self.current, self.next), expiry));
            self.next = String::new();
        }
        self.previous.take_if(|(_, expiry)| *expiry <= now);
        for token in [&mut self.current, &mut self.next].into_iter().filter(|it| it.is_empty()) {
            *token = random_token()?;
        }
        Ok(self)
    }

    fn accepted(&self) -> String {
        let previous = self.previous.iter().map(|(token, _)| token);
        [&self.current, &self.next].into_iter().chain(previous).flat_map(|it| [it, "\n"]).collect()
    }
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 32];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut bytes).map_err(|_| Error::new("there are no random bytes for a token"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
