//! OSTree, which is below both rpm-ostree and bootc, and finalises a staged deployment at shutdown.

use crate::base::error::{Error, Result};
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::sys::command::Runner;

pub const FINALIZE_UNIT: &str = "ostree-finalize-staged.service";
/// The finalisation lock file. Every OSTree release honours it, whichever tool stages.
const LOCK: &str = "/run/ostree/staged-deployment-locked";
const NEW_ORIGIN: &str = "/run/machine-config/origin";

pub struct Ostree<'a> {
    pub host: &'a Host,
    pub runner: &'a Runner,
}

/// A deployment, as `ostree admin status` lists it.
#[derive(Debug, PartialEq)]
struct Listed {
    stateroot: String,
    id: String,
    state: State,
}

#[derive(Debug, PartialEq)]
enum State {
    Staged,
    /// Staged, with a lock in the deployment itself. Releases from 2023.8 have that.
    Locked,
    Booted,
    Other,
}

impl Ostree<'_> {
    /// Keeps what is staged, or is about to be, from being finalised.
    pub fn lock(&self) -> Result<()> {
        self.host.put_transient(LOCK, b"")
    }

    /// Whether a clean shutdown would finalise a deployment. rpm-ostree cannot tell: its daemon
    /// knows of only one kind of lock, and does not notice when that is removed.
    pub fn will_finalize(&self) -> Result<bool> {
        Ok(!self.host.has(LOCK)? && self.list()?.iter().any(|it| it.state == State::Staged))
    }

    pub fn remove_lock(&self) -> Result<()> {
        self.host.remove_transient(LOCK)
    }

    pub fn unlock(&self) -> Result<()> {
        // Start the unit now: it would otherwise start a little later, and a reboot could beat it.
        if let Some(systemd) = Systemd::if_running(self.host)? {
            systemd.start(FINALIZE_UNIT)?;
        }
        let help = self.run(&["admin", "lock-finalization", "--help"]);
        if help.as_ref().map_or(true, |help| help.contains("--unlock")) {
            self.run(&["admin", "lock-finalization", "--unlock"])?;
        }
        self.remove_lock()?;
        match self.will_finalize()? {
            true => Ok(()),
            false => Err(Error::new("it is still locked, or is no longer staged")),
        }
    }

    /// Stages a deployment's commit and origin with other kernel arguments, locked.
    pub fn stage_with_arguments(&self, id: &str, arguments: &[String]) -> Result<()> {
        let (_, Listed { stateroot, .. }) = self.find(id)?;
        let path = format!("/ostree/deploy/{stateroot}/deploy/{id}.origin");
        let origin = self.host.read_file(&path)?;
        let origin = origin.ok_or_else(|| Error::new(format!("{path} is missing")))?;
        let origin = without_transient_state(&String::from_utf8_lossy(&origin));
        self.host.put_transient(NEW_ORIGIN, origin.as_bytes())?;
        let commit = id.split('.').next().unwrap_or(id);
        let fixed = ["admin", "deploy", "--stage", "--lock-finalization", "--no-prune"];
        let named = ["--os", &stateroot, "--origin-file", NEW_ORIGIN, "--karg-none"];
        let appended = arguments.iter().flat_map(|argument| ["--karg-append", argument]);
        let command = fixed.into_iter().chain(named).chain(appended).chain([commit]);
        self.run(&Vec::from_iter(command)).and(self.host.remove_transient(NEW_ORIGIN))
    }

    pub fn can_stage_locked(&self) -> Result<bool> {
        Ok(self.run(&["admin", "deploy", "--help"])?.contains("--lock-finalization"))
    }

    /// The caller must have checked that the first deployment is a staged one.
    pub fn undeploy_staged(&self) -> Result<()> {
        self.run(&["admin", "undeploy", "0"]).map(drop)
    }

    /// Has a deployment boot next, and returns whether it is the booted one.
    pub fn put_first(&self, id: &str) -> Result<bool> {
        let (index, found) = self.find(id)?;
        self.set_default(index).map(|()| found.state == State::Booted)
    }

    /// Makes the booted deployment boot next, and keeps the other. Nothing may be staged.
    pub fn put_booted_first(&self) -> Result<()> {
        let index = self.list()?.iter().position(|it| it.state == State::Booted);
        self.set_default(index.ok_or_else(|| Error::new("OSTree shows no booted deployment"))?)
    }

    fn set_default(&self, index: usize) -> Result<()> {
        if index > 0 {
            self.run(&["admin", "set-default", &index.to_string()])?;
        }
        Ok(())
    }

    fn find(&self, id: &str) -> Result<(usize, Listed)> {
        let found = self.list()?.into_iter().enumerate().find(|(_, it)| it.id == id);
        found.ok_or_else(|| Error::new(format!("the deployment {id} is gone")))
    }

    fn list(&self) -> Result<Vec<Listed>> {
        Ok(self.run(&["admin", "status"])?.lines().filter_map(Listed::parse).collect())
    }

    /// Enables per-object fsync, as one large sync at the end of a download would stall etcd.
    pub fn sync_each_object(&self) -> Result<()> {
        let repository = "--repo=/sysroot/ostree/repo";
        self.run(&[repository, "config", "set", "core.per-object-fsync", "true"]).map(drop)
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.runner.run("ostree", arguments, b"")
    }
}

impl Listed {
    /// Parses a line such as `* rhcos CHECKSUM.0`. Detail lines are indented further, and skipped.
    fn parse(line: &str) -> Option<Self> {
        let (mark, rest) = line.split_at_checked(2)?;
        let mut words = rest.splitn(3, ' ');
        let (stateroot, id) = (words.next().filter(|word| !word.is_empty())?, words.next()?);
        let state = match (mark, words.next().unwrap_or_default()) {
            ("* ", _) => State::Booted,
            ("  ", note) if note.contains("(finalization locked)") => State::Locked,
            ("  ", note) if note.contains("(staged)") => State::Staged,
            ("  ", _) => State::Other,
            _ => return None,
        };
        Some(Self { stateroot: stateroot.into(), id: id.into(), state })
    }
}

/// Drops the origin's pinned and unlocked state, which the next deployment must not inherit.
fn without_transient_state(origin: &str) -> String {
    let mut group = "";
    let kept = origin.split_inclusive('\n').filter(|line| {
        if line.starts_with('[') {
            group = line.trim();
        }
        group != "[libostree-transient]"
    });
    kept.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_deployments_among_the_details() {
        let status = "  rhcos d4.0 (finalization locked)\n  rhcos c3.0 (staged)\n    Version: b2.1\n\
            * rhcos b2.1\n    Pinned: yes\ngpg: a1.0 made\n\n  rhcos a1.0 (rollback)\n";
        let found = status.lines().filter_map(Listed::parse);
        assert_eq!(
            Vec::from_iter(found.map(|it| format!("{} {} {:?}", it.stateroot, it.id, it.state))),
            ["rhcos d4.0 Locked", "rhcos c3.0 Staged", "rhcos b2.1 Booted", "rhcos a1.0 Other"]
        );
    }

    #[test]
    fn a_pin_is_not_inherited() {
        let origin = "[origin]\nrefspec=a\n\n[libostree-transient]\npinned=true\n[bootc]\nb=1\n";
        assert_eq!(without_transient_state(origin), "[origin]\nrefspec=a\n\n[bootc]\nb=1\n");
    }
}
