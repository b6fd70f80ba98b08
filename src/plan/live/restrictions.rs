//! The units that must not be started, stopped or restarted on a running host.

use super::versions::statements;
use crate::plan::disk::tree::Tree;
use crate::plan::units::{Definition, read_script, words};

/// Prefixes of their names. Sessions, the system bus or our own update would end with them.
const NEVER_RESTARTED: [&str; 17] = [
    "dbus.",
    "dbus-broker.",
    "dbus-daemon.",
    "systemd-logind.",
    "systemd-user-sessions.",
    "user@",
    "user-runtime-dir@",
    "getty@",
    "serial-getty@",
    "emergency.",
    "rescue.",
    "gdm.",
    "sddm.",
    "ostree-",
    "rpm-ostreed.",
    "bootc-finalize",
    "machine-config-",
];
/// Their pods or containers would be left with nothing to manage them.
pub const NEVER_STOPPED: [&str; 3] = ["kubelet.service", "crio.service", "containerd.service"];
const EARLY_TARGETS: [&str; 8] = [
    "sysinit.target",
    "basic.target",
    "local-fs.target",
    "local-fs-pre.target",
    "cryptsetup.target",
    "swap.target",
    "network-pre.target",
    "first-boot-complete.target",
];
/// `Before=` one of these says only that the unit belongs to the boot or to the shutdown.
pub const LATE_TARGETS: [&str; 4] =
    ["multi-user.target", "graphical.target", "default.target", "shutdown.target"];
const BOOT_CONDITIONS: [&str; 4] =
    ["ConditionFirstBoot", "AssertFirstBoot", "ConditionNeedsUpdate", "AssertNeedsUpdate"];
/// A unit that runs one of these would end our update, wait for its lock, or need a reboot itself.
const DISRUPTIVE_PROGRAMS: [&str; 9] = [
    "rpm-ostree",
    "bootc",
    "reboot",
    "--reboot",
    "poweroff",
    "shutdown",
    "kexec",
    "mcdctl",
    "machine-config-daemon",
];

/// Why any change to the unit takes effect only at a boot.
pub fn why_only_at_boot(unit: &Definition, wanted_by: &[String]) -> Option<&'static str> {
    let is_acted_on = |suffix| unit.name.ends_with(suffix);
    if ![".service", ".socket", ".timer", ".path", ".target"].into_iter().any(is_acted_on) {
        Some("running programs may be using it")
    } else if BOOT_CONDITIONS.iter().any(|key| unit.last(key).is_some()) {
        Some("it runs only at certain boots")
    } else if unit.flag("DefaultDependencies") == Some(false)
        || wanted_by.iter().any(|target| EARLY_TARGETS.contains(&target.as_str()))
    {
        Some("it runs early in the boot")
    } else {
        None
    }
}

/// Why we must not start, stop or restart the unit.
pub fn why_left_alone(unit: &Definition, tree: &Tree<'_>) -> Option<&'static str> {
    // A timer has no processes, and stopping one leaves its service running.
    let is_timer = unit.name == "machine-config-follow.timer";
    if !is_timer && NEVER_RESTARTED.iter().any(|prefix| unit.name.starts_with(prefix)) {
        Some("other processes would not survive its restart")
    } else if ["RefuseManualStart", "RefuseManualStop"].iter().any(|it| unit.flag(it) == Some(true))
    {
        Some("it refuses a manual start or stop")
    } else {
        is_disruptive(unit, tree).then_some("it may reboot or update the host")
    }
}

/// By its commands, and by the scripts of the host's own that they name.
pub fn is_disruptive(unit: &Definition, tree: &Tree<'_>) -> bool {
    let names_program = |line: &str| {
        let mut programs = words(line).filter_map(|word| word.rsplit('/').next());
        programs.any(|program| DISRUPTIVE_PROGRAMS.contains(&program))
    };
    let is_in_script = |word: &str| {
        let is_own = word.starts_with('/')
            && (!word.starts_with("/usr/") || word.starts_with("/usr/local/"));
        is_own && read_script(tree, word).is_some_and(|text| statements(&text).any(names_program))
    };
    let mut commands =
        ["ExecStartPre", "ExecStart", "ExecStartPost"].into_iter().flat_map(|key| unit.values(key));
    unit.last("SuccessAction").is_some_and(|action| action != "none")
        || commands.any(|command| names_program(command) || words(command).any(is_in_script))
}
