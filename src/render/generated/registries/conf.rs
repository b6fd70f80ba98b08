//! `registries.conf`, as containers-registries.conf(5) has it.

use serde::{Deserialize, Serialize};

use super::mirrors::Mirrored;
use super::scope::{is_wildcard, is_within, remainder};
use crate::base::error::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conf {
    #[serde(flatten)]
    rest: toml::Table,
    #[serde(rename = "registry", skip_serializing_if = "Vec::is_empty")]
    registries: Vec<Registry>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Registry {
    #[serde(skip_serializing_if = "String::is_empty")]
    prefix: String,
    #[serde(flatten)]
    endpoint: Endpoint,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    blocked: bool,
    #[serde(rename = "mirror", skip_serializing_if = "Vec::is_empty")]
    mirrors: Vec<Endpoint>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Endpoint {
    #[serde(skip_serializing_if = "String::is_empty")]
    location: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    insecure: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pull_from_mirror: String,
}

impl Registry {
    fn scope(&self) -> &str {
        if self.prefix.is_empty() { &self.endpoint.location } else { &self.prefix }
    }
}

impl Conf {
    /// A client goes by the longest entry that matches and by no other. So each entry also gets what
    /// is said of the scopes around it.
    pub fn add(
        &mut self,
        mirrored: &[Mirrored],
        blocked: &[String],
        insecure: &[String],
    ) -> Result<()> {
        for Mirrored { source, mirrors, is_by_digest, blocks_source } in mirrored {
            let registry = self.entry(source);
            registry.blocked |= blocks_source;
            registry.mirrors.extend(mirrors.iter().map(|location| Endpoint {
                location: location.clone(),
                insecure: false,
                pull_from_mirror: if *is_by_digest { "digest-only" } else { "tag-only" }.into(),
            }));
        }
        blocked.iter().chain(insecure).for_each(|scope| _ = self.entry(scope));
        let is_among =
            |scopes: &[String], inner: &str| scopes.iter().any(|it| is_within(inner, it));
        for registry in &mut self.registries {
            registry.blocked |= is_among(blocked, registry.scope());
            registry.endpoint.insecure |= is_among(insecure, registry.scope());
            for mirror in &mut registry.mirrors {
                mirror.insecure |= is_among(insecure, &mirror.location);
            }
        }
        mirrored.iter().try_for_each(|it| self.pass_mirrors_down(&it.source))
    }

    fn pass_mirrors_down(&mut self, source: &str) -> Result<()> {
        let mirrors = self.entry(source).mirrors.clone();
        for registry in self.registries.iter_mut().filter(|it| it.mirrors.is_empty()) {
            let scope = registry.scope();
            let Some(rest) = remainder(scope, source) else { continue };
            if is_wildcard(source) {
                return Err(Error::new(format!("{scope} cannot have the mirrors of {source}")));
            }
            let moved =
                |it: &Endpoint| Endpoint { location: it.location.clone() + rest, ..it.clone() };
            registry.mirrors = mirrors.iter().map(moved).collect();
        }
        Ok(())
    }

    fn entry(&mut self, scope: &str) -> &mut Registry {
        let position = self.registries.iter().position(|it| it.scope() == scope);
        let position = position.unwrap_or_else(|| {
            let mut new = Registry::default();
            *if is_wildcard(scope) { &mut new.prefix } else { &mut new.endpoint.location } =
                scope.into();
            self.registries.push(new);
            self.registries.len() - 1
        });
        &mut self.registries[position]
    }

    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.registries.iter().map(Registry::scope)
    }

    /// What `scope` is called at each of its mirrors.
    pub fn mirrors_of(&self, scope: &str) -> Vec<String> {
        let matching =
            self.registries.iter().filter_map(|it| Some((it, remainder(scope, it.scope())?)));
        let best = matching.max_by_key(|(registry, _)| registry.scope().len());
        let mirrors = best
            .into_iter()
            .flat_map(|(it, rest)| it.mirrors.iter().map(move |it| it.location.clone() + rest));
        mirrors.collect()
    }
}
