//! Where the client's settings come from.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::kubeconfig::{self, Usage};
use super::settings::{Loaded, ReadFile, Settings, Transport, token_from};
use crate::base::error::{Context, Error, Result};
use crate::sys::sync::Shared;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone)]
pub enum Origin {
    /// These files, merged as kubectl merges those in `$KUBECONFIG`.
    Kubeconfig(Vec<PathBuf>, ReadFile),
    /// The same for a person, who may choose a context, and whose credential plugins are run.
    User { paths: Vec<PathBuf>, context: Option<String> },
    /// The pod's service account, at this server.
    InCluster { server: String, server_name: Option<String> },
}

/// The files that settings were loaded from, and what each held, if it was there.
pub(super) struct LoadedFiles {
    read: ReadFile,
    contents: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl LoadedFiles {
    /// Reads them again, which is far cheaper than parsing them.
    pub fn are_unchanged(&self) -> bool {
        self.contents.iter().all(|(path, held)| (self.read)(path).is_ok_and(|now| now == *held))
    }
}

impl Origin {
    /// Uses `kubeconfig`, else `$KUBECONFIG`, else the service account, all on our own filesystem.
    pub fn own(kubeconfig: Option<PathBuf>) -> Result<Self> {
        let paths = kubeconfig.map(|path| vec![path]).or_else(Self::paths_from_environment);
        let named = paths.map(|paths| Self::Kubeconfig(paths, Arc::new(Self::read_own)));
        let found = named.or_else(|| Self::server_from_environment().map(Self::in_cluster));
        found.ok_or_else(|| Error::new("there is no service account here; pass --kubeconfig"))
    }

    /// Looks where kubectl does: `kubeconfig`, `$KUBECONFIG`, `~/.kube/config`, the service account.
    pub fn of_user(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Self> {
        let usual = env::home_dir().map(|home| home.join(".kube/config"));
        let usual = usual.filter(|path| path.exists()).map(|path| vec![path]);
        let paths = kubeconfig.map(|path| vec![path]).or_else(Self::paths_from_environment);
        match (paths.or(usual), Self::server_from_environment()) {
            (Some(paths), _) => Ok(Self::User { paths, context }),
            (None, Some(server)) if context.is_none() => Ok(Self::in_cluster(server)),
            (None, _) => {
                Err(Error::new("there is no ~/.kube/config; set KUBECONFIG, or pass --kubeconfig"))
            }
        }
    }

    pub fn in_cluster(server: String) -> Self {
        Self::InCluster { server, server_name: None }
    }

    /// The pod's service account, at the address that another client uses.
    pub fn in_cluster_at(other: Settings) -> Self {
        Self::InCluster { server: other.server, server_name: other.transport.server_name }
    }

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

    pub fn read_own(path: &Path) -> Result<Option<Vec<u8>>> {
        crate::sys::optional(std::fs::read(path)).context(|| format!("reading {}", path.display()))
    }

    pub fn load(&self) -> Result<Loaded> {
        Ok(self.load_with_files()?.0)
    }

    pub(super) fn load_with_files(&self) -> Result<(Loaded, LoadedFiles)> {
        let read: ReadFile = match self {
            Self::Kubeconfig(_, read) => read.clone(),
            _ => Arc::new(Self::read_own),
        };
        let noted = Arc::new(Shared::<Vec<_>>::default());
        let (inner, notes) = (read.clone(), noted.clone());
        let noting: ReadFile = Arc::new(move |path| {
            inner(path).inspect(|bytes| notes.lock().push((path.into(), bytes.clone())))
        });
        let loaded = self.load_through(&noting)?;
        let contents = std::mem::take(&mut *noted.lock());
        Ok((loaded, LoadedFiles { read, contents }))
    }

    fn load_through(&self, read: &ReadFile) -> Result<Loaded> {
        match self {
            Self::Kubeconfig(paths, _) => kubeconfig::load(paths, read, &Usage::default()),
            Self::User { paths, context } => {
                let usage = Usage { context: context.as_deref(), runs_plugins: true };
                kubeconfig::load(paths, read, &usage)
            }
            Self::InCluster { server, server_name } => {
                let [token, bundle] =
                    ["token", "ca.crt"].map(|name| Path::new(SERVICE_ACCOUNT).join(name));
                let Some(bytes) = read(&token)? else {
                    return Ok(Loaded::Missing(token));
                };
                let authorities = read(&bundle)?;
                Ok(Loaded::Ready(Settings {
                    server: server.clone(),
                    transport: Transport {
                        authorities,
                        server_name: server_name.clone(),
                        ..Transport::default()
                    },
                    token: Some(token_from(&bytes)),
                    ..Settings::default()
                }))
            }
        }
    }
}
