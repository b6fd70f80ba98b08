//! `storage.trees`: local directories, as files, directories and links.

use std::collections::HashMap;

use super::places::Places;
use super::rewrite::require;
use super::sugar::Tree;
use crate::base::error::{Error, Result};
use crate::config::data_url;
use crate::config::document::Report;
use crate::config::ignition::{Config, Directory, File, Link, Mode, Storage, is_absent};
use crate::config::references::{LocalFiles, TreeEntry};

/// By path, the list that has its entry and the position there.
type Declared = HashMap<String, (&'static str, usize)>;

pub fn add(
    config: &mut Config,
    trees: &[Tree],
    local_files: Option<&dyn LocalFiles>,
    places: &mut Places,
    report: &mut Report<'_>,
) {
    let mut declared =
        if trees.is_empty() { Declared::new() } else { declared_in(&config.storage) };
    for (i, tree) in trees.iter().enumerate() {
        let section = format!("storage.trees[{i}]");
        let modes = [("file_mode", tree.file_mode), ("dir_mode", tree.dir_mode)];
        let decimal = modes.into_iter().find_map(|(key, mode)| Some((key, mode?.likely_meant()?)));
        if let Some((key, meant)) = decimal {
            let message = format_args!("this mode is decimal; write {meant}");
            report.error(format_args!("{section}.{key}"), message);
            continue;
        }
        match add_one(&mut config.storage, &mut declared, tree, local_files) {
            Ok(items) => items.into_iter().for_each(|item| places.add_generated(item, &section)),
            Err(error) => report.error(format_args!("{section}.local"), error),
        }
    }
}

fn declared_in(Storage { files, directories, links, .. }: &Storage) -> Declared {
    (files.iter().zip(0..).map(|(it, i)| (it.path.clone(), ("files", i))))
        .chain(directories.iter().zip(0..).map(|(it, i)| (it.path.clone(), ("directories", i))))
        .chain(links.iter().zip(0..).map(|(it, i)| (it.path.clone(), ("links", i))))
        .collect()
}

/// An entry with no contents or target gets them from the tree. Returns the new entries' places.
fn add_one(
    Storage { files, directories, links, .. }: &mut Storage,
    declared: &mut Declared,
    tree: &Tree,
    local_files: Option<&dyn LocalFiles>,
) -> Result<Vec<String>> {
    if tree.local.is_empty() {
        return Err(Error::new("it is missing; name a directory"));
    }
    let has_directories =
        tree.dir_mode.is_some() || !is_absent(&tree.user) || !is_absent(&tree.group);
    let mut added = Vec::new();
    for (relative, entry) in require(local_files)?.walk(&tree.local)? {
        let path = destination(&tree.path, &relative);
        let (user, group) = (tree.user.clone(), tree.group.clone());
        let found = declared.get(&path).copied();
        let mut declare = |list, i| {
            declared.insert(path.clone(), (list, i));
            added.push(format!("storage.{list}[{i}]"));
        };
        match (entry, found) {
            (TreeEntry::Directory, _) if !has_directories => {}
            (TreeEntry::Directory, None) => {
                declare("directories", directories.len());
                let mode = tree.dir_mode.or(Some(Mode::DIRECTORY));
                directories.push(Directory { path, mode, user, group, ..Directory::default() });
            }
            (TreeEntry::File { bytes, is_executable }, own @ (None | Some(("files", _))))
                if own.is_none_or(|(_, i)| files[i].contents.source.is_none()) =>
            {
                let i = own.map_or(files.len(), |(_, i)| i);
                if own.is_none() {
                    declare("files", i);
                    files.push(File { path, user, group, ..File::default() });
                }
                let mode = if is_executable { Mode::EXECUTABLE } else { Mode::FILE };
                files[i].mode.get_or_insert(tree.file_mode.unwrap_or(mode));
                files[i].contents.source = Some(data_url::encode(&bytes).into());
            }
            (TreeEntry::Link { target }, Some(("links", i))) if links[i].target.is_empty() => {
                links[i].target = target
            }
            (TreeEntry::Link { target }, None) => {
                declare("links", links.len());
                links.push(Link { path, target, user, group, ..Link::default() });
            }
            _ => return Err(Error::new(format!("{path} is in this tree, and in another entry"))),
        }
    }
    Ok(added)
}

/// Like Butane, this drops a trailing or doubled slash.
fn destination(top: &str, relative: &str) -> String {
    let names = top.split('/').chain(relative.split('/')).filter(|it| !matches!(*it, "" | "."));
    let root = if top.is_empty() || top.starts_with('/') { "/" } else { "" };
    format!("{root}{}", Vec::from_iter(names).join("/"))
}
