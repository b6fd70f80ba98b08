//! The well-known places, and what makes a change there take effect.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Programs read it anew each time, so nothing is needed.
    ReadAtEachUse,
    /// A restart of the service, which has one of these names.
    Restart(&'static [&'static str]),
    Sysctl,
    Tmpfiles,
    Sysusers,
    Modules,
    Udev,
    Audit,
    /// With the program that rebuilds the store.
    CaTrust(&'static str),
    Hostname,
    Profile,
    Linger,
    Reboot(&'static str),
}

use Effect::*;

impl Effect {
    /// The program that it needs, and the ending of the files that are read. Either may be empty.
    pub fn program_and_suffix(self) -> (&'static str, &'static str) {
        match self {
            Sysctl => ("", ".conf"),
            Tmpfiles => ("systemd-tmpfiles", ".conf"),
            Sysusers => ("systemd-sysusers", ".conf"),
            Modules => ("modprobe", ".conf"),
            Udev => ("udevadm", ".rules"),
            Audit => ("augenrules", ".rules"),
            CaTrust(program) => (program, ""),
            Hostname => ("hostnamectl", ""),
            _ => ("", ""),
        }
    }

    /// Whether its action applies the other files of the place too.
    pub fn reads_all_its_files(self) -> bool {
        matches!(self, Restart(_) | Udev | Audit | CaTrust(_) | Profile)
    }
}

const SSHD: Effect = Restart(&["sshd.service", "ssh.service"]);
const CHRONY: Effect = Restart(&["chronyd.service", "chrony.service"]);
const JOURNALD: Effect = Restart(&["systemd-journald.service"]);
const NETWORK_MANAGER: Effect = Restart(&["NetworkManager.service"]);
/// Other programs notice the new zone by themselves.
const CRON: Effect = Restart(&["crond.service", "cron.service"]);
const AT_BOOT: Effect = Reboot("it is read at boot");

/// A path covers all that is below it, and `*` stands for the rest of a file's name. The first
/// match counts.
const PLACES: &[(&[&str], Effect)] = &[
    (&["/etc/sysctl.d", "/etc/sysctl.conf"], Sysctl),
    (&["/etc/tmpfiles.d"], Tmpfiles),
    (&["/etc/sysusers.d"], Sysusers),
    (&["/etc/modules-load.d", "/etc/modules"], Modules),
    (&["/etc/udev/rules.d"], Udev),
    (&["/etc/audit/rules.d"], Audit),
    (&["/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/etc/ssh/ssh_host_*"], SSHD),
    (&["/etc/chrony.conf", "/etc/chrony.keys", "/etc/chrony.d", "/etc/chrony"], CHRONY),
    (&["/etc/systemd/journald.conf", "/etc/systemd/journald.conf.d"], JOURNALD),
    (&["/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d"], NETWORK_MANAGER),
    (&["/etc/NetworkManager/system-connections"], Profile),
    (&["/etc/pki/ca-trust/source"], CaTrust("update-ca-trust")),
    (&["/usr/local/share/ca-certificates"], CaTrust("update-ca-certificates")),
    (&["/etc/hostname"], Hostname),
    (&["/etc/localtime", "/etc/timezone"], CRON),
    (&["/var/lib/systemd/linger"], Linger),
    (&["/etc/sudoers", "/etc/sudoers.d", "/etc/sudo.conf"], ReadAtEachUse),
    (&["/etc/pam.d", "/etc/security", "/etc/login.defs", "/etc/skel"], ReadAtEachUse),
    (&["/etc/profile", "/etc/profile.d", "/etc/bashrc", "/etc/bash.bashrc"], ReadAtEachUse),
    (&["/etc/csh.cshrc", "/etc/csh.login", "/etc/zshrc", "/etc/zsh"], ReadAtEachUse),
    (&["/etc/motd", "/etc/motd.d", "/etc/issue", "/etc/issue.d", "/etc/issue.net"], ReadAtEachUse),
    (&["/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d", "/etc/ssh/ssh_known_hosts"], ReadAtEachUse),
    (&["/etc/hosts", "/etc/logrotate.conf", "/etc/logrotate.d"], ReadAtEachUse),
    (&["/etc/modprobe.d"], Reboot("a blacklist or an option does not affect a loaded module")),
    (&["/etc/systemd/network"], Reboot("links are named and set up as they appear")),
    (&["/etc/systemd/system.conf", "/etc/systemd/system.conf.d"], AT_BOOT),
    (&["/etc/systemd/system-generators", "/etc/systemd/zram-generator.conf"], AT_BOOT),
    (&["/etc/fstab", "/etc/crypttab", "/etc/selinux", "/etc/locale.conf"], AT_BOOT),
    (&["/etc/vconsole.conf", "/etc/machine-id", "/etc/default/grub", "/boot"], AT_BOOT),
];

/// Below a home.
const READ_AT_LOGIN: [&str; 8] = [
    ".bashrc",
    ".bashrc.d",
    ".bash_profile",
    ".bash_logout",
    ".profile",
    ".zshrc",
    ".zprofile",
    ".ssh",
];

pub fn effect_of(path: &Path) -> Option<Effect> {
    // A config's paths are clean, so their text can be compared, which is much faster.
    let path = path.to_str()?;
    let covers = |place: &&str| match place.strip_suffix('*') {
        Some(prefix) => path.starts_with(prefix),
        None => {
            path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        }
    };
    PLACES.iter().find(|(places, _)| places.iter().any(covers)).map(|(_, effect)| *effect)
}

pub fn is_read_at_login(below_home: &Path) -> bool {
    READ_AT_LOGIN.iter().any(|place| below_home.starts_with(place))
}
