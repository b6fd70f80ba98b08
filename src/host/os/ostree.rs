//! OSTree, which is below both rpm-ostree and bootc, and finalises a staged deployment at shutdown.

use crate::error::{Error, Result};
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

    /// Has a deployment boot next, and returns whether it is the booted one.
    pub fn put_first(&self, id: &str) -> Result<bool> {
        let (index, is_booted) = position_in(&self.run(&["admin", "status"])?, id)
            .ok_or_else(|| Error::new(format!("the deployment {id} is gone")))?;
        if index > 0 {
            self.run(&["admin", "set-default", &index.to_string()])?;
        }
        Ok(is_booted)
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

/// Each deployment has a line such as `* rhcos CHECKSUM.0`, and details that are indented further.
fn position_in(status: &str, id: &str) -> Option<(usize, bool)> {
    let headings = status.lines().filter_map(|line| {
        let (mark, rest) = line.split_at_checked(2)?;
        let id = rest.split(' ').nth(1).filter(|_| !rest.starts_with(' '))?;
        ["* ", "  "].contains(&mark).then_some((id, mark == "* "))
    });
    let (index, (_, is_booted)) = headings.enumerate().find(|(_, (other, _))| *other == id)?;
    Some((index, is_booted))
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_a_deployment_among_the_details() {
        let status = "  rhcos c3.0 (staged)\n    Version: b2.1\n* rhcos b2.1\n    Pinned: yes\n\
            gpg: a1.0 made\n\n  rhcos a1.0 (rollback)\n    origin: <unknown origin type>\n";
        let found = ["c3.0", "b2.1", "a1.0", "a1"].map(|id| super::position_in(status, id));
        assert_eq!(found, [Some((0, false)), Some((1, true)), Some((2, false)), None]);
    }
}
