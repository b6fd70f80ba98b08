//! The host's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Host;

const NAME: &[u8] = b"machine-config-daemon";
/// The kernel keeps this much of a program's name.
const NAME_LENGTH: usize = 15;

/// The process ID of a `machine-config-daemon start` that is neither this program nor `ours`, the
/// holder of the daemon's lock. So it is the Go daemon.
pub fn other_daemon(host: &Host, ours: impl Fn() -> Option<u32>) -> Option<u32> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let this_program = identity(Path::new("/proc/self/exe"));
    // Processes come and go meanwhile, so one that cannot be read is simply not the one.
    fs::read_dir(host.root.outside(Path::new("/proc"))).ok()?.flatten().find_map(|entry| {
        let (pid, process) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
        if !fs::read(process.join("comm")).ok()?.starts_with(&NAME[..NAME_LENGTH]) {
            return None;
        }
        // Any user can give a process any name.
        let is_roots = entry.metadata().ok()?.uid() == 0;
        if !is_roots || identity(&process.join("exe")) == this_program || Some(pid) == ours() {
            return None;
        }
        // This comes last, as a daemon that has lost its lock by exiting has no command line.
        let line = fs::read(process.join("cmdline")).ok()?;
        let mut words = line.split(|&byte| byte == 0);
        (words.any(|word| word.ends_with(NAME)) && words.any(|word| word == b"start"))
            .then_some(pid)
    })
}
