//! `mcdctl follow` on scratch roots, with the real git and ssh-keygen.

mod passes;
mod reboots;
mod settings;
mod signatures;
mod sources;

use crate::support::*;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A host that trusts `admin`. `more` is the rest of its settings.
fn follower(repository: &Repository, name: &str, more: &str) -> Scratch {
    let host = Scratch::coreos();
    host.write("/etc/hostname", name).write(BOOT_ID, "first");
    host.write(ALLOWED_SIGNERS, repository.signer("admin", ""));
    host.write(FOLLOW_SETTINGS, format!("source: {}\n{more}", repository.url()));
    host
}

impl Scratch {
    fn follow(&self, options: &[&str]) -> Ran {
        self.mcdctl(&[&["follow"], options].concat())
    }

    /// Makes a pass, which must succeed, and returns its outcome.
    #[track_caller]
    fn pass(&self) -> String {
        self.follow(&["--json"]).ok().json()["outcome"].as_str().unwrap().into()
    }

    /// Checks that a pass fails with `message`, and changes nothing that is managed.
    #[track_caller]
    fn refuses_pass(&self, message: &str) {
        let managed = || self.tree().without(&["/var/cache"]);
        let before = managed();
        self.follow(&[]).exits(1).says(message);
        assert_eq!(managed(), before);
    }

    fn following(&self) -> Value {
        self.mcdctl(&["status", "--json"]).ok().json()["follow"].take()
    }

    /// The owner of core's one key.
    fn key_owner(&self) -> String {
        self.read(CORE_KEYS).split_whitespace().last().unwrap().into()
    }
}

/// A config that needs no reboot.
fn key_of(owner: &str) -> Value {
    keyed(&ssh_key(owner))
}
