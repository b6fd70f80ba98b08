//! Unit enablement. Its links are managed entries like any other, with originals of their own.

mod definition;
mod empty_dropins;
pub mod foreign_dropins;
mod install;
mod load_path;
mod preset;
mod run_once;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::definition::Definition;
pub use self::empty_dropins::{DropinNames, is_empty_dropin};
pub use self::install::layered_files;
pub use self::load_path::LoadPath;
pub use self::run_once::{read_script, words};

use self::install::{ExistingLinks, Link, Lookup, look_up};
use self::preset::Presets;
use super::builder::Builder;

use super::defaults;
use super::desired::{Desired, Provenance, Subject, Unit};
use super::disk::entry::{FsEntry, Kind, Owner};
use super::disk::tree::Tree;
use super::unit_name::Name;
use crate::base::error::{Error, Problem, Result};
use crate::base::paths;
use crate::config::Mode;

pub fn is_unit_name(name: &str) -> bool {
    Name::parse(name).is_some()
}

fn tag(unit: &Unit, link: &Path) -> Arc<Provenance> {
    Provenance::new(link, Subject::Enablement(unit.name.clone()), &unit.source)
}

fn link_node(target: PathBuf) -> FsEntry {
    FsEntry::new(Kind::Link(target), Mode::LINK, Owner::ROOT)
}

fn is_missing(tree: &Tree<'_>, unit: &Unit) -> bool {
    matches!(look_up(tree, &unit.name), Ok(Lookup::Missing))
}

/// The links that enable `name` and its companions; none if it is missing or masked.
fn links_of(tree: &Tree<'_>, name: &str, skip: impl Fn(&str) -> bool) -> Result<Vec<Link>> {
    let Lookup::Found(file) = look_up(tree, name)? else { return Ok(Vec::new()) };
    let mut links = Vec::new();
    for unit in file.with_companions(tree, skip)? {
        links.extend(unit.links(tree)?);
    }
    Ok(links)
}

/// Enables a config's units in a tree that holds nothing but that config's files.
pub fn enable_without_host(tree: &mut Tree<'_>, config: &Desired) {
    for unit in config.units.iter().filter(|unit| unit.enabled == Some(true)) {
        for link in links_of(tree, &unit.name, |_| false).unwrap_or_default() {
            tree.set_with_parents(&link.path, link_node(link.target));
        }
    }
}

/// Removes the old units' links that the manifest does not list, and so `unmanage` has left.
pub fn unmanage_unlisted(
    builder: &mut Builder<'_>,
    old: &Desired,
    manifest_matches: bool,
) -> Result<()> {
    if old.units.is_empty() {
        return Ok(());
    }
    let disk = Tree::new(builder.tree.disk);
    if manifest_matches {
        // We removed every link of a disabled unit, so any that it has now is drift.
        let existing = ExistingLinks::scan(&builder.tree)?;
        for unit in old.units.iter().filter(|unit| unit.enabled == Some(false)) {
            if matches!(look_up(&disk, &unit.name), Ok(Lookup::Found(_))) {
                for link in existing.of(&unit.name) {
                    // A link from a new image is kept as an original, to be restored later.
                    let path = disk.resolve(link)?;
                    if !defaults::is_default(&disk, &path, disk.get(&path)?.as_ref())? {
                        set_unheld(builder, unit, link, None)?;
                    }
                }
            }
        }
        return Ok(());
    }
    // Nobody recorded what these units had before Ignition or the Go daemon: assume their presets.
    let presets = Presets::read(&builder.tree)?;
    let recorded = units_with_held_links(builder);
    for unit in old.units.iter().filter(|unit| !recorded.contains(&unit.name)) {
        let was_preset =
            is_missing(&builder.tree, unit) && !presets.enabled_for(&unit.name).is_empty();
        if unit.enabled.is_none() && !was_preset {
            continue;
        }
        // A unit whose links cannot be worked out has none that were made for it.
        for link in links_of(&disk, &unit.name, |_| true).unwrap_or_default() {
            if disk.get(&disk.resolve(&link.path)?)?.is_some_and(|node| {
                node.link_target().is_some_and(|target| {
                    install::are_equivalent(&disk, &link.path, target, &link.target)
                })
            }) {
                set_unheld(builder, unit, &link.path, None)?;
            }
        }
        for name in presets.enabled_for(&unit.name) {
            for link in links_of(&builder.tree, &name, |_| true).unwrap_or_default() {
                if builder.tree.get(&builder.tree.resolve(&link.path)?)?.is_none() {
                    set_unheld(builder, unit, &link.path, Some(link_node(link.target)))?;
                }
            }
        }
    }
    Ok(())
}

