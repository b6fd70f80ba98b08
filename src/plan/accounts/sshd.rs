//! Whether a host's sshd reads the key files in `authorized_keys.d`.

use std::path::{Path, PathBuf};

use crate::plan::disk::tree::Tree;

const DIRECTORY: &str = "/etc/ssh";
/// sshd's own bound.
const MAX_INCLUDE_DEPTH: usize = 16;

/// Also true if there is no sshd_config, as we cannot tell what serves SSH there.
pub fn reads_fragments(tree: &Tree<'_>) -> bool {
    let mut settings = Vec::new();
    if !read(tree, &Path::new(DIRECTORY).join("sshd_config"), 0, &mut settings) {
        return true;
    }
    // The first value counts, and a `Match` block may give another.
    let mut is_decided = false;
    settings.iter().any(|(keyword, values)| match keyword.as_str() {
        "match" => {
            is_decided = false;
            false
        }
        "authorizedkeysfile" if !std::mem::replace(&mut is_decided, true) => {
            let names = ["authorized_keys.d/ignition", "authorized_keys.d/*"];
            values.iter().any(|value| names.iter().any(|name| value.ends_with(name)))
        }
        "authorizedkeyscommand" => values.iter().any(|value| value.ends_with("ssh-key-dir")),
        _ => false,
    })
}

/// Adds each keyword, in lower case, with its values. Returns whether there is such a file.
fn read(
    tree: &Tree<'_>,
    path: &Path,
    depth: usize,
    settings: &mut Vec<(String, Vec<String>)>,
) -> bool {
    let Ok(Some(text)) = tree.read_text(path) else { return false };
    for line in text.lines() {
        let words = line.split([' ', '\t', '=']).map(|word| word.trim_matches('"'));
        let mut words =
            words.filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'));
        let Some(keyword) = words.next().map(str::to_ascii_lowercase) else { continue };
        if keyword != "include" {
            settings.push((keyword, words.map(String::from).collect()));
        } else if depth < MAX_INCLUDE_DEPTH {
            for included in words.flat_map(|pattern| expand(tree, pattern)) {
                read(tree, &included, depth + 1, settings);
            }
        }
    }
    true
}

/// Expands an `Include` glob. Supports one `*` in the last component, as distributions use.
fn expand(tree: &Tree<'_>, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(DIRECTORY).join(pattern);
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let wanted = name(&pattern).unwrap_or_default();
    let (Some((start, end)), Some(directory)) = (wanted.split_once('*'), pattern.parent()) else {
        return vec![pattern];
    };
    let mut paths = tree.follow(directory).and_then(|it| tree.children(&it)).unwrap_or_default();
    paths.retain(|path| {
        name(path)
            .is_some_and(|it| it.starts_with(start) && it.ends_with(end) && !it.starts_with('.'))
    });
    paths
}
