//! A host with a real kernel, booted from a real OSTree deployment, with SELinux enforcing.
//! `tests/lab/ostree` makes its disks.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Machine, OS_1, Registry, SSH_PORT};
use crate::support::*;

pub const RPM_OSTREE: &[&str] = &["rpm-ostree"];
pub const BOOTC: &[&str] = &["bootc"];
pub const BOTH_TOOLS: &[&str] = &["rpm-ostree", "bootc"];

/// Emulation is slow, and one wait may span several boots.
const GUEST_PATIENCE: Duration = Duration::from_secs(15 * 60);

pub struct Guest {
    pub registry: Registry,
    pub machine: Machine,
    key: PathBuf,
}

impl Guest {
    /// At `OS_1`, with the base package and these tools.
    pub fn boot(tools: &[&str]) -> Self {
        let mut build = Command::new(Path::new(PROJECT).join("tests/lab/ostree/disk"));
        let disks = PathBuf::from(run(build.args(tools)).ok().stdout.trim());
        let machine = Machine::with_disks(&disks);
        let listener = machine.network.inside(|| TcpListener::bind("127.0.0.1:80").unwrap());
        let registry = Registry::start(listener, &disks.join("image"));
        registry.publish(OS_1, |_| {});
        let mut guest = Self { registry, machine, key: disks.join("key") };
        guest.machine.power_cycle();
        guest.wait_until_up();
        assert_eq!(guest.output("getenforce"), "Enforcing");
        guest
    }

    /// Waits, and meanwhile lets the guest reboot as often as it likes.
    #[track_caller]
    pub fn wait_until<T>(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Option<T>,
    ) -> T {
        wait_up_to(GUEST_PATIENCE, what, || {
            self.machine.tend();
            condition(self)
        })
    }

