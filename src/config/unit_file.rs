//! The syntax of unit files.

/// Ignition rejects a line of this length.
const LINE_LIMIT: usize = 2048;

pub const SUFFIXES: [&str; 12] = [
    ".service",
    ".socket",
    ".device",
    ".mount",
    ".automount",
    ".swap",
    ".target",
    ".path",
    ".timer",
    ".snapshot",
    ".slice",
    ".scope",
];

/// The lines that carry meaning, with continuations joined, each with its number.
fn statements(text: &str) -> Vec<(usize, String)> {
    let mut statements: Vec<(usize, String)> = Vec::new();
    let mut continued = false;
    for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        let head = line.strip_suffix('\\');
        let piece = head.unwrap_or(line);
        match statements.last_mut() {
            Some((_, statement)) if continued => statement.extend([" ", piece]),
            _ if line.is_empty() => {}
            _ => statements.push((number, piece.to_owned())),
        }
        continued = head.is_some();
    }
    statements
}

/// Finds what would make Ignition reject the text.
pub fn check(text: &str) -> Result<(), String> {
    if let Some(index) = text.lines().position(|line| line.len() >= LINE_LIMIT) {
        return Err(format!(
            "its line {} is {LINE_LIMIT} bytes or longer; continue it with a backslash",
            index + 1
        ));
    }
    let mut in_section = false;
    for (number, statement) in statements(text) {
        if statement.starts_with('[') {
            match statement.split_once(']') {
                None => {
                    return Err(format!(
                        "its line {number} opens a section name and does not close it"
                    ));
                }
                Some((_, "")) => in_section = true,
                Some(_) => {
                    return Err(format!("its line {number} has text after the section name"));
                }
            }
        } else if in_section && !statement.contains('=') {
            return Err(format!("its line {number} is not of the form NAME=VALUE"));
        }
    }
    Ok(())
}

#[derive(Clone, PartialEq)]
pub struct Setting {
    pub section: String,
    pub key: String,
    pub value: String,
}

/// The `NAME=VALUE` lines, in order. Like systemd, this skips what it cannot read.
pub fn settings(text: &str) -> Vec<Setting> {
    let mut section = String::new();
    let mut settings = Vec::new();
    for (_, statement) in statements(text) {
        if let Some(header) = statement.strip_prefix('[') {
            section = header.strip_suffix(']').unwrap_or_default().into();
        } else if let Some((key, value)) = statement.split_once('=') {
            let (key, value) = (key.trim().into(), value.trim().into());
            settings.push(Setting { section: section.clone(), key, value });
        }
    }
    settings
}

/// The `NAME=VALUE` pairs under `[Install]`, in order.
pub fn install_options(text: &str) -> Vec<(String, String)> {
    let install = settings(text).into_iter().filter(|it| it.section == "Install");
    install.map(|it| (it.key, it.value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_what_ignition_rejects() {
        let long = format!("[Service]\nExecStart={}\n", "x".repeat(LINE_LIMIT));
        for (text, message) in [
            ("[Unit\nA=b\n", "line 1 opens"),
            ("[Unit] x\n", "line 1 has text"),
            ("[Unit]\n\nDescription\n", "line 3 is not"),
            (&long, "line 2 is 2048 bytes"),
        ] {
            assert!(check(text).unwrap_err().contains(message), "{text}");
        }
        assert_eq!(check("stray\n[Unit]\r\n# c\nA=b \\\n  [c\n"), Ok(()));
    }

    #[test]
    fn reads_only_the_install_section() {
        let text = "[Unit]\nAlias=no\n[Install]\nWantedBy = a.target \\\n# c\n b.target\n;Also=no\n[X]\nAlso=no";
        assert_eq!(install_options(text), [("WantedBy".into(), "a.target  b.target".into())]);
    }
}
