//! The planner: what must change for a host to be at a config, and what that costs.
//!
//! It works on a [`Tree`], a copy-on-write view of the disk. It takes the old config off that
//! view, lays the new one on it, and compares the result with the disk. Previews, updates, drift
//! checks and repairs all go this one way. It does no I/O of its own: it asks a [`Disk`].

mod accounts;
mod adoption;
mod change;
mod compare;
mod desired;
mod diff;
mod displaced;
mod disruption;
mod draft;
mod drift;
mod edits;
mod keys;
mod ledger;
mod node;
mod originals;
pub mod os;
mod os_release;
mod passwords;
mod policy;
mod reconcile;
mod registries;
mod release;
mod supplied;
mod tree;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

pub use self::adoption::{Adoption, Unmanaged};
pub use self::change::{Action, Change, Difference, Operation, OsChange};
pub use self::compare::{NoDisk, check_known_files, compare, means_the_same};
pub use self::desired::Subject;
pub use self::disruption::{Level, Needs, ServiceAction, ServiceCommand};
pub use self::drift::Drift;
pub use self::edits::Edits;
pub use self::ledger::{Baseline, boot_id};
pub use self::node::{Attributes, Disk, Found, Kind, Node, Owner};
pub use self::os_release::OsRelease;
pub use self::policy::{KUBELET, Policy, UPDATE_CA_TRUST, service_name};
pub use self::supplied::SuppliedFile;
pub use self::tree::Tree;

use self::desired::{Desired, Login};
use self::diff::Differ;
use self::displaced::Displaced;
use self::disruption::{Disruption, Judge};
use self::draft::Draft;
use self::ledger::{Held, Ledger, Reboot};
use self::os::{Aim, Deployments, OsWork, Staging};
use crate::config::{MachineConfig, sha256};
use crate::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::{format, paths};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub from: Option<String>,
    pub to: String,
    pub changes: Vec<Change>,
    pub os: Vec<OsChange>,
    /// Why the config's OS settings are not applied, if it has any.
    pub os_not_applied: Option<&'static str>,
    pub disruption: Disruption,
    pub displaced: Vec<Displaced>,
    pub removes_last_ssh_key: bool,
    pub warnings: Vec<Problem>,
    /// The operations behind `changes`, and those on our own records, parents before children.
    #[serde(skip)]
    pub operations: Vec<Operation>,
    #[serde(skip)]
    pub os_work: Option<OsWork>,
    /// Afterwards, for this update or an earlier one.
    #[serde(skip)]
    pub is_reboot_due: bool,
    /// The SHA-256 of the `currentconfig` that it leaves.
    #[serde(skip)]
    pub digest: String,
}

impl Plan {
    pub fn staging(&self) -> Option<&Staging> {
        self.os_work.as_ref()?.staging.as_ref()
    }

    /// Whether an administrator would be told of any change.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.os_work.is_none()
    }
}

#[derive(Default)]
pub struct Options {
    /// Takes the place of the host's policy file.
    pub policy: Option<Policy>,
    /// Units whose restart stands in for a reboot that only files ask for.
    pub restarts: Vec<String>,
    /// Removes the file that marks first boot as unfinished.
    pub ends_first_boot: bool,
    /// Takes the place of the config's image.
    pub image: Option<String>,
    /// Clears whatever is in the way of a managed path, as a repair does.
    pub is_forced: bool,
    /// Goes back to a config that the host was at, and stays with the deployment that is booted.
    pub is_retreat: bool,
}

/// A host, as the planner sees it.
pub struct Planner<'a> {
    pub disk: &'a dyn Disk,
    pub baseline: &'a Baseline,
    /// Whether we can give files away. If not, owners are neither set nor compared.
    pub is_privileged: bool,
    /// Those of a running, image-based host, or else why the OS is passed over.
    pub os: Result<Box<dyn Deployments + 'a>, &'static str>,
}

/// A finished draft, and how it differs from the disk.
struct Outline<'d> {
    draft: Draft<'d>,
    old: Desired,
    passwords: BTreeMap<String, String>,
    changes: Vec<Change>,
    operations: Vec<Operation>,
    problems: Vec<Problem>,
}

