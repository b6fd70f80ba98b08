//! A root to apply configs to, laid out as CoreOS is.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{DAEMON, MCDCTL, Ran, Snapshot, run, tool, walk};

pub const STATE: &str = "/var/lib/machine-config-daemon";
pub const PENDING: &str = "/var/lib/machine-config-daemon/update.pending";
pub const SHARED: &str = "/etc/machine-config-daemon";
pub const CURRENT_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
pub const SERVED_CONFIG: &str = "/etc/mcs-machine-config-content.json";
pub const ENCAPSULATED_CONFIG: &str = "/etc/ignition-machine-config-encapsulated.json";
pub const CORE_KEYS: &str = "/var/home/core/.ssh/authorized_keys.d/ignition";
pub const WANTS: &str = "/etc/systemd/system/multi-user.target.wants";
pub const SHADOW: &str =
    "root:!:19000::::::\ncore:$6$before:19000:0:99999:7:::\nops::19000::::::\n";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub struct Scratch {
    /// Holds the root, and the inputs beside it.
    pub directory: TempDir,
    pub root: PathBuf,
}

impl Scratch {
    pub fn bare() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("root");
        fs::create_dir(&root).unwrap();
        Self { directory, root }
    }

    pub fn coreos() -> Self {
        let host = Self::bare();
        for directory in [
            "/etc/systemd/system",
            "/var/lib",
            "/var/usrlocal",
            "/var/opt",
            "/var/home/core",
            "/var/home/ops",
            "/run",
        ] {
            fs::create_dir_all(host.path(directory)).unwrap();
        }
        host.link("/home", "var/home")
            .link("/opt", "/var/opt")
            .link("/usr/local", "../var/usrlocal")
            .link("/var/run", "../run");
        host.write(
            "/usr/lib/os-release",
            "ID=\"rhcos\"\nVARIANT_ID=coreos\nRHEL_VERSION=\"9.4\"\n",
        );
        host.write(
            "/usr/lib/systemd/system-preset/99-default.preset",
            "enable preset-*\ndisable *\n",
        );
        host.write("/etc/passwd", "root:x:0:0::/root:/bin/bash\ncore:x:1000:1000:Admin:/home/core:/bin/bash\nops:x:1001:1001::/home/ops:/bin/sh\n");
        host.write("/etc/group", "root:x:0:\nwheel:x:10:core\ncore:x:1000:\nops:x:1001:\n");
        host.write("/usr/lib/passwd", "chrony:x:994:992::/var/lib/chrony:/sbin/nologin\n");
        host.write("/usr/lib/group", "chrony:x:992:\n");
        host.write("/etc/shadow", SHADOW).chmod("/etc/shadow", 0o600);
        for (home, id) in
            [("/var/home/core", 1000), ("/var/home/ops", 1001)].into_iter().filter(|_| is_root())
        {
            chown(host.path(home), Some(id), Some(id)).unwrap();
        }
        host
    }

    pub fn copy(&self) -> Self {
        let copy = Self::bare();
        tool("cp", &[&"-aT", &self.root, &copy.root]);
        copy
    }

    /// `path` must not pass through an absolute link, which would lead out of the root.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.strip_prefix('/').unwrap())
    }

    fn with_parents(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// A new file gets mode 0644, whatever the umask.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let is_new = !self.exists(path);
        fs::write(self.with_parents(path), contents).unwrap();
        if is_new { self.chmod(path, 0o644) } else { self }
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.with_parents(path)).unwrap();
        self
    }

    pub fn chmod(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.path(path)).or_else(|_| fs::remove_dir_all(self.path(path))).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn target(&self, path: &str) -> Option<String> {
        Some(fs::read_link(self.path(path)).ok()?.display().to_string())
    }

    /// The pending update, or null.
    pub fn pending(&self) -> serde_json::Value {
        let bytes = std::fs::read(self.path(PENDING));
        bytes.map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn metadata(&self, path: &str) -> fs::Metadata {
        self.path(path).symlink_metadata().unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    #[track_caller]
    pub fn mode(&self, path: &str) -> u32 {
        self.metadata(path).mode() & 0o7777
    }

    pub fn everything(&self) -> Snapshot {
        Snapshot::of(&self.root)
    }

    /// All but the daemon's own directories.
    pub fn tree(&self) -> Snapshot {
        self.everything().without(&[STATE, SHARED])
    }

    /// The inode and change time of everything but the lock: any write at all shows in these.
    pub fn stamps(&self) -> BTreeMap<String, (u64, i64, i64)> {
        let mut stamps = BTreeMap::new();
        walk(&self.root, |name, _, metadata| {
            _ = stamps.insert(name, (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
        });
        stamps.remove(&format!("{STATE}/lock"));
        stamps
    }

    /// Saves an input beside the root, where commands find it by `name`.
    pub fn input(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(MCDCTL);
        command.current_dir(self.directory.path()).arg("--root").arg(&self.root).args(arguments);
        command
    }

    pub fn mcdctl(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    /// Runs a command with `config` as its last argument, under the name `config.json`.
    pub fn on(&self, arguments: &[&str], config: &Value) -> Ran {
        self.input("config.json", config.to_string());
        run(self.command(arguments).arg("config.json"))
    }

    /// Applies a config, checks that it then verifies, and returns the report.
    #[track_caller]
    pub fn apply(&self, config: &Value) -> Value {
        let report = self.on(&["apply", "--json"], config).ok().json();
        self.mcdctl(&["verify"]).ok();
        report
    }

    /// Each generation's config and outcome.
    pub fn history(&self) -> Vec<String> {
        let report = self.mcdctl(&["history", "--json"]).ok().json();
        let words =
            |it: &Value| ["config", "outcome"].map(|key| it[key].as_str().unwrap().to_owned());
        report["generations"].as_array().unwrap().iter().map(|it| words(it).join(" ")).collect()
    }

    /// Checks that a config is refused with each of `messages`, and that nothing at all changes.
    #[track_caller]
    pub fn refuses(&self, config: &Value, messages: &[&str]) {
        let before = self.stamps();
        for command in ["plan", "apply"] {
            let ran = self.on(&[command], config);
            messages.iter().fold(ran.exits(1), |ran, message| ran.says(message));
        }
        assert_eq!(self.stamps(), before);
    }

    pub fn once_from(&self, location: &str, arguments: &[&str]) -> Ran {
        let mut command = Command::new(DAEMON);
        command.current_dir(self.directory.path()).args([
            "start",
            "--once-from",
            location,
            "--root-mount",
        ]);
        run(command.arg(&self.root).args(arguments))
    }
}
