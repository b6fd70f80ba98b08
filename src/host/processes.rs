//! The host's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Host;

const NAME: &[u8] = b"machine-config-daemon";
/// The kernel keeps this much of a program's name.
const NAME_LENGTH: usize = 15;

/// The process ID of a `machine-config-daemon start` that is not this program. Another release of
/// ours would be kept out by the daemon's lock, so it is the Go daemon.
pub fn go_daemon(host: &Host) -> Option<u32> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let ours = identity(Path::new("/proc/self/exe"));
    // Processes come and go meanwhile, so one that cannot be read is simply not the one.
    fs::read_dir(host.root.outside(Path::new("/proc"))).ok()?.flatten().find_map(|entry| {
        let (pid, process) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
        if !fs::read(process.join("comm")).ok()?.starts_with(&NAME[..NAME_LENGTH]) {
            return None;
        }
        // Any user can give a process any name.
        let is_roots = entry.metadata().ok()?.uid() == 0;
        let line = fs::read(process.join("cmdline")).ok()?;
        let mut words = line.split(|&byte| byte == 0);
        let is_daemon =
            words.any(|word| word.ends_with(NAME)) && words.any(|word| word == b"start");
        (is_roots && is_daemon && identity(&process.join("exe")) != ours).then_some(pid)
    })
}