impl Planner<'_> {
    pub fn plan(&self, config: &MachineConfig, options: &Options) -> Result<Plan> {
        let outline = self.outline(config, options.is_forced, options.is_retreat)?;
        self.complete(outline, config, options.image.as_deref(), options)
    }

    /// The plan that puts the host back at its current config.
    pub fn repair(&self, options: &Options) -> Result<Plan> {
        let config = self.baseline.config.as_ref().ok_or_else(|| {
            Error::new("no config has been applied here, so there is nothing to repair")
        })?;
        self.complete(
            self.outline(config, true, false)?,
            config,
            self.baseline.image.as_deref(),
            options,
        )
    }

    pub fn drift(&self) -> Result<Drift> {
        let Some(config) = &self.baseline.config else { return Ok(Drift::default()) };
        let Outline { draft, old, mut changes, mut problems, .. } =
            self.outline(config, true, false)?;
        changes.retain(|change| !change.is_inert());
        problems.retain(Problem::is_error);
        let mut paths: BTreeSet<_> = draft.claims.into_keys().collect();
        if old.logins.iter().any(|login| login.password_hash.is_some()) {
            paths.insert(draft.tree.follow(paths::SHADOW)?);
        }
        let os = self.os_drift().unwrap_or_else(|error| {
            problems.push(Problem::error(&Source::default(), "the OS", error));
            Vec::new()
        });
        Ok(Drift { changes, os, problems, paths })
    }

    fn outline(
        &self,
        config: &MachineConfig,
        is_repair: bool,
        is_retreat: bool,
    ) -> Result<Outline<'_>> {
        let Baseline { config: current, ledger, supplied, in_step, .. } = self.baseline;
        let no_config = Default::default();
        let current = current.as_ref().map_or(&no_config, |current| &current.ignition);
        let [mut old, mut new] = [current, &config.ignition].map(|config| {
            let mut desired = Desired::new(config);
            desired.entries.retain(|entry| !supplied.has(&entry.tag));
            desired
        });
        if self.baseline.config.is_none() {
            old.logins.extend(ledger.passwords.keys().map(|user| Login::with_unknown_hash(user)));
        }
        let mut draft = Draft::new(Tree::new(self.disk))?;
        let provisioned = if is_retreat { &config.ignition } else { current };
        draft.problems = reconcile::check(provisioned, &config.ignition, Some(&draft.accounts));
        for entry in old.entries.iter().chain(&new.entries) {
            draft.originals.note_managed(&entry.tag.declared);
        }
        if is_repair {
            new.recall_sources(ledger.entries.values().map(|held| &held.tag));
        }

        release::release(&mut draft, self.baseline, &old, is_repair)?;
        units::release_unlisted(&mut draft, &old, *in_step)?;
        let unknown_units = units::unknown_to_host(&draft, &new);
        for entry in &new.entries {
            draft.place(entry);
        }
        keys::place(&mut draft, &new)?;
        units::place(&mut draft, &old, &new, &unknown_units)?;
        let passwords = passwords::place(&mut draft, &old, &new, &ledger.passwords)?;

        let mut problems = std::mem::take(&mut draft.problems);
        let (changes, operations) = self.differ(&draft).changes(&mut problems);
        Ok(Outline { draft, old, passwords, changes, operations, problems })
    }

    fn complete(
        &self,
        outline: Outline<'_>,
        config: &MachineConfig,
        image: Option<&str>,
        options: &Options,
    ) -> Result<Plan> {
        let Outline { mut draft, old, passwords, mut changes, mut operations, mut problems } =
            outline;
        let aim = if options.is_retreat { Aim::AsBooted } else { Aim::Config(&config.os, image) };
        let mut os = self.os_plan(&draft.tree, aim)?;
        problems.append(&mut os.problems);

        let policy = match &options.policy {
            Some(policy) => policy.clone(),
            None => incoming_policy(&draft, &mut problems)?,
        };
        let disruption = Judge { policy: &policy, restarts: &options.restarts, disk: self.disk }
            .judge(&mut changes, os.reboots_for(), &mut problems);
        let removes_last_ssh_key = changes.iter().any(|change| change.before.is_some())
            && !keys::any_key(&draft.tree, &draft.accounts.users)
            && keys::any_key(&Tree::new(self.disk), &draft.accounts.users);

        let displaced = displaced::keep(&mut draft, &old, &operations)?;
        let reboot = self.reboot_for_files(&changes, &disruption);
        let ledger = self.keep_books(&mut draft, config, passwords, reboot)?;
        os.keep_books(&mut draft)?;
        if image != self.baseline.image.as_deref() {
            let record = image.map(|image| Node::private_file(image.into()));
            draft.tree.set(&draft.tree.resolve(paths::CURRENT_IMAGE)?, record);
        }
        if options.ends_first_boot {
            let marker = draft.tree.resolve(paths::ENCAPSULATED_CONFIG)?;
            if draft.tag(&marker).is_none() {
                draft.tree.set(&marker, None);
            }
        }
        problems.append(&mut draft.problems);
        operations.extend(self.differ(&draft).bookkeeping()?);
        operations.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        problems.extend(self.differ(&draft).obstacles(&operations));

        Ok(Plan {
            from: self.baseline.config.as_ref().map(|current| current.name.clone()),
            to: config.name.clone(),
            changes,
            is_reboot_due: self.baseline.is_due(&ledger, os.pending.as_ref()),
            os: os.changes,
            os_not_applied: os.not_applied,
            os_work: os.work,
            disruption,
            displaced,
            removes_last_ssh_key,
            warnings: refuse_on_error(problems)?,
            operations,
            digest: ledger.config_digest,
        })
    }

    /// The OS keeps its own record of a reboot, so that withdrawing it leaves only this one.
    fn reboot_for_files(&self, changes: &[Change], disruption: &Disruption) -> Option<Reboot> {
        let Baseline { ledger, boot_id, .. } = self.baseline;
        // A reboot for the OS stands in for reloads too.
        let highest = changes.iter().map(|change| change.needs.level).max().unwrap_or_default();
        if disruption.needs.level != Level::Reboot || highest == Level::None {
            return ledger.reboot.clone();
        }
        let costliest = changes.iter().filter(|change| change.needs.level == highest);
        let earlier = self.baseline.due(ledger, None).flat_map(|due| due.because.clone());
        let because: BTreeSet<_> =
            costliest.map(|change| change.path.display().to_string()).chain(earlier).collect();
        Some(Reboot { boot_id: boot_id.clone(), because: because.into_iter().collect() })
    }

    fn differ<'a, 'd>(&self, draft: &'a Draft<'d>) -> Differ<'a, 'd> {
        Differ { draft, compare_owners: self.is_privileged }
    }

    /// Adds the originals, `currentconfig` and the ledger to the draft, so they change with the rest.
    fn keep_books(
        &self,
        draft: &mut Draft<'_>,
        config: &MachineConfig,
        passwords: BTreeMap<String, String>,
        reboot: Option<Reboot>,
    ) -> Result<Ledger> {
        let mut entries = BTreeMap::new();
        for (path, claim) in &draft.claims {
            let node = draft.tree.get(path)?;
            let is_directory = node.as_ref().is_some_and(Node::is_directory);
            let original = claim.original.as_ref();
            if original.map_or(!is_directory, |original| !original.is_directory())
                && let Err(error) =
                    draft.originals.record(&mut draft.tree, &claim.tag.declared, original)
            {
                draft.problems.push(Problem::error(
                    &claim.tag.source,
                    claim.tag.declared.display(),
                    error,
                ));
            }
            let added_outside_etc = node
                .filter(|node| node.is_file() && original.is_none() && !path.starts_with("/etc"));
            let held = Held {
                tag: claim.tag.clone(),
                is_directory,
                original: original
                    .filter(|original| original.is_directory())
                    .map(|original| original.attributes),
                sha256: added_outside_etc
                    .and_then(|file| Some(sha256(&file.bytes(self.disk).ok()?))),
            };
            entries.insert(path.clone(), held);
        }
        draft.originals.tidy(&mut draft.tree)?;

        let current = config.to_json()?;
        let ledger = Ledger {
            config_digest: sha256(&current),
            entries,
            directories: draft.made.clone(),
            passwords,
            reboot,
        };
        let current_path = draft.tree.resolve(paths::CURRENT_CONFIG)?;
        draft.tree.set(&current_path, Some(Node::private_file(current)));
        draft.tree.set(
            &draft.state_dir.join(paths::LEDGER),
            Some(Node::private_file(format::encode(&ledger)?)),
        );
        Ok(ledger)
    }
}

/// The policy file as it will be after the update.
fn incoming_policy(draft: &Draft<'_>, problems: &mut Vec<Problem>) -> Result<Policy> {
    let Some(bytes) = draft.tree.read(paths::POLICY)? else { return Ok(Policy::default()) };
    let claim = draft.claims.get(&draft.tree.resolve(Path::new(paths::POLICY))?);
    let label = claim
        .map_or(paths::POLICY.into(), |claim| format!("{}: {}", claim.tag.source, paths::POLICY));
    let (policy, found) = match Policy::parse(&label, bytes) {
        Err(Error::Refused(found)) => (Policy::default(), found),
        other => other?,
    };
    problems.extend(found);
    Ok(policy)
}
