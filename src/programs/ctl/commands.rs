//! The commands: what each takes, and what its help says.

use super::options::*;
use crate::base::error::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Command {
    #[default]
    Help,
    Version,
    Validate,
    Render,
    Plan,
    Apply,
    Follow,
    Verify,
    Repair,
    Status,
    Recover,
    Complete,
    Adopt,
    Hold,
    Release,
    Pools,
    Node,
    Wait,
    Pause,
    Resume,
    SwapDaemon,
    History,
    Diff,
    Why,
    Rollback,
    Prune,
    Confirm,
    Retry,
    Rescue,
}

impl Command {
    pub fn takes_names(self) -> bool {
        matches!(
            self,
            Self::Pools | Self::Node | Self::Wait | Self::Pause | Self::Resume | Self::SwapDaemon
        )
    }
}

pub struct Usage {
    pub command: Command,
    pub name: &'static str,
    pub operands: &'static str,
    pub summary: &'static str,
    pub details: &'static str,
    /// Each is what follows the program's name.
    pub examples: &'static [&'static str],
    pub options: &'static [Opt],
}

impl Usage {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        GROUPS.iter().flat_map(|(_, commands)| *commands)
    }

    pub fn of(name: &str) -> Result<&'static Self> {
        Self::all().find(|usage| usage.name == name).ok_or_else(|| {
            let unknown = Error::unknown_command(Some(name));
            match Self::all().find(|usage| strsim::damerau_levenshtein(usage.name, name) == 1) {
                Some(near) => Error::Usage(format!("{unknown}, but there is {:?}", near.name)),
                None => unknown,
            }
        })
    }

    pub fn takes(&self, typed: &str) -> bool {
        self.options.iter().chain(&COMMON).any(|option| option.is(typed))
    }
}

