//! A git repository of configs, whose commits are signed with SSH keys.

use std::process::Command;

use super::*;

pub const FOLLOW_SETTINGS: &str = "/etc/machine-config-daemon/follow.yaml";
pub const ALLOWED_SIGNERS: &str = "/etc/machine-config-daemon/allowed_signers";

pub struct Repository {
    /// Its root is the work tree. The keys are beside that.
    pub files: Scratch,
}

impl Repository {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// With more options for `git init`.
    pub fn with(options: &[&str]) -> Self {
        let repository = Self { files: Scratch::bare() };
        repository.git(&[&["init", "--initial-branch=main"], options].concat());
        repository
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.files.root.display())
    }

    /// The path of a private key, which is made the first time.
    pub fn key(&self, name: &str) -> String {
        let path = self.files.directory.path().join(name);
        if !path.exists() {
            tool("ssh-keygen", &[&"-q", &"-t", &"ed25519", &"-N", &"", &"-f", &path]);
        }
        path.display().to_string()
    }

    /// A line for a file of allowed signers. `options` is empty, or ends in a space.
    pub fn signer(&self, name: &str, options: &str) -> String {
        let key = std::fs::read_to_string(self.key(name) + ".pub").unwrap();
        format!("{name}@example.com {options}{key}")
    }

    /// A detached signature.
    pub fn sign(&self, name: &str, namespace: &str, text: &str) -> String {
        let mut sign = Command::new("ssh-keygen");
        sign.args(["-Y", "sign", "-n", namespace, "-f", &self.key(name)]);
        run_with_input(&mut sign, text).ok().stdout.clone()
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").arg("-C").arg(&self.files.root);
        git.args(["-c", "user.name=admin", "-c", "user.email=admin@example.com"]);
        run(git.args(["-c", "gpg.format=ssh"]).args(arguments)).ok().stdout.trim().into()
    }

    /// Commits the work tree, signed by `signer` if there is one, and returns the commit's ID.
    pub fn commit_as(&self, signer: Option<&str>, subject: &str) -> String {
        self.git(&["add", "--all"]);
        let sign = signer.map_or("--no-gpg-sign".into(), |name| format!("-S{}", self.key(name)));
        self.git(&["commit", "--allow-empty", &sign, "--message", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn commit(&self, subject: &str) -> String {
        self.commit_as(Some("admin"), subject)
    }

    /// Commits `config` as the file `config.json`.
    pub fn push(&self, subject: &str, config: &Value) -> String {
        self.files.write("/config.json", config.to_string());
        self.commit(subject)
    }
}

/// A window that opens in two hours at the soonest.
pub fn closed_window() -> String {
    let hour = jiff::Timestamp::now().as_second() / 3600;
    format!("{:02}:00-{:02}:00", (hour + 3) % 24, (hour + 4) % 24)
}
