//! The help and the manual agree with each other, and with the programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(format!("{PROJECT}/man/{name}.md")).unwrap()
}

/// The names of the pages, as in `mcdctl.8`.
fn pages() -> Vec<String> {
    let entries = fs::read_dir(format!("{PROJECT}/man")).unwrap();
    entries.map(|it| it.unwrap().path().file_stem().unwrap().display().to_string()).collect()
}

fn first_word(line: &str) -> String {
    line.split([' ', '*']).next().unwrap().into()
}

fn commands_in(help: &str) -> Vec<String> {
    let sections = help.split("\n\n").filter(|section| section.starts_with("Commands"));
    let entries = sections.flat_map(str::lines).filter_map(|line| line.strip_prefix("  "));
    entries.map(first_word).filter(|name| !name.is_empty()).collect()
}

fn commands_of(manual: &str) -> Vec<String> {
    let sections = manual.split("\n## ").filter(|section| section.starts_with("COMMANDS"));
    let entries = sections.flat_map(str::lines).filter_map(|line| line.strip_prefix("**"));
    entries.map(first_word).collect()
}

fn options_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2).map(String::from).collect()
}

#[test]
fn the_manual_has_exactly_the_commands_and_options_of_the_help() {
    for (program, pages) in [
        (MCDCTL, &["mcdctl.8", "kubectl-mcd.8"][..]),
        (DAEMON, &["machine-config-daemon.8"]),
        (SERVER, &["machine-config-server.8"]),
        (CONTROLLER, &["machine-config-controller.8"]),
        (OPERATOR, &["machine-config-operator.8"]),
        (INSTALLER, &["static-pod-installer.8"]),
    ] {
        let manual = String::from_iter(pages.iter().copied().map(page));
        let help = tool(program, &[&"--help"]);
        let commands = commands_in(&help);
        assert_eq!(
            BTreeSet::from_iter(commands_of(&manual)),
            BTreeSet::from_iter(commands.clone()),
            "{program}"
        );
        let on_first_page = commands_of(&page(pages[0]));
        let in_order = commands.iter().filter(|name| on_first_page.contains(name));
        assert_eq!(on_first_page, Vec::from_iter(in_order.cloned()), "{program}");

        let all_help =
            String::from_iter(commands.iter().map(|it| tool(program, &[it, &"--help"]))) + &help;
        let headings = String::from_iter(manual.lines().filter(|line| line.starts_with("**-")));
        assert_eq!(options_in(&headings), options_in(&all_help), "{program}");
    }
}

#[test]
fn each_command_has_its_own_help() {
    let summary = tool(MCDCTL, &[&"--help"]);
    for command in commands_in(&summary) {
        let help = tool(MCDCTL, &[&command, &"--help"]);
        assert!(help.contains(&format!("\nUsage: mcdctl {command} ")), "{help}");
        assert!(help.contains(&format!("\nExamples:\n  mcdctl {command}")), "{help}");
        assert_eq!(help.contains("  --try "), command == "apply");
        assert!(help.lines().chain(summary.lines()).all(|line| line.len() <= 80), "{help}");
        assert_eq!(tool(MCDCTL, &[&"help", &command]), help);
        assert_eq!(tool(MCDCTL, &[&"-h", &command]), help);
    }
}

#[test]
fn each_unit_has_a_page() {
    for unit in fs::read_dir(format!("{PROJECT}/systemd")).unwrap().map(Result::unwrap) {
        let (name, text) = (unit.file_name(), fs::read_to_string(unit.path()).unwrap());
        assert!(text.contains(&format!("\nDocumentation=man:{}(8)", name.display())), "{name:?}");
        assert!(pages().contains(&format!("{}.8", name.display())), "{name:?}");
    }
}

#[test]
fn each_page_that_is_referred_to_exists() {
    let pages = pages();
    for name in &pages {
        let text = page(name);
        for (end, _) in text.match_indices("**(") {
            let target = text[..end].rsplit("**").next().unwrap();
            let is_ours =
                ["machine-config", "mcdctl", "kubectl-mcd"].iter().any(|it| target.starts_with(it));
            let target = format!("{target}.{}", &text[end + 3..end + 4]);
            assert!(!is_ours || pages.contains(&target), "{name} refers to {target}");
        }
    }
}

#[test]
fn each_message_that_troubleshooting_explains_is_in_the_source() {
    let mut source = String::new();
    walk(&Path::new(PROJECT).join("src"), |_, path, _| {
        source += &fs::read_to_string(path).unwrap_or_default()
    });
    let text = page("machine-config-troubleshooting.7");
    let messages =
        text.split("`\n: ").filter_map(|before| before.rsplit('\n').next()?.strip_prefix('`'));
    let (found, missing): (Vec<_>, Vec<_>) = messages.partition(|message| source.contains(message));
    assert_eq!((missing, found.len() > 10), (Vec::new(), true));
}

#[test]
fn the_readme_is_short_and_lists_each_page_but_the_units() {
    let readme = include_str!("../../README.md");
    assert!(readme.lines().count() <= 110);
    let units = [".service.8", ".socket.8", ".timer.8"];
    for name in pages().iter().filter(|name| !units.iter().any(|unit| name.ends_with(unit))) {
        assert!(readme.contains(&format!("(man/{name}.md)")), "{name}");
    }
}
