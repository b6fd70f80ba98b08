//! The generations: the last configs that the host has been at.

use std::collections::BTreeSet;
use std::sync::Once;

use serde::{Deserialize, Serialize};

use super::pending::PendingUpdate;
use super::record::Record;
use super::revision::Revision;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::base::state_file::{self, Damaged, Format};
use crate::config::{Contents, MachineConfig, read_record, sha256};
use crate::host::Host;
use crate::plan::{CurrentState, Edits, Identity, Manifest, Tree};
use crate::sys::now;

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
    /// The units whose restart stood in for a reboot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<String>,
    /// The last few times that the host was put back to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Repair>,
    /// Whether `mcdctl retry` has been run since it was rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_retry: bool,
    /// The inputs that it came from, unless those are the host's own in `/etc/machine-config.d`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pushed_from: Vec<String>,
    /// What it was in the source that the host follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub time: u64,
    pub by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Ignition or another program put it there.
    Found,
    /// It was applied, and there was nothing to check.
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
        match Self::read(host) {
            Err(error) if error.caused_by::<Damaged>().is_some() => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    log::warn!(
                        "{} is damaged, and is rebuilt from the generations' files",
                        Self::NAME
                    )
                });
                Self::rebuild(host)
            }
            Ok(None) => Self::rebuild(host),
            other => Ok(other?.unwrap_or_default()),
        }
    }

    /// Who made each generation and what became of it is lost, so only the current one counts as good.
    fn rebuild(host: &Host) -> Result<Self> {
        let tree = Tree::new(host);
        let mut history = Self::default();
        for path in tree.children(&host.state_dir()?.join(paths::GENERATIONS))? {
            let number = path
                .file_name()
                .and_then(|name| name.to_str()?.strip_suffix(".config.json")?.parse().ok());
            let (Some(number), Some(bytes)) = (number, tree.read(&path)?) else { continue };
            let identity = Identity { digest: sha256(&bytes), image: None };
            let name = read_record("", bytes).map(|config| config.name).unwrap_or_default();
            let time = tree
                .get(&path)?
                .and_then(|file| file.found?.modified.0.try_into().ok())
                .unwrap_or_default();
            let generation = history.new_generation(&name, identity, "unknown");
            history.generations.push(Generation {
                number,
                time,
                outcome: Outcome::Superseded,
                ..generation
            });
        }
        history.generations.sort_by_key(|generation| generation.number);
        if let Some(latest) = history.generations.last_mut() {
            latest.outcome = Outcome::Found;
            latest.identity.image = CurrentState::read(&tree, Manifest::default())?.image;
        }
        Ok(history)
    }

    /// For a manifest that is damaged, the copy that was kept with the config which the host is at.
    pub(super) fn replacement_manifest(&self, host: &Host, error: Error) -> Result<Manifest> {
        let current = CurrentState::read(&Tree::new(host), Manifest::default())?;
        let generation =
            self.at(current.identity()).filter(|_| error.caused_by::<Damaged>().is_some());
        let Some(Ok(Some(manifest))) = generation.map(|it| it.read_manifest(host)) else {
            return Err(error);
        };
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            log::warn!("{} is damaged, and the generation's copy takes its place", paths::MANIFEST)
        });
        Ok(manifest)
    }

    pub fn latest(&self) -> Option<&Generation> {
        self.generations.last()
    }

    /// The latest generation whose config is the one on the disk.
    pub fn at(&self, identity: Option<Identity>) -> Option<&Generation> {
        self.generations.iter().rfind(|it| Some(&it.identity) == identity.as_ref())
    }

    pub fn get(&self, number: u32) -> Result<&Generation> {
        self.generations.iter().find(|it| it.number == number).ok_or_else(|| {
            Error::new(format!("there is no generation {number}; see `mcdctl history`"))
        })
    }

    /// The latest good generation before the current one. After a rollback the search starts from
    /// the generation that it restored, so that a second rollback goes further back.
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

    /// The one that would come next.
    pub(super) fn new_generation(&self, config: &str, identity: Identity, by: &str) -> Generation {
        let same = self.generations.iter().rfind(|it| it.identity == identity);
        Generation {
            number: self.latest().map_or(1, |latest| latest.number.saturating_add(1)),
            time: now(),
            config: config.into(),
            pushed_from: same.map(|same| same.pushed_from.clone()).unwrap_or_default(),
            revision: same.and_then(|same| same.revision.clone()),
            identity,
            by: by.into(),
            restores: None,
            booted_image: None,
            outcome: Outcome::Applied,
            cause: None,
            displaced: Vec::new(),
            restarts: Vec::new(),
            repairs: Vec::new(),
            may_retry: false,
        }
    }

    pub(super) fn note_repair(&mut self, by: &str) {
        if let Some(Generation { repairs, .. }) = self.generations.last_mut() {
            repairs.push(Repair { time: now(), by: by.into() });
            repairs.drain(..repairs.len().saturating_sub(KEPT));
        }
    }

    /// How often the config of a generation has been rolled back during an outage.
    pub(super) fn inconclusive_rollbacks(&self, number: u32) -> usize {
        let Ok(Generation { identity, .. }) = self.get(number) else { return 0 };
        self.generations
            .iter()
            .filter(|it| it.identity == *identity && it.outcome == Outcome::Inconclusive)
            .count()
    }

    pub(super) fn set_outcome(&mut self, number: u32, outcome: Outcome, cause: Option<&str>) {
        for generation in self.generations.iter_mut().filter(|it| it.number == number) {
            generation.outcome = outcome;
            generation.cause = cause.map(String::from).or(generation.cause.take());
        }
    }

    /// Drops the oldest, but none that a rollback may need, and writes what is left.
    pub(super) fn save(&self, edits: &mut Edits<'_>, pending: &PendingUpdate) -> Result<()> {
        self.save_latest(edits, KEPT, &pending.generations())
    }

    /// A generation that is dropped takes its displaced copies and fetched files with it.
    fn save_latest(&self, edits: &mut Edits<'_>, count: usize, needed: &[u32]) -> Result<()> {
        let mut kept = self.clone();
        let excess = self.generations.len().saturating_sub(count);
        let dropped =
            self.generations.iter().filter(|it| !needed.contains(&it.number)).take(excess);
        for generation in dropped {
            generation.store(edits, None, None)?;
            generation.displaced.iter().try_for_each(|batch| edits.remove_displaced(*batch))?;
            kept.generations.retain(|it| it.number != generation.number);
        }
        edits.remove_unused_fetched(kept.generations.iter().map(|it| it.file("config")))?;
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
        self.save_latest(edits, 1, &[])
    }
}

impl Generation {
    pub fn read_config(&self, host: &Host) -> Result<MachineConfig> {
        let path = format!("{}/{}", paths::STATE_DIR, self.file("config"));
        let bytes = host.read_file(&path)?.ok_or_else(|| Error::new(format!("{path} is gone")))?;
        read_record(&path, bytes)
    }

    /// None for a generation that another program wrote.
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
