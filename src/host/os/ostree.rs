//! OSTree, which is below both rpm-ostree and bootc, and finalises a staged deployment at shutdown.

use crate::error::Result;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::sys::command::Runner;

pub const FINALIZE_UNIT: &str = "ostree-finalize-staged.service";
/// Every release of OSTree honours this, whichever tool does the staging.
const LOCK: &str = "/run/ostree/staged-deployment-locked";

pub struct Ostree<'a> {
    pub host: &'a Host,
    pub runner: &'a Runner,
}

impl Ostree<'_> {
    /// Keeps what is staged, or is about to be, from being finalised.
    pub fn lock(&self) -> Result<()> {
        self.host.put_transient(LOCK, b"")
    }

    pub fn is_locked(&self) -> Result<bool> {
        self.host.has(LOCK)
    }

    pub fn remove_lock(&self) -> Result<()> {
        self.host.remove_transient(LOCK)
    }

    pub fn unlock(&self) -> Result<()> {
        // Otherwise it is started a little later, and a prompt reboot could come first.
        if let Some(systemd) = Systemd::if_running(self.host)? {
            systemd.start(FINALIZE_UNIT)?;
        }
        // Releases from 2023.8 may keep a lock in the deployment too.
        let help = self.run(&["admin", "lock-finalization", "--help"]);
        if help.as_ref().map_or(true, |help| help.contains("--unlock")) {
            self.run(&["admin", "lock-finalization", "--unlock"])?;
        }
        self.remove_lock()
    }

    /// The caller knows that the first deployment is a staged one.
    pub fn undeploy_staged(&self) -> Result<()> {
        self.run(&["admin", "undeploy", "0"]).map(drop)
    }

    /// One large sync at the end of a download would stall etcd.
    pub fn sync_each_object(&self) -> Result<()> {
        let repository = "--repo=/sysroot/ostree/repo";
        self.run(&[repository, "config", "set", "core.per-object-fsync", "true"]).map(drop)
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.runner.run("ostree", arguments, b"")
    }
}
