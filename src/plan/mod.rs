//! The planner: what must change to bring a host to a config, and how disruptive that is.
//!
//! It works on a [`Tree`], a copy-on-write view of the disk. It removes the old config from that
//! view, applies the new one, and compares the result with the disk. Previews, updates, drift
//! checks and repairs all use this one path. It does no I/O of its own: it asks a [`Disk`].

mod account_records;
mod accounts;
mod adoption;
mod appends;
mod builder;
mod change;
mod compare;
mod credentials;
mod current_state;
mod defaults;
mod desired;
mod diff;
mod disk;
mod disruption;
mod drift;
mod edits;
mod explanation;
mod fetched;
mod files;
mod go_rules;
mod ignition_result;
mod live;
mod location;
mod manifest;
mod needs;
mod new_manifest;
mod options;
mod originals;
pub mod os;
mod provisioned;
mod quadlet;
mod reconcile;
mod secret_files;
#[cfg(test)]
mod tests;
mod unit_name;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use serde::Serialize;

pub use self::adoption::{Adoption, Unmanaged};
pub use self::change::{Action, Change, Difference, Operation, OsChange};
pub use self::compare::{NoDisk, check_known_files, compare, means_the_same};
pub use self::current_state::{CurrentState, FollowUp, Identity};
pub use self::desired::is_key_path;
pub use self::desired::{Provenance, Subject};
pub use self::disk::entry::{Attributes, Disk, Found, FsEntry, Kind, Mislabelled, Owner};
pub use self::disk::os_release::OsRelease;
pub use self::disk::tree::Tree;
pub use self::disruption::Activation;
pub use self::disruption::policy::{KUBELET, Policy, UPDATE_CA_TRUST, service_name};
pub use self::drift::Drift;
pub use self::edits::Edits;
pub use self::explanation::Explanation;
pub use self::fetched::Fetched;
pub use self::files::cluster_files::ClusterFile;
pub use self::files::displaced::{count_displaced, displaced_batches};
pub use self::files::volatile::Volatile;
pub use self::live::{LAYERS, Runtime, Sysctl, UnitDetails, UnitState};
pub use self::location::{Part, Scope};
pub use self::manifest::{Manifest, Reboot, Rebooter, boot_id};
pub use self::needs::{Level, LiveAction, LiveCommand, Needs, UnitRef, User};
pub use self::options::Options;
pub use self::os::OsTarget;
pub use self::quadlet::GENERATOR as QUADLET_GENERATOR;
pub use self::units::foreign_dropins::ForeignDropin;

use self::account_records::{AccountFile, AccountRecords};
use self::accounts::lockouts::Lockouts;
use self::accounts::{keys, passwords};
use self::builder::Builder;
use self::desired::{Desired, EntryKind, Login};
use self::diff::Differ;
use self::disruption::{Disruption, PolicyEvaluator};
use self::files::displaced::Displaced;
use self::files::{displaced, migrated_originals, unmanage, volatile};
use self::live::{EarlierValues, Evidence, Inference, Versions};
use self::os::{Declared, Deployments, NoOs, OsWork, Staging};
use self::secret_files::SecretFile;
use crate::base::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::base::{paths, state_file};
use crate::config::{ConfigRecord, Contents, MachineConfig, ignition};
use crate::sys::sync;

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
    #[serde(skip)]
    pub lockouts: Lockouts,
    pub warnings: Vec<Problem>,
    /// The operations behind `changes`, and those on our own records, parents before children.
    #[serde(skip)]
    pub operations: Vec<Operation>,
    #[serde(skip)]
    pub os_work: Option<OsWork>,
    /// None for edits that are no part of a config.
    #[serde(skip)]
    pub follow_up: Option<FollowUp>,
    /// The units to restart instead of rebooting.
    #[serde(skip)]
    pub restarts: Vec<String>,
    /// None if the plan does not change the current config.
    #[serde(skip)]
    pub records: Option<Records>,
}

