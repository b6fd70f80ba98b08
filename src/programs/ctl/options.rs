//! The options, as the help shows them. Each command lists those that it takes.

#[derive(Clone, Copy)]
pub struct Opt {
    pub long: &'static str,
    pub short: Option<char>,
    /// What the help calls its value. It is empty if there is none.
    pub value: &'static str,
    pub help: &'static str,
}

impl Opt {
    const fn new(long: &'static str, value: &'static str, help: &'static str) -> Self {
        Self { long, short: None, value, help }
    }

    const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    /// Takes the option as it was typed, such as `--yes` or `-y`.
    pub fn is(&self, typed: &str) -> bool {
        typed.strip_prefix("--") == Some(self.long)
            || self.short.is_some_and(|short| typed == format!("-{short}"))
    }
}

/// Every command accepts these, so that a script can pass them to all.
pub const COMMON: [Opt; 4] = [ROOT, JSON, YES, VERBOSE];

pub const ROOT: Opt =
    Opt::new("root", "DIR", "Act on DIR in place of /; no service is run, and nothing is rebooted");
pub const JSON: Opt = Opt::new("json", "", "Print the report as JSON");
pub const VERBOSE: Opt = Opt::new("verbose", "", "Log each step").short('v');
pub const HELP: Opt = Opt::new("help", "", "Print this help").short('h');
pub const VERSION: Opt = Opt::new("version", "", "Print the version").short('V');
pub const YES: Opt = Opt::new("yes", "", "Do not ask before going ahead").short('y');
pub const DIFF: Opt = Opt::new("diff", "", "Also show how the contents of each file change");
pub const SHOW_SECRETS: Opt = Opt::new("show-secrets", "", "Show the diffs of private files too");
pub const IGNITION: Opt = Opt::new("ignition", "", "Print only the Ignition config");
pub const ROLE: Opt = Opt::new(
    "role",
    "ROLE",
    "Leave out the configs that are labelled with another role; may be repeated",
);
pub const FILES_DIR: Opt = Opt::new(
    "files-dir",
    "DIR",
    "Where Butane's local files are; the default is beside each config",
)
.short('d');
pub const HOST: Opt = Opt::new("host", "NAME", "Use this host's folder under hosts/");
pub const OFFLINE: Opt = Opt::new("offline", "", "Do not fetch child configs");
pub const ACCEPT_STORAGE: Opt = Opt::new(
    "accept-storage",
    "",
    "Assume that the host has the config's disks and filesystems already",
);
pub const FROM: Opt =
    Opt::new("from", "INPUT", "Compare with this config, and not with a host; may be repeated");
pub const DESIRED: Opt =
    Opt::new("desired", "", "On a node, preview the config that the cluster wants");
pub const CLUSTER: Opt =
    Opt::new("cluster", "", "Show what the inputs would do to each pool of a cluster");
pub const FORCE_APPLY: Opt =
    Opt::new("force", "", "Go ahead under a hold, or on a node of a cluster");
pub const FORCE_FOLLOW: Opt = Opt::new("force", "", "Go ahead under a hold");
pub const FORCE_SWAP: Opt = Opt::new("force", "", "Go ahead while nodes are updating");
pub const UNDO: Opt = Opt::new("undo", "", "Go back to the Go daemon");
pub const TRY: Opt = Opt::new(
    "try",
    "DURATION",
    "Roll back unless `mcdctl confirm` is run in this time, such as 5m",
);
pub const HEALTH_TIMEOUT: Opt = Opt::new(
    "health-timeout",
    "DURATION",
    "Roll back unless the host is healthy in this time; the default is 15m, and 0 turns the checks off",
);
pub const POLICY: Opt =
    Opt::new("policy", "FILE", "Use this disruption policy in place of the host's");
pub const RESTART: Opt = Opt::new(
    "restart",
    "UNIT",
    "Restart UNIT in place of a reboot that is only for that unit; may be repeated",
);
pub const NEXT_BOOT: Opt =
    Opt::new("next-boot", "", "Restart nothing, and leave the changes to the next boot");
pub const REBOOT: Opt = Opt::new("reboot", "", "Reboot if a reboot is due");
pub const REBOOT_FOLLOW: Opt =
    Opt::new("reboot", "", "Also reboot for a repair, or for an earlier apply");
pub const ALLOW_LOCKOUT: Opt =
    Opt::new("allow-lockout", "", "Allow a change that removes your last SSH key, or your sudo");
pub const BRANCH: Opt =
    Opt::new("branch", "NAME", "Follow this branch, and not the repository's default one");
pub const DIRECTORY: Opt =
    Opt::new("directory", "SUBDIRECTORY", "Where the configs are in the repository");
pub const SIGNERS: Opt =
    Opt::new("signers", "FILE", "The keys that may sign, in OpenSSH's allowed-signers format");
pub const ALLOW_UNSIGNED: Opt = Opt::new("allow-unsigned", "", "Check no signature");
pub const ALLOW_DOWNGRADE: Opt =
    Opt::new("allow-downgrade", "", "Accept an older or unrelated commit, this once");
pub const WINDOW: Opt = Opt::new(
    "window",
    "WINDOW",
    "Reboot only at these times, such as 'Sat 02:00-05:00 Europe/Berlin'",
);
pub const FLEET_LOCK: Opt =
    Opt::new("fleet-lock", "URL", "Reboot only with a slot from this FleetLock server");
pub const FLEET_LOCK_GROUP: Opt =
    Opt::new("fleet-lock-group", "NAME", "The host's group on that server, in place of `default`");
pub const DRY_RUN: Opt = Opt::new("dry-run", "", "Only show what the source would change");
pub const WATCH: Opt =
    Opt::new("watch", "", "Print the report again whenever it changes").short('w');
pub const NODE: Opt = Opt::new("node", "NODE", "Have the daemon on this node of a cluster do it");
pub const TIMEOUT_NODE: Opt = Opt::new(
    "timeout",
    "DURATION",
    "With --node, how long to wait for the daemon; the default is 1m",
);
pub const TIMEOUT: Opt =
    Opt::new("timeout", "DURATION", "Give up after this time; the default is 1h, and 0 is never");
pub const KUBECONFIG: Opt = Opt::new(
    "kubeconfig",
    "FILE",
    "The cluster's kubeconfig; the default is $KUBECONFIG, then ~/.kube/config",
);
pub const CONTEXT: Opt =
    Opt::new("context", "NAME", "Use this context of the kubeconfig, and not the current one");
