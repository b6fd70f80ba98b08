//! Getting configs from a source: a cheap look at what it has, a fetch, and the checks of that.

use std::path::Path;

use super::checkout::Checkout;
use super::git::{Commit, Git};
use super::location::Location;
use super::settings::Settings;
use super::signers::Signers;
use super::state::{Floor, Seen};
use crate::base::error::{Context, Error, Result};
use crate::cli::files::read_bounded;
use crate::cli::inputs::{Children, Reader};
use crate::cli::sources::ACCEPT_CONFIG;
use crate::config::{Inputs, sha256};
use crate::host::Host;
use crate::lifecycle::Revision;
use crate::sys::fetch::{self, PlainHttp, Request, Tagged};

const DOWNGRADE: &str = "run `mcdctl follow --allow-downgrade` on this host";

pub struct Source<'a> {
    pub settings: &'a Settings,
    pub cache: &'a Path,
}

/// What a source has now.
pub struct Head {
    /// The ID of the commit, or the digest of the config.
    pub id: String,
    /// The config and its ETag, if it had to be downloaded to tell.
    pub downloaded: Option<(Vec<u8>, Option<String>)>,
}

/// A revision that has been fetched, and not yet checked.
pub struct Candidate<'a> {
    pub revision: Revision,
    pub etag: Option<String>,
    body: Body<'a>,
}

enum Body<'a> {
    Commit(Git<'a>, Commit),
    /// The signature is None if the server has none, or none is needed.
    Config {
        url: &'a str,
        bytes: Vec<u8>,
        signature: Option<Vec<u8>>,
    },
}

impl<'a> Source<'a> {
    /// Makes one request, and writes nothing.
    pub fn head(&self, known: Option<&Seen>) -> Result<Head> {
        match &self.settings.location {
            Location::Repository { url, branch } => {
                let id = Git::new(url, branch.as_deref(), self.cache).remote_tip()?;
                Ok(Head { id, downloaded: None })
            }
            Location::Config(url) => {
                match (self.get(url, known.and_then(|it| it.etag.as_deref()))?, known) {
                    (Tagged::Changed(bytes, etag), _) => {
                        Ok(Head { id: sha256(&bytes), downloaded: Some((bytes, etag)) })
                    }
                    (Tagged::Unchanged, Some(known)) => {
                        Ok(Head { id: known.revision.id().into(), downloaded: None })
                    }
                    _ => Err(Error::new("the server has no such config")),
                }
            }
        }
    }

    pub fn fetch(&self, head: Head) -> Result<Candidate<'a>> {
        match &self.settings.location {
            Location::Repository { url, branch } => {
                let git = Git::new(url, branch.as_deref(), self.cache);
                let id = git.fetch(&head.id)?;
                let commit = git.commit(&id)?;
                let revision =
                    Revision::Commit { commit: id, subject: commit.subject.clone(), signer: None };
                Ok(Candidate { revision, etag: None, body: Body::Commit(git, commit) })
            }
            Location::Config(url) => {
                let Some((bytes, etag)) = head.downloaded else {
                    return self.fetch(self.head(None)?);
                };
                let signature =
                    match self.settings.signers.as_ref().map(|_| self.get(&beside(url), None)) {
                        Some(Ok(Tagged::Changed(signature, _))) => Some(signature),
                        Some(Err(error)) => return Err(error).context(|| "its signature"),
                        _ => None,
                    };
                let revision = Revision::Config { sha256: sha256(&bytes), signer: None };
                Ok(Candidate { revision, etag, body: Body::Config { url, bytes, signature } })
            }
        }
    }

    fn get(&self, url: &str, etag: Option<&str>) -> Result<Tagged<Vec<u8>>> {
        let is_signed = self.settings.signers.is_some();
        let plain = if is_signed { PlainHttp::Anywhere } else { PlainHttp::OnLoopback };
        let request = Request { url, accept: ACCEPT_CONFIG, headers: Vec::new(), plain };
        Ok(match fetch::get_tagged(&request, etag)? {
            Tagged::Changed(body, etag) => Tagged::Changed(read_bounded(body, 0)?, etag),
            Tagged::Unchanged => Tagged::Unchanged,
            Tagged::Missing => Tagged::Missing,
        })
    }

    /// The inputs for the host. Call it only once the candidate has passed its checks.
    pub fn read(&self, candidate: Candidate<'_>, host: &Host) -> Result<Inputs> {
        let Settings { directory, files_dir, roles, signers, .. } = self.settings;
        let children = if signers.is_some() { Children::Hashed } else { Children::All };
        let reader = Reader { roles, files_dir: None, children };
        let git = match candidate.body {
            Body::Commit(git, _) => git,
            Body::Config { url, bytes, .. } => {
                let mut inputs = reader.configure(Inputs::for_host());
                reader.add(&mut inputs, &fetch::redact(url), Ok(bytes), None);
                return Ok(inputs);
            }
        };
        let used = Vec::from_iter([directory].into_iter().chain(files_dir).map(|it| it.as_path()));
        let checkout = Checkout::new(&git, candidate.revision.id(), self.cache, &used)?;
        let locate = |path: &Path| checkout.locate(path);
        let locate_setting =
            |key, path: &Path| locate(path).context(|| format!("{key} {}", path.display()));
        let files_dir =
            files_dir.as_deref().map(|it| locate_setting("filesDir", it)).transpose()?;
        locate_setting("directory", directory)?;
        let reader = Reader { files_dir: files_dir.as_deref(), ..reader };
        let top = if directory.as_os_str().is_empty() { Path::new(".") } else { directory };
        reader.read_directory(Inputs::for_host(), top, &locate).for_host(|| host.name())
    }
}

impl Candidate<'_> {
    /// Notes the signer in the revision.
    pub fn check_signature(&mut self, signers: &Signers) -> Result<()> {
        let name = match &self.body {
            Body::Commit(_, Commit { signature: Some(signature), payload, .. }) => {
                signers.verify("git", payload, signature)?
            }
            Body::Config { bytes, signature: Some(signature), .. } => {
                signers.verify("file", bytes, signature)?
            }
            Body::Commit(..) => {
                return Err(Error::new(
                    "it is not signed; push a commit that is signed with an SSH key",
                ));
            }
            Body::Config { url, .. } => {
                let expected = fetch::redact(&beside(url));
                return Err(Error::new(format!("it is not signed: there is no {expected}")));
            }
        };
        let (Revision::Commit { signer, .. } | Revision::Config { signer, .. }) =
            &mut self.revision;
        *signer = Some(name);
        Ok(())
    }

    /// Refuses what a mirror could replay: an earlier revision, with keys that are since revoked.
    pub fn check_order(&self, floor: &Floor) -> Result<()> {
        let id = self.revision.id();
        match (&self.body, &floor.commit) {
            (Body::Commit(git, _), Some(applied)) if !git.is_ancestor(applied, id)? => {
                Err(Error::new(format!(
                    "it does not descend from {applied:.12}, which this host has applied; \
                     push a commit that does, or {DOWNGRADE}"
                )))
            }
            (Body::Config { .. }, _) if floor.digests.iter().rev().skip(1).any(|it| it == id) => {
                Err(Error::new(format!(
                    "this host has had it before, and a later one since; \
                     change a comment in it and sign it again, or {DOWNGRADE}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The URL of a config's signature.
fn beside(url: &str) -> String {
    let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    format!("{path}.sig{query}")
}