/// By task, each under its heading. The shells' completions look for the word `Commands`.
pub const GROUPS: &[(&str, &[Usage])] = &[
    (
        "Commands to write a config",
        &[
            Usage {
                command: Command::Validate,
                name: "validate",
                operands: "INPUT...",
                summary: "List every error and warning in a config",
                details: "It needs no host, so it can run in CI. Each role, and each host with a \
                    folder under hosts/, is checked separately.",
                examples: &["validate host.bu", "validate configs/"],
                options: &[ROLE, HOST, FILES_DIR, OFFLINE, JSON],
            },
            Usage {
                command: Command::Render,
                name: "render",
                operands: "INPUT...",
                summary: "Print the inputs as one MachineConfig",
                details: "The output is JSON, which kubectl accepts. It needs no host.",
                examples: &[
                    "render 50-chrony.bu | kubectl apply -f -",
                    "render --ignition host.bu >host.ign",
                ],
                options: &[IGNITION, ROLE, HOST, FILES_DIR, OFFLINE],
            },
            Usage {
                command: Command::Plan,
                name: "plan",
                operands: "[INPUT...]",
                summary: "Show what a config would change, and if that needs a reboot",
                details: "It changes nothing. With no INPUT it reads /etc/machine-config.d.",
                examples: &[
                    "plan --diff host.bu",
                    "plan --from old/ new/",
                    "plan --cluster configs/",
                ],
                options: &[
                    DIFF,
                    SHOW_SECRETS,
                    FROM,
                    ROLE,
                    HOST,
                    FILES_DIR,
                    ACCEPT_STORAGE,
                    POLICY,
                    RESTART,
                    NEXT_BOOT,
                    ROOT,
                    JSON,
                    DESIRED,
                    CLUSTER,
                    KUBECONFIG,
                    CONTEXT,
                ],
            },
        ],
    ),
    (
        "Commands to change a host",
        &[
            Usage {
                command: Command::Adopt,
                name: "adopt",
                operands: "INPUT",
                summary: "Start managing a host, at the config that provisioned it",
                details: "INPUT is the Butane or Ignition file that the host was installed with. No \
                    file that it names is changed.",
                examples: &["adopt host.bu"],
                options: &[ROLE, FILES_DIR, ROOT, JSON],
            },
            Usage {
                command: Command::Apply,
                name: "apply",
                operands: "[INPUT...]",
                summary: "Make the inputs the host's whole config",
                details: "The update is all or nothing, and is rolled back if the host is unhealthy \
                    afterwards. What the previous config had and this one lacks is removed. With \
                    no INPUT it reads /etc/machine-config.d.",
                examples: &[
                    "apply host.bu",
                    "apply --try 5m host.bu",
                    "apply --yes --reboot configs/",
                ],
                options: &[
                    YES,
                    DIFF,
                    SHOW_SECRETS,
                    TRY,
                    HEALTH_TIMEOUT,
                    REBOOT,
                    RESTART,
                    NEXT_BOOT,
                    POLICY,
                    ROLE,
                    FILES_DIR,
                    ALLOW_LOCKOUT,
                    ACCEPT_STORAGE,
                    FORCE_APPLY,
                    ROOT,
                    JSON,
                ],
            },
            Usage {
                command: Command::Confirm,
                name: "confirm",
                operands: "",
                summary: "Keep the config that is on trial",
                details: "Run it after `mcdctl apply --try`, from a new SSH session, once you know \
                    that the host still works.",
                examples: &["confirm"],
                options: &[ROOT, JSON],
            },
            Usage {
                command: Command::Follow,
                name: "follow",
                operands: "[SOURCE]",
                summary: "Apply the latest signed commit of a git repository",
                details: "SOURCE is a git URL, or the https URL of one config. The default, and other \
                    settings, are in /etc/machine-config-daemon/follow.yaml. It may reboot the \
                    host. machine-config-follow.timer runs it every few minutes.",
                examples: &["follow --dry-run --diff", "follow https://git.example.com/hosts.git"],
                options: &[
                    DRY_RUN,
                    DIFF,
                    SHOW_SECRETS,
                    YES,
                    BRANCH,
                    DIRECTORY,
                    SIGNERS,
                    ALLOW_UNSIGNED,
                    ALLOW_DOWNGRADE,
                    WINDOW,
                    FLEET_LOCK,
                    FLEET_LOCK_GROUP,
                    HEALTH_TIMEOUT,
                    REBOOT_FOLLOW,
                    ROLE,
                    FILES_DIR,
                    ALLOW_LOCKOUT,
                    ACCEPT_STORAGE,
                    FORCE_FOLLOW,
                    ROOT,
                    JSON,
                ],
            },
        ],
    ),
    (
        "Commands to look at a host",
        &[
            Usage {
                command: Command::Status,
                name: "status",
                operands: "",
                summary: "Show the current config, and anything that needs attention",
                details: "That is drift, a reboot that is due, an unproven or rejected config, a hold \
                    and the last error.",
                examples: &["status"],
                options: &[ROOT, JSON],
            },
            Usage {
                command: Command::Verify,
                name: "verify",
                operands: "",
                summary: "List how the host differs from its current config",
                details: "Such a difference is called drift. It exits 3 if there is any.",
                examples: &["verify --diff"],
                options: &[DIFF, SHOW_SECRETS, ROOT, JSON],
            },
            Usage {
                command: Command::History,
                name: "history",
                operands: "",
                summary: "List the last 10 configs that the host has had",
                details: "Each is a numbered generation, with its time, who applied it, and the \
                    outcome. A * marks the current one.",
                examples: &["history"],
                options: &[ROOT, JSON],
            },
            Usage {
                command: Command::Diff,
                name: "diff",
                operands: "A [B]",
                summary: "Compare two generations",
                details: "A and B are numbers from `mcdctl history`. The default for B is the current \
                    config.",
                examples: &["diff 4", "diff 4 6"],
                options: &[SHOW_SECRETS, ROOT, JSON],
            },
            Usage {
                command: Command::Why,
                name: "why",
                operands: "PATH|UNIT",
                summary: "Say which input manages a path or a unit",
                details: "It also says which generation last changed it, and whether it has drifted.",
                examples: &["why /etc/chrony.conf", "why app.service"],
                options: &[ROOT, JSON],
            },
        ],
    ),
    (
        "Commands to put a host right",
        &[
            Usage {
                command: Command::Repair,
                name: "repair",
                operands: "",
                summary: "Undo drift, by applying the current config again",
                details: "A copy is kept of each file that it overwrites.",
                examples: &["repair --diff", "repair --node worker-1"],
                options: &[
                    YES,
                    DIFF,
                    SHOW_SECRETS,
                    REBOOT,
                    POLICY,
                    RESTART,
                    NEXT_BOOT,
                    ALLOW_LOCKOUT,
                    ROOT,
                    JSON,
                    NODE,
                    TIMEOUT_NODE,
                    KUBECONFIG,
                    CONTEXT,
                ],
            },
            Usage {
                command: Command::Rollback,
                name: "rollback",
                operands: "[N]",
                summary: "Go back to the last good generation, or to number N",
                details: "The OS goes back too. N is a number from `mcdctl history`.",
                examples: &["rollback", "rollback --reboot 4"],
                options: &[
                    YES,
                    DIFF,
                    SHOW_SECRETS,
                    REBOOT,
                    POLICY,
                    RESTART,
                    NEXT_BOOT,
                    ALLOW_LOCKOUT,
                    ROOT,
                    JSON,
                ],
            },
            Usage {
                command: Command::Retry,
                name: "retry",
                operands: "",
                summary: "Allow a config that was rolled back to be applied again",
                details: "Use it when the cause was on the host, and you have removed it. A config \
                    that you have changed needs no retry.",
                examples: &["retry", "retry --node worker-1"],
                options: &[ROOT, JSON, NODE, TIMEOUT_NODE, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Hold,
                name: "hold",
                operands: "[REASON]",
                summary: "Stop automatic updates and repairs",
                details: "It stops the daemon, and any apply or follow that is not run from a \
                    terminal, until `mcdctl release`. It outlasts reboots.",
                examples: &["hold debugging the kubelet", "hold --node worker-1"],
                options: &[ROOT, JSON, NODE, TIMEOUT_NODE, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Release,
                name: "release",
                operands: "",
                summary: "End a hold",
                details: "Automatic updates go on, and undo any config that you have applied by hand \
                    meanwhile.",
                examples: &["release", "release --node worker-1"],
                options: &[ROOT, JSON, NODE, TIMEOUT_NODE, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Prune,
                name: "prune",
                operands: "",
                summary: "Remove the earlier generations and the displaced copies",
                details: "Use it to get an old secret out of the state directory. Other copies may \
                    remain; see mcdctl(8). There is nothing to roll back to afterwards.",
                examples: &["prune"],
                options: &[YES, ROOT, JSON],
            },
        ],
    ),
    (
        "Commands for a cluster",
        &[
            Usage {
                command: Command::Pools,
                name: "pools",
                operands: "[POOL...]",
                summary: "Show each pool's rollout, and what is blocking it",
                details: "Each node is listed as updated, updating or waiting.",
                examples: &["pools", "pools --watch worker"],
                options: &[WATCH, JSON, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Node,
                name: "node",
                operands: "NODE",
                summary: "Show one node's configs, its state and the reason",
                details: "It reads only the cluster, so it works while the node is down.",
                examples: &["node worker-1"],
                options: &[JSON, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Wait,
                name: "wait",
                operands: "[POOL...]",
                summary: "Wait until a rollout has finished",
                details: "It can be run straight after `kubectl apply`. It exits 1 if the rollout \
                    fails.",
                examples: &["wait worker", "wait --timeout 20m"],
                options: &[TIMEOUT, JSON, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Pause,
                name: "pause",
                operands: "POOL",
                summary: "Start no more updates in a pool",
                details: "Nodes that are updating already will finish.",
                examples: &["pause worker"],
                options: &[JSON, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::Resume,
                name: "resume",
                operands: "POOL",
                summary: "Let a paused pool go on",
                details: "Its nodes are then updated to its present target.",
                examples: &["resume worker"],
                options: &[JSON, KUBECONFIG, CONTEXT],
            },
            Usage {
                command: Command::SwapDaemon,
                name: "swap-daemon",
                operands: "IMAGE",
                summary: "On OpenShift, replace the Go daemon with ours",
                details: "The Go DaemonSet's pods get IMAGE. The Go operator and controller keep \
                    running.",
                examples: &[
                    "swap-daemon registry.example.com/machine-config:1",
                    "swap-daemon --undo",
                ],
                options: &[UNDO, FORCE_SWAP, TIMEOUT, JSON, KUBECONFIG, CONTEXT],
            },
        ],
    ),
    (
        "Commands that systemd units run",
        &[
            Usage {
                command: Command::Recover,
                name: "recover",
                operands: "",
                summary: "Finish or undo an interrupted update",
                details: "machine-config-recover.service runs it at boot, and every command that \
                    changes the host does it first.",
                examples: &["recover"],
                options: &[REBOOT, ROOT, JSON],
            },
            Usage {
                command: Command::Complete,
                name: "complete",
                operands: "",
                summary: "Check an update of the OS after its reboot",
                details: "If the old deployment has booted, it stages the update again, or gives it \
                    up. machine-config-complete.service runs it at boot.",
                examples: &["complete --reboot"],
                options: &[REBOOT, ROOT, JSON],
            },
            Usage {
                command: Command::Rescue,
                name: "rescue",
                operands: "",
                summary: "See a trial or a health gate to its end",
                details: "It rolls the update back and reboots if need be. \
                    machine-config-rescue.service runs it.",
                examples: &["rescue"],
                options: &[ROOT],
            },
        ],
    ),
];
