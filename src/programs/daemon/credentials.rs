//! Who the daemon is to the API server, and which node it is on.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::args::Args;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::{Host, kubelet};
use crate::kube::{Client, Loaded, Origin, ReadFile, Settings, is_object_name};
use crate::sys::notify;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Credentials {
    pub node: String,
    pub client: Client,
    /// For the Node and events, which a service account may not be allowed to write.
    pub writer: Client,
}

/// Whether anything points at a cluster now.
pub fn are_at_hand(host: &Arc<Host>, args: &Args) -> Result<bool> {
    Ok(chosen(host, args).is_some() || kubelet::has_credentials(host)?)
}

/// On a new node the kubelet has yet to write its kubeconfig, so this may wait.
pub fn wait_for(host: &Arc<Host>, args: &Args) -> Result<Credentials> {
    let kubelets = kubelet::credentials(host.clone(), None);
    let chosen = chosen(host, args);
    let has_own = chosen.is_some();
    let origin = chosen.unwrap_or_else(|| kubelets.clone());
    let mut awaited = PathBuf::new();
    let settings = loop {
        match origin.load()? {
            Loaded::Ready(settings) => break settings,
            Loaded::Missing(path) if path == awaited => thread::sleep(POLL_INTERVAL),
            Loaded::Missing(path) => {
                log::info!("waiting for {}", path.display());
                notify::status(&format!("waiting for {}", path.display()));
                awaited = path;
            }
        }
    };
    let node = (args.node_name.clone())
        .or_else(|| env::var("NODE_NAME").ok().filter(|name| !name.is_empty()))
        .or_else(|| settings.node_name())
        .or_else(|| if_ready(&kubelets)?.node_name())
        .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
    if !is_object_name(&node) {
        return Err(Error::new(format!("{node:?} is not the name of a node; pass --node-name")));
    }
    let client = Client::new(origin);
    client.check_credentials()?;
    let writer = if has_own { client.or_else_as(&Client::new(kubelets)) } else { client.clone() };
    Ok(Credentials { node, client, writer })
}

/// The credentials to prefer to the kubelet's, if there are any.
fn chosen(host: &Arc<Host>, args: &Args) -> Option<Origin> {
    let named = args.kubeconfig.clone().map(|path| vec![path]);
    if let Some(paths) = named.or_else(Origin::paths_from_environment) {
        // The Go daemon reads these after entering the host's root, so they may be the host's.
        let host = host.clone();
        let read: ReadFile = Arc::new(move |path| match Origin::read_own(path)? {
            None if path.is_absolute() => host.read_file(path),
            found => Ok(found),
        });
        return Some(Origin::Kubeconfig(paths, read));
    }
    // The service's address works only while the cluster's network does, which an update may end,
    // and after a boot only once kube-proxy has started.
    let service = Origin::server_from_environment()?;
    let on_host = [Some(paths::BOOTSTRAP_KUBECONFIG.into()), None]
        .into_iter()
        .find_map(|kubeconfig| if_ready(&kubelet::credentials(host.clone(), kubeconfig)));
    Some(on_host.map_or(Origin::in_cluster(service), Origin::in_cluster_at))
}

fn if_ready(origin: &Origin) -> Option<Settings> {
    match origin.load() {
        Ok(Loaded::Ready(settings)) => Some(settings),
        _ => None,
    }
}
