//! A throwaway host with real systemd and journald, and reboots that really happen.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::Network;
use crate::support::*;

/// How systemd-nspawn exits when the host asks to reboot.
const REBOOT_STATUS: i32 = 133;
const DISK_SIZE: &str = "size=2g";
const PODMAN_OPTIONS: [&str; 4] = [
    // crun brings up a container's loopback. The host's network is its own.
    "--capability=CAP_NET_ADMIN",
    // crun limits a container's devices with a BPF program on its control group.
    "--system-call-filter=bpf",
    // These would reach the whole machine.
    "--drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE,CAP_AUDIT_CONTROL",
    // Otherwise each boot replaces /etc/localtime.
    "--timezone=off",
];

pub struct LabHost {
    nspawn: Option<Process>,
    init: i32,
    /// More arguments for systemd-nspawn.
    pub options: Vec<String>,
    /// How many it has asked for.
    pub reboots: usize,
    pub network: Network,
    _overlay: Mounted,
    /// It holds all that the host writes.
    disk: Mounted,
    /// The host's root as the test sees it, without what the host mounts for itself.
    pub files: Scratch,
}

impl LabHost {
    /// With our programs and units installed, and switched off.
    pub fn install() -> Self {
        Self::install_on(&std::env::var("MC_LAB_IMAGE").expect("see tests/lab/prepare"))
    }

    fn install_on(image: &str) -> Self {
        let files = Scratch::bare();
        let disk = Mounted::new("tmpfs", DISK_SIZE, "tmpfs", files.directory.path().join("disk"));
        let [upper, work] = ["upper", "work"].map(|name| disk.0.join(name));
        [&upper, &work].into_iter().try_for_each(fs::create_dir).unwrap();
        let options =
            format!("lowerdir={image},upperdir={},workdir={}", upper.display(), work.display());
        let overlay = Mounted::new("overlay", &options, "overlay", files.root.clone());
        tool("cp", &[&MCDCTL, &DAEMON, &files.path("/usr/local/bin")]);
        let units = Path::new(PROJECT).join("systemd");
        tool("cp", &[&"-rT", &units, &files.path("/usr/lib/systemd/system")]);
        files.write(
            "/etc/passwd",
            files.read("/etc/passwd") + "core:x:1000:1000::/home/core:/bin/bash\n",
        );
        let key_files = "AuthorizedKeysFile /etc/ssh/admin_keys .ssh/authorized_keys.d/ignition\n";
        files.write("/etc/ssh/sshd_config.d/lab.conf", key_files);
        let (options, network) = (Vec::new(), Network::new());
        Self { nspawn: None, init: 0, options, reboots: 0, network, _overlay: overlay, disk, files }
    }

    pub fn boot() -> Self {
        let mut host = Self::install();
        host.reset();
        host
    }

    /// It runs quadlets, and has the image `localhost/busybox`. Its chronyd is not started.
    pub fn boot_with_podman() -> Self {
        let mut host = Self::install_with_podman();
        host.reset();
        host.import_busybox();
        host
    }

    pub fn install_with_podman() -> Self {
        let mut build = Command::new(Path::new(PROJECT).join("tests/lab/podman-image"));
        let mut host = Self::install_on(run(&mut build).ok().stdout.trim());
        host.options.extend(PODMAN_OPTIONS.map(String::from));
        host
    }

    pub fn import_busybox(&self) {
        self.run(&["/usr/lib/lab/import-busybox"]).ok();
    }

    pub fn enable(&self, unit: &str) {
        tool("systemctl", &[&"--root", &self.files.root, &"enable", &unit]);
    }

    /// Stops the host dead, with no shutdown, and boots it.
    pub fn reset(&mut self) {
        self.switch_on();
        self.wait_until_up();
    }

    /// Waits for a reboot that the host has been told to do.
    pub fn await_reboot(&mut self) {
        let before = self.reboots;
        self.wait_until("the host reboots", |host| (host.reboots > before).then_some(()));
        self.wait_until_up();
    }

    pub fn wait_until_up(&mut self) {
        self.wait_until("the host is up", |host| {
            let state = run(&mut host.enter(&["systemctl", "is-system-running"])?).stdout;
            matches!(state.trim(), "running" | "degraded").then_some(())
        });
    }

    /// Waits, and meanwhile lets the host reboot as often as it likes.
    #[track_caller]
    pub fn wait_until<T>(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Option<T>,
    ) -> T {
        wait_until(what, || {
            self.tend();
            condition(self)
        })
    }

    /// Does the firmware's part in a reboot, if one is under way.
    pub fn tend(&mut self) {
        let nspawn = self.nspawn.as_mut().expect("the host is switched on");
        if let Some(status) = nspawn.status() {
            assert_eq!(status.code(), Some(REBOOT_STATUS), "{}", nspawn.output());
            self.reboots += 1;
            self.switch_on();
        }
    }

