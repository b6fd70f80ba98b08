//! What a path is to systemd: a part of a unit or of a quadlet, and for which service manager.

use std::path::{Path, PathBuf};

use super::quadlet;
use super::unit_name::Name;
use crate::base::paths::UNIT_DIR;

pub const USER_UNIT_DIR: &str = "/etc/systemd/user";
pub const HOME_UNIT_DIR: &str = ".config/systemd/user";
pub const LINK_SUFFIXES: [&str; 3] = [".wants", ".requires", ".upholds"];

#[derive(Debug, PartialEq)]
pub struct Location {
    pub scope: Scope,
    pub part: Part,
}

/// The service managers that read a path.
#[derive(Debug, PartialEq)]
pub enum Scope {
    System,
    AllUsers,
    Uid(u32),
    Home(PathBuf),
}

#[derive(Debug, PartialEq)]
pub enum Part {
    /// A unit's file, mask or alias.
    File(String),
    Dropin(String),
    /// A link that enables the unit.
    Link(String),
    /// A quadlet, by the name of its file.
    Quadlet(String),
    QuadletDropin(String),
    /// A drop-in for all units of a type, or for all with a prefix.
    SharedDropin,
}

impl Location {
    pub fn of(path: &Path) -> Option<Self> {
        // Every such directory has this in its path, and a large update has many other files.
        if !path.to_str()?.contains("/systemd/") {
            return None;
        }
        path.ancestors().skip(1).find_map(|top| {
            let below = Vec::from_iter(path.strip_prefix(top).ok()?.to_str()?.split('/'));
            if let Some(scope) = unit_scope(top) {
                return Some(Self { scope, part: unit_part(&below)? });
            }
            Some(Self { scope: quadlet_scope(top)?, part: quadlet_part(&below)? })
        })
    }

    /// The unit, as far as the path tells. A quadlet may give its unit another name.
    pub fn unit(&self) -> Option<String> {
        match &self.part {
            Part::File(unit) | Part::Dropin(unit) | Part::Link(unit) => Some(unit.clone()),
            Part::Quadlet(file) | Part::QuadletDropin(file) => quadlet::default_unit(file),
            Part::SharedDropin => None,
        }
    }
}

fn home_scope(directory: &Path, below_home: &str) -> Option<Scope> {
    let home = directory.ancestors().nth(Path::new(below_home).iter().count())?;
    directory.ends_with(below_home).then(|| Scope::Home(home.into()))
}

fn unit_scope(directory: &Path) -> Option<Scope> {
    match directory.to_str()? {
        UNIT_DIR => Some(Scope::System),
        USER_UNIT_DIR => Some(Scope::AllUsers),
        _ => home_scope(directory, HOME_UNIT_DIR),
    }
}

fn quadlet_scope(directory: &Path) -> Option<Scope> {
    if let Ok(below) = directory.strip_prefix(quadlet::USERS_DIR) {
        return match below.to_str()? {
            "" => Some(Scope::AllUsers),
            uid => uid.parse().ok().map(Scope::Uid),
        };
    }
    if directory == Path::new(quadlet::SYSTEM_DIR) {
        return Some(Scope::System);
    }
    home_scope(directory, quadlet::HOME_DIR)
}

fn is_shared(name: &str) -> bool {
    name.rsplit_once('.').is_none_or(|(stem, _)| stem.ends_with('-'))
}

fn unit_part(below: &[&str]) -> Option<Part> {
    let unit = |name: &str| Name::parse(name).map(|_| name.to_owned());
    match below {
        [name] => unit(name).map(Part::File),
        [directory, name] if LINK_SUFFIXES.iter().any(|suffix| directory.ends_with(suffix)) => {
            unit(name).map(Part::Link)
        }
        [directory, name] if name.ends_with(".conf") => match directory.strip_suffix(".d")? {
            owner if is_shared(owner) => Some(Part::SharedDropin),
            owner => unit(owner).map(Part::Dropin),
        },
        _ => None,
    }
}

/// Quadlets may be in subdirectories.
fn quadlet_part(below: &[&str]) -> Option<Part> {
    let file = |name: &str| quadlet::default_unit(name).map(|_| name.to_owned());
    match below {
        [.., directory, name] if name.ends_with(".conf") => match directory.strip_suffix(".d")? {
            owner if !quadlet::is_kind(owner.rsplit('.').next()?) => None,
            owner if is_shared(owner) => Some(Part::SharedDropin),
            owner => file(owner).map(Part::QuadletDropin),
        },
        [.., name] => file(name).map(Part::Quadlet),
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_its_manager_and_its_unit() {
        for (path, expected) in [
            ("/etc/systemd/system/a.timer", r#"System File("a.timer")"#),
            ("/etc/systemd/system/a@.service.d/b.conf", r#"System Dropin("a@.service")"#),
            ("/etc/systemd/system/b.target.wants/a.path", r#"System Link("a.path")"#),
            ("/etc/systemd/system/service.d/b.conf", "System SharedDropin"),
            ("/etc/systemd/system/a-.service.d/b.conf", "System SharedDropin"),
            ("/etc/systemd/system/a.service.d/env", ""),
            ("/etc/systemd/system/script.sh", ""),
            ("/etc/systemd/user/a.service", r#"AllUsers File("a.service")"#),
            ("/home/x/.config/systemd/user/a.service", r#"Home("/home/x") File("a.service")"#),
            ("/etc/containers/systemd/web/a.container", r#"System Quadlet("a.container")"#),
            ("/etc/containers/systemd/a.pod.d/b.conf", r#"System QuadletDropin("a.pod")"#),
            ("/etc/containers/systemd/container.d/b.conf", "System SharedDropin"),
            ("/etc/containers/systemd/conf.d/b.conf", ""),
            ("/etc/containers/systemd/a.env", ""),
            ("/etc/containers/systemd/users/a.kube", r#"AllUsers Quadlet("a.kube")"#),
            ("/etc/containers/systemd/users/1000/x/a.kube", r#"Uid(1000) Quadlet("a.kube")"#),
            ("/root/.config/containers/systemd/a.volume", r#"Home("/root") Quadlet("a.volume")"#),
        ] {
            let found = Location::of(Path::new(path));
            let found = found.map(|it| format!("{:?} {:?}", it.scope, it.part));
            assert_eq!(found.unwrap_or_default(), expected, "{path}");
        }
    }
}
