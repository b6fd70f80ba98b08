//! A virtual machine and its boot loader.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Network;
use crate::support::*;

/// On the loopback of the machine's own network.
pub const SSH_PORT: &str = "2222";

pub struct Machine {
    qemu: Option<Process>,
    /// How many it has asked for.
    pub reboots: usize,
    /// Where in the console's log the present boot begins.
    boot_offset: usize,
    pub network: Network,
    pub directory: tempfile::TempDir,
}

impl Machine {
    /// With copies of these disks, and switched off.
    pub fn with_disks(disks: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [root, boot] = ["root.img", "boot.img"].map(|name| disks.join(name));
        tool("cp", &[&"--sparse=always", &root, &boot, &directory.path()]);
        Self { qemu: None, reboots: 0, boot_offset: 0, network: Network::new(), directory }
    }

    /// Cuts the power, if it is on, and boots the default entry.
    pub fn power_cycle(&mut self) {
        self.qemu = None;
        self.boot_offset = self.console().len();
        let (boot, entry) = self.default_entry();
        let field = |key: &str| entry.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let [kernel, initrd] = ["linux /", "initrd /"].map(|key| boot.join(field(key)));
        let mut command = Command::new("qemu-system-x86_64");
        command.current_dir(self.directory.path());
        command.args("-nodefaults -no-reboot -display none -serial stdio".split(' '));
        command.args("-accel tcg -cpu Nehalem -m 1024 -device virtio-rng-pci".split(' '));
        for disk in ["root", "boot"] {
            command.args(["-drive", &format!("file={disk}.img,format=raw,if=virtio")]);
        }
        command.args(["-netdev", &format!("user,id=lab,hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22")]);
        command.args(["-device", "virtio-net-pci,netdev=lab,romfile="]);
        command.arg("-kernel").arg(kernel).arg("-initrd").arg(initrd);
        command.args(["-append", field("options ")]);
        self.qemu = Some(self.network.inside(|| Process::start(&mut command, self.console_path())));
    }

    /// Does the firmware's part in a reboot, if one is under way.
    pub fn tend(&mut self) {
        if let Some(status) = self.qemu.as_mut().expect("the machine is switched on").status() {
            assert!(status.success(), "QEMU has failed");
            self.reboots += 1;
            self.power_cycle();
        }
    }

    /// The journal of every boot is copied to this file.
    pub fn console_path(&self) -> PathBuf {
        self.directory.path().join("console")
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.console_path()).unwrap_or_default()).into()
    }

    pub fn console_of_this_boot(&self) -> String {
        let console = self.console();
        console[console.floor_char_boundary(self.boot_offset)..].into()
    }

    /// A copy of `/boot`, and the text of the entry in it that has the highest version.
    fn default_entry(&self) -> (PathBuf, String) {
        let [disk, copy, boot] =
            ["boot.img", "boot.copy", "boot"].map(|name| self.directory.path().join(name));
        tool("cp", &[&"--sparse=always", &disk, &copy]);
        // It exits with 1 if it has replayed the journal.
        _ = run(Command::new("e2fsck").args(["-y", "-E", "journal_only"]).arg(&copy));
        _ = fs::remove_dir_all(&boot);
        fs::create_dir(&boot).unwrap();
        tool("debugfs", &[&"-R", &format!("rdump / {}", boot.display()), &copy]);
        let entries = fs::read_dir(boot.join("loader/entries")).unwrap();
        let texts = entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
        let version = |text: &String| {
            text.lines().find_map(|line| line.strip_prefix("version ")?.parse::<u32>().ok())
        };
        (boot, texts.max_by_key(version).unwrap())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.console();
            let lines =
                Vec::from_iter(console.lines().filter(|line| !line.contains("sshd-session")));
            eprintln!("The console:\n{}", lines[lines.len().saturating_sub(300)..].join("\n"));
        }
    }
}
