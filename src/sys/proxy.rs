//! Which proxy a request goes through, by the rules of Go programs, whose settings we inherit.

use std::net::IpAddr;

use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

use crate::base::error::{Error, Result};

/// What `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` would say.
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    pub exceptions: String,
}

impl Proxies {
    pub fn choose(&self, uri: &Uri) -> Result<Option<Proxy>> {
        let variable = |name: &str| match name {
            "HTTP_PROXY" => self.http.clone(),
            "HTTPS_PROXY" => self.https.clone(),
            "NO_PROXY" => Some(self.exceptions.clone()),
            _ => None,
        };
        for_uri(uri, variable).map_or(Ok(None), |address| choose(uri, Some(&address)))
    }
}

/// The proxy that is `configured`, else the one that the environment has for `uri`.
pub fn choose(uri: &Uri, configured: Option<&str>) -> Result<Option<Proxy>> {
    let from_environment = || for_uri(uri, |name| std::env::var(name).ok());
    let Some(address) = configured.map(String::from).or_else(from_environment) else {
        return Ok(None);
    };
    // ureq would panic on a SOCKS proxy.
    match Proxy::new(&address) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
            Ok(Some(proxy))
        }
        _ => Err(Error::new("the proxy setting is not an http or https URL")),
    }
}

pub fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// `variable` looks up an environment variable.
fn for_uri(uri: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let is_secure = uri.scheme_str() == Some("https");
    let host = uri.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback(uri)
        || exceptions.split(',').any(|exception| covers(exception.trim(), &host, port))
    {
        return None;
    }
    either_case(if is_secure { "HTTPS_PROXY" } else { "HTTP_PROXY" })
}

fn covers(exception: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Some((network, bits)) = exception.split_once('/') {
        return address
            .zip(network.parse().ok())
            .zip(bits.parse().ok())
            .is_some_and(|((address, network), bits)| is_within(address, network, bits));
    }
    let name = match exception.rsplit_once(':').filter(|_| exception.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => exception,
    };
    match name.trim_start_matches('*') {
        _ if name == "*" => true,
        _ if address.is_some() => name.parse().ok() == address,
        "" => false,
        subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
        domain => {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    }
}

fn is_within(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    match (address, network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_http_proxies_are_used() {
        let uri = "https://x.test/".parse().unwrap();
        for (address, is_usable) in
            [("p.test:3128", true), ("socks5://p.test", false), (" ", false)]
        {
            assert_eq!(super::choose(&uri, Some(address)).is_ok(), is_usable, "{address}");
        }
    }

    #[test]
    fn chooses_as_go_does() {
        let variable = |name: &str| match name {
            "http_proxy" => Some("plain".into()),
            "HTTPS_PROXY" => Some("secure".into()),
            "NO_PROXY" => Some("a.test, .b.test,192.0.2.0/25,c.test:8080,2001:db8::1,".into()),
            _ => None,
        };
        for (url, proxy) in [
            ("http://x.test/", Some("plain")),
            ("https://x.test/", Some("secure")),
            ("http://127.0.0.2/", None),
            ("http://a.test/", None),
            ("http://sub.A.test/", None),
            ("http://nota.test/", Some("plain")),
            ("http://b.test/", Some("plain")),
            ("http://sub.b.test/", None),
            ("http://192.0.2.127/", None),
            ("http://192.0.2.128/", Some("plain")),
            ("http://c.test:8080/", None),
            ("http://c.test/", Some("plain")),
            ("http://[2001:db8::1]/", None),
        ] {
            assert_eq!(super::for_uri(&url.parse().unwrap(), variable).as_deref(), proxy, "{url}");
        }
    }
}
