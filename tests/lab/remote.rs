//! A lab host that is run from another network, as a real one is: by SSH and sudo, over a link that
//! NetworkManager has set up.

use std::process::Command;

use super::{LabHost, Network};
use crate::support::*;

pub const REMOTE_ADDRESS: &str = "198.51.100.2";
pub const GATEWAY: &str = "198.51.100.1";
pub const CONNECTION: &str = "/etc/NetworkManager/system-connections/eth0.nmconnection";

pub struct Remote {
    pub host: LabHost,
    /// The administrator's, whose address is the host's gateway.
    pub office: Network,
    keys: Scratch,
}

pub fn connection(address: &str, gateway: &str) -> String {
    format!(
        "[connection]\nid=eth0\ntype=ethernet\ninterface-name=eth0\n\
        [ipv4]\nmethod=manual\naddress1={address}/24,{gateway}\n[ipv6]\nmethod=disabled\n"
    )
}

impl Remote {
    /// `core` logs in with the key `admin`.
    pub fn boot() -> Self {
        Self::boot_from(LabHost::install())
    }

    /// As `boot`, for a host that the caller has prepared.
    pub fn boot_from(host: LabHost) -> Self {
        let remote = Self { host, office: Network::new(), keys: Scratch::bare() };
        let Self { host, office, .. } = &remote;
        office.inside(|| {
            tool(
                "ip",
                &[
                    &"link",
                    &"add",
                    &"lan",
                    &"type",
                    &"veth",
                    &"peer",
                    &"eth0",
                    &"netns",
                    &host.network.path(),
                ],
            );
            tool("ip", &[&"address", &"add", &format!("{GATEWAY}/24"), &"dev", &"lan"]);
            tool("ip", &[&"link", &"set", &"lan", &"up"]);
        });
        // A namespace keeps its addresses through a reboot, as no real host does.
        let forget = "[Service]\nExecStartPre=/usr/bin/busybox ip address flush dev eth0\n";
        host.files
            .write("/usr/bin/busybox", std::fs::read(which("busybox")).unwrap())
            .chmod("/usr/bin/busybox", 0o755)
            .write("/usr/lib/systemd/system/NetworkManager.service.d/lab.conf", forget)
            .write(CONNECTION, connection(REMOTE_ADDRESS, GATEWAY))
            .chmod(CONNECTION, 0o600)
            .write("/etc/ssh/admin_keys", remote.key("admin"))
            .write("/etc/shadow", host.files.read("/etc/shadow") + "core:*:::::::\n")
            .write("/etc/sudoers.d/core", "Defaults !fqdn\ncore ALL=(ALL) NOPASSWD: ALL\n")
            .chmod("/etc/sudoers.d/core", 0o440);
        host.enable("ssh.service");
        host.enable("NetworkManager.service");
        let mut remote = remote;
        remote.host.options.push("--capability=CAP_NET_ADMIN".into());
        remote.host.reset();
        remote.wait_for_login();
        remote
    }

    /// The public key of that name.
    pub fn key(&self, name: &str) -> String {
        let path = format!("/{name}");
        if !self.keys.exists(&path) {
            tool(
                "ssh-keygen",
                &[&"-q", &"-t", &"ed25519", &"-N", &"", &"-f", &self.keys.path(&path)],
            );
        }
        self.keys.read(&format!("{path}.pub")).trim().into()
    }

    pub fn ssh_with(&self, key: &str, words: &[&str]) -> Ran {
        self.ssh_as("core", key, words)
    }

    pub fn ssh_as(&self, user: &str, key: &str, words: &[&str]) -> Ran {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-l", user, "-i"]).arg(self.keys.path(&format!("/{key}")));
        let options = "BatchMode=yes ConnectTimeout=5 IdentitiesOnly=yes LogLevel=error StrictHostKeyChecking=no UserKnownHostsFile=/dev/null";
        ssh.args(options.split(' ').flat_map(|option| ["-o", option]));
        self.office.inside(|| run(ssh.arg(REMOTE_ADDRESS).args(words)))
    }

    pub fn sudo(&self, words: &[&str]) -> Ran {
        self.ssh_with("admin", &[&["sudo", "-n"], words].concat())
    }

    pub fn apply(&self, options: &[&str], config: &Value) -> Ran {
        self.sudo(&[&["mcdctl", "apply", "--yes", self.host.input(config)], options].concat())
    }

    #[track_caller]
    pub fn wait_for_login(&mut self) {
        wait_until("the administrator can log in and use sudo", || {
            self.host.tend();
            (self.sudo(&["true"]).code == Some(0)).then_some(())
        });
    }

    /// Reboots for a config, and waits until the gate has had its say and a login works.
    #[track_caller]
    pub fn boot_into(&mut self, options: &[&str], config: &Value) {
        self.apply(&[options, &["--next-boot", "--reboot"]].concat(), config)
            .ok()
            .says("Rebooting");
        self.host.await_reboot();
        self.host.wait_for_verdict();
        self.wait_for_login();
    }
}
