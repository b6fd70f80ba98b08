//! Notices when anything happens to a set of paths, whether or not they exist yet.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::sync::Shared;
use super::{Root, optional};

/// An editor's save is several events, and the file may be missing between two of them.
const QUIET: Duration = Duration::from_millis(100);
const MAX_BURST: Duration = Duration::from_secs(1);

/// The paths to watch, resolved and relative to a root.
#[derive(Clone, Default, PartialEq)]
pub struct Interests {
    pub paths: BTreeSet<PathBuf>,
    /// Directories in which everything is of interest, two levels down.
    pub trees: Vec<PathBuf>,
}

impl Interests {
    fn cover(&self, path: &Path) -> bool {
        // An event on a parent counts too, as replacing a directory replaces all that is below it.
        self.paths.range(path.to_owned()..).next().is_some_and(|next| next.starts_with(path))
            || self.trees.iter().any(|tree| path.starts_with(tree) || tree.starts_with(path))
    }
}

#[derive(Default)]
struct Armed {
    interests: Interests,
    directories: HashMap<i32, Vec<PathBuf>>,
}

pub struct Watcher {
    fd: OwnedFd,
    armed: Shared<Armed>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { fd, armed: Shared::default() })
    }

    /// Sets the paths to watch. Returns true if they changed: an event may then have been missed.
    pub fn follow(&self, root: &Root, interests: Interests) -> io::Result<bool> {
        let mut armed = self.armed.lock();
        if armed.interests == interests {
            return Ok(false);
        }
        armed.interests = interests;
        self.arm(root, &mut armed).inspect_err(|_| armed.interests = Interests::default())?;
        Ok(true)
    }

    /// Blocks until something of interest has happened and settled. Returns the paths that were
    /// renamed into place meanwhile.
    pub fn wait(&self, root: &Root) -> io::Result<Vec<PathBuf>> {
        let mut arrivals = Vec::new();
        while !(self.is_readable(None)? && self.read(&mut arrivals)?) {}
        let started = Instant::now();
        while started.elapsed() < MAX_BURST && self.is_readable(Some(QUIET))? {
            self.read(&mut arrivals)?;
        }
        // Directories may have come, gone or been replaced.
        self.arm(root, &mut self.armed.lock())?;
        Ok(arrivals)
    }

    fn is_readable(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.as_ref()) {
            Err(Errno::INTR) => Ok(true),
            ready => Ok(ready? > 0),
        }
    }

    /// Empties the queue, and returns whether any of it was of interest.
    fn read(&self, arrivals: &mut Vec<PathBuf>) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.fd, &mut buffer);
        let mut is_of_interest = false;
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(is_of_interest),
                other => other?,
            };
            is_of_interest |=
                event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT);
            let armed = self.armed.lock();
            let directories = armed.directories.get(&event.wd()).into_iter().flatten();
            for (directory, name) in directories.zip(event.file_name().into_iter().cycle()) {
                let path = directory.join(OsStr::from_bytes(name.to_bytes()));
                if armed.interests.cover(&path) {
                    is_of_interest = true;
                    arrivals.extend(event.events().contains(ReadFlags::MOVED_TO).then_some(path));
                }
            }
        }
    }

    /// Watches every directory on the way to each path, parents first so that none slips by.
    fn arm(&self, root: &Root, Armed { interests, directories }: &mut Armed) -> io::Result<()> {
        let above = interests.paths.iter().flat_map(|path| path.ancestors().skip(1));
        let trees = interests.trees.iter().flat_map(|tree| tree.ancestors());
        let mut pending: BTreeSet<PathBuf> = above.chain(trees).map(Path::to_owned).collect();
        let mut watched: HashMap<_, Vec<_>> = HashMap::new();
        let flags = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB
            | WatchFlags::MODIFY
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        while let Some(directory) = pending.pop_first() {
            let added = inotify::add_watch(&self.fd, root.outside(&directory), flags);
            let Some(descriptor) = optional(added)? else { continue };
            if interests.trees.contains(&directory) {
                let names = optional(root.list(&directory))?.unwrap_or_default();
                pending.extend(names.into_iter().map(|name| directory.join(name)));
            }
            watched.entry(descriptor).or_default().push(directory);
        }
        for stale in directories.keys().filter(|descriptor| !watched.contains_key(descriptor)) {
            // The kernel has already dropped the watch of a directory that is gone.
            _ = inotify::remove_watch(&self.fd, *stale);
        }
        *directories = watched;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Whether `change` would wake a watcher of `/a/b/file` and of the tree `/tree`.
    fn notices(before: impl Fn(&Path), change: impl Fn(&Path)) -> bool {
        let scratch = tempfile::tempdir().unwrap();
        let (top, root) = (scratch.path(), Root::new(scratch.path()).unwrap());
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::create_dir_all(top.join("tree/below")).unwrap();
        let watcher = Watcher::new().unwrap();
        let interests =
            Interests { paths: ["/a/b/file".into()].into(), trees: vec!["/tree".into()] };
        assert!(watcher.follow(&root, interests.clone()).unwrap());
        assert!(!watcher.follow(&root, interests).unwrap());
        fs::write(top.join("a/b/file"), "").unwrap();
        before(top);
        watcher.wait(&root).unwrap();
        change(top);
        watcher.read(&mut Vec::new()).unwrap()
    }

    fn write(path: &'static str) -> impl Fn(&Path) {
        move |top| fs::write(top.join(path), "text").unwrap()
    }

    #[test]
    fn only_the_interests_count() {
        for (path, counts) in
            [("a/b/file", true), ("tree/below/x", true), ("a/b/file2", false), ("a/bb", false)]
        {
            assert_eq!(notices(|_| {}, write(path)), counts, "{path}");
        }
    }

    #[test]
    fn a_replaced_directory_is_followed() {
        let replace = |top: &Path| {
            fs::rename(top.join("a"), top.join("old")).unwrap();
            fs::create_dir_all(top.join("a/b")).unwrap();
        };
        assert!(notices(|_| {}, replace));
        assert!(notices(replace, write("a/b/file")));
        assert!(!notices(replace, write("old/b/file")));
    }

    #[test]
    fn a_change_lost_to_an_overflow_counts() {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let flood = |top: &Path| {
            let files = ["a/x", "a/y"].map(|name| fs::File::create(top.join(name)).unwrap());
            for file in files.iter().cycle().take(limit.trim().parse().unwrap()) {
                file.set_len(1).unwrap();
            }
            write("a/b/file")(top);
        };
        assert!(notices(|_| {}, flood));
    }
}
