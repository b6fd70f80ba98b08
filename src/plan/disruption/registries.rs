//! Whether a change to `registries.conf` could give running pods different images.

use std::collections::HashMap;

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Registries {
    unqualified_search_registries: Vec<String>,
    registry: Vec<Registry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Registry {
    prefix: String,
    location: String,
    blocked: bool,
    insecure: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Mirror {
    location: String,
    insecure: bool,
    pull_from_mirror: String,
}

impl Registries {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        toml::from_slice(bytes).map_err(|error| {
            // Build our own message, as the TOML error's would quote the file.
            let before = bytes.iter().take(error.span().map_or(0, |span| span.start));
            format!(
                "not valid TOML at line {}: {}",
                1 + before.filter(|&&byte| byte == b'\n').count(),
                error.message()
            )
        })
    }

    /// Whether the change needs no drain. A digest gives the same image from any source, so only
    /// digest-only mirrors may be added.
    pub fn can_become(&self, new: &Self) -> bool {
        // The first entry for a scope is the one that counts.
        let [before, after] = [self, new].map(|all| {
            HashMap::<_, _>::from_iter(all.registry.iter().rev().map(|it| (it.scope(), it)))
        });
        let is_kept =
            |old: &Registry| after.get(old.scope()).is_some_and(|new| old.can_become(new));
        let mut added = new.registry.iter().filter(|it| !before.contains_key(it.scope()));
        new.unqualified_search_registries.starts_with(&self.unqualified_search_registries)
            && self.registry.iter().all(is_kept)
            && added.all(Registry::is_safe_to_add)
    }
}

impl Registry {
    fn scope(&self) -> &str {
        if self.prefix.is_empty() { &self.location } else { &self.prefix }
    }

    fn is_digest_only(&self, mirror: &Mirror) -> bool {
        self.mirror_by_digest_only || mirror.pull_from_mirror == "digest-only"
    }

    fn is_safe_to_add(&self) -> bool {
        self.mirror_by_digest_only
            || (!self.mirror.is_empty()
                && self.mirror.iter().all(|mirror| self.is_digest_only(mirror)))
    }

    fn can_become(&self, new: &Self) -> bool {
        let is_same = |a: &Mirror, b: &Mirror| a.location == b.location && a.insecure == b.insecure;
        let is_unchanged = |mirror: &Mirror| {
            self.mirror.iter().any(|old| {
                is_same(old, mirror)
                    && old.pull_from_mirror == mirror.pull_from_mirror
                    && !self.is_digest_only(old)
            })
        };
        (&self.prefix, &self.location, self.blocked, self.insecure)
            == (&new.prefix, &new.location, new.blocked, new.insecure)
            && self.mirror.iter().all(|old| new.mirror.iter().any(|mirror| is_same(old, mirror)))
            && new.mirror.iter().all(|mirror| new.is_digest_only(mirror) || is_unchanged(mirror))
    }
}

#[cfg(test)]
mod tests {
    use super::Registries;

    const A: &str = "[[registry]]\nlocation='a'\n";
    const BY_DIGEST: &str = "mirror-by-digest-only=true\n";
    const MIRROR: &str = "[[registry.mirror]]\nlocation='m'\n";
    const DIGEST_ONLY: &str = "pull-from-mirror='digest-only'\n";
    const TAG_ONLY: &str = "pull-from-mirror='tag-only'\n";

    #[test]
    fn tells_safe_changes_from_unsafe_ones() {
        let cases: [(&[&str], &[&str], bool); 17] = [
            (
                &["unqualified-search-registries=['a']"],
                &["unqualified-search-registries=['a','b']"],
                true,
            ),
            (
                &["unqualified-search-registries=['a']"],
                &["unqualified-search-registries=['b','a']"],
                false,
            ),
            (&[A, MIRROR], &["# a comment\n", A, MIRROR], true),
            (&[A], &[], false),
            (&[A], &[A, "blocked=true"], false),
            (&[A], &[A, "insecure=true"], false),
            (&[A], &[A, "prefix='a'"], false),
            (&[A, MIRROR], &[A], false),
            (&[A], &[A, MIRROR], false),
            (&[A], &[A, MIRROR, DIGEST_ONLY], true),
            (&[A, BY_DIGEST], &[A, BY_DIGEST, MIRROR], true),
            (&[A, BY_DIGEST, MIRROR], &[A, MIRROR], false),
            (&[A, MIRROR], &[A, MIRROR, DIGEST_ONLY], true),
            (&[A, MIRROR], &[A, MIRROR, TAG_ONLY], false),
            (&[], &[A], false),
            (&[], &[A, MIRROR, TAG_ONLY], false),
            (&[], &[A, MIRROR, DIGEST_ONLY], true),
        ];
        for (old, new, is_safe) in cases {
            let [before, after] =
                [old, new].map(|parts| Registries::parse(parts.concat().as_bytes()).unwrap());
            assert_eq!(before.can_become(&after), is_safe, "{old:?} to {new:?}");
        }
    }
}
