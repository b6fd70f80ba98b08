//! Gathers configs from files, directories, standard input and URLs.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::config::limits::{self, Exceeded};
use crate::config::{Input, Inputs, Rendered};
use crate::error::{Context, Error, Problem, Result, Source};
use crate::sys::fetch;

/// Butane files are read so that they are explained instead of passed over.
const EXTENSIONS: [&str; 6] = ["yaml", "yml", "json", "ign", "bu", "fcc"];
/// Without this, a config server answers in spec 2.2.
const ACCEPT: &str = "application/vnd.coreos.ignition+json;version=3.5.0, */*;q=0.1";
const NO_DOCUMENT: &str = "holds no document";

/// Reads and merges the inputs named on a command line.
pub fn load(locations: &[OsString]) -> Result<Rendered> {
    load_into(Inputs::default(), locations)
}

pub fn load_into(mut inputs: Inputs, locations: &[OsString]) -> Result<Rendered> {
    for location in locations {
        let path = Path::new(location);
        if path.is_dir() {
            add_directory(&mut inputs, path, path, &|member| Ok(member.into()));
            continue;
        }
        let (label, bytes) = match location.to_str() {
            Some("-") => ("<stdin>".into(), read_bounded(io::stdin().lock(), 0)),
            Some(url) if fetch::is_url(url) => {
                (fetch::redact(url), fetch::get(url, ACCEPT).and_then(|body| read_bounded(body, 0)))
            }
            _ => (path.display().to_string(), read_file(path)),
        };
        if !add(&mut inputs, &label, bytes) {
            inputs.problems.push(error(&label, NO_DOCUMENT));
        }
    }
    inputs.render()
}

/// Reads and merges a directory whose paths `locate` turns into paths that we can open.
pub fn load_directory(
    directory: &Path,
    locate: &dyn Fn(&Path) -> Result<PathBuf>,
) -> Result<Rendered> {
    let mut inputs = Inputs::default();
    add_directory(&mut inputs, directory, &locate(directory)?, locate);
    inputs.render()
}

fn add_directory(
    inputs: &mut Inputs,
    directory: &Path,
    located: &Path,
    locate: &dyn Fn(&Path) -> Result<PathBuf>,
) {
    let label = directory.display().to_string();
    let listing = fs::read_dir(located)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<OsString> = match listing {
        Ok(names) => names,
        Err(cause) => return inputs.problems.push(error(&label, cause)),
    };
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    let mut holds_any = false;
    for path in names.iter().map(|name| directory.join(name)) {
        let label = path.display().to_string();
        let why_skipped = if !has_known_extension(&path) {
            "skipped, as only .yaml, .yml, .json and .ign files are read from a directory"
        } else if add(inputs, &label, locate(&path).and_then(|path| read_file(&path))) {
            holds_any = true;
            continue;
        } else {
            NO_DOCUMENT
        };
        inputs.problems.push(Problem::warning(&Source::new(&label), "", why_skipped));
    }
    if !holds_any {
        inputs.problems.push(error(&label, NO_DOCUMENT));
    }
}

/// Returns whether there was anything in it, or anything wrong with it.
fn add(inputs: &mut Inputs, label: &str, bytes: Result<Vec<u8>>) -> bool {
    let path = Path::new(label.trim_matches(['<', '>']));
    let name = if has_known_extension(path) { path.file_stem() } else { path.file_name() };
    match bytes {
        Ok(bytes) => inputs.add(Input {
            label: label.into(),
            default_name: name.unwrap_or_default().to_string_lossy().into(),
            bytes,
        }),
        Err(cause) => {
            inputs.problems.push(error(label, cause));
            true
        }
    }
}

fn has_known_extension(path: &Path) -> bool {
    path.extension()
        .and_then(OsStr::to_str)
        .is_some_and(|extension| EXTENSIONS.contains(&&*extension.to_ascii_lowercase()))
}

fn error(label: &str, message: impl Display) -> Problem {
    Problem::error(&Source::new(label), "", message)
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).context(|| "opening")?;
    let size = file.metadata().context(|| "reading")?.len();
    read_bounded(file, size)
}

fn read_bounded(reader: impl Read, expected_size: u64) -> Result<Vec<u8>> {
    let limit = limits::INPUT_BYTES as u64;
    if expected_size <= limit {
        let mut bytes = Vec::with_capacity(expected_size as usize + 1);
        reader.take(limit + 1).read_to_end(&mut bytes).context(|| "reading")?;
        if bytes.len() <= limits::INPUT_BYTES {
            return Ok(bytes);
        }
    }
    Err(Error::new(Exceeded::Input.to_string()))
}
