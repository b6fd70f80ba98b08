//! Paths with a fixed meaning on a host, each as seen from that host's root.

use std::path::Path;

/// Shared with the Go daemon, so what is in it keeps that daemon's formats.
pub const SHARED_DIR: &str = "/etc/machine-config-daemon";
pub const CURRENT_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
pub const ORIGINALS: &str = "/etc/machine-config-daemon/orig";
pub const NO_ORIGINALS: &str = "/etc/machine-config-daemon/noorig";
pub const POLICY: &str = "/etc/machine-config-daemon/policy.yaml";

/// Our own state. The names that follow are of things inside it.
pub const STATE_DIR: &str = "/var/lib/machine-config-daemon";
pub const LEDGER: &str = "ledger.json";
pub const DISPLACED: &str = "displaced";
pub const LAST_ERROR: &str = "last-error.json";
pub const LOCK: &str = "lock";

/// What `mcdctl apply` reads when it is given no input.
pub const LOCAL_CONFIGS: &str = "/etc/machine-config.d";
/// The config that the server provisioned the host with.
pub const SERVED_CONFIG: &str = "/etc/mcs-machine-config-content.json";
/// Exists until first boot is complete.
pub const ENCAPSULATED_CONFIG: &str = "/etc/ignition-machine-config-encapsulated.json";
pub const PULL_SECRET: &str = "/var/lib/kubelet/config.json";
pub const SHADOW: &str = "/etc/shadow";
pub const UNIT_DIR: &str = "/etc/systemd/system";

/// What no config may write to, or below.
pub const RESERVED: [&str; 8] = [
    CURRENT_CONFIG,
    ORIGINALS,
    NO_ORIGINALS,
    STATE_DIR,
    "/etc/machine-config-daemon/currentimage",
    "/etc/machine-config-daemon/state.json",
    "/etc/machine-config-daemon/node-annotations.json",
    "/run/machine-config-daemon-force",
];

/// Whether an entry at `path` would overwrite `reserved`, or cut it off by replacing a parent.
pub fn endangers(path: &Path, is_directory: bool, reserved: &Path) -> bool {
    is_within(path, reserved) || (!is_directory && is_within(reserved, path))
}

/// `Path::starts_with` for canonical paths, and several times faster.
fn is_within(path: &Path, top: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(top.as_os_str().as_encoded_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}
