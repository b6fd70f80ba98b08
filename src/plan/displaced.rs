//! Keeps a copy of whatever an update would otherwise destroy, such as an edit made by hand.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::change::{Difference, Operation};
use super::desired::{Desired, Subject, Want};
use super::draft::{Draft, ensure_directory};
use super::node::{Kind, Node, Owner};
use super::originals::is_keepable;
use super::passwords;
use crate::config::Mode;
use crate::error::Result;
use crate::paths;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Displaced {
    pub path: PathBuf,
    pub kept_at: PathBuf,
}

/// Puts aside whatever the operations would destroy that is not ours.
pub fn keep(
    draft: &mut Draft<'_>,
    old: &Desired,
    operations: &[Operation],
) -> Result<Vec<Displaced>> {
    let written: HashMap<_, _> = old
        .entries
        .iter()
        .filter(|entry| !matches!(entry.want, Want::Blank | Want::Unmasked))
        .map(|entry| (entry.tag.declared.as_path(), &entry.want))
        .collect();
    let outranked = std::mem::take(&mut draft.outranked);
    let mut doomed = Vec::from_iter(std::mem::take(&mut draft.stranded));
    for operation in operations.iter().filter(|operation| !outranked.contains_key(&operation.path))
    {
        if let Some(before) = operation.before.as_ref().filter(|node| is_keepable(node))
            && !is_expendable(draft, old, &written, operation, before)?
        {
            doomed.push((operation.path.clone(), before.clone()));
        }
    }
    doomed.extend(outranked);
    put_aside(draft, doomed)
}

/// Adds copies of what is at these resolved paths to the draft, in a new numbered directory.
pub fn put_aside(draft: &mut Draft<'_>, doomed: Vec<(PathBuf, Node)>) -> Result<Vec<Displaced>> {
    if doomed.is_empty() {
        return Ok(Vec::new());
    }

    let top = draft.state_dir.join(paths::DISPLACED);
    let number = |path: PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
    let last = draft.tree.children(&top)?.into_iter().filter_map(number).max().unwrap_or(0);
    let directory = top.join((u64::from(last) + 1).to_string());
    let mut displaced = Vec::new();
    for (path, node) in doomed {
        let kept_at = directory.join(path.strip_prefix("/").unwrap_or(&path));
        ensure_directory(
            &mut draft.tree,
            kept_at.parent().unwrap_or(&directory),
            Mode::PRIVATE_DIRECTORY,
        )?;
        draft.tree.set(&kept_at, Some(node));
        displaced.push(Displaced { path, kept_at });
    }
    Ok(displaced)
}

/// Whether what is being replaced lives on elsewhere, or came from the old config.
fn is_expendable(
    draft: &Draft<'_>,
    old: &Desired,
    written: &HashMap<&Path, &Want>,
    operation: &Operation,
    before: &Node,
) -> Result<bool> {
    let Operation { path, after, .. } = operation;
    let Some(tag) = draft.tag(path) else { return Ok(true) };
    let holds = |node: &Node| {
        let differences = Difference::between(before, node, draft.tree.disk);
        differences.is_ok_and(|differences| {
            differences.iter().all(|difference| matches!(difference, Difference::Mode { .. }))
        })
    };
    let holds_kind = |kind| holds(&Node::new(kind, Mode::FILE, Owner::ROOT));
    let original = draft.claims.get(path).and_then(|claim| claim.original.as_ref());
    if *path == draft.pull_secret || original.and_then(Node::found_at) == Some(path) {
        return Ok(true);
    }
    let old_declared = draft.released.get(path).map(|tag| tag.declared.as_path());
    let is_as_written =
        match (old_declared.and_then(|declared| written.get(declared)), &tag.subject) {
            (Some(Want::File(contents, _)), _) => holds_kind(Kind::File(Some(contents.clone()))),
            (Some(Want::Link(target)), _) => holds_kind(Kind::Link(target.clone())),
            (Some(Want::HardLink(target)), _) => {
                let target = draft.tree.resolve(path.with_file_name(target))?;
                draft.tree.on_disk(&target)?.is_some_and(|node| node.is_same_inode(before))
            }
            (_, Subject::SshKeys(user)) => old
                .logins
                .iter()
                .any(|login| login.user == *user && holds_kind(Kind::File(Some(login.key_file())))),
            (_, Subject::Enablement(_)) => before.link_target().is_some(),
            (_, Subject::Password(_)) => {
                passwords::are_as_set(old, &before.bytes(draft.tree.disk)?)
            }
            _ => false,
        };
    Ok(is_as_written || after.as_ref().is_some_and(holds) || original.is_some_and(holds))
}
