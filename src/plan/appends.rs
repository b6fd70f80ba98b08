//! Text that a config appends to a file whose other contents stay the host's.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::config::Contents;
use crate::plan::disk::entry::{FsEntry, Kind};
use crate::plan::disk::tree::Tree;
use crate::plan::originals::is_too_large_to_copy;

/// The largest file that we append to, as it is held in memory.
const MAX_BYTES: u64 = crate::config::limits::EXPANDED_BYTES as u64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Appended {
    how: How,
    /// For each line of the text that the file had too, by its index: how often it had it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    own_lines: Vec<(usize, usize)>,
}

/// How the config's text came to be in the file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum How {
    /// We added it, at the start of a line. Elsewhere, as after a `#`, it does not count.
    AsLines,
    /// It may follow other text on its line: the file had no last line break, or Ignition added it.
    Anywhere,
    /// The file had those lines already, so they stay when the config lets go.
    Found,
}

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn count_lines(bytes: &[u8]) -> HashMap<&[u8], usize> {
    let mut counts = HashMap::new();
    lines(bytes).for_each(|line| *counts.entry(line).or_default() += 1);
    counts
}

/// The last place where `text` is in a file.
fn find(file: &[u8], text: &[u8], how: How) -> Option<Range<usize>> {
    let starts = (0..=file.len().checked_sub(text.len())?).rev();
    let mut matches = starts.filter(|at| file[*at..].starts_with(text));
    let at_line_start = matches.clone().find(|at| *at == 0 || file[at - 1] == b'\n');
    let at = at_line_start.or_else(|| matches.next().filter(|_| how == How::Anywhere))?;
    Some(at..at + text.len())
}

pub fn holds(file: &[u8], text: &[u8]) -> bool {
    find(file, text, How::Anywhere).is_some()
}

impl Appended {
    /// For `text` that is appended to `before`.
    fn new(how: How, before: &[u8], text: &[u8]) -> Self {
        let counts = count_lines(before);
        let own_lines = lines(text).enumerate().filter_map(|(i, it)| Some((i, *counts.get(it)?)));
        Self { how, own_lines: own_lines.collect() }
    }

    pub fn by_ignition(os_default: &[u8], text: &[u8]) -> Self {
        Self::new(How::Anywhere, os_default, text)
    }

    /// The file without the text. If somebody has edited that, what is left of its lines goes.
    fn take_out(&self, mut file: Vec<u8>, text: &[u8]) -> Vec<u8> {
        if self.how == How::Found {
            return file;
        }
        if let Some(range) = find(&file, text, self.how) {
            file.drain(range);
            return file;
        }
        let (in_file, own) = (count_lines(&file), BTreeMap::from_iter(self.own_lines.clone()));
        let mut ours = count_lines(text);
        for (i, line) in lines(text).enumerate() {
            let added = in_file.get(line).unwrap_or(&0).saturating_sub(*own.get(&i).unwrap_or(&0));
            ours.entry(line).and_modify(|count| *count = added.min(*count));
        }
        let is_ours = |line: &[u8], ours: &mut HashMap<&[u8], usize>| {
            ours.get_mut(line).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
        };
        let mut kept = Vec::from_iter(lines(&file).rev().filter(|line| !is_ours(line, &mut ours)));
        kept.reverse();
        kept.concat()
    }
}

/// A user could make a file of theirs any size, to fill the disk with our copy of it.
pub fn is_too_large(file: &FsEntry, tree: &Tree<'_>) -> Result<bool> {
    let Some(path) = file.found_at() else { return Ok(false) };
    Ok(file.size_on_disk() > MAX_BYTES || is_too_large_to_copy(tree, path, file)?)
}

fn read(file: &FsEntry, tree: &Tree<'_>) -> Result<Vec<u8>> {
    if is_too_large(file, tree)? {
        return Err(Error::new("the file is too large to have text added or taken out"));
    }
    Ok(file.bytes(tree.disk)?.into_owned())
}

/// Appends `text` unless it is there. `earlier` is set if the old config appended the same.
pub fn add(
    file: &mut FsEntry,
    text: &Contents,
    earlier: Option<&Appended>,
    tree: &Tree<'_>,
) -> Result<Appended> {
    let (mut bytes, text) = (read(file, tree)?, text.bytes().map_err(Error::new)?);
    let is_whole_lines = text.ends_with(b"\n") && !text.trim_ascii().is_empty();
    let found = is_whole_lines.then(|| Appended { how: How::Found, own_lines: Vec::new() });
    if let Some(known) = earlier.cloned().or(found) {
        if find(&bytes, &text, known.how).is_some() {
            return Ok(known);
        }
        bytes = known.take_out(bytes, &text);
    }
    let is_at_line_start = bytes.last().is_none_or(|last| *last == b'\n');
    let how = if is_at_line_start { How::AsLines } else { How::Anywhere };
    let appended = Appended::new(how, &bytes, &text);
    bytes.extend_from_slice(&text);
    file.kind = Kind::File(Some(Contents::new(bytes)));
    Ok(appended)
}

/// Takes `text` out again, and leaves whatever others have written before, within or after it.
pub fn remove(
    file: &mut FsEntry,
    text: &Contents,
    appended: &Appended,
    tree: &Tree<'_>,
) -> Result<()> {
    let (bytes, text) = (read(file, tree)?, text.bytes().map_err(Error::new)?);
    file.kind = Kind::File(Some(Contents::new(appended.take_out(bytes, &text))));
    Ok(())
}
