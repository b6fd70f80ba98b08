//! Compares two configs with no host, so no link is resolved and no account looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem::discriminant;
use std::path::Path;
use std::sync::Arc;

use super::accounts::comparison;
use super::change::{Change, Difference, Operation, OsChange};
use super::desired::{Desired, Entry, EntryKind, Piece, Principal, Provenance, Subject};
use super::disk::entry::{Disk, FsEntry, Kind, Owner};
use super::disk::tree::Tree;
use super::disruption::policy::REGISTRIES;
use super::disruption::registries::Registries;
use super::disruption::{Activation, PolicyEvaluator};
use super::live::{Evidence, Inference, NoRuntime, Versions};
use super::{Options, Plan, Policy, reconcile, secret_files, units};
use crate::base::error::{Error, Problem, Result, Source, refuse_on_error};
use crate::base::paths;
use crate::config::{Contents, MachineConfig, Mode, ignition, sha256};

const HOMES: [&str; 4] = ["/root", "/home", "/var/roothome", "/var/home"];
const UNSET: &str = "unset";

pub fn compare(old: &MachineConfig, new: &MachineConfig, options: &Options) -> Result<Plan> {
    let provisioned = if options.is_rollback || options.accepts_storage { new } else { old };
    let mut problems = reconcile::check(&provisioned.ignition, &new.ignition, options.overrides());
    let [before, after] = [old, new].map(desired);
    let mut changes = entry_changes(&before, &after)?;
    changes.extend(comparison::changes(&old.ignition.passwd, &new.ignition.passwd)?);
    changes.extend(enablement_changes(&before, &after));
    problems.extend(host_dependent(&before, &after).chain(host_dependent(&after, &before)));

    let (policy, warnings) = match &options.policy {
        Some(policy) => (policy.clone(), Vec::new()),
        None => shipped_policy(new)?.unwrap_or_default(),
    };
    problems.extend(warnings);
    let os = OsChange::between(&old.whole_os(), &new.whole_os());
    let is_live = options.activation == Activation::Live && os.is_empty();
    let trees = is_live.then(|| [&before, &after].map(tree_of));
    let earlier_sysctls = &Default::default();
    let inference = trees.as_ref().map(|[before, after]| {
        let files = Versions { before, after };
        Inference::new(
            Evidence {
                files,
                runtime: &NoRuntime,
                accounts: &[],
                earlier_sysctls,
                awaiting_reboot: &[],
            },
            &changes,
        )
    });
    let evaluator = PolicyEvaluator {
        policy: &policy,
        inference: inference.as_ref().map(|it| it as _),
        activation: options.activation,
        restarts: &options.restarts,
        disk: &NoDisk,
    };
    let disruption = evaluator.evaluate(&mut changes, &os, &mut problems);
    Ok(Plan {
        from: Some(old.name.clone()),
        to: new.name.clone(),
        changes,
        os,
        disruption,
        warnings: refuse_on_error(problems)?,
        ..Plan::default()
    })
}

/// A host that has nothing but the config's files and units.
fn tree_of(config: &Desired) -> Tree<'static> {
    let mut tree = Tree::new(&NoDisk);
    for (path, (_, node)) in entries_by_path(config).into_iter().filter(|it| it.0.is_absolute()) {
        tree.set_with_parents(&path, node);
    }
    units::enable_without_host(&mut tree, config);
    tree
}

/// Whether the two configs have the same effect on any host, however they are written.
pub fn means_the_same(a: &MachineConfig, b: &MachineConfig) -> Result<bool> {
    let [first, second] = [a, b].map(desired);
    let [settings, other_settings] = [a, b].map(|config| ignition::Meta {
        version: String::new(),
        ..config.ignition.ignition.clone()
    });
    let is_reconcilable = |old: &MachineConfig, new: &MachineConfig| {
        !reconcile::check(&old.ignition, &new.ignition, &[]).iter().any(Problem::is_error)
    };
    Ok(a.whole_os() == b.whole_os()
        && comparison::changes(&a.ignition.passwd, &b.ignition.passwd)?.is_empty()
        && settings == other_settings
        && is_reconcilable(a, b)
        && is_reconcilable(b, a)
        && host_dependent(&first, &second).chain(host_dependent(&second, &first)).next().is_none()
        && enablement_changes(&first, &second).is_empty()
        && entry_changes(&first, &second)?.is_empty())
}

/// A fetched file stands for itself by its hash, or else by that of its URL, which may be secret.
fn desired(config: &MachineConfig) -> Desired {
    Desired::new(&config.ignition, &|resource| {
        let url = resource.source.as_deref()?;
        let identity = resource.verification.hash.clone().unwrap_or_else(|| sha256(url.as_bytes()));
        Some(Contents::new(format!("(fetched: {})\n", identity.to_lowercase())))
    })
}

