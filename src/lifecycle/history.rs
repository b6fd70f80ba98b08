//! The generations: the last configs that the host has been at.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::{Contents, MachineConfig, read_record};
use crate::host::Host;
use crate::plan::{CurrentState, Edits, Identity, Manifest};

const KEPT: usize = 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The oldest first.
    pub generations: Vec<Generation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    pub number: u32,
    /// In seconds since 1970.
    pub time: u64,
    pub config: String,
    #[serde(flatten)]
    pub identity: Identity,
    pub by: String,
    /// The generation that it went back to.
    pub restores: Option<u32>,
    /// The image that it ran on, once the host has left that. Empty for an OSTree commit.
    pub booted_image: Option<String>,
    pub outcome: Outcome,
    /// Why it was rolled back.
    pub cause: Option<String>,
    /// The directories of displaced copies that were made for it, or while it was current.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Ignition or another program put it there.
    Found,
    /// With nothing to check.
    Applied,
    /// It is on trial, or has yet to pass the health gate.
    Unproven,
    Healthy,
    Confirmed,
    /// Another came before it was proven.
    Superseded,
    RolledBack,
    /// It was rolled back for an outage that was none of its doing.
    #[serde(rename = "blameless")]
    Inconclusive,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Applied => "applied",
            Self::Unproven => "unproven",
            Self::Healthy => "healthy",
            Self::Confirmed => "confirmed",
            Self::Superseded => "superseded",
            Self::RolledBack => "rolled back",
            Self::Inconclusive => "blameless",
        }
    }

    fn is_good(self) -> bool {
        matches!(self, Self::Found | Self::Applied | Self::Healthy | Self::Confirmed)
    }
}

impl History {
    pub fn of(host: &Host) -> Result<Self> {
        Ok(Self::read(host)?.unwrap_or_default())
    }

    pub fn latest(&self) -> Option<&Generation> {
        self.generations.last()
    }

    /// The latest that has the config which is on the disk.
    pub fn at(&self, current_state: &CurrentState) -> Option<&Generation> {
        let identity = current_state.identity()?;
        self.generations.iter().rfind(|it| it.identity == identity)
    }

    pub fn get(&self, number: u32) -> Result<&Generation> {
        self.generations.iter().find(|it| it.number == number).ok_or_else(|| {
            Error::new(format!("there is no generation {number}; see `mcdctl history`"))
        })
    }

    /// The latest that has nothing against it. A rollback stands where its target did, so that
    /// another goes on backwards.
    pub fn last_good(&self, current: Option<&Identity>) -> Option<&Generation> {
        let mut present = self.latest().filter(|it| Some(&it.identity) == current);
        while let Some(earlier) = present.and_then(|it| self.restored_by(it)) {
            present = Some(earlier);
        }
        self.generations.iter().rev().find(|it| {
            present.is_none_or(|present| it.number < present.number)
                && it.outcome.is_good()
                && Some(&it.identity) != current
        })
    }

    fn restored_by(&self, generation: &Generation) -> Option<&Generation> {
        self.get(generation.restores.filter(|earlier| *earlier < generation.number)?).ok()
    }

    pub(super) fn next_number(&self) -> u32 {
        self.latest().map_or(1, |latest| latest.number.saturating_add(1))
    }

    pub(super) fn judge(&mut self, number: u32, outcome: Outcome, cause: Option<&str>) {
        for generation in self.generations.iter_mut().filter(|it| it.number == number) {
            generation.outcome = outcome;
            generation.cause = cause.map(String::from).or(generation.cause.take());
        }
    }

    /// Drops the oldest, but never the one that is `needed`, and writes what is left.
    pub(super) fn save(&self, edits: &mut Edits<'_>, needed: Option<u32>) -> Result<()> {
        self.save_latest(edits, KEPT, needed)
    }

    /// A generation that is dropped takes its displaced copies with it.
    fn save_latest(&self, edits: &mut Edits<'_>, count: usize, needed: Option<u32>) -> Result<()> {
        let mut kept = self.clone();
        let excess = self.generations.len().saturating_sub(count);
        let dropped = self.generations.iter().filter(|it| Some(it.number) != needed).take(excess);
        for generation in dropped {
            generation.store(edits, None, None)?;
            generation.displaced.iter().try_for_each(|batch| edits.remove_displaced(*batch))?;
            kept.generations.retain(|it| it.number != generation.number);
        }
        Self::put(edits, Some(&kept))
    }

    /// Gives the latest generation the displaced copies that none has, such as those of repairs.
    pub(super) fn assign_displaced(&mut self, mut batches: BTreeSet<u32>) {
        for generation in &mut self.generations {
            generation.displaced.retain(|batch| batches.remove(batch));
        }
        if let Some(latest) = self.generations.last_mut() {
            latest.displaced.extend(batches);
        }
    }

    /// Removes all generations but the latest, and every displaced copy.
    pub fn prune(mut self, edits: &mut Edits<'_>) -> Result<()> {
        edits
            .displaced_batches()?
            .into_iter()
            .try_for_each(|batch| edits.remove_displaced(batch))?;
        self.assign_displaced(BTreeSet::new());
        self.save_latest(edits, 1, None)
    }
}

impl Generation {
    pub fn read_config(&self, host: &Host) -> Result<MachineConfig> {
        let path = format!("{}/{}", paths::STATE_DIR, self.file("config"));
        let bytes = host.read_file(&path)?.ok_or_else(|| Error::new(format!("{path} is gone")))?;
        read_record(&path, bytes)
    }

    /// One that was found has none.
    pub(super) fn read_manifest(&self, host: &Host) -> Result<Option<Manifest>> {
        let path = format!("{}/{}", paths::STATE_DIR, self.file("ledger"));
        let manifest = host.read_file(&path)?.map(|bytes| state_file::decode(&bytes)).transpose();
        manifest.context(|| format!("reading {path}"))
    }

    pub(super) fn store(
        &self,
        edits: &mut Edits<'_>,
        config: Option<Contents>,
        manifest: Option<Contents>,
    ) -> Result<()> {
        edits.set_state(&self.file("config"), config)?;
        edits.set_state(&self.file("ledger"), manifest)
    }

    fn file(&self, kind: &str) -> String {
        format!("{}/{}.{kind}.json", paths::GENERATIONS, self.number)
    }
}

impl Format for History {
    const VERSION: u32 = 1;
}

impl Record for History {
    const NAME: &str = "history.json";
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::History>("1/history.json");
    }
}