/// The `currentconfig` and manifest that a plan writes.
pub struct Records {
    /// The config that the host had before.
    pub replaced: Option<Identity>,
    /// That config, if the host has no record of it and it was inferred from what Ignition wrote.
    pub inferred: Option<MachineConfig>,
    pub identity: Identity,
    pub config: Contents,
    pub manifest: Contents,
}

impl Plan {
    pub fn staging(&self) -> Option<&Staging> {
        self.os_work.as_ref()?.staging.as_ref()
    }

    /// The SHA-256 of the `currentconfig` that the plan writes.
    pub fn digest(&self) -> &str {
        self.records.as_ref().map_or("", |records| &records.identity.digest)
    }

    /// The identity of the plan's config, or None if the host already has that config.
    pub fn new_identity(&self) -> Option<&Identity> {
        let Records { identity, replaced, .. } = self.records.as_ref()?;
        (replaced.as_ref() != Some(identity)).then_some(identity)
    }

    /// Whether the plan has no change to report to the administrator.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.os_work.is_none()
    }
}

pub struct Planner<'a> {
    pub disk: &'a dyn Disk,
    pub current_state: &'a CurrentState,
    /// Whether we can chown files. If not, owners are neither set nor compared.
    pub is_privileged: bool,
    /// In days since 1970, for the age of a new account's password.
    pub today: u64,
    /// The deployments of a running, image-based host, or else why the OS is skipped.
    pub os: Result<Box<dyn Deployments + 'a>, NoOs>,
    /// None unless systemd is running from the root.
    pub runtime: Option<&'a dyn Runtime>,
}

/// The builder's finished tree, and how it differs from the disk.
struct Comparison<'d> {
    builder: Builder<'d>,
    /// The same as `new`, for a check of the current config.
    old: Rc<Desired>,
    new: Rc<Desired>,
    passwords: BTreeMap<String, String>,
    accounts: AccountRecords,
    fetched: Fetched,
    changes: Vec<Change>,
    operations: Vec<Operation>,
    problems: Vec<Problem>,
}

