//! Tolerates the slips in MachineConfigs that a cluster had before this controller was installed.
//!
//! Refusing them would stop every rollout. So the first render accepts them and records them in an
//! annotation on the rendered config. Later renders accept only the recorded ones.

use std::collections::{BTreeSet, HashSet};

use super::objects::Source;
use crate::api::pool::{Pool, annotation};
use crate::base::error::{Problem, Slip};
use crate::config::sha256;
use crate::kube::Store;

#[derive(Default)]
pub struct Tolerated<'c> {
    digests: HashSet<&'c str>,
    /// The sources of targets that were rendered without these checks.
    unchecked: HashSet<&'c str>,
}

impl<'c> Tolerated<'c> {
    /// Collects the slips of all pools, as a new pool inherits configs and nodes from the workers.
    pub fn in_cluster(pools: &'c Store<Pool>, configs: &'c Store<Source>) -> Self {
        let mut tolerated = Self::default();
        for Pool { spec, status, .. } in pools.all() {
            // A new target may not be in the cache yet, so fall back to the last config.
            let known = [&spec.configuration, &status.configuration]
                .into_iter()
                .find_map(|it| Some((configs.objects.get(&it.name)?, &it.source)));
            let Some((target, sources)) = known else { continue };
            let sources = sources.iter().map(|source| source.name.as_str());
            match target.metadata.annotation(annotation::TOLERATED) {
                Some(record) => tolerated.digests.extend(record.split(' ')),
                None => tolerated.unchecked.extend(sources),
            }
        }
        tolerated
    }

    pub fn has(&self, slip: &Problem) -> bool {
        self.unchecked.contains(&*slip.source.input) || self.digests.contains(&*digest(slip))
    }
}

/// The value of the annotation for a render that had these warnings.
pub fn record(warnings: &[Problem]) -> String {
    let digests: BTreeSet<_> = warnings.iter().filter(|it| it.slip.is_some()).map(digest).collect();
    if digests.is_empty() { "none".into() } else { Vec::from_iter(digests).join(" ") }
}

/// Identifies a slip. It ignores a value's position in its list, and the message, which may change.
fn digest(Problem { source, place, slip, .. }: &Problem) -> String {
    let fault = match slip {
        None | Some(Slip::Key) => place.clone(),
        Some(Slip::Mode { path, mode }) => format!("{path} {mode}"),
        Some(Slip::Child { source }) => source.to_string(),
        Some(Slip::Source { path, source }) => format!("{path} {source}"),
        Some(Slip::Os { value }) => value.clone(),
    };
    format!("{:.12}", sha256(format!("{source}\n{fault}").as_bytes()))
}
