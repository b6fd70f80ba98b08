//! A throwaway host with real systemd and journald, no network, and reboots that really happen.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::needs_root::Mounted;
use crate::support::*;

/// How systemd-nspawn exits when the host asks to reboot.
const REBOOT_STATUS: i32 = 133;

pub struct LabHost {
    nspawn: Child,
    init: i32,
    _overlay: Mounted,
    /// The host's root as the test sees it, without what the host mounts for itself.
    pub files: Scratch,
}

impl LabHost {
    pub fn boot() -> Self {
        let image = PathBuf::from(
            std::env::var_os("MC_LAB_IMAGE").expect("MC_LAB_IMAGE is set, as tests/run does"),
        );
        let files = Scratch::bare();
        let [upper, work] = ["upper", "work"].map(|name| files.directory.path().join(name));
        [&upper, &work].into_iter().try_for_each(fs::create_dir).unwrap();
        let options = format!(
            "lowerdir={},upperdir={},workdir={}",
            image.display(),
            upper.display(),
            work.display()
        );
        let overlay = Mounted::new("overlay", &options, "overlay", files.root.clone());
        tool("cp", &[&MCDCTL, &DAEMON, &files.path("/usr/local/bin")]);
        files.write(
            "/etc/passwd",
            files.read("/etc/passwd") + "core:x:1000:1000::/home/core:/bin/bash\n",
        );
        let nspawn = start(&files);
        let mut host = Self { nspawn, init: 0, _overlay: overlay, files };
        host.wait_for_boot();
        host
    }

    fn wait_for_boot(&mut self) {
        let children = format!("/proc/{0}/task/{0}/children", self.nspawn.id());
        let is_init = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n")
        };
        self.init = wait_until("the host has an init", || {
            let console =
                || fs::read_to_string(self.files.directory.path().join("console")).unwrap();
            assert!(
                self.nspawn.try_wait().unwrap().is_none(),
                "systemd-nspawn ended: {}",
                console()
            );
            fs::read_to_string(&children).ok()?.split_whitespace().find(is_init)?.parse().ok()
        });
        let is_up = |state: String| matches!(state.trim(), "running" | "degraded").then_some(());
        wait_until("the host is up", || {
            is_up(self.run(&["systemctl", "is-system-running"]).stdout)
        });
    }

    /// Waits for a reboot that the host has been told to do.
    pub fn await_reboot(&mut self) {
        let status = wait_until("the host goes down", || self.nspawn.try_wait().unwrap());
        assert_eq!(status.code(), Some(REBOOT_STATUS));
        self.reset();
    }

    /// Stops the host dead, with no shutdown, and boots it again.
    pub fn reset(&mut self) {
        self.stop();
        self.nspawn = start(&self.files);
        self.wait_for_boot();
    }

    fn stop(&mut self) {
        if self.nspawn.try_wait().unwrap().is_none() {
            let victim = Pid::from_raw(self.init).unwrap_or(Pid::from_child(&self.nspawn));
            _ = kill_process(victim, Signal::KILL);
            self.nspawn.wait().unwrap();
        }
        self.init = 0;
        let mut remove = Command::new("find");
        remove.arg(control_group(&self.files)).args(["-type", "d", "-delete"]);
        wait_until("the host's control groups are empty", || {
            (run(&mut remove).code == Some(0)).then_some(())
        });
    }

    pub fn command(&self, words: &[&str]) -> Command {
        // Were the process ID ever to name something else, this must not run on this machine.
        let marker =
            Path::new(&format!("/proc/{}/root", self.init)).join("run/host/container-manager");
        assert!(marker.exists(), "process {} is not in a container", self.init);
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--all", "--target", &self.init.to_string()]).args(words);
        command
    }

    pub fn run(&self, words: &[&str]) -> Ran {
        run(&mut self.command(words))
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

fn name(files: &Scratch) -> String {
    format!("lab{}", files.directory.path().file_name().unwrap().display()).replace('.', "-")
}

/// Hosts that shared a control group would each manage the other's services.
fn control_group(files: &Scratch) -> PathBuf {
    let mounts = tool("findmnt", &[&"--noheadings", &"--types=cgroup2", &"--output=TARGET"]);
    Path::new(mounts.lines().next().unwrap()).join(name(files))
}

fn start(files: &Scratch) -> Child {
    let console = File::create(files.directory.path().join("console")).unwrap();
    let group = control_group(files);
    fs::create_dir_all(&group).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(group);
    command
        .args(["systemd-nspawn", "--boot", "--machine", &name(files), "--directory"])
        .arg(&files.root);
    command
        .args(["--register=no", "--keep-unit", "--console=pipe", "--private-network"])
        .env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1");
    command
        .stdin(Stdio::null())
        .stdout(console.try_clone().unwrap())
        .stderr(console)
        .spawn()
        .unwrap()
}

impl Drop for LabHost {
    fn drop(&mut self) {
        self.stop();
    }
}