/// Warns of entries that only `one` has, and whose effect depends on the host.
fn host_dependent<'a>(one: &'a Desired, other: &'a Desired) -> impl Iterator<Item = Problem> + 'a {
    let is_new = |entry: &&Entry| !other.has(entry);
    let absences = one.entries.iter().filter(|entry| {
        matches!(entry.want, EntryKind::EmptyDropin | EntryKind::Blank | EntryKind::Unmasked)
    });
    absences.filter(is_new).map(|Entry { tag, .. }| {
        let message = "on a host with a mask or drop-in of its own here, this changes too";
        Problem::warning(&tag.source, tag.declared.display(), message)
    })
}

/// Validates the config's files that we parse ourselves: the policy and `registries.conf`.
pub fn check_known_files(config: &MachineConfig) -> Result<Vec<Problem>> {
    let mut problems = match shipped_policy(config) {
        Err(Error::Refused(found)) => found,
        other => other?.map(|(_, warnings)| warnings).unwrap_or_default(),
    };
    for file in config.ignition.storage.files.iter().filter(|file| file.has_credential()) {
        let fault = secret_files::check_path(Path::new(&file.path)).err();
        problems.extend(fault.map(|fault| Problem::error(&file.origin.0, &file.path, fault)));
    }
    if let Some((source, bytes)) = shipped(config, REGISTRIES)?
        && let Err(message) = Registries::parse(&bytes)
    {
        problems.push(Problem::error(source, REGISTRIES, message));
    }
    Ok(problems)
}

fn shipped<'a>(config: &'a MachineConfig, path: &str) -> Result<Option<(&'a Source, Vec<u8>)>> {
    let file = config.ignition.storage.files.iter().find(|file| file.path == path);
    let Some((file, contents)) = file.and_then(|file| Some((file, file.contents.inline()?))) else {
        return Ok(None);
    };
    Ok(Some((&file.origin.0, contents.bytes().map_err(Error::new)?.into_owned())))
}

/// The disruption policy that a config holds as one of its files, with the warnings about it.
fn shipped_policy(config: &MachineConfig) -> Result<Option<(Policy, Vec<Problem>)>> {
    let parse = |(source, bytes)| Policy::parse(&format!("{source}: {}", paths::POLICY), bytes);
    shipped(config, paths::POLICY)?.map(parse).transpose()
}

fn entry_changes(old: &Desired, new: &Desired) -> Result<Vec<Change>> {
    let [old_entries, new_entries] = [old, new].map(entries_by_path);
    let mut changes = Vec::new();
    for path in old_entries.keys().chain(new_entries.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (old_entries.get(path), new_entries.get(path));
        let mut differences = Vec::new();
        if let (Some((old_entry, old_node)), Some((new_entry, new_node))) = (old, new) {
            differences = Difference::between(old_node, new_node, &NoDisk)?;
            if [old_entry, new_entry].iter().any(|entry| entry.want.keeps_unset_attributes()) {
                differences = partial_differences(old_entry, new_entry, differences);
            }
            let [from, to] = [old_entry, new_entry].map(owner_of);
            differences.extend((from != to).then_some(Difference::Owner { from, to }));
            if differences.is_empty() {
                continue;
            }
        }
        let [before, after] = [old, new].map(|side| side.map(|(_, node)| node.clone()));
        let operation = Operation { path: path.clone(), before, after };
        let is_reachable_by_all = seems_reachable_by_all(path, [&old_entries, &new_entries]);
        changes.extend(new.or(old).map(|(entry, _)| Change {
            is_reachable_by_all,
            ..Change::new(&entry.tag, operation, differences)
        }));
    }
    Ok(changes)
}

/// Compares entries that leave contents or mode unset. Unset differs from any explicit value.
fn partial_differences(old: &Entry, new: &Entry, mut found: Vec<Difference>) -> Vec<Difference> {
    if matches!(found[..], [Difference::Type { .. }]) {
        return found;
    }
    found.retain(|difference| *difference == Difference::Contents);
    if discriminant(&old.want) != discriminant(&new.want) && found.is_empty() {
        found.push(Difference::Contents);
    }
    let [from, to] = [old, new].map(|entry| match entry.want {
        EntryKind::File(_, mode)
        | EntryKind::Secret(_, mode)
        | EntryKind::Attributes { mode: Some(mode), .. }
        | EntryKind::Directory { mode: Some(mode), .. } => mode.to_string(),
        _ => UNSET.into(),
    });
    found.extend((from != to).then_some(Difference::Mode { from, to }));
    found
}

/// Whether all parents are world-searchable according to the configs. Homes count as private.
fn seems_reachable_by_all(
    path: &Path,
    configs: [&BTreeMap<Arc<Path>, (Entry, FsEntry)>; 2],
) -> bool {
    let mut declared = path
        .ancestors()
        .skip(1)
        .flat_map(|parent| configs.map(|config| config.get(parent)))
        .flatten();
    !HOMES.iter().any(|top| path.starts_with(top))
        && declared.all(|(_, directory)| directory.attributes.mode.is_world_searchable())
}

