//! Single requests to http and https URLs.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::pem;
use super::proxy::{self, Proxies};
use crate::base::error::{Context, Error, Result};

pub const USER_AGENT: &str = concat!("machine-config/", env!("CARGO_PKG_VERSION"));
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const TOTAL_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_REDIRECTS: usize = 10;
const MAX_REPLY_BYTES: u64 = 64 << 10;
/// What people leave unescaped in a URL, beside all that is not ASCII.
const UNSAFE: &AsciiSet = &AsciiSet::EMPTY.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The URL without the parts that may be secret: its user, password and query.
pub fn redact(url: &str) -> String {
    let (scheme, authority, path) = split(url);
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

pub fn path_of(url: &str) -> &str {
    split(url).2
}

/// The scheme, the authority and the path.
fn split(url: &str) -> (&str, &str, &str) {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (scheme, authority, path)
}

#[derive(Clone, Copy, PartialEq)]
pub enum PlainHttp {
    Anywhere,
    /// Only if the first URL is plain http too.
    OnLoopback,
    Nowhere,
}

pub struct Request<'a> {
    pub url: &'a str,
    pub accept: &'a str,
    /// They may be credentials, so a redirect does not get them.
    pub headers: Vec<(&'a str, &'a str)>,
    pub plain: PlainHttp,
}

#[derive(Default)]
pub struct Settings {
    /// Trusted beside the host's.
    pub authorities: Vec<CertificateDer<'static>>,
    /// In place of the environment's.
    pub proxies: Option<Proxies>,
    pub response_timeout: Option<Duration>,
    pub total_timeout: Option<Duration>,
}

/// The answer to a request that may name the version which the caller has.
pub enum Tagged<B> {
    /// With its `ETag`, if the server gives one.
    Changed(B, Option<String>),
    Unchanged,
    Missing,
}

/// Returns the body, and its length if the server says.
pub fn get(request: &Request<'_>, settings: &Settings) -> Result<(impl Read + use<>, Option<u64>)> {
    let response = follow_redirects(request, settings, None)?;
    let length = response.body().content_length();
    Ok((body_of(response)?, length))
}

/// Gets the body unless it still has the tag `etag`.
pub fn get_tagged(request: &Request<'_>, etag: Option<&str>) -> Result<Tagged<impl Read + use<>>> {
    let response = follow_redirects(request, &Settings::default(), etag)?;
    let etag = response.headers().get("ETag").and_then(|it| it.to_str().ok()).map(String::from);
    Ok(match response.status() {
        StatusCode::NOT_MODIFIED => Tagged::Unchanged,
        StatusCode::NOT_FOUND => Tagged::Missing,
        _ => Tagged::Changed(body_of(response)?, etag),
    })
}

/// Returns the status, whatever it is, and the start of the body. It follows no redirect.
pub fn post_json(url: &str, headers: &[(&str, &str)], body: &str) -> Result<(StatusCode, Vec<u8>)> {
    let uri = parse(url)?;
    let settings = Settings { total_timeout: Some(IDLE_TIMEOUT), ..Settings::default() };
    let request =
        agent(&uri, "application/json", &settings)?.post(uri).content_type("application/json");
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = request.send(body).map_err(Error::from_source)?;
    let (status, mut reply) = (response.status(), Vec::new());
    response
        .into_body()
        .into_reader()
        .take(MAX_REPLY_BYTES)
        .read_to_end(&mut reply)
        .context(|| "reading")?;
    Ok((status, reply))
}

fn parse(url: &str) -> Result<Uri> {
    utf8_percent_encode(url, UNSAFE).to_string().parse().context(|| "not a valid URL")
}

fn body_of(response: Response<Body>) -> Result<impl Read + use<>> {
    match response.status() {
        StatusCode::OK | StatusCode::NO_CONTENT => Ok(response.into_body().into_reader()),
        other => Err(Error::new(format!("the server answered {other}"))),
    }
}

