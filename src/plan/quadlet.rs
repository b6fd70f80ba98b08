//! Quadlets: the files from which podman's generator makes services.

use super::unit_name::Name;

pub const SYSTEM_DIR: &str = "/etc/containers/systemd";
pub const USERS_DIR: &str = "/etc/containers/systemd/users";
pub const HOME_DIR: &str = ".config/containers/systemd";
pub const GENERATOR: &str = "/usr/lib/systemd/system-generators/podman-system-generator";

/// Each file extension, and what it adds to the name of its service.
const KINDS: [(&str, &str); 8] = [
    ("container", ""),
    ("kube", ""),
    ("pod", "-pod"),
    ("network", "-network"),
    ("volume", "-volume"),
    ("image", "-image"),
    ("build", "-build"),
    ("artifact", "-artifact"),
];

pub fn is_kind(extension: &str) -> bool {
    KINDS.iter().any(|(kind, _)| *kind == extension)
}

/// The service of a quadlet that has no `ServiceName=`. None if the file is no quadlet.
pub fn default_unit(file: &str) -> Option<String> {
    let (stem, extension) = file.rsplit_once('.')?;
    let (_, addition) = KINDS.iter().find(|(kind, _)| *kind == extension)?;
    let unit = match stem.split_once('@') {
        Some((prefix, instance)) => format!("{prefix}{addition}@{instance}.service"),
        None => format!("{stem}{addition}.service"),
    };
    Name::parse(&unit).is_some().then_some(unit)
}
