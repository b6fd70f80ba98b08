//! The files that a unit or a quadlet names.

use std::path::{Path, PathBuf};

use crate::config::unit_file::Setting;
use crate::plan::unit_name::Name;
use crate::plan::units::Definition;

const CREDENTIAL_STORES: [&str; 2] = ["/etc/credstore", "/etc/credstore.encrypted"];
/// Where systemd looks for a program that is given with no directory, as far as a config can write.
const PROGRAM_DIRECTORIES: [&str; 2] = ["/usr/local/sbin", "/usr/local/bin"];
/// Many programs keep files in these, as in those at the top, so to name one is to name no file.
const SHARED_DIRECTORIES: [&str; 14] = [
    "/etc/containers",
    "/etc/default",
    "/etc/kubernetes",
    "/etc/sysconfig",
    "/etc/systemd",
    "/usr/local",
    "/usr/local/bin",
    "/usr/local/etc",
    "/var/home",
    "/var/lib",
    "/var/opt",
    "/var/srv",
    "/var/usrlocal",
    "/var/usrlocal/bin",
];

pub struct Reference {
    pub path: PathBuf,
    pub kind: ReferenceKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    File,
    /// An argument of the main program: a file, or a directory with all that is below it.
    Argument,
    /// Likewise. A bind mount goes on showing a file that has been replaced.
    Mount,
}

pub fn is_shared_directory(path: &Path) -> bool {
    path.iter().count() <= 2 || SHARED_DIRECTORIES.iter().any(|it| path == Path::new(it))
}

/// `home` is that of the user whose unit it is.
pub fn of(unit: &Definition, home: Option<&Path>) -> Vec<Reference> {
    let mut found = Vec::new();
    for setting in &unit.settings {
        let value = expand(&setting.value, &unit.name, home);
        let (kind, paths) = paths_in(setting, &value);
        for path in paths {
            // A quadlet's paths may be relative to its own file.
            let beside = unit.quadlet.as_ref().map(|file| file.with_file_name(&path));
            let path = Some(path).filter(|path| path.is_absolute()).or(beside);
            found.extend(path.map(|path| Reference { path, kind }));
        }
    }
    found
}

fn paths_in(setting: &Setting, value: &str) -> (ReferenceKind, Vec<PathBuf>) {
    use ReferenceKind::*;
    let source = |mount: &str| mount.split(':').next().map(|it| it.trim_start_matches('-').into());
    let stored = |name: &str| CREDENTIAL_STORES.map(|store| Path::new(store).join(name)).to_vec();
    match setting.key.as_str() {
        "EnvironmentFile" => (File, vec![value.trim_start_matches('-').trim_matches('"').into()]),
        "Yaml" | "ConfigMap" | "SeccompProfile" => (File, vec![value.into()]),
        "LoadCredential" | "LoadCredentialEncrypted" => match value.split_once(':') {
            Some((_, path)) if path.starts_with('/') => (Argument, vec![path.into()]),
            Some((_, name)) => (File, stored(name)),
            None => (File, stored(value)),
        },
        "ImportCredential" => (File, stored(value.split(':').next().unwrap_or_default())),
        // Any other source is the name of a volume.
        "Volume" if value.starts_with(['/', '.']) && value.contains(':') => {
            (Mount, Vec::from_iter(source(value)))
        }
        "Mount" => {
            let options = value.split(',').filter_map(|option| option.split_once('='));
            let sources = options.filter(|(key, _)| matches!(*key, "source" | "src"));
            (Mount, sources.map(|(_, path)| path.into()).collect())
        }
        "BindPaths" | "BindReadOnlyPaths" => {
            (Mount, value.split_whitespace().filter_map(source).collect())
        }
        "PodmanArgs" => (Argument, absolute_paths(value)),
        key if key.starts_with("Exec") && matches!(&*setting.section, "Service" | "Socket") => {
            let command = value.trim_start_matches(['-', '@', ':', '+', '!']);
            let program = command.split_whitespace().next().filter(|it| !it.contains('/'));
            let searched = program
                .iter()
                .flat_map(|it| PROGRAM_DIRECTORIES.map(|top| Path::new(top).join(it)));
            let paths = absolute_paths(command).into_iter().chain(searched).collect();
            (if key == "ExecStart" { Argument } else { File }, paths)
        }
        _ => (File, Vec::new()),
    }
}

/// Of `A:B`, as in podman's `-v`, only `A` is the host's.
fn absolute_paths(command: &str) -> Vec<PathBuf> {
    let words = command.split([' ', '\t', '=', ',', ';', '"', '\'', '<', '(', ')']);
    let paths = words.filter_map(|word| word.split(':').next());
    paths.filter(|word| word.starts_with('/')).map(Into::into).collect()
}

fn expand(value: &str, unit: &str, home: Option<&Path>) -> String {
    let Some(name) = Name::parse(unit).filter(|_| value.contains('%')) else { return value.into() };
    let instance = name.instance.unwrap_or_default();
    let [home, config, state] = match home.map(Path::display) {
        Some(home) => {
            [format!("{home}"), format!("{home}/.config"), format!("{home}/.local/state")]
        }
        None => ["/root", "/etc", "/var/lib"].map(String::from),
    };
    let specifiers = [
        ("%i", instance),
        ("%I", &instance.replace('-', "/")),
        ("%n", unit),
        ("%N", unit.strip_suffix(name.suffix).unwrap_or(unit)),
        ("%p", name.prefix),
        ("%h", &home),
        ("%E", &config),
        ("%S", &state),
    ];
    specifiers.iter().fold(value.into(), |text: String, (from, to)| text.replace(from, to))
}
