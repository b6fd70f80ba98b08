//! Explains who manages a path, and whether it has drifted.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::account_records::AccountFile;
use super::desired::{Provenance, Subject};
use super::disk::tree::Tree;
use super::location::Location;
use super::unit_name::Name;
use super::units::LoadPath;
use super::{Change, Comparison, Planner, accounts};
use crate::base::error::Result;
use crate::base::paths;

#[derive(Default)]
pub struct Explanation {
    /// None if the config does not manage it.
    pub tag: Option<Arc<Provenance>>,
    /// Whether the cluster supplies it, apart from any config.
    pub is_supplied: bool,
    pub has_drifted: bool,
    /// The mtime in seconds since 1970, if the path exists.
    pub modified: Option<i64>,
}

impl Planner<'_> {
    /// The managed paths of a unit: its file, quadlet, mask, drop-ins and enablement, for any manager.
    pub fn explain_unit(&self, unit: &str) -> Result<Vec<(Arc<Path>, Explanation)>> {
        let Some(config) = &self.current_state.config else { return Ok(Vec::new()) };
        let Comparison { builder, changes, .. } = self.check(config)?;
        let load_path = LoadPath::of_system(&builder.tree)?;
        let template = Name::parse(unit).and_then(Name::template);
        let is_it = |name: &str| name == unit || Some(name) == template.as_deref();
        let mut found = Vec::new();
        for (path, claim) in BTreeMap::from_iter(builder.claims.iter()) {
            let owner = match (&claim.tag.subject, Location::of(&claim.tag.declared)) {
                (Subject::Unit(name) | Subject::Enablement(name), _) => Some(name.clone()),
                (_, location) => location.and_then(|it| load_path.unit_at(&it)),
            };
            if owner.is_some_and(|name| is_it(&name)) {
                let explanation = Explanation {
                    tag: Some(claim.tag.clone()),
                    is_supplied: false,
                    has_drifted: has_drifted(&changes, path),
                    modified: builder.tree.on_disk(path)?.and_then(|it| Some(it.found?.modified.0)),
                };
                found.push((claim.tag.declared.clone(), explanation));
            }
        }
        Ok(found)
    }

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
        let of_password = login.filter(|_| is_shadow).map(|login| {
            Provenance::new(
                paths::SHADOW,
                Subject::Password(login.user.clone()),
                &Default::default(),
            )
        });
        let mut account_files = AccountFile::ALL.into_iter().map(AccountFile::path);
        let of_accounts = (account_files.find(|it| tree.follow(it).is_ok_and(|it| it == path)))
            .filter(|_| accounts::has_settings(&config.ignition.passwd))
            .map(|declared| {
                Provenance::new(declared, Subject::Account(String::new()), &Default::default())
            });
        let claim = comparison.builder.claims.get(&path);
        explanation.tag = claim.map(|it| it.tag.clone()).or(of_password).or(of_accounts);
        explanation.has_drifted = has_drifted(&comparison.changes, &path);
        Ok(explanation)
    }
}

fn has_drifted(repairs: &[Change], path: &Path) -> bool {
    let mut repairs = repairs.iter().filter(|change| !change.is_noop());
    repairs.any(|change| change.path_on_disk() == path)
}
