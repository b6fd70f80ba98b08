//! A branch of a repository, through the host's `git` and a bare mirror that is only a cache.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use super::location::redact;
use crate::base::error::{Context, Error, Result};
use crate::sys::command::{Cancel, Runner};
use crate::sys::optional;

const TIP: &str = "refs/heads/followed";
const DEADLINE: Duration = Duration::from_secs(2 * 60);
const FETCH_DEADLINE: Duration = Duration::from_secs(15 * 60);
/// A server must not be able to fill the disk before any signature is checked.
const MAX_HISTORY_BYTES: u64 = 1 << 30;
const MAX_COMMIT_BYTES: usize = 1 << 20;
const INHERITED: [&str; 3] = ["HOME", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"];
const ENVIRONMENT: [(&str, &str); 6] = [
    // A service has none, and root's own settings are to count.
    ("HOME", "/root"),
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:file"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    // Nobody is there to answer a prompt of git's, or of ssh's.
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("SSH_ASKPASS", "false"),
];

pub struct Git<'a> {
    url: &'a str,
    /// The remote's name for the branch.
    reference: String,
    mirror: PathBuf,
    runner: Runner,
}

/// A commit object, taken apart as its signer saw it.
pub struct Commit {
    pub subject: String,
    pub signature: Option<Vec<u8>>,
    /// All the rest of the object, which is what is signed.
    pub payload: Vec<u8>,
}

impl<'a> Git<'a> {
    pub fn new(url: &'a str, branch: Option<&str>, cache: &Path) -> Self {
        let fixed = ENVIRONMENT.map(|(name, value)| (name, OsString::from(value)));
        let inherited = INHERITED.into_iter().filter_map(|it| Some((it, std::env::var_os(it)?)));
        let mirror = cache.join("mirror.git");
        let own = [("GIT_DIR", mirror.clone().into())];
        Self {
            url,
            reference: branch.map_or("HEAD".into(), |name| format!("refs/heads/{name}")),
            mirror,
            runner: Runner::with_environment(
                fixed.into_iter().chain(inherited).chain(own).collect(),
            ),
        }
    }

    /// The ID of the branch's last commit. In the first protocol that takes one request.
    pub fn remote_tip(&self) -> Result<String> {
        let arguments = ["-c", "protocol.version=0", "ls-remote", "--", self.url, &self.reference];
        let listed = self.text(&[self.ssh_settings(), &arguments].concat())?;
        let mut lines = listed.lines().filter_map(|line| line.split_once('\t'));
        match (
            lines.find(|(_, name)| *name == self.reference),
            self.reference.strip_prefix("refs/heads/"),
        ) {
            (Some((id, _)), _) => Ok(id.into()),
            (None, Some(branch)) => Err(Error::new(format!("it has no branch {branch}"))),
            (None, None) => {
                Err(Error::new("it has no default branch; push to that, or name a branch"))
            }
        }
    }

