//! Where a resource's bytes come from, and which sources we fetch.

use super::{Config, File, Resource};
use crate::base::error::Problem;
use crate::config::contents::{Contents, Hash};

const SCHEMES: [&str; 4] = ["data", "http", "https", "credential"];

impl Resource {
    pub const NEEDS_HASH_IN_CLUSTER: &str =
        "in a cluster a fetched source needs verification.hash, as nodes could differ";
    pub const NEEDS_HASH_IF_SIGNED: &str =
        "the signature covers a fetched source only by its hash; give verification.hash";

    pub fn is_remote(&self) -> bool {
        let is_elsewhere = |url: &str| !url.is_empty() && !url.starts_with("data:");
        self.source.as_deref().is_some_and(is_elsewhere) && self.credential().is_none()
    }

    /// The name of the host's systemd credential that is the source.
    pub fn credential(&self) -> Option<&str> {
        self.source.as_deref()?.strip_prefix("credential:")
    }

    /// The hash that identifies the bytes of a source that we can fetch. It is safe as a file name.
    pub fn fetched_hash(&self) -> Option<String> {
        let hash = self.verification.hash.as_ref().filter(|_| self.is_remote())?.to_lowercase();
        let is_plain = hash.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        (is_plain && Hash::parse(&hash).is_ok() && self.fetch_fault().is_none()).then_some(hash)
    }

    /// Why we cannot fetch a source that is not a `data:` URL.
    pub fn fetch_fault(&self) -> Option<String> {
        let source = self.source.as_deref().unwrap_or_default();
        let is_scheme =
            |text: &&str| text.len() <= 10 && text.chars().all(|c| c.is_ascii_alphanumeric());
        Some(match source.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme) {
            Some("https") => return None,
            Some("http") if self.verification.hash.is_some() => return None,
            Some("http") => "anyone on the network could answer plain http; \
                             use https, or give verification.hash"
                .into(),
            Some("credential") => "only a file's contents can be a credential".into(),
            Some(scheme) if SCHEMES.contains(&&*scheme.to_lowercase()) => {
                format!("write \"{}:\" in lower case", scheme.to_lowercase())
            }
            Some(scheme) => format!(
                "{scheme}: sources are not fetched; use https, or put the contents in the config"
            ),
            None if source.is_empty() => "the source is empty; an empty file is \"data:,\"".into(),
            None => "the source is not a URL; give an https or data: URL, \
                     or in Butane write inline or local"
                .into(),
        })
    }

    /// The contents, unless there is no source or they would have to be fetched.
    pub fn inline(&self) -> Option<Contents> {
        let url = self.source.clone()?;
        let gzip = self.compression.as_deref() == Some("gzip");
        url.starts_with("data:").then_some(Contents::DataUrl { url, gzip })
    }
}

impl File {
    pub fn has_credential(&self) -> bool {
        self.resources().any(|resource| resource.credential().is_some())
    }
}

impl Config {
    /// The files' http and https sources, each with its file.
    pub fn remote_sources(&self) -> impl Iterator<Item = (&File, &Resource)> {
        let all =
            self.storage.files.iter().flat_map(|file| file.resources().map(move |it| (file, it)));
        all.filter(|(_, resource)| resource.is_remote())
    }

    /// Reports each of those that has no hash, and says `why` it needs one.
    pub fn unhashed_sources(&self, why: &str) -> impl Iterator<Item = Problem> {
        let unhashed = self.remote_sources().filter(|(_, it)| it.verification.hash.is_none());
        unhashed.map(move |(file, _)| Problem::error(&file.origin.0, &file.path, why))
    }
}