impl Planner<'_> {
    pub fn plan(&self, config: &MachineConfig, options: &Options) -> Result<Plan> {
        let (record, comparison) =
            sync::both(|| config.to_record(), || self.comparison(config, options));
        self.complete(comparison?, config, record?, options.image.as_deref(), options)
    }

    /// The plan that puts the host back at its current config.
    pub fn repair(&self, options: &Options) -> Result<Plan> {
        let config = self.current_state.config.as_ref().ok_or_else(|| {
            Error::new("no config has been applied here, so there is nothing to repair")
        })?;
        let image = self.current_state.image.as_deref();
        self.complete(self.check(config)?, config, config.to_record()?, image, options)
    }

    /// These are no drift, as the config does not manage their paths.
    pub fn foreign_dropins(&self) -> Result<Vec<ForeignDropin>> {
        let Some(config) = &self.current_state.config else { return Ok(Vec::new()) };
        units::foreign_dropins::find(
            &Tree::new(self.disk),
            &Desired::new(&config.ignition, &|_| None),
        )
    }

    pub fn drift(&self) -> Result<Drift> {
        let mut drift = self.drift_of_files()?;
        if self.current_state.config.is_some() {
            drift.os = self.os_drift().unwrap_or_else(|error| {
                drift.problems.push(Problem::error(&Source::default(), "the OS", error));
                Vec::new()
            });
        }
        Ok(drift)
    }

    /// All drift but that of the OS.
    pub fn drift_of_files(&self) -> Result<Drift> {
        let Some(config) = &self.current_state.config else { return Ok(Drift::default()) };
        let Comparison { builder, old, mut changes, mut problems, .. } = self.check(config)?;
        let empty_dropins = BTreeSet::from_iter(old.empty_dropins());
        let was_never_written = |change: &Change| {
            let path = change.path_on_disk();
            change.before.is_none()
                && empty_dropins.contains(&*change.path)
                && !self
                    .current_state
                    .manifest
                    .entries
                    .get(path)
                    .is_some_and(|held| held.is_empty_dropin)
        };
        changes.retain(|change| !change.is_noop() && !was_never_written(change));
        problems.retain(Problem::is_error);
        let mut paths: BTreeSet<_> = builder.claims.keys().map(|path| path.to_path_buf()).collect();
        if old.logins.iter().any(|login| login.password_hash.is_some()) {
            paths.insert(builder.tree.follow(paths::SHADOW)?);
        }
        if accounts::has_settings(&config.ignition.passwd) {
            for file in [AccountFile::Passwd, AccountFile::Group] {
                paths.insert(builder.tree.follow(file.path())?);
            }
        }
        Ok(Drift { changes, os: Vec::new(), problems, self_disabled: builder.self_disabled, paths })
    }

    /// How the host differs from a config that it should be at.
    fn check(&self, current: &MachineConfig) -> Result<Comparison<'_>> {
        self.comparison(current, &Options { is_forced: true, ..Options::default() })
    }

    fn comparison(&self, config: &MachineConfig, options: &Options) -> Result<Comparison<'_>> {
        let CurrentState { config: current, manifest, manifest_matches, .. } = self.current_state;
        let no_config = Default::default();
        let current = current.as_ref().map_or(&no_config, |current| &current.ignition);
        let mut builder = Builder::new(Tree::new(self.disk), self.is_privileged)?;
        let configs = [current, &config.ignition];
        let fetched = options.fetched.with_kept(&builder.tree, &configs)?;
        let [old, new] = self.old_and_new(configs, &fetched, options);
        let provisioned = if options.is_rollback { &config.ignition } else { current };
        builder.problems = reconcile::check(provisioned, &config.ignition, options.overrides());
        builder.problems.retain(|_| !options.accepts_storage);
        if options.follows_go_rules {
            let refused = go_rules::check(provisioned, &config.ignition, &builder.accounts);
            builder.problems = refuse_on_error([builder.problems, refused].concat())?;
        }
        for entry in old.entries.iter().chain(&new.entries) {
            builder.originals.note_managed(&entry.tag.declared);
        }

        unmanage::unmanage(&mut builder, self.current_state, [&old, &new], options)?;
        secret_files::note_earlier(&mut builder, current);
        if options.is_rollback {
            // Re-read the accounts, as the old config may have replaced the passwd or group file.
            builder.read_accounts()?;
        }
        let (accounts, edited) =
            accounts::place(&mut builder, configs, manifest, options, self.today)?;
        units::unmanage_unlisted(&mut builder, &old, *manifest_matches)?;
        let unknown_units = units::unknown_to_host(&builder, &new);
        for entry in &new.entries {
            if options.is_rollback && matches!(entry.want, EntryKind::NotKept { .. }) {
                builder
                    .warn(&entry.tag, "is left out, as the host has no copy of what was fetched");
                continue;
            }
            let may_leave = || options.is_rollback || (!options.is_forced && old.has(entry));
            match &entry.want {
                EntryKind::Secret(pieces, mode) => {
                    let file = SecretFile { entry, pieces, mode: *mode };
                    file.place(&mut builder, options.is_rollback, may_leave)?
                }
                _ => builder.place_or_leave(entry, may_leave)?,
            }
        }
        accounts::check_not_replaced(&mut builder, &edited)?;
        keys::place(&mut builder, &old, &new, options)?;
        units::place(&mut builder, &old, &new, &unknown_units, options.is_rollback)?;
        let passwords = passwords::place(&mut builder, &old, &new, &manifest.passwords)?;

        let mut problems = std::mem::take(&mut builder.problems);
        let (changes, operations) = Differ::new(&builder).changes(&mut problems);
        Ok(Comparison {
            builder,
            old,
            new,
            passwords,
            accounts,
            fetched,
            changes,
            operations,
            problems,
        })
    }

    fn old_and_new(
        &self,
        [old_config, new_config]: [&ignition::Config; 2],
        fetched: &Fetched,
        options: &Options,
    ) -> [Rc<Desired>; 2] {
        let CurrentState { manifest, cluster_files, .. } = self.current_state;
        let flatten = |config| {
            let mut desired = Desired::new(config, &|resource| fetched.get(resource).cloned());
            desired.entries.retain(|entry| !cluster_files.has(&entry.tag));
            desired
        };
        let mut new = flatten(new_config);
        if let Some(manifest) =
            options.earlier_manifest.as_ref().or(options.is_forced.then_some(manifest))
        {
            new.recall_sources(manifest.entries.values().map(|held| &held.tag));
        }
        let new = Rc::new(new);
        if std::ptr::eq(old_config, new_config) {
            return [new.clone(), new];
        }
        let mut old = flatten(old_config);
        if self.current_state.config.is_none() {
            old.logins.extend(manifest.passwords.keys().map(|user| Login::with_unknown_hash(user)));
        }
        [Rc::new(old), new]
    }

    fn complete(
        &self,
        comparison: Comparison<'_>,
        config: &MachineConfig,
        record: ConfigRecord,
        image: Option<&str>,
        options: &Options,
    ) -> Result<Plan> {
        let Comparison {
            mut builder,
            old,
            new,
            passwords,
            accounts,
            fetched,
            mut changes,
            operations,
            mut problems,
        } = comparison;
        let mut os = self.os_plan(
            &builder.tree,
            &options.os_target,
            &Declared::new(&config.whole_os(), image),
        )?;
        problems.append(&mut os.problems);

        let (disruption, earlier_sysctls) =
            self.disruption(&builder, &mut changes, os.reboots_for(), options, &mut problems)?;
        let lockouts = Lockouts::of(&builder, &changes)?;

        let displaced =
            displaced::keep(&mut builder, &old, &operations, options.displaces_by_rename)?;
        drop(old);
        let follow_up = self.current_state.follow_up(reboot_causes(&changes, &disruption), &os);
        let mut manifest = Manifest {
            passwords,
            accounts: Some(accounts),
            earlier_sysctls,
            ..new_manifest::build(&mut builder, &new)?
        };
        drop(new);
        let removed_earlier = &self.current_state.manifest.removed_arguments;
        manifest
            .removed_arguments
            .extend(removed_earlier.iter().chain(&os.removed_arguments).cloned());
        fetched.keep(&mut builder.tree)?;
        let records = self.write_state(&mut builder, record, image, manifest)?;
        volatile::record(&mut builder, &self.current_state.boot_id)?;
        if os.is_switch() {
            migrated_originals::pack(&mut builder)?;
        }
        if options.ends_first_boot {
            let marker = builder.tree.resolve(paths::ENCAPSULATED_CONFIG)?;
            if builder.tag(&marker).is_none() {
                builder.tree.set(&marker, None);
            }
        }
        problems.append(&mut builder.problems);
        let differ = Differ::new(&builder);
        let operations = differ.with_state(operations)?;
        problems.extend(differ.obstacles(&operations));

        Ok(Plan {
            from: self.current_state.config.as_ref().map(|current| current.name.clone()),
            to: config.name.clone(),
            changes,
            follow_up: Some(follow_up),
            restarts: options.restarts.clone(),
            os: os.changes,
            os_not_applied: os.not_applied,
            os_work: os.work,
            disruption,
            displaced,
            removes_last_ssh_key: lockouts.is_total,
            lockouts,
            warnings: refuse_on_error(problems)?,
            operations,
            records: Some(records),
        })
    }

    /// Fills in what each change needs. Also returns the earlier values of sysctls, for the manifest.
    fn disruption(
        &self,
        builder: &Builder<'_>,
        changes: &mut [Change],
        os: &[OsChange],
        options: &Options,
        problems: &mut Vec<Problem>,
    ) -> Result<(Disruption, EarlierValues)> {
        let Options { activation, restarts, skips_actions, .. } = options;
        let policy = match &options.policy {
            Some(policy) => policy.clone(),
            None if *skips_actions => Policy::default(),
            None => incoming_policy(builder, problems)?,
        };
        let changes = if *skips_actions { &mut [] } else { changes };
        let mut earlier_sysctls = self.current_state.manifest.earlier_sysctls.clone();
        let disk = builder.tree.unedited();
        let awaiting_reboot = &self.current_state.reboot_causes();
        let runtime = self.runtime.filter(|_| *activation == Activation::Live && os.is_empty());
        let inference = runtime.map(|runtime| {
            let files = Versions { before: &disk, after: &builder.tree };
            let (accounts, earlier_sysctls) = (&builder.accounts.users, &earlier_sysctls);
            Inference::new(
                Evidence { files, runtime, accounts, earlier_sysctls, awaiting_reboot },
                changes,
            )
        });
        let evaluator = PolicyEvaluator {
            policy: &policy,
            inference: inference.as_ref().map(|it| it as _),
            activation: *activation,
            restarts,
            disk: self.disk,
        };
        let disruption = evaluator.evaluate(changes, os, problems);
        // While a reboot is due, the kernel may still have a value that an earlier config set.
        let first_values = inference.filter(|_| self.current_state.reboot.is_none());
        let first_values = first_values.map(|it| it.first_sysctl_values()).unwrap_or_default();
        earlier_sysctls.extend(first_values);
        Ok((disruption, earlier_sysctls))
    }

    /// Adds our state files to the builder's tree, so that they change in the same transaction.
    fn write_state(
        &self,
        builder: &mut Builder<'_>,
        record: ConfigRecord,
        image: Option<&str>,
        mut manifest: Manifest,
    ) -> Result<Records> {
        manifest.config_digest = record.digest;
        let records = Records {
            replaced: self.current_state.identity(),
            inferred: None,
            identity: Identity {
                digest: manifest.config_digest.clone(),
                image: image.map(Into::into),
            },
            config: record.contents,
            manifest: Contents::new(state_file::encode(&manifest)?),
        };
        let tree = &mut builder.tree;
        let file = |contents: &Contents| Some(FsEntry::private_file(contents.clone()));
        tree.set(&tree.resolve(paths::CURRENT_CONFIG)?, file(&records.config));
        tree.set(&builder.state_dir.join(paths::MANIFEST), file(&records.manifest));
        if image != self.current_state.image.as_deref() {
            let record = image.and_then(|image| file(&Contents::new(image)));
            tree.set(&tree.resolve(paths::CURRENT_IMAGE)?, record);
        }
        Ok(records)
    }
}

