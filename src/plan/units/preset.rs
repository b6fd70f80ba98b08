//! systemd's preset files.

use super::install::layered_files;
use crate::base::error::Result;
use crate::plan::disk::tree::Tree;
use crate::plan::unit_name::Name;

const DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system-preset",
    "/run/systemd/system-preset",
    "/usr/local/lib/systemd/system-preset",
    "/usr/lib/systemd/system-preset",
    "/lib/systemd/system-preset",
];

/// The text of every preset file, in the order in which they are consulted.
pub struct Presets(String);

impl Presets {
    pub fn read(tree: &Tree<'_>) -> Result<Self> {
        Ok(Self(layered_files(tree, DIRECTORIES, ".preset")?.join("\n")))
    }

    /// What `systemctl preset` enables for `unit`: itself, some of its instances, or nothing.
    pub fn enabled_for(&self, unit: &str) -> Vec<String> {
        for line in self.0.lines() {
            let mut words = line.split_whitespace();
            let (Some(verb @ ("enable" | "disable" | "ignore")), Some(pattern)) =
                (words.next(), words.next())
            else {
                continue;
            };
            let template =
                Name::parse(pattern).filter(|name| name.is_template() && verb == "enable");
            let instances: Vec<_> =
                words.filter_map(|instance| Some(template?.with_instance(instance))).collect();
            if pattern == unit && !instances.is_empty() {
                return instances;
            }
            if instances.iter().any(|instance| instance == unit)
                || matches(pattern.as_bytes(), unit.as_bytes())
            {
                return if verb == "enable" { vec![unit.into()] } else { Vec::new() };
            }
        }
        vec![unit.into()]
    }
}

/// `fnmatch` with `*`, `?` and `[...]`, and no escapes.
fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Where to resume if the latest star turns out to cover more.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            pattern = rest;
            retry = Some((pattern, text));
            continue;
        }
        let Some((&byte, after)) = text.split_first() else { return pattern.is_empty() };
        (pattern, text) = match (match_one(pattern, byte), retry) {
            (Some(rest), _) => (rest, after),
            (None, Some((resumed, [_, later @ ..]))) => *retry.insert((resumed, later)),
            (None, _) => return false,
        };
    }
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (&first, rest) = pattern.split_first()?;
    let Some(end) = rest.iter().position(|&c| c == b']').filter(|_| first == b'[') else {
        return (first == b'?' || first == byte).then_some(rest);
    };
    let (class, after) = rest.split_at(end);
    let (negated, mut class) = match class {
        [b'!' | b'^', members @ ..] => (true, members),
        members => (false, members),
    };
    let mut found = false;
    while let [low, b'-', high, more @ ..] | [low @ high, more @ ..] = class {
        found |= (*low..=*high).contains(&byte);
        class = more;
    }
    after.get(1..).filter(|_| found != negated)
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_globs() {
        for (pattern, text, expected) in [
            ("*", "a.service", true),
            ("a*.timer", "a.b.timer", true),
            ("a*.timer", "a.timer.service", false),
            ("*a*b", "xaxbxb", true),
            ("tty?.x", "tty1.x", true),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("[x", "[x", true),
            ("a", "", false),
        ] {
            assert_eq!(
                super::matches(pattern.as_bytes(), text.as_bytes()),
                expected,
                "{pattern} {text}"
            );
        }
    }
}
