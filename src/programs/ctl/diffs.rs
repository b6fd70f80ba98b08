//! Unified diffs of a plan's changes.

use std::fmt::{self, Write as _};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Serialize, Serializer};
use similar::TextDiff;

use super::args::Args;
use super::page::{Page, Style};
use crate::base::error::Result;
use crate::base::paths;
use crate::config::limits;
use crate::plan::{Change, Difference, Disk, FsEntry, Kind};
use crate::sys::logging::printable;

/// After this long on one file, a larger diff is better than a longer wait.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A longer diff is not held in memory.
const MAX_KEPT: usize = 64 << 10;

#[derive(Serialize)]
pub struct Diff {
    path: PathBuf,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Unified(String),
    #[serde(rename = "unified")]
    Long(Texts),
    Hidden(&'static str),
}

/// The old file and the new. Their diff, which may be as large as both, is made as it is written.
struct Texts {
    names: [String; 2],
    texts: [String; 2],
}

/// One diff for each change to a file's bytes, if the command line asks for them.
pub fn of(changes: &[Change], disk: &dyn Disk, args: &Args) -> Result<Option<Vec<Diff>>> {
    args.diff.then(|| all(changes, disk, args)).transpose()
}

pub fn all(changes: &[Change], disk: &dyn Disk, args: &Args) -> Result<Vec<Diff>> {
    let mut diffs = Vec::new();
    for change in changes {
        let files =
            [&change.before, &change.after].map(|node| node.as_ref().filter(|node| node.is_file()));
        let keeps_bytes = files.iter().all(Option::is_some)
            && !change.differences.contains(&Difference::Contents);
        // The diff of its target shows what happens to a hard link.
        let follows_target = matches!(change.after, Some(FsEntry { kind: Kind::HardLink(_), .. }))
            && !matches!(change.differences[..], [Difference::Type { .. }]);
        if files.iter().all(Option::is_none) || keeps_bytes || follows_target {
            continue;
        }
        let is_secret = *change.path == *paths::PULL_SECRET
            || !change.is_reachable_by_all
            || files.iter().flatten().any(|file| !file.attributes.mode.is_world_readable());
        let body = if change.holds_credential() || change.is_credential_store() {
            Body::Hidden("it holds a credential")
        } else if is_secret && !args.show_secrets {
            Body::Hidden("secret; --show-secrets shows it")
        } else {
            unified(&change.path, files, disk)?
        };
        diffs.push(Diff { path: change.path.to_path_buf(), body });
    }
    Ok(diffs)
}

fn unified(path: &Path, files: [Option<&FsEntry>; 2], disk: &dyn Disk) -> Result<Body> {
    if files.iter().flatten().any(|file| file.size_on_disk() > limits::INPUT_BYTES as u64) {
        return Ok(Body::Hidden("too large"));
    }
    let [old, new] = files.map(|file| file.map(|file| file.bytes(disk)).transpose());
    let texts = [old?, new?].map(|bytes| {
        String::from_utf8(bytes.unwrap_or_default().into()).ok().filter(|text| !text.contains('\0'))
    });
    let [Some(old), Some(new)] = texts else { return Ok(Body::Hidden("binary")) };
    let names = files
        .map(|file| file.map_or("/dev/null".into(), |_| printable(&path.display().to_string())));
    let texts = Texts { names, texts: [old, new] };
    let mut short = io::Cursor::new([0; MAX_KEPT]);
    Ok(match io::Write::write_fmt(&mut short, format_args!("{texts}")) {
        Ok(()) => {
            let written = &short.get_ref()[..short.position() as usize];
            Body::Unified(String::from_utf8_lossy(written).into())
        }
        Err(_) => Body::Long(texts),
    })
}

impl fmt::Display for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { names: [old_name, new_name], texts: [old, new] } = self;
        let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(old, new);
        diff.unified_diff().header(old_name, new_name).fmt(f)
    }
}

impl Serialize for Texts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn write(page: &mut Page, diffs: Option<&[Diff]>) {
    for Diff { path, body } in diffs.unwrap_or_default() {
        match body {
            Body::Hidden(why) => page.line(
                Style::Faint,
                format_args!("The diff of {} is hidden: {why}.", path.display()),
            ),
            Body::Unified(diff) => write_lines(page, diff),
            Body::Long(texts) => write_lines(page, texts),
        }
    }
}

fn write_lines(page: &mut Page, diff: impl fmt::Display) {
    let mut lines = Lines { page, line: String::new(), count: 0 };
    _ = write!(lines, "{diff}");
    // The last line may end in a carriage return alone.
    if !lines.line.is_empty() {
        _ = writeln!(lines);
    }
}

/// Styles each line of a diff as it is completed.
struct Lines<'a> {
    page: &'a mut Page,
    line: String,
    count: usize,
}

impl fmt::Write for Lines<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for part in text.split_inclusive('\n') {
            self.line += part;
            let Some(line) = self.line.strip_suffix('\n') else { continue };
            let style = match line.as_bytes() {
                _ if self.count < 2 => Style::Bold,
                [b'+', ..] => Style::Green,
                [b'-', ..] => Style::Red,
                [b'@', ..] => Style::Faint,
                _ => Style::Plain,
            };
            self.page.line(style, line);
            self.line.clear();
            self.count += 1;
        }
        Ok(())
    }
}