/// SSH keys and password hashes have no path without a host, so their field name is the key.
fn entries_by_path(desired: &Desired) -> BTreeMap<Arc<Path>, (Entry, FsEntry)> {
    let mut entries = desired.entries.clone();
    for login in &desired.logins {
        let secret = |field: &str, subject: fn(String) -> Subject, contents| Entry {
            tag: Provenance::new(
                format!("passwd.users[{}].{field}", login.user),
                subject(login.user.clone()),
                &login.source,
            ),
            want: EntryKind::File(contents, Mode::PRIVATE_FILE),
            user: None,
            group: None,
        };
        entries.extend(
            (!login.keys.is_empty())
                .then(|| secret("sshAuthorizedKeys", Subject::SshKeys, login.key_file())),
        );
        entries.extend(login.password_hash.as_ref().map(|hash| {
            secret("passwordHash", Subject::Password, Contents::new(format!("{hash}\n")))
        }));
    }
    let nodes = entries.into_iter().filter_map(|entry| {
        let (kind, mode) = match entry.want.clone() {
            EntryKind::File(contents, mode) => (Kind::File(Some(contents)), mode),
            EntryKind::Secret(pieces, mode) => {
                let text = |piece: Piece| Some(piece.into_text().bytes().ok()?.into_owned());
                let all = Vec::from_iter(pieces.into_iter().filter_map(text)).concat();
                (Kind::File(Some(Contents::new(all))), mode)
            }
            EntryKind::Attributes { mode, appended } => {
                (Kind::File(appended.or(Some(Contents::new([])))), mode.unwrap_or(Mode::FILE))
            }
            EntryKind::Directory { mode, .. } => (Kind::Directory, mode.unwrap_or(Mode::DIRECTORY)),
            EntryKind::Link(target) => (Kind::Link(target), Mode::LINK),
            EntryKind::HardLink(target) => (Kind::HardLink(target), Mode::FILE),
            EntryKind::EmptyDropin
            | EntryKind::Blank
            | EntryKind::Unmasked
            | EntryKind::NotKept { .. } => return None,
        };
        Some((entry.tag.declared.clone(), (entry, FsEntry::new(kind, mode, Owner::ROOT))))
    });
    nodes.collect()
}

fn owner_of(entry: &Entry) -> String {
    let [user, group] = [&entry.user, &entry.group].map(|principal| match principal {
        None if entry.want.keeps_unset_attributes() => UNSET.to_owned(),
        None | Some(Principal::Id(0)) => "root".to_owned(),
        Some(other) => other.to_string(),
    });
    format!("{user}:{group}")
}

fn enablement_changes(old: &Desired, new: &Desired) -> Vec<Change> {
    let mut units = BTreeMap::new();
    for (side, unit) in
        old.units.iter().map(|unit| (0, unit)).chain(new.units.iter().map(|unit| (1, unit)))
    {
        let (states, source) = units.entry(&unit.name).or_insert(([None; 2], &unit.source));
        (states[side], *source) = (unit.enabled, &unit.source);
    }
    let changed = units.into_iter().filter(|(_, ([from, to], _))| from != to);
    let changes = changed.map(|(name, (states, source))| {
        let [from, to] =
            states.map(|state| state.map_or(UNSET.into(), |enabled: bool| enabled.to_string()));
        let tag = Provenance::new(name, Subject::Enablement(name.clone()), source);
        Change::new(
            &tag,
            Operation { path: tag.declared.clone(), before: None, after: None },
            vec![Difference::Enabled { from, to }],
        )
    });
    changes.collect()
}

/// An empty host, for nodes that all carry their own contents.
pub struct NoDisk;

impl Disk for NoDisk {
    fn node(&self, _: &Path) -> Result<Option<FsEntry>> {
        Ok(None)
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        Err(Error::new(format!("there is no host to read {} from", path.display())))
    }

    fn holds(&self, _: &Path, _: &Contents) -> Result<bool> {
        Ok(false)
    }

    fn list(&self, _: &Path) -> Result<Vec<OsString>> {
        Ok(Vec::new())
    }

    fn same_xattrs(&self, _: &Path, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn has_added_rights(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }

    fn is_in_memory(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }

    fn mislabelled(&self, _: &[&Path]) -> Result<Vec<super::Mislabelled>> {
        Ok(Vec::new())
    }

    fn same_mount(&self, _: &Path, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn check_writable(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn decrypt_credential(&self, _: &str, _: &[u8]) -> Result<Vec<u8>> {
        Err(Error::new("there is no host to decrypt it"))
    }

    fn trusts(&self, _: u32) -> bool {
        true
    }
}
