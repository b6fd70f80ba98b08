//! Gathers configs from files, directories, standard input and URLs.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Error, Problem, Result, Source};
use crate::config::limits::{self, Exceeded};
use crate::config::{self, Hash, Input, Inputs};
use crate::sys::fetch::{self, PlainHttp};

/// Includes Butane's extensions, so that such a file gets an error instead of being skipped.
const EXTENSIONS: [&str; 6] = ["yaml", "yml", "json", "ign", "bu", "fcc"];
/// What editors and package managers add to the name of a file's earlier version.
const BACKUP_ENDINGS: [&str; 6] = ["~", ".bak", ".old", ".orig", ".rpmsave", ".rpmorig"];
/// Without this, a config server answers in spec 2.2.
const ACCEPT: &str = "application/vnd.coreos.ignition+json;version=3.5.0, */*;q=0.1";
const NO_DOCUMENT: &str = "holds no document";

/// Turns a path that messages show into one that we can open.
pub type Locate<'a> = &'a dyn Fn(&Path) -> Result<PathBuf>;

/// Reads the inputs that a command line names.
pub fn read(mut inputs: Inputs, locations: &[OsString]) -> Inputs {
    for location in locations {
        let path = Path::new(location);
        if path.is_dir() {
            inputs = read_directory(inputs, path, &|member| Ok(member.into()));
            continue;
        }
        let (label, bytes) = match location.to_str() {
            Some("-") => ("<stdin>".into(), read_bounded(io::stdin().lock(), 0)),
            Some(url) if fetch::is_url(url) => (fetch::redact(url), download(url)),
            _ if is_kustomization(path) => continue,
            _ => (path.display().to_string(), read_file(path)),
        };
        if !add(&mut inputs, &label, bytes) {
            inputs.problems.push(error(&label, NO_DOCUMENT));
        }
    }
    inputs
}

/// The URL's fragment, if it has one, is the hash that the body must have.
fn download(url: &str) -> Result<Vec<u8>> {
    let (url, fragment) = url.split_once('#').map_or((url, None), |(url, it)| (url, Some(it)));
    let hash = fragment.map(Hash::parse).transpose().context(|| "after the #")?;
    let plain = if hash.is_some() { PlainHttp::Anywhere } else { PlainHttp::OnLoopback };
    let bytes = read_bounded(fetch::get(url, ACCEPT, plain)?, 0)?;
    hash.map_or(Ok(()), |hash| hash.verify(&bytes)).map_err(Error::new)?;
    Ok(bytes)
}

pub fn read_directory(mut inputs: Inputs, directory: &Path, locate: Locate<'_>) -> Inputs {
    let list = |located: PathBuf| -> io::Result<Vec<PathBuf>> {
        fs::read_dir(located)?.map(|entry| Ok(directory.join(entry?.file_name()))).collect()
    };
    let listed = locate(directory).and_then(|it| list(it).map_err(|it| Error::new(it.to_string())));
    let mut paths = match listed {
        Ok(paths) => paths,
        Err(cause) => {
            inputs.problems.push(error(directory.display(), cause));
            return inputs;
        }
    };
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    paths.retain(|path| !path.file_name().is_some_and(is_hidden) && !is_kustomization(path));
    paths.sort_by(|a, b| (a.file_stem(), a).cmp(&(b.file_stem(), b)));
    let mut holds_any = false;
    for path in &paths {
        let label = path.display().to_string();
        if !has_known_extension(path) {
            inputs.problems.extend(check_unread(path, &paths, locate));
            continue;
        }
        let bytes = locate(path).and_then(|located| read_regular_file(&located));
        // An empty or `null` file may be a failed command's output. One with comments is intended.
        let has_comment = bytes.as_ref().is_ok_and(|bytes| bytes.contains(&b'#'));
        if add(&mut inputs, &label, bytes) {
            holds_any = true;
        } else if has_comment {
            inputs.problems.push(Problem::warning(&Source::new(&label), "", NO_DOCUMENT));
        } else {
            inputs.problems.push(error(&label, "is empty; make it again, or remove it"));
        }
    }
    if !holds_any {
        inputs.problems.push(error(directory.display(), NO_DOCUMENT));
    }
    inputs
}

/// Reports a skipped path that may hold a config, whose entries would be removed from the host.
fn check_unread(path: &Path, siblings: &[PathBuf], locate: Locate<'_>) -> Option<Problem> {
    let (label, located) = (path.display().to_string(), locate(path).ok()?);
    if located.is_dir() {
        let message = "passed over, as directories are not searched; name it as an input";
        return Some(Problem::warning(&Source::new(&label), "", message));
    }
    let mut originals = BACKUP_ENDINGS.iter().filter_map(|ending| label.strip_suffix(ending));
    let is_backup = originals.any(|original| siblings.iter().any(|sibling| sibling == original));
    let is_config = !is_backup && config::holds_config(&read_regular_file(&located).ok()?);
    let advice = "holds a config, but only .yaml, .yml, .json and .ign files are read; rename it, \
                  or start its name with a dot to leave it out";
    is_config.then(|| error(label, advice))
}

/// Goes by the file name, as a kustomization need not have a `kind`.
fn is_kustomization(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"))
}

/// Adds one input. Returns whether it held a document or caused an error.
fn add(inputs: &mut Inputs, label: &str, bytes: Result<Vec<u8>>) -> bool {
    let path = Path::new(label.trim_matches(['<', '>']));
    let name = if has_known_extension(path) { path.file_stem() } else { path.file_name() };
    match bytes {
        Ok(bytes) => inputs.add(Input {
            label: label.into(),
            default_name: name.unwrap_or_default().display().to_string(),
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

fn error(label: impl Display, message: impl Display) -> Problem {
    Problem::error(&Source::new(&label.to_string()), "", message)
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).context(|| "opening")?;
    let size = file.metadata().context(|| "reading")?.len();
    read_bounded(file, size)
}

/// As `read_file`, for a file found in a directory: refuses a pipe instead of blocking on it.
fn read_regular_file(path: &Path) -> Result<Vec<u8>> {
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
    let file = File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path);
    let file = file.context(|| "opening")?;
    let metadata = file.metadata().context(|| "reading")?;
    if !metadata.is_file() {
        return Err(Error::new("is not a regular file"));
    }
    read_bounded(file, metadata.len())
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