fn follow_redirects(
    request: &Request<'_>,
    settings: &Settings,
    etag: Option<&str>,
) -> Result<Response<Body>> {
    let (mut url, mut headers) = (request.url.to_owned(), &request.headers[..]);
    for _ in 0..=MAX_REDIRECTS {
        let uri = parse(&url)?;
        request.check(&uri)?;
        let get = agent(&uri, request.accept, settings).context(|| "fetching")?.get(uri);
        let all = headers.iter().copied().chain(etag.map(|tag| ("If-None-Match", tag)));
        let get = all.fold(get, |get, (name, value)| get.header(name, value));
        let response = get.call().context(|| "fetching")?;
        let location = response.headers().get("Location").and_then(|it| it.to_str().ok());
        match (response.status().as_u16(), location) {
            (301..=303 | 307 | 308, Some(location)) => (url, headers) = (join(&url, location), &[]),
            _ => return Ok(response),
        }
    }
    Err(Error::new(format!("redirected more than {MAX_REDIRECTS} times")))
}

/// Succeeds if a health endpoint answers that all is well.
pub fn probe(url: &str) -> Result<()> {
    let request = Request { url, accept: "*/*", headers: Vec::new(), plain: PlainHttp::Anywhere };
    get(&request, &Settings::default()).map(drop)
}

impl Request<'_> {
    fn check(&self, uri: &Uri) -> Result<()> {
        let advice = match self.plain {
            _ if uri.scheme_str() == Some("https") => return Ok(()),
            PlainHttp::Anywhere => return Ok(()),
            PlainHttp::OnLoopback if proxy::is_loopback(uri) && self.url.starts_with("http:") => {
                return Ok(());
            }
            PlainHttp::OnLoopback => "use https, or end the URL with #sha256-HEX",
            PlainHttp::Nowhere => "the server redirects to it, so give verification.hash",
        };
        Err(Error::new(format!("anyone on the network could answer plain http; {advice}")))
    }
}

fn agent(uri: &Uri, accept: &str, settings: &Settings) -> Result<Agent> {
    let roots = if settings.authorities.is_empty() {
        RootCerts::PlatformVerifier
    } else {
        let all = [rustls_native_certs::load_native_certs().certs, settings.authorities.clone()];
        RootCerts::Specific(Arc::new(pem::for_ureq(&all.concat())))
    };
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider);
    let proxy = match &settings.proxies {
        Some(proxies) => proxies.choose(uri)?,
        None => proxy::choose(uri, None)?,
    };
    let config = Agent::config_builder()
        .proxy(proxy)
        .tls_config(tls.build())
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(IDLE_TIMEOUT))
        .timeout_recv_response(settings.response_timeout)
        .timeout_per_read(Some(IDLE_TIMEOUT.max(settings.response_timeout.unwrap_or_default())))
        .timeout_global(Some(settings.total_timeout.unwrap_or(TOTAL_TIMEOUT)))
        .user_agent(USER_AGENT)
        .accept(accept)
        .build();
    Ok(Agent::new_with_config(config))
}

/// The URL that a `Location` header names.
fn join(base: &str, location: &str) -> String {
    let (scheme, authority, path) = split(base);
    let parent = |path: &str| path.rfind('/').unwrap_or_default();
    let (mut directory, mut relative) = (&path[..parent(path)], location.trim_start_matches("./"));
    while let Some(rest) = relative.strip_prefix("../") {
        (directory, relative) = (&directory[..parent(directory)], rest);
    }
    match location.as_bytes() {
        _ if is_url(&location.to_ascii_lowercase()) => location.into(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        [b'?', ..] => format!("{scheme}://{authority}{path}{location}"),
        _ => format!("{scheme}://{authority}{directory}/{relative}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_location_is_relative_to_the_last_url() {
        for (location, url) in [
            ("http://b.test/x", "http://b.test/x"),
            ("//b.test/x", "https://b.test/x"),
            ("/x", "https://a.test:8/x"),
            ("?x", "https://a.test:8/d/f?x"),
            ("./x", "https://a.test:8/d/x"),
            ("../../x", "https://a.test:8/x"),
        ] {
            assert_eq!(super::join("https://a.test:8/d/f?q=/r", location), url);
        }
    }
}