    pub fn switch_on(&mut self) {
        self.switch_off();
        self.choose_deployment();
        let group = self.control_group();
        fs::create_dir_all(&group).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(group);
        command.args(["systemd-nspawn", "--boot", "--machine", &self.name(), "--directory"]);
        command.arg(&self.files.root).arg("--network-namespace-path").arg(self.network.path());
        command.args(["--register=no", "--keep-unit", "--console=pipe"]).args(&self.options);
        command.env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1");
        let console = self.files.directory.path().join("console");
        let nspawn = self.nspawn.insert(Process::start(&mut command, console));

        let children = format!("/proc/{0}/task/{0}/children", nspawn.id());
        let is_init = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n")
        };
        self.init = wait_until("the host has an init", || match nspawn.status() {
            Some(_) => Some(0),
            None => fs::read_to_string(&children).ok()?.split(' ').find(is_init)?.parse().ok(),
        });
    }

    /// With no shutdown.
    pub fn switch_off(&mut self) {
        let Some(mut nspawn) = self.nspawn.take() else { return };
        if let (None, Some(init)) = (nspawn.status(), Pid::from_raw(self.init)) {
            _ = kill_process(init, Signal::KILL);
            nspawn.wait();
        }
        drop(nspawn);
        self.init = 0;
        let mut remove = Command::new("find");
        remove.arg(self.control_group()).args(["-type", "d", "-delete"]);
        wait_until("the host's control groups are empty", || {
            (run(&mut remove).code == Some(0)).then_some(())
        });
    }

    /// Until `free_disk`.
    pub fn fill_disk(&self) {
        let usage = rustix::fs::statvfs(&self.disk.0).unwrap();
        let used = (usage.f_blocks - usage.f_bfree) * usage.f_bsize;
        self.resize_disk(&format!("size={}", used + (32 << 20)));
        let mut ballast = fs::File::create(self.disk.0.join("ballast")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn free_disk(&self) {
        if fs::remove_file(self.disk.0.join("ballast")).is_ok() {
            self.resize_disk(DISK_SIZE);
        }
    }

    fn resize_disk(&self, size: &str) {
        tool("mount", &[&"-o", &format!("remount,{size}"), &self.disk.0]);
    }

    /// Its `/proc`, as the test sees it.
    pub fn processes(&self) -> String {
        format!("/proc/{}/root/proc", self.init)
    }

    fn name(&self) -> String {
        let unique = self.files.directory.path().file_name().unwrap();
        format!("lab{}", unique.display()).replace('.', "-")
    }

    /// Hosts that shared a control group would each manage the other's services.
    fn control_group(&self) -> PathBuf {
        let mounts = tool("findmnt", &[&"--noheadings", &"--types=cgroup2", &"--output=TARGET"]);
        Path::new(mounts.lines().next().unwrap()).join(self.name())
    }

    /// A command that runs on the host, unless that is between two boots.
    pub fn enter(&self, words: &[&str]) -> Option<Command> {
        // Were the process ID ever to name something else, this must not run on this machine.
        let marker = fs::read(format!("/proc/{}/root/run/host/container-manager", self.init));
        marker.ok().filter(|manager| manager.starts_with(b"systemd-nspawn"))?;
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--all", "--no-fork", "--target", &self.init.to_string()]);
        // A shutdown stops every process. nsenter would stop with its child, and hang the host.
        command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).args(words);
        Some(command)
    }

    #[track_caller]
    pub fn command(&self, words: &[&str]) -> Command {
        self.enter(words).expect("the host is running")
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Ran {
        run(&mut self.command(words))
    }

    /// The journal of all boots, which can be read even while the host is down.
    pub fn journal(&self, arguments: &[&str]) -> Ran {
        let directory = self.files.path("/var/log/journal");
        run(Command::new("journalctl")
            .arg("--quiet")
            .arg("--directory")
            .arg(directory)
            .args(arguments))
    }

    /// Saves a config on the host, and returns its path there.
    pub fn input(&self, config: &Value) -> &'static str {
        self.files.write("/root/config.json", config.to_string());
        "/root/config.json"
    }

    pub fn apply(&self, options: &[&str], config: &Value) -> Ran {
        self.run(&[&["mcdctl", "apply", self.input(config)], options].concat())
    }

    pub fn status(&self) -> Value {
        self.run(&["mcdctl", "status", "--json"]).ok().json()
    }

    pub fn boot_id(&self) -> String {
        self.run(&["cat", "/proc/sys/kernel/random/boot_id"]).ok().stdout.clone()
    }
}

impl Drop for LabHost {
    fn drop(&mut self) {
        self.switch_off();
        if std::thread::panicking() {
            eprintln!("The host's status:\n{}", self.files.mcdctl(&["status"]).stdout);
            eprintln!("The host's journal:\n{}", self.journal(&["--lines=200"]).stdout);
        }
    }
}
