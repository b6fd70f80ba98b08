//! The planner: what must change for a host to be at a config, and what that costs.
//!
//! It works on a [`Tree`], a copy-on-write view of the disk. It takes the old config off that
//! view, lays the new one on it, and compares the result with the disk. Previews, updates, drift
//! checks and repairs all go this one way. It does no I/O of its own: it asks a [`Disk`].

mod accounts;
mod adoption;
mod carried;
mod change;
mod compare;
mod defaults;
mod desired;
mod diff;
mod displaced;
mod disruption;
mod draft;
mod drift;
mod edits;
mod explanation;
mod keys;
mod ledger;
mod node;
mod options;
mod originals;
pub mod os;
mod os_release;
mod passwords;
mod policy;
mod reconcile;
mod registries;
mod release;
mod sshd;
mod supplied;
mod tree;
mod units;
mod volatile;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

pub use self::adoption::{Adoption, Unmanaged};
pub use self::change::{Action, Change, Difference, Operation, OsChange};
pub use self::compare::{NoDisk, check_known_files, compare, means_the_same};
pub use self::desired::{Subject, Tag};
pub use self::displaced::{count_displaced, displaced_batches};
pub use self::disruption::{Level, Needs, ServiceAction, ServiceCommand};
pub use self::drift::Drift;
pub use self::edits::Edits;
pub use self::ledger::{Baseline, Identity, Ledger, boot_id};
pub use self::node::{Attributes, Disk, Found, Kind, Mislabelled, Node, Owner};
pub use self::options::{Course, Options};
pub use self::os_release::OsRelease;
pub use self::policy::{KUBELET, Policy, UPDATE_CA_TRUST, service_name};
pub use self::supplied::SuppliedFile;
pub use self::tree::Tree;
pub use self::volatile::Volatile;

use self::desired::{Desired, Login};
use self::diff::Differ;
use self::displaced::Displaced;
use self::disruption::{Disruption, Judge};
use self::draft::Draft;
use self::ledger::{Held, Reboot};
use self::os::{Deployments, NoOs, OsWork, Staging};
use crate::base::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::base::{paths, state_file};
use crate::config::{Contents, MachineConfig, sha256};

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
    /// The name and ID of each account that is left with no valid SSH key.
    #[serde(skip)]
    pub locked_out: Vec<(String, u32)>,
    pub warnings: Vec<Problem>,
    /// The operations behind `changes`, and those on our own records, parents before children.
    #[serde(skip)]
    pub operations: Vec<Operation>,
    #[serde(skip)]
    pub os_work: Option<OsWork>,
    /// Afterwards, for this update or an earlier one.
    #[serde(skip)]
    pub is_reboot_due: bool,
    /// None if it leaves the config alone.
    #[serde(skip)]
    pub records: Option<Records>,
}

/// What a plan leaves as `currentconfig` and the ledger.
pub struct Records {
    /// What the host was at before.
    pub replaced: Option<Identity>,
    pub identity: Identity,
    pub config: Contents,
    pub ledger: Contents,
}

impl Plan {
    pub fn staging(&self) -> Option<&Staging> {
        self.os_work.as_ref()?.staging.as_ref()
    }

    /// The SHA-256 of the `currentconfig` that it leaves.
    pub fn digest(&self) -> &str {
        self.records.as_ref().map_or("", |records| &records.identity.digest)
    }

    /// Whether an administrator would be told of any change.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.os_work.is_none()
    }
}

/// A host, as the planner sees it.
pub struct Planner<'a> {
    pub disk: &'a dyn Disk,
    pub baseline: &'a Baseline,
    /// Whether we can give files away. If not, owners are neither set nor compared.
    pub is_privileged: bool,
    /// Those of a running, image-based host, or else why the OS is passed over.
    pub os: Result<Box<dyn Deployments + 'a>, NoOs>,
}

/// A finished draft, and how it differs from the disk.
struct Outline<'d> {
    draft: Draft<'d>,
    old: Desired,
    new: Desired,
    passwords: BTreeMap<String, String>,
    changes: Vec<Change>,
    operations: Vec<Operation>,
    problems: Vec<Problem>,
}

