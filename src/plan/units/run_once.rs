//! Units that run once, and then disable themselves.

use std::path::Path;

use crate::base::paths;
use crate::config::document;
use crate::plan::disk::tree::Tree;

const MAX_SCRIPT: u64 = 256 << 10;

/// Whether a command of the unit, or a script that one names, has `systemctl disable` for it.
pub fn disables_itself(disk: &Tree<'_>, unit: &str) -> bool {
    let top = Path::new(paths::UNIT_DIR);
    let dropins = disk.follow(top.join(format!("{unit}.d"))).and_then(|it| disk.children(&it));
    let files = dropins.unwrap_or_default().into_iter().chain([top.join(unit)]);
    let text =
        Vec::from_iter(files.filter_map(|path| read(disk, &path))).join("\n").replace("\\\n", " ");
    let is_in_script = |word: &str| {
        read_script(disk, word)
            .is_some_and(|script| script.lines().any(|line| disables(line, unit)))
    };
    let mut commands = text.lines().filter(|line| line.trim_start().starts_with("Exec"));
    commands.any(|command| disables(command, unit) || words(command).any(is_in_script))
}

pub fn read_script(tree: &Tree<'_>, path: &str) -> Option<String> {
    read(tree, Path::new(path)).filter(|text| path.starts_with('/') && text.starts_with("#!"))
}

fn read(disk: &Tree<'_>, path: &Path) -> Option<String> {
    disk.get(&disk.follow(path).ok()?)
        .ok()?
        .filter(|file| file.is_file() && file.size_on_disk() <= MAX_SCRIPT)?;
    document::decode(&disk.read(path).ok()??).ok().map(Into::into)
}

/// Without the prefixes that systemd allows before a program.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', '=', ';', '"', '\''])
        .map(|word| word.trim_start_matches(['-', '+', '!', '@', ':']))
}

fn disables(line: &str, unit: &str) -> bool {
    let names = [unit, unit.trim_end_matches(".service"), "%n", "%N", "%N.service"];
    let after = words(line)
        .skip_while(|word| !word.ends_with("systemctl"))
        .skip_while(|word| *word != "disable");
    !line.trim_start().starts_with('#')
        && after.take_while(|word| !matches!(*word, "&&" | "||")).any(|word| names.contains(&word))
}
