//! A `proxy-url` of SOCKS5 (RFC 1928 and 1929), as `ssh -D` offers. The proxy resolves the
//! server's name, as it does for kubectl.

use std::io::{self, Read, Write};
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;
use ureq::unversioned::transport::{
    ConnectionDetails, Connector, TcpConnector, Transport, TransportAdapter,
};
use ureq::{Proxy, ProxyProtocol};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const SUCCESS: u8 = 0;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// None unless the URL is that of a SOCKS5 proxy.
pub fn proxy(url: &str) -> Option<Proxy> {
    let rest = url.strip_prefix("socks5://").or(url.strip_prefix("socks5h://"))?;
    Proxy::new(&format!("socks5h://{rest}")).ok()
}

/// Makes the connection if the agent has such a proxy.
#[derive(Debug, Default)]
pub struct SocksConnector(TcpConnector);

impl Connector for SocksConnector {
    type Out = <TcpConnector as Connector>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        _: Option<()>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let proxy = details.config.proxy().filter(|it| it.protocol() == ProxyProtocol::Socks5h);
        let Some(proxy) = proxy else { return Ok(None) };
        let to_proxy = ConnectionDetails {
            addrs: details.resolver.resolve(proxy.uri(), details.config, details.timeout)?,
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let Some(transport) = self.0.connect(&to_proxy, None::<()>)? else { return Ok(None) };
        handshake(transport, details, proxy).map(Some).map_err(ureq::Error::Io)
    }
}

fn handshake<T: Transport>(
    transport: T,
    details: &ConnectionDetails<'_>,
    proxy: &Proxy,
) -> io::Result<T> {
    let mut stream = TransportAdapter::new(transport, details.current_time.clone());
    stream.set_timeout(details.timeout);
    authenticate(&mut stream, proxy)
        .and_then(|()| open_tunnel(&mut stream, details.uri))
        .map_err(|error| io::Error::other(format!("the SOCKS proxy: {error}")))?;
    Ok(stream.into_inner())
}

fn authenticate(stream: &mut (impl Read + Write), proxy: &Proxy) -> io::Result<()> {
    let methods: &[u8] = match proxy.username() {
        Some(_) => &[NO_AUTHENTICATION, PASSWORD],
        None => &[NO_AUTHENTICATION],
    };
    stream.write_all(&[vec![VERSION], with_length(methods)?].concat())?;
    match read(stream)? {
        [VERSION, NO_AUTHENTICATION] => Ok(()),
        [VERSION, PASSWORD] => {
            let [user, password] = [proxy.username(), proxy.password()]
                .map(|text| Vec::from_iter(percent_decode_str(text.unwrap_or_default())));
            let parts = [vec![PASSWORD_VERSION], with_length(&user)?, with_length(&password)?];
            stream.write_all(&parts.concat())?;
            match read(stream)? {
                [_, SUCCESS] => Ok(()),
                _ => Err(io::Error::other("it refused the user or the password")),
            }
        }
        _ => Err(io::Error::other("it does not speak SOCKS5, or wants other credentials")),
    }
}

fn open_tunnel(stream: &mut (impl Read + Write), server: &Uri) -> io::Result<()> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let (kind, address) = match host.parse() {
        Ok(IpAddr::V4(address)) => (IPV4, address.octets().to_vec()),
        Ok(IpAddr::V6(address)) => (IPV6, address.octets().to_vec()),
        Err(_) => (NAME, with_length(host.as_bytes())?),
    };
    let port =
        server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    stream
        .write_all(&[&[VERSION, CONNECT, 0, kind], &address[..], &port.to_be_bytes()].concat())?;
    let length = match read(stream)? {
        [VERSION, SUCCESS, _, IPV4] => 4,
        [VERSION, SUCCESS, _, IPV6] => 16,
        [VERSION, SUCCESS, _, NAME] => read::<1>(stream)?[0].into(),
        [_, code, ..] => {
            return Err(io::Error::other(format!("it could not connect (reply {code})")));
        }
    };
    // The address and port that the proxy has bound.
    stream.read_exact(&mut vec![0; length + 2])
}

fn with_length(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len()).map_err(|_| io::Error::other("a name is too long"))?;
    Ok([&[length], bytes].concat())
}

fn read<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}