fn units_with_held_links(builder: &Builder<'_>) -> HashSet<String> {
    let names = builder.unmanaged.values().filter_map(|tag| match &tag.subject {
        Subject::Enablement(name) => Some(name.clone()),
        _ => None,
    });
    names.collect()
}

/// Removes masks from units that we enabled. We never enable a masked unit, so these are drift.
fn lift_later_masks(builder: &mut Builder<'_>, old: &Desired, new: &Desired) -> Result<()> {
    let linked = units_with_held_links(builder);
    let enabled_before = old.enabled_units();
    for unit in new.units.iter().filter(|unit| linked.contains(&unit.name)) {
        let path = Path::new(paths::UNIT_DIR).join(&unit.name);
        let is_masked =
            builder.tree.get(&builder.tree.resolve(&path)?)?.is_some_and(|node| node.is_mask());
        if is_masked && unit.enabled == Some(true) && enabled_before.contains(&*unit.name) {
            set_unheld(builder, unit, &path, None)?;
        }
    }
    Ok(())
}

/// Edits a link without managing it, unless either config does.
fn set_unheld(
    builder: &mut Builder<'_>,
    unit: &Unit,
    link: &Path,
    node: Option<FsEntry>,
) -> Result<()> {
    let path = builder.tree.resolve(link)?;
    let tag = tag(unit, link);
    if builder.unmanaged.contains_key(&path) || builder.claims.contains_key(&path) {
        return Ok(());
    }
    if node.is_some() {
        builder.make_parents(&path, &tag, Owner::ROOT)?;
    }
    builder.tree.set(&path, node);
    builder.incidental.insert(path, tag);
    Ok(())
}

/// The units that the host has no file for. Call this before the config's files are placed.
pub fn unknown_to_host<'a>(builder: &Builder<'_>, new: &'a Desired) -> HashSet<&'a str> {
    new.units
        .iter()
        .filter(|unit| is_missing(&builder.tree, unit))
        .map(|unit| unit.name.as_str())
        .collect()
}

/// Applies presets, then enables, then disables, as the Go daemon's calls of systemctl do.
pub fn place(
    builder: &mut Builder<'_>,
    old: &Desired,
    new: &Desired,
    unknown: &HashSet<&str>,
    is_rollback: bool,
) -> Result<()> {
    if old.units.is_empty() && new.units.is_empty() {
        return Ok(());
    }
    lift_later_masks(builder, old, new)?;
    // A unit's own `enabled` overrides another unit's `Also=`.
    let declared: HashMap<_, _> =
        new.units.iter().filter_map(|unit| Some((unit.name.as_str(), unit.enabled?))).collect();
    let is_declared = |name: &str| declared.contains_key(name);
    let problem = |unit: &Unit, error: Error| Problem::error(&unit.source, &unit.name, error);

    let arriving: Vec<_> =
        new.units.iter().filter(|unit| unknown.contains(unit.name.as_str())).collect();
    keep_earlier_links(builder, old, &arriving)?;
    let presets = Presets::read(&builder.tree)?;
    for unit in arriving.into_iter().filter(|unit| unit.enabled.is_none()) {
        for name in presets.enabled_for(&unit.name) {
            // The config did not ask to enable this unit, so a failure is not an error.
            if let Err(error) = enable(builder, unit, &name, is_declared) {
                log::debug!("not applying the preset of {name}: {error}");
            }
        }
    }
    let disk = Tree::new(builder.tree.disk);
    let mut still_linked = HashSet::new();
    for (link, tag) in builder.unmanaged.iter() {
        if let Subject::Enablement(name) = &tag.subject
            && builder.tree.on_disk(link)?.is_some()
        {
            still_linked.insert(name.clone());
        }
    }
    let enabled_before = old.enabled_units();
    for unit in new.units.iter().filter(|unit| unit.enabled == Some(true)) {
        if !still_linked.contains(&unit.name)
            && (is_rollback || enabled_before.contains(&*unit.name))
            && run_once::disables_itself(
                if is_rollback { &builder.tree } else { &disk },
                &unit.name,
            )
            && ExistingLinks::scan(&disk)?.of(&unit.name).is_empty()
        {
            for link in links_of(&disk, &unit.name, |_| true).unwrap_or_default() {
                set_unheld(builder, unit, &link.path, None)?;
            }
            builder.problems.push(Problem::warning(
                &unit.source,
                &unit.name,
                "it has disabled itself, and stays disabled",
            ));
            builder.self_disabled.push(unit.name.clone());
            continue;
        }
        let caveat = match look_up(&builder.tree, &unit.name) {
            Ok(Lookup::Missing) => Some("not enabled, as the host has no such unit"),
            Ok(Lookup::Masked) => Some("not enabled, as it is masked"),
            Ok(Lookup::Found(file)) if file.lacks_instance() => Some(
                "a template with no DefaultInstance starts nothing by itself; enable an instance",
            ),
            _ => None,
        };
        builder
            .problems
            .extend(caveat.map(|message| Problem::warning(&unit.source, &unit.name, message)));
        let outcome = enable(builder, unit, &unit.name, is_declared);
        builder.problems.extend(outcome.err().map(|error| problem(unit, error)));
    }
    let existing = ExistingLinks::scan(&builder.tree)?;
    for unit in new.units.iter().filter(|unit| unit.enabled == Some(false)) {
        let outcome = disable(builder, unit, &existing, is_declared);
        builder.problems.extend(outcome.err().map(|error| problem(unit, error)));
    }
    // Links that somebody else made to a unit that is leaving would be left dangling.
    for unit in &old.units {
        if is_missing(&builder.tree, unit) && !is_missing(&disk, unit) {
            existing
                .of(&unit.name)
                .iter()
                .try_for_each(|link| set_unheld(builder, unit, link, None))?;
        }
    }
    Ok(())
}