    /// Otherwise ssh would try empty passwords, for which a server may ban the host.
    fn ssh_settings(&self) -> &'static [&'static str] {
        let is_ssh = !["/", "file:", "http:", "https:"].iter().any(|it| self.url.starts_with(it));
        match is_ssh && self.text(&["config", "--get", "core.sshCommand"]).is_err() {
            true => &["-c", "core.sshCommand=ssh -o BatchMode=yes"],
            false => &[],
        }
    }

    /// Brings the mirror up to `tip`, or to a later one, and returns that.
    pub fn fetch(&self, tip: &str) -> Result<String> {
        if self.local_tip().is_ok_and(|local| local == tip) {
            return Ok(tip.into());
        }
        // A kill or a power cut may have left the mirror locked or damaged.
        if !self.mirror.exists() || self.update_mirror().is_err() {
            self.discard_mirror()?;
            let format =
                if tip.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
            self.text(&["init", "--quiet", "--bare", "--template=", format])?;
            if let Err(error) = self.update_mirror() {
                return self.discard_mirror().and(Err(error));
            }
        }
        self.local_tip()
    }

    fn update_mirror(&self) -> Result<()> {
        // Each fetch is then one pack, whose growth can be watched, and no process stays behind.
        let settings =
            ["fetch.unpackLimit=1", "gc.autoDetach=false", "maintenance.autoDetach=false"];
        let refspec = format!("+{}:{TIP}", self.reference);
        let fetch =
            ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", self.url, &refspec];
        let arguments =
            [self.ssh_settings(), settings.map(|it| ["-c", it]).as_flattened(), &fetch].concat();
        let is_too_large = || {
            let packs = fs::read_dir(self.mirror.join("objects/pack")).into_iter().flatten();
            let sizes = packs.filter_map(|pack| Some(pack.ok()?.metadata().ok()?.len()));
            sizes.sum::<u64>() > MAX_HISTORY_BYTES
        };
        let fetched = self.run(&arguments, b"", FETCH_DEADLINE, &is_too_large);
        if is_too_large() {
            return Err(Error::new("its history is larger than the limit of 1 GiB"));
        }
        self.check(fetched?)?;
        // git only warns of this, and leaves the branch as it was.
        match self.local_tip() {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::new("git took no commit from it; is it a shallow clone?")),
        }
    }

    pub fn discard_mirror(&self) -> Result<()> {
        let removed = optional(fs::remove_dir_all(&self.mirror));
        removed.map(drop).context(|| format!("removing {}", self.mirror.display()))
    }

    fn local_tip(&self) -> Result<String> {
        Ok(self.text(&["rev-parse", "--verify", &format!("{TIP}^{{commit}}")])?.trim().into())
    }

    pub fn commit(&self, id: &str) -> Result<Commit> {
        let size = self.text(&["cat-file", "-s", id])?.trim().parse().unwrap_or(usize::MAX);
        if size > MAX_COMMIT_BYTES {
            return Err(Error::new("the commit object is larger than the limit of 1 MiB"));
        }
        let header = if id.len() == 64 { "gpgsig-sha256 " } else { "gpgsig " };
        Ok(Commit::parse(&self.bytes(&["cat-file", "commit", id], b"")?, header))
    }

    /// The mirror has all of `later`'s history, so a commit that it lacks is no ancestor.
    pub fn is_ancestor(&self, earlier: &str, later: &str) -> Result<bool> {
        Ok(self.text(&["rev-list", later, "--"])?.lines().any(|id| id == earlier))
    }

    pub fn bytes(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.check(self.run(arguments, input, DEADLINE, &|| false)?)
    }

    fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments, b"")?).into())
    }

    fn run(
        &self,
        arguments: &[&str],
        input: &[u8],
        deadline: Duration,
        cancel: Cancel<'_>,
    ) -> Result<Output> {
        log::debug!("running git {}", self.without_secrets(&arguments.join(" ")));
        self.runner.wait_for("git", arguments, input, deadline, cancel).context(|| "running git")
    }

    /// The cause is in the first lines, where ssh's complaint comes before git's.
    fn check(&self, output: Output) -> Result<Vec<u8>> {
        if output.status.success() {
            return Ok(output.stdout);
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines =
            stderr.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('@'));
        let mut cause = Vec::new();
        for line in lines.take(3) {
            cause.push(line.trim_start_matches("fatal: ").trim_end_matches('.'));
            if line.starts_with("fatal: ") {
                break;
            }
        }
        Err(Error::new(format!("git: {:.500}", self.without_secrets(&cause.join("; ")))))
    }

    /// A token may stand where the user's name would.
    fn without_secrets(&self, text: &str) -> String {
        let text = text.replace(self.url, &redact(self.url));
        let authority = self.url.split('/').nth(2).filter(|_| self.url.starts_with("http"));
        match authority.and_then(|it| it.rsplit_once('@')) {
            Some((login, _)) => text.replace(&format!("{login}@"), ""),
            None => text,
        }
    }
}

impl Commit {
    /// A header's value goes on over the lines that start with a space.
    fn parse(object: &[u8], signature_header: &str) -> Self {
        let (mut payload, mut signature) = (Vec::new(), None::<Vec<u8>>);
        let mut lines = object.split_inclusive(|byte| *byte == b'\n').peekable();
        while let Some(line) = lines.next_if(|line| *line != b"\n") {
            let Some(first) =
                line.strip_prefix(signature_header.as_bytes()).filter(|_| signature.is_none())
            else {
                payload.extend(line);
                continue;
            };
            let value = signature.insert(first.into());
            while let Some(more) = lines.next_if(|line| line.starts_with(b" ")) {
                value.extend(&more[1..]);
            }
        }
        let message = Vec::from_iter(lines).concat();
        let text = String::from_utf8_lossy(&message);
        let subject = format!("{:.200}", text.trim_start().lines().next().unwrap_or_default());
        payload.extend(&message);
        Self { subject, signature, payload }
    }
}

#[cfg(test)]
mod tests {
    use super::Commit;

    #[test]
    fn only_the_first_signature_header_is_left_out_of_what_is_signed() {
        let object = "tree t\ngpgsig A\n B\nparent p\ngpgsig C\n\n\nSubject\n\ngpgsig D\n";
        let Commit { subject, signature, payload } = Commit::parse(object.as_bytes(), "gpgsig ");
        assert_eq!(subject, "Subject");
        assert_eq!(signature.unwrap(), b"A\nB\n");
        assert_eq!(payload, b"tree t\nparent p\ngpgsig C\n\n\nSubject\n\ngpgsig D\n");
        assert!(Commit::parse(b"tree t\n\ngpgsig D\n", "gpgsig ").signature.is_none());
    }
}