impl Planner<'_> {
    pub fn plan(&self, config: &MachineConfig, options: &Options) -> Result<Plan> {
        let outline = self.outline(config, options)?;
        self.complete(outline, config, options.image.as_deref(), options)
    }

    /// The plan that puts the host back at its current config.
    pub fn repair(&self, options: &Options) -> Result<Plan> {
        let config = self.baseline.config.as_ref().ok_or_else(|| {
            Error::new("no config has been applied here, so there is nothing to repair")
        })?;
        self.complete(self.check(config)?, config, self.baseline.image.as_deref(), options)
    }

    pub fn drift(&self) -> Result<Drift> {
        let Some(config) = &self.baseline.config else { return Ok(Drift::default()) };
        let Outline { draft, old, mut changes, mut problems, .. } = self.check(config)?;
        let was_never_written = |change: &Change| {
            let path = change.resolved_path.as_ref().unwrap_or(&change.path);
            change.before.is_none()
                && old.empty_dropins().any(|declared| declared == change.path)
                && !self.baseline.ledger.entries.get(path).is_some_and(|held| held.is_empty_dropin)
        };
        changes.retain(|change| !change.is_inert() && !was_never_written(change));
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

    /// How the host differs from a config that it should be at.
    fn check(&self, current: &MachineConfig) -> Result<Outline<'_>> {
        self.outline(current, &Options { is_forced: true, ..Options::default() })
    }

    fn outline(&self, config: &MachineConfig, options: &Options) -> Result<Outline<'_>> {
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
        let provisioned = if options.is_retreat { &config.ignition } else { current };
        draft.problems = reconcile::check(provisioned, &config.ignition, Some(&draft.accounts));
        for entry in old.entries.iter().chain(&new.entries) {
            draft.originals.note_managed(&entry.tag.declared);
        }
        if let Some(ledger) =
            options.earlier_ledger.as_ref().or(options.is_forced.then_some(ledger))
        {
            new.recall_sources(ledger.entries.values().map(|held| &held.tag));
        }

        release::release(&mut draft, self.baseline, [&old, &new], options)?;
        if options.is_retreat {
            // The config that is left may have replaced the files that they are read from.
            draft.accounts = accounts::Accounts::read(&draft.tree)?;
        }
        units::release_unlisted(&mut draft, &old, *in_step)?;
        let unknown_units = units::unknown_to_host(&draft, &new);
        for entry in &new.entries {
            let may_leave = || options.is_retreat || (!options.is_forced && old.has(entry));
            draft.place_or_leave(entry, may_leave)?;
        }
        keys::place(&mut draft, &old, &new, options)?;
        units::place(&mut draft, &old, &new, &unknown_units)?;
        let passwords = passwords::place(&mut draft, &old, &new, &ledger.passwords)?;

        let mut problems = std::mem::take(&mut draft.problems);
        let (changes, operations) = self.differ(&draft).changes(&mut problems);
        Ok(Outline { draft, old, new, passwords, changes, operations, problems })
    }

    fn complete(
        &self,
        outline: Outline<'_>,
        config: &MachineConfig,
        image: Option<&str>,
        options: &Options,
    ) -> Result<Plan> {
        let Outline { mut draft, old, new, passwords, mut changes, mut operations, mut problems } =
            outline;
        let mut os = self.os_plan(&draft.tree, options.course.aim(&config.os, image))?;
        problems.append(&mut os.problems);

        let policy = match &options.policy {
            Some(policy) => policy.clone(),
            None if options.is_quiet => Policy::default(),
            None => incoming_policy(&draft, &mut problems)?,
        };
        let judged = if options.is_quiet { &mut [] } else { &mut changes[..] };
        let disruption = Judge { policy: &policy, restarts: &options.restarts, disk: self.disk }
            .judge(judged, os.reboots_for(), &mut problems);
        let (locked_out, removes_last_ssh_key) = lockouts(&draft, &changes);

        let displaced =
            displaced::keep(&mut draft, &old, &operations, options.displaces_by_rename)?;
        let reboot = self.reboot_for_files(&changes, &disruption);
        let mut ledger = self.make_ledger(&mut draft, &new, passwords, reboot)?;
        let records = self.keep_books(&mut draft, config, image, &mut ledger)?;
        os.keep_books(&mut draft)?;
        volatile::record(&mut draft, &self.baseline.boot_id)?;
        if os.is_switch() {
            carried::pack(&mut draft)?;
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
            locked_out,
            warnings: refuse_on_error(problems)?,
            operations,
            records: Some(records),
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

    /// Also adds the originals to the draft.
    fn make_ledger(
        &self,
        draft: &mut Draft<'_>,
        desired: &Desired,
        passwords: BTreeMap<String, String>,
        reboot: Option<Reboot>,
    ) -> Result<Ledger> {
        let mut entries = std::mem::take(&mut draft.unreachable);
        let empty_dropins = BTreeSet::from_iter(desired.empty_dropins());
        for (path, claim) in &draft.claims {
            let node = draft.tree.get(path)?;
            let is_directory = node.as_ref().is_some_and(Node::is_directory);
            let original = claim.original.as_ref();
            if claim.keeps_contents {
                let (original, held) =
                    (original.map(|it| it.attributes), Held::inherited(claim.tag.clone()));
                entries.insert(path.clone(), Held { keeps_contents: true, original, ..held });
                continue;
            }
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
            let added_outside_etc = node.filter(|node| {
                matches!(node.kind, Kind::File(Some(_)))
                    && original.is_none()
                    && !path.starts_with("/etc")
            });
            let held = Held {
                tag: claim.tag.clone(),
                is_directory,
                keeps_contents: false,
                is_empty_dropin: empty_dropins.contains(&*claim.tag.declared),
                follows_default: !is_directory
                    && defaults::is_default(&draft.tree, path, original)?,
                original: original
                    .filter(|original| original.is_directory())
                    .map(|original| original.attributes),
                sha256: added_outside_etc
                    .and_then(|file| Some(sha256(&file.bytes(self.disk).ok()?))),
            };
            entries.insert(path.clone(), held);
        }
        draft.originals.tidy(&mut draft.tree)?;
        let directories = draft.made.clone();
        Ok(Ledger { config_digest: String::new(), entries, directories, passwords, reboot })
    }

    /// Adds our records to the draft, so that they change with the rest.
    fn keep_books(
        &self,
        draft: &mut Draft<'_>,
        config: &MachineConfig,
        image: Option<&str>,
        ledger: &mut Ledger,
    ) -> Result<Records> {
        let current = config.to_json()?;
        ledger.config_digest = sha256(&current);
        let records = Records {
            replaced: self.baseline.identity(),
            identity: Identity {
                digest: ledger.config_digest.clone(),
                image: image.map(Into::into),
            },
            config: Contents::new(current),
            ledger: Contents::new(state_file::encode(ledger)?),
        };
        let tree = &mut draft.tree;
        let file = |contents: &Contents| Some(Node::private_file(contents.clone()));
        tree.set(&tree.resolve(paths::CURRENT_CONFIG)?, file(&records.config));
        tree.set(&draft.state_dir.join(paths::LEDGER), file(&records.ledger));
        if image != self.baseline.image.as_deref() {
            let record = image.and_then(|image| file(&Contents::new(image)));
            tree.set(&tree.resolve(paths::CURRENT_IMAGE)?, record);
        }
        Ok(records)
    }
}

/// The accounts that lose their last valid SSH key, and whether that leaves none at all.
fn lockouts(draft: &Draft<'_>, changes: &[Change]) -> (Vec<(String, u32)>, bool) {
    let may_hold_keys = |change: &Change| {
        matches!(change.subject, Subject::SshKeys(_))
            || change.path.iter().any(|name| name == ".ssh")
    };
    if !changes.iter().any(may_hold_keys) {
        return Default::default();
    }
    let before = Tree::new(draft.tree.disk);
    let (with_key, without): (Vec<_>, Vec<_>) =
        draft.accounts.users.iter().partition(|user| keys::has_valid_key(&draft.tree, user));
    let losers = without.into_iter().filter(|user| keys::has_valid_key(&before, user));
    let losers = Vec::from_iter(losers.map(|user| (user.name.clone(), user.owner.uid)));
    let is_total = with_key.is_empty() && !losers.is_empty();
    (losers, is_total)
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
