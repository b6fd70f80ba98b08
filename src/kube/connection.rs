//! One identity's connections to the API server, made anew when its credentials rotate.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, RustlsConnector, TcpConnector, Transport,
};

use super::exec_plugin::CredentialCache;
use super::origin::Origin;
use super::settings::{Loaded, Settings};
use super::socks::{self, SocksConnector};
use crate::base::error::{Context, Error, Result};
use crate::sys::pem;
use crate::sys::sync::Shared;
use crate::sys::{fetch, proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_SIZE: usize = 16 << 10;

pub struct Connection {
    origin: Origin,
    latest: Shared<Option<Arc<Session>>>,
    from_plugin: Shared<CredentialCache>,
}

pub struct Session {
    pub settings: Settings,
    pub agent: Agent,
}

impl Connection {
    pub fn new(origin: Origin) -> Self {
        Self { origin, latest: Shared::default(), from_plugin: Shared::default() }
    }

    /// For when the server has rejected the credential, so that its plugin is run again.
    pub fn discard_credential(&self) {
        self.from_plugin.lock().clear();
    }

    fn load(&self) -> Result<Loaded> {
        let mut loaded = self.origin.load()?;
        if let Loaded::Ready(Settings { plugin: Some(plugin), token, transport, .. }) = &mut loaded
        {
            let credential = self.from_plugin.lock().get(plugin)?;
            *token = credential.token;
            transport.certificate_and_key = credential.certificate_and_key;
        }
        Ok(loaded)
    }

    /// Reloads the credentials. If the files are unusable, as they may be during a rotation, the
    /// last good session is kept.
    pub fn session(&self) -> Result<Arc<Session>> {
        let mut latest = self.latest.lock();
        let fresh = self.load().and_then(|loaded| match (loaded, &*latest) {
            (Loaded::Missing(path), _) => Err(Error::new(format!("{} is missing", path.display()))),
            (Loaded::Ready(settings), Some(session)) if session.settings == settings => {
                Ok(session.clone())
            }
            (Loaded::Ready(settings), _) => {
                Ok(Arc::new(Session { agent: agent_for(&settings)?, settings }))
            }
        });
        match (fresh, &*latest) {
            (Err(error), Some(session)) => {
                log::warn!("keeping the earlier credentials: {error}");
                Ok(session.clone())
            }
            (fresh, _) => Ok(latest.insert(fresh?).clone()),
        }
    }
}

fn agent_for(Settings { server, transport, .. }: &Settings) -> Result<Agent> {
    let server: Uri = server.parse().context(|| "the server's address")?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = match &transport.authorities {
        Some(bundle) => {
            let bundle = pem::certificates(bundle).context(|| "the certificate authority")?;
            RootCerts::new_with_certs(&pem::for_ureq(&bundle))
        }
        None => RootCerts::PlatformVerifier,
    };
    let identity = transport.certificate_and_key.as_ref();
    let identity = identity.map(|(chain, key)| pem::client_identity(chain, key, &provider));
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .client_cert(identity.transpose()?)
        .disable_verification(transport.skips_verification)
        .unversioned_rustls_crypto_provider(provider);
    let proxy = match transport.proxy.as_deref().and_then(socks::proxy) {
        Some(proxy) => Some(proxy),
        None => proxy::choose(&server, transport.proxy.as_deref())?,
    };
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .input_buffer_size(BUFFER_SIZE)
        .output_buffer_size(BUFFER_SIZE)
        .max_response_header_size(BUFFER_SIZE)
        .user_agent(fetch::USER_AGENT)
        .accept("application/json");
    let known_as = transport.server_name.as_ref().map(|name| {
        let name = if name.contains(':') { format!("[{name}]") } else { name.clone() };
        format!("https://{name}/").parse().context(|| "tls-server-name")
    });
    let tls = NamedTls { server, known_as: known_as.transpose()?, inner: Default::default() };
    let connector = SocksConnector::default()
        .chain(ConnectProxyConnector::default())
        .chain(TcpConnector::default())
        .chain(tls);
    Ok(Agent::with_parts(config.build(), connector, DefaultResolver::default()))
}

/// TLS that expects `tls-server-name` of the server, for which ureq has no setting.
#[derive(Debug)]
struct NamedTls {
    server: Uri,
    known_as: Option<Uri>,
    inner: RustlsConnector,
}

impl<In: Transport> Connector<In> for NamedTls {
    type Out = <RustlsConnector as Connector<In>>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        // This also handles the connection to a proxy, which must keep its own name.
        let is_server = details.needs_tls() && details.uri.authority() == self.server.authority();
        let renamed = ConnectionDetails {
            uri: self.known_as.as_ref().filter(|_| is_server).unwrap_or(details.uri),
            addrs: details.addrs.clone(),
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        self.inner.connect(&renamed, chained)
    }
}
