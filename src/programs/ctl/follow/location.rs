//! Where a source is: a branch of a git repository, or the URL of one config.

use std::fmt;
use std::path::Path;

use crate::cli::listing::has_known_extension;
use crate::sys::{fetch, proxy};

#[derive(PartialEq)]
pub enum Location {
    /// With no branch, the repository's default one.
    Repository {
        url: String,
        branch: Option<String>,
    },
    Config(String),
}

impl Location {
    /// An error comes with the name of the setting that is wrong.
    pub fn parse(
        url: &str,
        branch: Option<&str>,
        is_unsigned: bool,
    ) -> Result<Self, (&'static str, String)> {
        let is_config = fetch::is_url(url) && has_known_extension(Path::new(fetch::path_of(url)));
        check_url(url, is_config, is_unsigned).map_err(|why| ("source", why.into()))?;
        let branch = branch.map(|name| name.strip_prefix("refs/heads/").unwrap_or(name));
        let is_special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        match branch {
            Some(_) if is_config => Err((
                "branch",
                "the source is one config, and has no branches; remove this setting".into(),
            )),
            Some(name) if name.is_empty() || name.contains(is_special) => {
                Err(("branch", format!("{name:?} is not the name of a branch")))
            }
            _ if is_config => Ok(Self::Config(url.into())),
            _ => Ok(Self::Repository { url: url.into(), branch: branch.map(String::from) }),
        }
    }
}

fn check_url(url: &str, is_config: bool, is_unsigned: bool) -> Result<(), &'static str> {
    const EXPECTED: &str =
        "expected an https, ssh or file URL, USER@HOST:PATH, or an absolute path";
    let Some((scheme, rest)) = url.split_once("://") else {
        let is_like_scp = |(host, path): (&str, &str)| {
            !host.is_empty()
                && !host.starts_with('-')
                && !host.contains('/')
                && !path.starts_with(':')
        };
        let is_known = url.starts_with('/') || url.split_once(':').is_some_and(is_like_scp);
        return if is_known { Ok(()) } else { Err(EXPECTED) };
    };
    let login = rest.split('/').next().and_then(|authority| Some(authority.rsplit_once('@')?.0));
    let is_on_loopback = || url.parse().is_ok_and(|uri| proxy::is_loopback(&uri));
    if !["https", "http", "ssh", "file"].contains(&scheme) {
        Err(EXPECTED)
    } else if scheme == "http" && is_unsigned && !is_on_loopback() {
        Err("anyone on the network could answer plain http; use https, or signers")
    } else if url.contains('#') {
        Err("the URL may not hold a #; give a branch or a directory as a setting of its own")
    } else if !is_config && login.is_some_and(|login| login.contains(':')) {
        Err("every user could read the URL's password in the process list; put it in /root/.netrc")
    } else {
        Ok(())
    }
}

/// The URL without what may be secret.
pub fn redact(url: &str) -> String {
    if fetch::is_url(url) { fetch::redact(url) } else { url.into() }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repository { url, branch: Some(branch) } => {
                write!(f, "{}, branch {branch}", redact(url))
            }
            Self::Repository { url, .. } | Self::Config(url) => f.write_str(&redact(url)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Location;

    #[test]
    fn a_url_is_a_repository_unless_it_names_a_config() {
        for (url, expected) in [
            ("https://a.test/hosts.git", "repository"),
            ("https://a.test/org/hosts", "repository"),
            ("https://token@a.test/hosts.git", "repository"),
            ("ssh://git@a.test:2222/hosts.bu", "repository"),
            ("git@a.test:org/hosts.git", "repository"),
            ("file:///srv/hosts", "repository"),
            ("/srv/hosts", "repository"),
            ("http://127.0.0.1:8/hosts.git", "repository"),
            ("https://a.test/host.bu", "config"),
            ("https://me:secret@a.test/host.IGN?token=a.git", "config"),
            ("https://me:secret@a.test/hosts.git", "every user could read"),
            ("http://a.test/hosts.git", "anyone on the network"),
            ("https://a.test/hosts.git#main", "the URL may not hold a #"),
            ("git://a.test/hosts.git", "expected an https"),
            ("ext::sh -c true", "expected an https"),
            ("-oProxyCommand=x:y", "expected an https"),
            ("a.test/hosts.git", "expected an https"),
            ("", "expected an https"),
        ] {
            let found = match Location::parse(url, None, true) {
                Ok(Location::Repository { .. }) => "repository".into(),
                Ok(Location::Config(_)) => "config".into(),
                Err((_, why)) => why,
            };
            assert!(found.starts_with(expected), "{url}: {found}");
        }
    }
}
