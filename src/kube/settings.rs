//! Where the API server is and who we are to it, read afresh whenever they are needed.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{kubeconfig, pem};
use crate::base::error::{Context, Error, Result};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Reads a file that may be absent. A kubeconfig's paths may be those of another root than ours.
pub type ReadFile = Arc<dyn Fn(&Path) -> Result<Option<Vec<u8>>> + Send + Sync>;

#[derive(Clone)]
pub enum Origin {
    /// These files, merged as kubectl merges those in `$KUBECONFIG`.
    Kubeconfig(Vec<PathBuf>, ReadFile),
    /// The pod's service account, at this server.
    InCluster(String),
}

pub enum Loaded {
    Ready(Settings),
    /// This file does not exist yet.
    Missing(PathBuf),
}

#[derive(Default, PartialEq)]
pub struct Settings {
    pub server: String,
    pub(super) transport: Transport,
    pub(super) token: Option<String>,
}

/// What a connection is made with.
#[derive(Default, PartialEq)]
pub(super) struct Transport {
    pub server_name: Option<String>,
    pub proxy: Option<String>,
    /// Without any, the system's are trusted.
    pub authorities: Option<Vec<u8>>,
    pub skips_verification: bool,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl Origin {
    /// For a program that has only its own filesystem: that file, `$KUBECONFIG`, or the pod's account.
    pub fn own(kubeconfig: Option<PathBuf>) -> Result<Self> {
        let paths = kubeconfig.map(|path| vec![path]).or_else(Self::paths_from_environment);
        let named = paths.map(|paths| Self::Kubeconfig(paths, Arc::new(Self::read_own)));
        let found = named.or_else(|| Self::server_from_environment().map(Self::InCluster));
        found.ok_or_else(|| Error::new("there is no service account here; pass --kubeconfig"))
    }

    /// `$KUBECONFIG`, if it names anything.
    pub fn paths_from_environment() -> Option<Vec<PathBuf>> {
        let list = env::var_os("KUBECONFIG")?;
        let paths = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
        Some(Vec::from_iter(paths)).filter(|paths| !paths.is_empty())
    }

    /// The server's address, if we run in a pod.
    pub fn server_from_environment() -> Option<String> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Some(format!("https://{host}:{port}"))
            .filter(|_| Path::new(SERVICE_ACCOUNT).join("token").exists())
    }

    /// Reads from our own filesystem.
    pub fn read_own(path: &Path) -> Result<Option<Vec<u8>>> {
        crate::sys::optional(std::fs::read(path)).context(|| format!("reading {}", path.display()))
    }

    pub fn load(&self) -> Result<Loaded> {
        match self {
            Self::Kubeconfig(paths, read) => kubeconfig::load(paths, read),
            Self::InCluster(server) => {
                let [token, bundle] =
                    ["token", "ca.crt"].map(|name| Path::new(SERVICE_ACCOUNT).join(name));
                let Some(bytes) = Self::read_own(&token)? else {
                    return Ok(Loaded::Missing(token));
                };
                let authorities = Self::read_own(&bundle)?;
                Ok(Loaded::Ready(Settings {
                    server: server.clone(),
                    transport: Transport { authorities, ..Transport::default() },
                    token: Some(token_from(&bytes)),
                }))
            }
        }
    }
}

pub(super) fn token_from(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().into()
}

impl Settings {
    /// The node that the client certificate is a kubelet's for.
    pub fn node_name(&self) -> Option<String> {
        let (certificate, _) = self.transport.certificate_and_key.as_ref()?;
        Some(pem::common_name(certificate)?.strip_prefix("system:node:")?.into())
    }
}
