//! Which kernel settings a change to `sysctl.d` alters, and to what.

use std::collections::BTreeMap;
use std::path::Path;

use super::runtime::{Runtime, Sysctl};
use super::versions::{Versions, statements};
use crate::base::error::Result;
use crate::plan::needs::{LiveAction, LiveCommand, Needs, swap_separators};

/// By key, the kernel's value from before any file set it.
pub type EarlierValues = BTreeMap<String, String>;

/// The kernel does not take the earlier value of these back, so an update could not be undone.
const ONE_WAY: [&str; 9] = [
    "kernel/modules_disabled",
    "kernel/kexec_load_disabled",
    "kernel/kexec_load_limit_panic",
    "kernel/kexec_load_limit_reboot",
    "kernel/unprivileged_bpf_disabled",
    "vm/dirty_bytes",
    "vm/dirty_background_bytes",
    "vm/overcommit_kbytes",
    "kernel/tainted",
];
const PTRACE_SCOPE: &str = "kernel/yama/ptrace_scope";
/// These do not reach the interfaces that are set up already.
const FOR_NEW_INTERFACES: [&str; 2] = ["net/ipv4/conf/default/", "net/ipv6/conf/default/"];

pub struct Sysctls<'a> {
    runtime: &'a dyn Runtime,
    before: BTreeMap<String, String>,
    after: BTreeMap<String, String>,
    earlier: &'a EarlierValues,
    /// Whether the update loads a module, which may bring settings that the kernel lacks now.
    loads_modules: bool,
}

impl<'a> Sysctls<'a> {
    pub fn read(
        files: Versions<'_, '_>,
        runtime: &'a dyn Runtime,
        earlier: &'a EarlierValues,
        loads_modules: bool,
    ) -> Result<Self> {
        let [before, after] = files.all_in_force("sysctl.d", ".conf")?.map(|text| parse(&text));
        Ok(Self { runtime, before, after, earlier, loads_modules })
    }

    pub fn needs(&self, files: Versions<'_, '_>, path: &Path) -> Result<Needs> {
        let keys = parse(&files.in_force(path)?.join("\n")).into_keys();
        let changed = keys.filter(|key| self.before.get(key) != self.after.get(key));
        let unchanged = Needs::nothing("no setting gets another value");
        Ok(changed.map(|key| self.needs_for(key)).fold(unchanged, Needs::and))
    }

    fn needs_for(&self, key: String) -> Needs {
        let name = swap_separators(&key);
        if !names_one_setting(&key) {
            return Needs::reboot(format!("{name} is not the name of one setting"));
        }
        if key.starts_with('\u{feff}') {
            return Needs::reboot(
                "the file begins with a byte order mark, so systemd-sysctl misreads its first setting",
            );
        }
        let Some(value) = self.after.get(&key).or(self.earlier.get(&key)) else {
            return Needs::reboot(format!("the earlier value of {name} is unknown"));
        };
        let is_final = |value: &String| key == PTRACE_SCOPE && value == "3";
        if ONE_WAY.contains(&&*key)
            || is_final(value)
            || self.before.get(&key).is_some_and(is_final)
        {
            return Needs::reboot(format!("the kernel does not let {name} be set back"));
        }
        let is_forwarding = key.ends_with("/ip_forward") || key.ends_with("/forwarding");
        if is_forwarding && !self.after.contains_key(&key) {
            return Needs::reboot(format!("running containers may rely on {name}"));
        }
        if is_forwarding && self.after.contains_key("net/ipv4/conf/all/accept_redirects") {
            return Needs::reboot(format!("a change of {name} resets accept_redirects"));
        }
        if FOR_NEW_INTERFACES.iter().any(|prefix| key.starts_with(prefix)) {
            return Needs::reboot(format!("{name} applies only to new interfaces"));
        }
        match self.runtime.sysctl(&key) {
            Sysctl::ReadOnly => Needs::reboot(format!("{name} cannot be set now")),
            Sysctl::Missing if !self.loads_modules => {
                Needs::reboot(format!("the running kernel has no {name}"))
            }
            _ => {
                let action = LiveAction::with_value(LiveCommand::Sysctl { key }, value);
                Needs::run([action], "the kernel takes the value at once")
            }
        }
    }

    /// The kernel's values for the keys that a file is about to set for the first time.
    pub fn first_values(&self) -> EarlierValues {
        let is_new =
            |key: &&String| !self.before.contains_key(*key) && !self.earlier.contains_key(*key);
        let read = |key: &String| match self.runtime.sysctl(key) {
            Sysctl::Writable(value) => Some((key.clone(), value?)),
            _ => None,
        };
        self.after
            .keys()
            .filter(is_new)
            .filter(|key| names_one_setting(key))
            .filter_map(read)
            .collect()
    }
}

/// False for a pattern, and for a path that could lead out of `/proc/sys`.
fn names_one_setting(key: &str) -> bool {
    !key.contains(['*', '?', '[']) && !key.split('/').any(|it| matches!(it, "" | "." | ".."))
}

/// The last value of each key, as a path. A key that is only excluded from patterns keeps its dash.
fn parse(text: &str) -> BTreeMap<String, String> {
    let setting = |line: &str| {
        let Some((key, value)) = line.split_once('=') else {
            return line.starts_with('-').then(|| (format!("{line}*"), String::new()));
        };
        let key = key.trim().trim_start_matches('-');
        let is_dotted = key.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
        let key = if is_dotted { swap_separators(key) } else { key.trim_matches('/').into() };
        Some((key, value.trim().to_owned()))
    };
    statements(text).filter_map(setting).collect()
}