/// Claims links that existed before their unit's file, so that they survive its removal too.
fn keep_earlier_links(builder: &mut Builder<'_>, old: &Desired, arriving: &[&Unit]) -> Result<()> {
    let existing = ExistingLinks::scan(&builder.tree)?;
    let disk = Tree::new(builder.tree.disk);
    let old_names = HashSet::<_>::from_iter(old.units.iter().map(|unit| &unit.name));
    for unit in arriving.iter().filter(|unit| !existing.of(&unit.name).is_empty()) {
        let was_supplied = old_names.contains(&unit.name) && !is_missing(&disk, unit);
        for link in existing.of(&unit.name) {
            let path = builder.tree.resolve(link)?;
            let is_earlier = !was_supplied || builder.unmanaged.contains_key(&path);
            if is_earlier && !builder.claims.contains_key(&path) && !is_missing(&builder.tree, unit)
            {
                builder.claim(&path, tag(unit, link), builder.tree.get(&path)?)?;
            }
        }
    }
    Ok(())
}

/// Whether the config declares this path explicitly, so that enablement must not change it.
fn is_spoken_for(builder: &Builder<'_>, path: &Path) -> bool {
    builder
        .claims
        .get(path)
        .is_some_and(|claim| !matches!(claim.tag.subject, Subject::Enablement(_)))
}

fn enable(
    builder: &mut Builder<'_>,
    unit: &Unit,
    name: &str,
    skip: impl Fn(&str) -> bool,
) -> Result<()> {
    for link in links_of(&builder.tree, name, skip)? {
        let path = builder.tree.resolve(&link.path)?;
        if is_spoken_for(builder, &path) {
            continue;
        }
        let tree = &builder.tree;
        let node = match tree.get(&path)? {
            Some(node)
                if node.link_target().is_some_and(|target| {
                    install::are_equivalent(tree, &path, target, &link.target)
                }) =>
            {
                node
            }
            Some(node)
                if node.link_target().is_none()
                    || (link.is_alias && tree.get(&tree.follow(&path)?)?.is_some()) =>
            {
                return Err(Error::new(format!(
                    "cannot be enabled, as {} exists and is something else; remove that first",
                    link.path.display()
                )));
            }
            _ => link_node(link.target),
        };
        builder.claim(&path, tag(unit, &link.path), Some(node))?;
    }
    Ok(())
}

fn disable(
    builder: &mut Builder<'_>,
    unit: &Unit,
    existing: &ExistingLinks,
    skip: impl Fn(&str) -> bool,
) -> Result<()> {
    let names = match look_up(&builder.tree, &unit.name)? {
        Lookup::Masked => Vec::new(),
        Lookup::Missing => vec![unit.name.clone()],
        Lookup::Found(file) => {
            file.with_companions(&builder.tree, skip)?.into_iter().map(|file| file.name).collect()
        }
    };
    for link in names.iter().flat_map(|name| existing.of(name)) {
        let path = builder.tree.resolve(link)?;
        if !is_spoken_for(builder, &path) {
            builder.claim(&path, tag(unit, link), None)?;
        }
    }
    Ok(())
}