/// The paths that wait for a reboot. If only the OS needs one, it replaces their reloads too.
fn reboot_causes(changes: &[Change], disruption: &Disruption) -> BTreeSet<String> {
    let highest = changes.iter().map(|change| change.needs.level).max().unwrap_or_default();
    if disruption.needs.level != Level::Reboot || highest == Level::None {
        return BTreeSet::new();
    }
    let is_waiting = |Change { needs, .. }: &&Change| {
        needs.level == highest || (needs.is_inferred() && needs.level > Level::None)
    };
    changes.iter().filter(is_waiting).map(|change| change.path.display().to_string()).collect()
}

/// The policy file as it will be after the update.
fn incoming_policy(builder: &Builder<'_>, problems: &mut Vec<Problem>) -> Result<Policy> {
    let Some(bytes) = builder.tree.read(paths::POLICY)? else { return Ok(Policy::default()) };
    let claim = builder.claims.get(&builder.tree.resolve(Path::new(paths::POLICY))?);
    let label = claim
        .map_or(paths::POLICY.into(), |claim| format!("{}: {}", claim.tag.source, paths::POLICY));
    let (policy, found) = match Policy::parse(&label, bytes) {
        Err(Error::Refused(found)) => (Policy::default(), found),
        other => other?,
    };
    problems.extend(found);
    Ok(policy)
}