    #[track_caller]
    pub fn wait_for_console(&mut self, text: &str) {
        self.wait_until(&format!("the console has {text:?}"), |guest| {
            guest.machine.console_of_this_boot().contains(text).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_until_up(&mut self) {
        self.wait_for_console("Reached target multi-user.target");
    }

    /// Until a command for the shell succeeds.
    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        // Each login costs the guest a second.
        let script = format!("for _ in 1 2 3 4 5; do {condition} && exit; sleep 1; done; false");
        self.wait_until(condition, |guest| {
            let is_up = guest.machine.console_of_this_boot().contains("Started ssh.service");
            (is_up && guest.sh(&script).code == Some(0)).then_some(())
        });
    }

    /// Until it is up, with every update checked. It must have rebooted this often by then.
    #[track_caller]
    pub fn settle(&mut self, reboots: usize) {
        self.wait_until(&format!("it has rebooted {reboots} times"), |guest| {
            (guest.machine.reboots >= reboots).then_some(())
        });
        let records = ["update.pending", "first-boot-config"];
        let are_gone = records.map(|name| format!("test ! -e {STATE}/{name}")).join(" && ");
        self.wait_for(&format!("{are_gone} && systemctl --quiet is-active multi-user.target"));
        assert_eq!(self.machine.reboots, reboots);
    }

    /// Has it reboot, and waits as `settle` does.
    #[track_caller]
    pub fn reboot(&mut self, reboots: usize) {
        _ = self.sh("systemctl reboot");
        self.settle(reboots);
    }

    /// It works only in the machine's network.
    pub fn ssh(&self, user: &str, key: &Path) -> Command {
        let mut command = Command::new("ssh");
        command.args(["-F", "none", "-p", SSH_PORT, "-l", user, "-i"]).arg(key);
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=60",
            "IdentitiesOnly=yes",
            "LogLevel=error",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ] {
            command.args(["-o", option]);
        }
        command.arg("127.0.0.1");
        command
    }

    pub fn ssh_as_root(&self) -> Command {
        self.ssh("root", &self.key)
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.sh_with_input(script, "")
    }

    pub fn sh_with_input(&self, script: &str, input: impl AsRef<[u8]> + Send) -> Ran {
        let mut ssh = self.ssh_as_root();
        self.machine.network.inside(|| run_with_input(ssh.arg(script), input))
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        self.sh(script).ok().stdout.trim().into()
    }

    /// Lays a tree over the guest's, with policy's labels.
    #[track_caller]
    pub fn put(&self, fill: impl FnOnce(&Scratch)) {
        let files = Scratch::bare();
        fill(&files);
        let archive = files.directory.path().join("files.tar");
        // Without the root itself, which is immutable.
        let pack = r#"cd "$0" && tar --mode=go-w -cf "$1" ./*"#;
        tool("sh", &[&"-c", &pack, &files.root, &archive]);
        let script = r"set -o pipefail
            tar -xvC / --no-overwrite-dir --keep-directory-symlink | sed -n 's|^\./\(.\)|/\1|p' |
                /usr/sbin/restorecon -F -f -";
        self.sh_with_input(script, std::fs::read(archive).unwrap()).ok();
    }

    pub fn apply(&self, options: &str, config: &Value) -> Ran {
        let script =
            format!("cat >/root/config.json && mcdctl apply --yes {options} /root/config.json");
        self.sh_with_input(&script, config.to_string())
    }

    /// Applies a config, reboots, and waits as `settle` does.
    #[track_caller]
    pub fn boot_into(&mut self, config: &Value, reboots: usize) {
        self.apply("--next-boot", config).ok().says("A reboot is due");
        self.reboot(reboots);
    }

    /// Starts udevd and auditd for this boot. They are off otherwise, as they make a boot slower.
    #[track_caller]
    pub fn start_kernel_services(&self) {
        self.sh("systemctl start systemd-udevd.service auditd.service").ok();
    }

    /// The image whose `/usr` is mounted. The first has no mark.
    pub fn image(&self) -> String {
        self.output(&format!("cat /usr/share/lab/image 2>/dev/null || echo {OS_1}"))
    }

    /// What the kernel was given after the image's own arguments.
    pub fn arguments(&self) -> String {
        let line = self.output("cat /proc/cmdline");
        let added = line.split_once("SYSTEMD_SECCOMP=0").unwrap().1.split(' ');
        Vec::from_iter(added.filter(|word| !word.starts_with("ostree="))).join(" ").trim().into()
    }

    /// There is no drift, no unit has failed, and all that we placed has policy's label.
    #[track_caller]
    pub fn assert_clean(&self) {
        self.sh("mcdctl verify").ok();
        assert_eq!(self.output("systemctl --failed --no-legend"), "");
        let ledger = self.sh(&format!("cat {STATE}/ledger.json || echo {{}}")).json();
        let entries = ledger["entries"].as_object().into_iter().flat_map(|it| it.keys().cloned());
        let made = ledger["directories"].as_array().into_iter().flatten();
        let placed = entries.chain(made.map(|path| path.as_str().unwrap().into()));
        let script = format!(
            "{{ cat; find {SHARED} {STATE} /etc/systemd/system ! -name '*.mcdorig' ! -path '*/displaced/*'; }} |
                restorecon -nvi -f -"
        );
        let list = String::from_iter(placed.map(|path| path + "\n"));
        assert_eq!(self.sh_with_input(&script, list).ok().stdout, "");
    }
}

/// Makes a module of each function's name, with a test for each tool. To save time, `tests/run`
/// passes over a test named `needs_real_bootc` where there is only the stand-in.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! with_each_tool {
    ($($name:ident: $with_bootc:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs a virtual machine"]
            fn rpm_ostree() {
                super::$name(crate::lab::RPM_OSTREE)
            }

            #[test]
            #[ignore = "needs a virtual machine"]
            fn $with_bootc() {
                super::$name(crate::lab::BOOTC)
            }
        }
    )*};
}
pub(crate) use with_each_tool;
