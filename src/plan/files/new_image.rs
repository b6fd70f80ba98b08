//! Repairing what a new image has done to `/etc`.

use std::iter::zip;
use std::mem::take;

use crate::base::error::Result;
use crate::plan::defaults::is_default;
use crate::plan::{Operation, Options, OsTarget, Plan, Planner, Subject};

impl Planner<'_> {
    /// The part of a repair that undoes what a new image has done to the config's paths.
    pub fn repair_after_new_image(&self) -> Result<Plan> {
        let Some(config) = &self.current_state.config else { return Ok(Plan::default()) };
        let mut comparison = self.check(config)?;
        // Only log entries that cannot be placed, so that the others are still repaired.
        let errors = Vec::from_iter(comparison.problems.extract_if(.., |it| it.is_error()));
        errors.iter().for_each(|error| log::warn!("{}: {}", error.place, error.message));
        let (builder, mut is_whole) =
            (&comparison.builder, errors.is_empty() && self.current_state.manifest_matches);

        for (change, operation) in
            zip(take(&mut comparison.changes), take(&mut comparison.operations))
        {
            let Operation { path, before, .. } = &operation;
            let is_unmanaged =
                builder.unmanaged.contains_key(path) && !builder.claims.contains_key(path);
            let is_explained = match change.subject {
                // The image has its own `[Install]` sections, and its own SELinux policy.
                Subject::Enablement(_) if is_unmanaged => errors.is_empty(),
                _ if is_unmanaged => false,
                _ => change.is_relabelling() || is_default(&builder.tree, path, before.as_ref())?,
            };
            if is_explained {
                comparison.changes.push(change);
                comparison.operations.push(operation);
            } else {
                is_whole = false;
            }
        }
        let operations = comparison.operations.clone();
        let options = Options { os_target: OsTarget::Untouched, ..Options::default() };
        let image = self.current_state.image.as_deref();
        let plan = self.complete(comparison, config, config.to_record()?, image, &options)?;
        // After a partial repair, skip the state files, which would record a complete one.
        Ok(if is_whole { plan } else { Plan { operations, records: None, ..plan } })
    }
}
