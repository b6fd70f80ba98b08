//! Which folder under `hosts/` is a host's own.

use super::{MachineConfig, document};
use crate::base::error::Problem;
use crate::base::paths;

/// What the kernel says until something has named the host.
const UNSET: [&str; 3] = ["", "(none)", "localhost"];

/// The name in the bytes of `/etc/hostname`.
pub fn parse(bytes: &[u8]) -> Option<String> {
    let text = document::decode(bytes).ok()?;
    let mut lines = text.lines().map(str::trim);
    lines.find(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
}

/// The folder with the host's whole name, or else with that name less its domain. It fails where
/// to go on with no folder might strip a host of its own settings.
pub fn folder_of<'f>(host: &str, folders: &'f [String]) -> Result<Option<&'f str>, String> {
    let host = host.trim_end_matches('.');
    for name in [host, short(host)] {
        let mut same = folders.iter().filter(|folder| folder.eq_ignore_ascii_case(name));
        match (same.next(), same.next()) {
            (Some(one), Some(other)) => {
                return Err(format!("{one} and {other} name the same host; keep one of them"));
            }
            (Some(only), None) => return Ok(Some(only)),
            (None, _) => {}
        }
    }
    if UNSET.contains(&short(host)) && !folders.is_empty() {
        return Err(format!(
            "this host has no name yet ({host:?}); write its name to {}, or add hosts/localhost",
            paths::HOSTNAME
        ));
    }
    match folders.iter().find(|folder| short(folder).eq_ignore_ascii_case(host)) {
        Some(longer) => Err(format!(
            "{longer} may be meant for this host, whose name is only {host}; rename it, or add hosts/{host}"
        )),
        None => Ok(None),
    }
}

fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// Refuses a config that gives a host a name by which it would no longer find any folder.
pub(super) fn check_rename(
    config: &MachineConfig,
    folder: &str,
    folders: &[String],
) -> Option<Problem> {
    let file = config.ignition.storage.files.iter().find(|file| file.path == paths::HOSTNAME)?;
    let name = parse(&file.contents.inline()?.bytes().ok()?)?;
    let message = format!(
        "once it is called {name}, the host would lose all that hosts/{folder} gives it; \
         add hosts/{name}, which may be a link to that folder"
    );
    let is_lost = !matches!(folder_of(&name, folders), Ok(Some(_)));
    is_lost.then(|| Problem::error(&file.origin.0, &file.path, message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_gets_the_folder_with_its_name_or_its_short_name() {
        let folders = ["web1", "web2", "web2.example.com", "DB", "mail.example.com", "x", "X"];
        let folders = folders.map(String::from);
        for (host, expected) in [
            ("web1", "web1"),
            ("web1.example.com", "web1"),
            ("web2.example.com.", "web2.example.com"),
            ("web2.example.org", "web2"),
            ("db", "DB"),
            ("web10", "none"),
            ("mail.example.org", "none"),
            ("mail", "mail.example.com may be meant"),
            ("x", "x and X name the same host"),
            ("localhost.localdomain", "this host has no name yet"),
            ("(none)", "this host has no name yet"),
        ] {
            match super::folder_of(host, &folders) {
                Ok(found) => assert_eq!(found.unwrap_or("none"), expected, "{host}"),
                Err(why) => assert!(expected.contains(' ') && why.starts_with(expected), "{why}"),
            }
        }
    }
}
