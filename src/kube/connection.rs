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
use super::origin::{LoadedFiles, Origin};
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
    latest: Shared<Option<(Arc<Session>, LoadedFiles)>>,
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

    /// Reloads the credentials. If the files are unusable, as they may be during a rotation, the
    /// last good session is kept.
    pub fn session(&self) -> Result<Arc<Session>> {
        let mut latest = self.latest.lock();
        if let Some((session, files)) = &*latest
            // A plugin's credential may expire while the files stay the same.
            && session.settings.plugin.is_none()
            && files.are_unchanged()
        {
            return Ok(session.clone());
        }
        let earlier = latest.as_ref().map(|(session, _)| session.clone());
        match (self.load(earlier.clone()), earlier) {
            (Err(error), Some(session)) => {
                log::warn!("keeping the earlier credentials: {error}");
                Ok(session)
            }
            (fresh, _) => Ok(latest.insert(fresh?).0.clone()),
        }
    }

    /// The `earlier` session goes on, with its connections, if the settings are the same.
    fn load(&self, earlier: Option<Arc<Session>>) -> Result<(Arc<Session>, LoadedFiles)> {
        let (mut settings, files) = match self.origin.load_with_files()? {
            (Loaded::Ready(settings), files) => (settings, files),
            (Loaded::Missing(path), _) => {
                return Err(Error::new(format!("{} is missing", path.display())));
            }
        };
        if let Some(plugin) = &settings.plugin {
            let credential = self.from_plugin.lock().get(plugin)?;
            settings.token = credential.token;
            settings.transport.certificate_and_key = credential.certificate_and_key;
        }
        let session = match earlier.filter(|session| session.settings == settings) {
            Some(session) => session,
            None => Arc::new(Session { agent: agent_for(&settings)?, settings }),
        };
        Ok((session, files))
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_change_to_any_file_that_the_settings_came_from_is_seen() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
        let kubeconfig = |server: &str| {
            format!(
                "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
                 clusters: [{{name: k, cluster: {{server: '{server}'}}}}]\n\
                 users: [{{name: u, user: {{tokenFile: token}}}}]"
            )
        };
        let paths = ["first", "second"].map(|name| directory.path().join(name));
        let connection =
            Connection::new(Origin::Kubeconfig(paths.into(), Arc::new(Origin::read_own)));
        write("second", &kubeconfig("https://a"));
        for (file, text, server, token) in [
            ("token", "old", "https://a", "old"),
            ("token", "new", "https://a", "new"),
            ("second", &kubeconfig("https://b"), "https://b", "new"),
            ("token", "", "https://b", "new"),
            ("token", "end", "https://b", "end"),
            ("first", &kubeconfig("https://c"), "https://c", "end"),
        ] {
            write(file, text);
            let session = connection.session().unwrap();
            let Settings { server: found, token: sent, .. } = &session.settings;
            assert_eq!((&**found, sent.as_deref()), (server, Some(token)), "{file}: {text}");
        }
    }
}
