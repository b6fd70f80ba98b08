//! A scope names images: a registry, a namespace or a repository in one, or `*.DOMAIN`.

use crate::base::error::{Error, Result};

pub fn is_wildcard(scope: &str) -> bool {
    scope.starts_with("*.")
}

pub fn check(scope: &str) -> Result<()> {
    let is_valid = match scope.strip_prefix("*.") {
        Some(domain) => !domain.contains(['/', '@', ':', '*']),
        None => !scope.is_empty() && !scope.contains('*'),
    };
    match is_valid {
        true => Ok(()),
        false => Err(Error::new(format!("{scope:?} is not a registry, repository or *.DOMAIN"))),
    }
}

/// What `inner` adds to `outer`, as in `/repository`. None unless `outer` covers it.
pub fn remainder<'a>(inner: &'a str, outer: &str) -> Option<&'a str> {
    let Some(domain) = outer.strip_prefix('*') else {
        return inner.strip_prefix(outer).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    };
    let (host, rest) = inner.split_at(inner.find([':', '/']).unwrap_or(inner.len()));
    host.ends_with(domain).then_some(rest)
}

pub fn is_within(inner: &str, outer: &str) -> bool {
    remainder(inner, outer).is_some()
}

/// The scope without a tag or a digest.
pub fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    match name.rsplit_once(':') {
        Some((repository, tag)) if repository.contains('/') && !tag.contains('/') => repository,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_covers_whole_path_components_and_subdomains() {
        for (inner, outer, rest) in [
            ("a.test", "a.test", Some("")),
            ("a.test/x/y", "a.test/x", Some("/y")),
            ("a.test/xy", "a.test/x", None),
            ("a.test:5000", "a.test", None),
            ("b.a.test:5000/x", "*.a.test", Some(":5000/x")),
            ("*.b.a.test", "*.a.test", Some("")),
            ("a.test", "*.a.test", None),
            ("other.test/b.a.test", "*.a.test", None),
        ] {
            assert_eq!(remainder(inner, outer), rest, "{inner} in {outer}");
        }
        let names = ["a.test:5000", "a.test:5000/x", "a.test:5000/x:1", "a.test/x:1@sha256:0"];
        assert_eq!(
            names.map(repository),
            ["a.test:5000", "a.test:5000/x", "a.test:5000/x", "a.test/x"]
        );
    }
}
