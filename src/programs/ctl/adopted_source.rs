//! How `adopt` leaves a config in `/etc/machine-config.d`, for an `apply` with no input to read.

use std::path::{Path, PathBuf};

use super::args::Args;
use crate::base::error::{Context, Error, Result};
use crate::base::paths::LOCAL_CONFIGS;
use crate::cli::files::read_regular_file;
use crate::cli::inputs;
use crate::config::{self, LocalFiles, MachineConfig, Mode, TreeEntry};
use crate::host::Host;
use crate::plan::{Adoption, Disk, Edits, Tree};

/// Holds a copy. It is hidden, so that its files are not taken for inputs.
const COPIES: &str = "/etc/machine-config.d/.provisioned";

pub enum Source {
    Json(String),
    /// A Butane file that is there already.
    InPlace(PathBuf),
    /// A link to a Butane file, at a path on the host.
    Link(PathBuf),
    /// A link to a copy of a Butane file, and the copies of that and of its local files.
    Copy(PathBuf, Vec<(PathBuf, TreeEntry)>),
}

impl Source {
    /// None unless the input is one Butane file.
    pub fn of_butane(host: &Host, args: &Args) -> Result<Option<Self>> {
        let [input] = &args.inputs[..] else { return Ok(None) };
        let file = Path::new(input).canonicalize().unwrap_or_default();
        let bytes = if file.is_file() { read_regular_file(&file).ok() } else { None };
        let Some((local_paths, bytes)) = bytes.and_then(|it| Some((config::local_paths(&it)?, it)))
        else {
            return Ok(None);
        };
        let needs_files_dir = args.files_dir.is_some() && !local_paths.is_empty();
        if let Some(path) = lasting_path(host, &file).filter(|_| !needs_files_dir) {
            let is_in_place = path.parent() == Some(&host.follow(LOCAL_CONFIGS)?);
            return Ok(Some(if is_in_place { Self::InPlace(path) } else { Self::Link(path) }));
        }
        let copy_of = |path: &str| {
            let names = Path::new(path).components().filter(|it| it.as_os_str() != "/");
            let mut copy = PathBuf::from(COPIES);
            for name in names {
                match name.as_os_str().to_str() {
                    Some("..") if copy != Path::new(COPIES) => _ = copy.pop(),
                    Some(".." | ".") => {}
                    _ => copy.push(name),
                }
            }
            copy
        };
        let mut copies = Vec::new();
        if let Some(files) = args.reader().files_for(Some(&file))? {
            // A path that cannot be read is reported, with its line, when the config is read.
            for path in
                files.with_nested(local_paths).iter().filter(|path| files.locate(path).is_ok())
            {
                if let Ok(tree) = files.walk(path) {
                    copies.extend(
                        tree.into_iter().map(|(it, entry)| (copy_of(path).join(it), entry)),
                    );
                } else if let Ok(bytes) = files.read(path) {
                    copies.push((copy_of(path), TreeEntry::File { bytes, is_executable: false }));
                }
            }
        }
        let target = Path::new(COPIES).join(file.file_name().unwrap_or_default());
        let is_in_the_way = |(path, _): &(PathBuf, _)| *path == target || path == Path::new(COPIES);
        if needs_files_dir && copies.iter().any(is_in_the_way) {
            let advice = "move it into the directory of --files-dir, and leave that option out";
            return Err(Error::new(format!(
                "{} would be among its own local files; {advice}",
                file.display()
            )));
        }
        copies.push((target.clone(), TreeEntry::File { bytes, is_executable: false }));
        Ok(Some(Self::Copy(target, copies)))
    }

    pub fn path(&self) -> String {
        match self {
            Self::Json(_) => path_with("json"),
            Self::InPlace(path) => path.display().to_string(),
            Self::Link(_) | Self::Copy(..) => path_with("bu"),
        }
    }

    pub fn link_target(&self) -> Option<&Path> {
        match self {
            Self::Json(_) | Self::InPlace(_) => None,
            Self::Link(target) | Self::Copy(target, _) => Some(target),
        }
    }

    pub fn write(&self, host: &Host, edits: &mut Edits<'_>) -> Result<()> {
        // The link is relative, so that it stays inside a root that is not the running host.
        let up = PathBuf::from_iter(host.follow(LOCAL_CONFIGS)?.iter().skip(1).map(|_| ".."));
        let link =
            self.link_target().map(|target| up.join(target.strip_prefix("/").unwrap_or(target)));
        for path in ["json", "bu"].map(path_with).into_iter().filter(|it| !self.is_at(it)) {
            let is_same = match (self, edits.remove(&path)?) {
                (_, None) => true,
                (Self::Json(text), Some(found)) => *edits.bytes(&found)? == *text.as_bytes(),
                (_, Some(found)) => link.is_some() && found.link_target() == link.as_deref(),
            };
            if !is_same {
                return Err(Error::new(format!("{path} holds another config; remove it first")));
            }
        }
        edits.make_private_directory(LOCAL_CONFIGS)?;
        if let Self::Copy(_, copies) = self {
            for (path, entry) in copies {
                if let (TreeEntry::File { bytes, .. }, Some(found)) = (entry, edits.read(path)?)
                    && found != *bytes
                {
                    let path = path.display();
                    return Err(Error::new(format!(
                        "{path} holds another version; remove {COPIES} first"
                    )));
                }
            }
            for (path, entry) in copies {
                match entry {
                    TreeEntry::Directory => edits.make_private_directory(path),
                    TreeEntry::Link { target } => edits.link(path, target),
                    TreeEntry::File { bytes, is_executable } => {
                        let mode = if *is_executable { Mode::EXECUTABLE } else { Mode::FILE };
                        edits.write(path, bytes.clone(), mode)
                    }
                }
                .context(|| path.display())?;
            }
        }
        match self {
            Self::Json(text) => edits.write(self.path(), text.clone().into(), Mode::PRIVATE_FILE),
            _ => link.map_or(Ok(()), |target| edits.link(self.path(), target)),
        }
    }

    fn is_at(&self, path: &str) -> bool {
        matches!(self, Self::InPlace(own) if own == Path::new(path))
    }
}

/// Names the adopted config after its Butane file, so that it is the same config by either path.
pub fn name_after_file(host: &Host, config: &mut MachineConfig) -> Result<()> {
    if config.name == Adoption::BASE && host.has(&path_with("bu"))? {
        config.name = inputs::default_name(&host.follow(path_with("bu"))?);
    }
    Ok(())
}

fn path_with(extension: &str) -> String {
    format!("{LOCAL_CONFIGS}/{}.{extension}", Adoption::BASE)
}

/// The file's path on the host, unless a reboot would remove it or anybody could replace it.
fn lasting_path(host: &Host, file: &Path) -> Option<PathBuf> {
    let path = Path::new("/").join(file.strip_prefix(host.root.outside(Path::new("/"))).ok()?);
    let tree = Tree::new(host);
    let is_private = |path: &Path| {
        tree.get(path).is_ok_and(|node| node.is_some_and(|it| it.attributes.mode.0 & 0o002 == 0))
    };
    let is_volatile = host.is_running() && host.is_in_memory(path.parent()?).ok()?;
    (path.ancestors().all(is_private) && !is_volatile).then_some(path)
}
