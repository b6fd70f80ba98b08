//! Paths with a fixed meaning on a host, each as seen from that host's root.

use std::path::Path;

/// Shared with the Go daemon, so what is in it keeps that daemon's formats.
pub const SHARED_DIR: &str = "/etc/machine-config-daemon";
pub const CURRENT_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
pub const CURRENT_IMAGE: &str = "/etc/machine-config-daemon/currentimage";
/// The Node annotations that the config server gave a new node. Exists until the node has joined.
pub const INITIAL_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
/// An old Go daemon's record of a reboot that it has begun.
pub const GO_STATE: &str = "/etc/machine-config-daemon/state.json";
pub const ORIGINALS: &str = "/etc/machine-config-daemon/orig";
pub const NO_ORIGINALS: &str = "/etc/machine-config-daemon/noorig";
pub const POLICY: &str = "/etc/machine-config-daemon/policy.yaml";
pub const FOLLOW_SETTINGS: &str = "/etc/machine-config-daemon/follow.yaml";
pub const ALLOWED_SIGNERS: &str = "/etc/machine-config-daemon/allowed_signers";
pub const HEALTH_CHECKS: &str = "/etc/machine-config-daemon/health.d";

/// Our own state directory. The relative names below are inside it.
pub const STATE_DIR: &str = "/var/lib/machine-config-daemon";
pub const MANIFEST: &str = "ledger.json";
pub const CLUSTER_FILES_RECORD: &str = "supplied.json";
pub const RESERVE: &str = "reserve";
pub const DEPLOYMENT: &str = "deployment.json";
pub const VOLATILE: &str = "volatile.json";
pub const DISPLACED: &str = "displaced";
pub const MIGRATED_ORIGINALS: &str = "carried";
pub const FETCHED: &str = "fetched";
pub const GENERATIONS: &str = "generations";
pub const RESCUE: &str = "rescue";
pub const LOCK: &str = "lock";
pub const DAEMON_LOCK: &str = "daemon.lock";
pub const OS_LOCK: &str = "os.lock";
pub const HEALTH_LOCK: &str = "health.lock";

/// The mirror of the repository that the host follows.
pub const CACHE_DIR: &str = "/var/cache/machine-config-daemon";

/// What `mcdctl apply` reads when it is given no input.
pub const LOCAL_CONFIGS: &str = "/etc/machine-config.d";
/// The config that the server provisioned the host with.
pub const SERVED_CONFIG: &str = "/etc/mcs-machine-config-content.json";
/// What Ignition writes after the last file of a config.
pub const IGNITION_RESULT: &str = "/etc/.ignition-result.json";
/// The presets by which Ignition enables units.
pub const IGNITION_PRESET: &str = "/etc/systemd/system-preset/20-ignition.preset";
/// Exists until first boot is complete, or reboots.
pub const ENCAPSULATED_CONFIG: &str = "/etc/ignition-machine-config-encapsulated.json";
/// Replaces `ENCAPSULATED_CONFIG` from first boot's reboot until the check that follows it.
pub const FIRST_BOOT_CONFIG: &str = "/var/lib/machine-config-daemon/first-boot-config";
pub const FORCE_FILE: &str = "/run/machine-config-daemon-force";
/// The kubelet's bootstrap kubeconfig, and below it the one that it uses afterwards.
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
pub const KUBELET_KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
/// On OpenShift the kubelet's settings, and under kubeadm its kubeconfig.
pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";
pub const CLOUD_CA: &str =
    "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
pub const REGISTRY_CAS: &str = "/etc/docker/certs.d";
pub const PULL_SECRET: &str = "/var/lib/kubelet/config.json";
/// The pull secret, and the credentials for the cluster's own registry.
pub const REGISTRY_SECRET: &str = "/etc/mco/internal-registry-pull-secret.json";
/// The daemon takes these from the ControllerConfig. A config may list them too, with what they
/// held when it was rendered.
pub const CLUSTER_FILES: [&str; 3] = [KUBELET_CA, CLOUD_CA, REGISTRY_SECRET];
pub const TRUST_BUNDLE: &str =
    "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt";
pub const HOSTNAME: &str = "/etc/hostname";
pub const SHADOW: &str = "/etc/shadow";
pub const UNIT_DIR: &str = "/etc/systemd/system";
pub const RESCUE_UNIT: &str = "/etc/systemd/system/machine-config-rescue.service";
pub const RESCUE_LINK: &str =
    "/etc/systemd/system/sysinit.target.wants/machine-config-rescue.service";

/// What no config may write to, or below.
pub const RESERVED: [&str; 9] = [
    CURRENT_CONFIG,
    ORIGINALS,
    NO_ORIGINALS,
    STATE_DIR,
    CURRENT_IMAGE,
    GO_STATE,
    INITIAL_ANNOTATIONS,
    FORCE_FILE,
    RESCUE_UNIT,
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
