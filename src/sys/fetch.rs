//! One GET of an http or https URL.

use std::io::Read;
use std::time::Duration;

use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, ResponseExt};

use super::proxy;
use crate::base::error::{Context, Error, Result};

pub const USER_AGENT: &str = concat!("machine-config/", env!("CARGO_PKG_VERSION"));
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The URL without the parts that may be secret: its user, password and query.
pub fn redact(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

#[derive(Clone, Copy, PartialEq)]
pub enum PlainHttp {
    Anywhere,
    OnLoopback,
}

/// Trusts the host's certificate authorities, and never goes from https to http.
pub fn get(url: &str, accept: &str, plain: PlainHttp) -> Result<impl Read + use<>> {
    let uri: Uri = url.parse().context(|| "not a valid URL")?;
    let check = |uri: &Uri| {
        if plain == PlainHttp::Anywhere
            || uri.scheme_str() == Some("https")
            || proxy::is_loopback(uri)
        {
            return Ok(());
        }
        Err(Error::new(
            "anyone on the network could answer plain http; use https, or end the URL with #sha256-HEX",
        ))
    };
    check(&uri)?;
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .proxy(proxy::choose(&uri, None)?)
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .https_only(uri.scheme_str() == Some("https"))
        .save_redirect_history(true)
        .http_status_as_error(false)
        .timeout_connect(Some(IDLE_TIMEOUT))
        .timeout_per_read(Some(IDLE_TIMEOUT))
        .timeout_global(Some(TOTAL_TIMEOUT))
        .user_agent(USER_AGENT)
        .build();
    let response = Agent::new_with_config(config)
        .get(uri)
        .header("Accept", accept)
        .call()
        .context(|| "fetching")?;
    response.get_redirect_history().unwrap_or_default().iter().try_for_each(check)?;
    if response.status() != 200 {
        return Err(Error::new(format!("the server answered {}", response.status())));
    }
    Ok(response.into_body().into_reader())
}
