//! Which host a command acts on. In the daemon's pod that is the node, and never the container.

use std::path::Path;

use super::args::Args;
use crate::base::error::{Error, Result};
use crate::host::{Host, POD_ROOT};

pub fn open_host(args: &Args) -> Result<Host> {
    let pod_root = Path::new(POD_ROOT);
    match &args.root {
        Some(root) if root.canonicalize().is_ok_and(|it| it == pod_root) => {
            Host::open_mounted(root)
        }
        Some(root) => Host::open(root),
        None => open_default(pod_root),
    }
}

fn open_default(pod_root: &Path) -> Result<Host> {
    let own_root = Path::new("/");
    // This includes a debug pod that has entered the host's root.
    if Host::is_booted(own_root) {
        return Host::open(own_root);
    }
    if Host::is_booted(pod_root) {
        return Host::open_mounted(pod_root);
    }
    // The kubelet sets it in every container.
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        return Err(Error::new(format!(
            "this pod has no host at {POD_ROOT}; run this in the node's machine-config-daemon pod, or pass --node or --root"
        )));
    }
    Host::open(own_root)
}
