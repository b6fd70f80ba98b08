//! Explains who manages a path, and whether it has drifted.

use std::path::Path;

use super::Planner;
use super::desired::{Provenance, Subject};
use super::disk::tree::Tree;
use crate::base::error::Result;
use crate::base::paths;

#[derive(Default)]
pub struct Explanation {
    /// None if the config does not manage it.
    pub tag: Option<Provenance>,
    /// Whether the cluster supplies it, apart from any config.
    pub is_supplied: bool,
    pub has_drifted: bool,
    /// The mtime in seconds since 1970, if the path exists.
    pub modified: Option<i64>,
}

impl Planner<'_> {
    pub fn explain(&self, path: &Path) -> Result<Explanation> {
        let tree = Tree::new(self.disk);
        let path = tree.resolve(path)?;
        let mut cluster_files = self.current_state.cluster_files.paths();
        let mut explanation = Explanation {
            is_supplied: cluster_files.any(|it| tree.resolve(it).is_ok_and(|it| it == path)),
            modified: tree.get(&path)?.and_then(|node| Some(node.found?.modified.0)),
            ..Explanation::default()
        };
        let Some(config) = &self.current_state.config else { return Ok(explanation) };
        let comparison = self.check(config)?;
        let login = comparison.old.logins.iter().find(|login| login.password_hash.is_some());
        let is_shadow = path == tree.follow(paths::SHADOW)?;
        let of_password = login.filter(|_| is_shadow).map(|login| Provenance {
            declared: paths::SHADOW.into(),
            subject: Subject::Password(login.user.clone()),
            source: Default::default(),
        });
        explanation.tag =
            comparison.builder.claims.get(&path).map(|it| it.tag.clone()).or(of_password);
        explanation.has_drifted = (comparison.changes.iter().filter(|change| !change.is_noop()))
            .any(|change| *change.resolved_path.as_ref().unwrap_or(&change.path) == path);
        Ok(explanation)
    }
}
