//! Completion in zsh and fish.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Each line, and all that Tab offers at its end.
const CASES: [(&str, &str); 9] = [
    ("re", "recover release render repair rescue resume retry"),
    ("--root plan ver", "verify"),
    ("apply d", "dir doc.yaml"),
    ("apply --root d", "dir"),
    ("apply --policy do", "doc.yaml"),
    ("apply --restart d", ""),
    ("apply --re", "--reboot --restart"),
    ("plan --re", "--restart"),
    ("status --", "--help --json --root --verbose"),
];

/// Types the line into a zsh on a terminal. A key then inserts all the completions.
const TYPE_INTO_ZSH: &str = r#"
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'fpath=(~ $fpath); autoload -U compinit; compinit -u -D; bindkey -e'
zpty -w shell 'zle -C all complete-word _generic; bindkey "^T" all'
zpty -w shell 'zstyle ":completion:all:*" completer _all_matches _complete'
zpty -w shell 'zstyle ":completion:all:*" insert true'
zpty -w shell "mcdctl $1"$'\C-t\C-a'">~/typed echo "
zpty -w shell exit
while zpty -r shell line; do print -ru2 -- $line; done
cat ~/typed
"#;

fn shell(name: &str, place: &Scratch) -> Command {
    place.write("/dir/a", "").write("/doc.yaml", "");
    let path = format!("{}:/usr/bin:/bin", Path::new(MCDCTL).parent().unwrap().display());
    let mut shell = Command::new(name);
    shell.current_dir(&place.root).env_clear().env("PATH", path).env("TERM", "xterm");
    shell.env("HOME", place.directory.path());
    shell
}

fn sorted<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let mut words = Vec::from_iter(words.map(|word| word.trim_end_matches('/')));
    words.sort();
    words.join(" ")
}

#[test]
#[ignore = "needs zsh"]
fn zsh() {
    let place = Scratch::bare();
    place.input("_mcdctl", include_str!("../../../packaging/completion.zsh"));
    for (line, expected) in CASES {
        let ran = run(shell("zsh", &place).args(["-fc", TYPE_INTO_ZSH, "zsh", line]));
        let (kept, begun) = line.rsplit_once(' ').unwrap_or(("", line));
        let inserted = ran.ok().stdout.strip_prefix(format!("mcdctl {kept}").trim_end()).unwrap();
        let offers = inserted.split_whitespace().filter(|word| *word != begun);
        assert_eq!(sorted(offers), expected, "after {line:?}: {}", ran.stderr);
    }
}

#[test]
#[ignore = "needs fish"]
fn fish() {
    let place = Scratch::bare();
    let script =
        format!("source {PROJECT}/packaging/completion.fish; complete -C \"mcdctl $argv\"");
    for (line, expected) in CASES {
        let ran = run(shell("fish", &place).args(["--no-config", "-c", &script, "--", line]));
        let begun = line.rsplit(' ').next().unwrap();
        // It also offers what only resembles the word.
        let offers = ran.ok().stdout.lines().filter(|offer| offer.starts_with(begun));
        let offers = sorted(offers.filter_map(|offer| offer.split('\t').next()));
        assert_eq!((&*offers, &*ran.stderr), (expected, ""), "after {line:?}");
    }
}
