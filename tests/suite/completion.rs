//! Bash completion, as typed into an interactive bash.

use std::process::Command;

use crate::support::*;

/// A help with each form that an entry can take.
const HELP: &str = "\
Usage: mcdctl COMMAND

Commands:
  pivot [IMAGE]  Has a description
                 that goes on
  adopt FILE     Reads a file
  first-boot-with-a-long-name
                 Is described below

Options:
  -P, --from-etc  pivot: only there
  --wait TIME     default: 1h
  --one FILE      adopt, pivot: only there
";

/// All that Tab would offer at the end of `line`, beside a directory and a file.
fn offers(program: &std::path::Path, line: &str) -> String {
    let place = Scratch::bare();
    place.write("/dir/a", "").write("/doc.yaml", "");
    let name = program.file_name().unwrap().to_str().unwrap();
    place.input(name, include_str!("../../packaging/completion.bash"));
    // Escape and * inserts the completions, and the line then becomes the arguments of echo.
    let keys = format!(". ../{name}\n{name} {line}\x1b*\x01echo \n");
    let path = format!("{}:/usr/bin:/bin", program.parent().unwrap().display());
    // Outside our session, bash cannot take over the terminal of whoever runs the tests.
    let mut bash = Command::new("setsid");
    bash.args(["--wait", "bash", "--norc", "-i"]).current_dir(&place.root).env_clear();
    bash.env("PATH", path).env("HOME", place.directory.path()).env("INPUTRC", "/dev/null");
    let ran = run_with_input(&mut bash, keys);
    ran.ok().omits(&format!("{name}: line")).omits("bad array subscript");
    let kept = &line[..line.rfind([' ', '=']).map_or(0, |end| end + 1)];
    let inserted = ran.stdout.strip_prefix(&format!("{name} {}", kept.trim_end())).unwrap();
    let mut words: Vec<_> = inserted.split_whitespace().collect();
    words.sort();
    words.join(" ")
}

#[track_caller]
fn check(program: impl AsRef<std::path::Path>, cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(offers(program.as_ref(), line), *expected, "after {line:?}");
    }
}

#[test]
fn mcdctl() {
    check(
        MCDCTL,
        &[
            ("re", "recover release render repair rescue resume retry"),
            ("--root plan ver", "verify"),
            ("--root=plan ver", "verify"),
            ("apply ", "dir doc.yaml"),
            ("apply --root ", "dir"),
            ("apply --root=", "dir"),
            ("apply --policy do", "doc.yaml"),
            ("apply --restart ", ""),
            ("apply --re", "--reboot --restart"),
            ("plan --re", "--restart"),
            ("status ", "--help --json --root --verbose"),
        ],
    );
}

#[test]
fn the_daemon() {
    check(
        DAEMON,
        &[
            ("", "firstboot-complete-machineconfig pivot rescue start version"),
            ("start --dr", "--drain --drain-timeout"),
            ("start --drain ", "controller self"),
            ("start --drain=s", "self"),
            ("start --kubelet-healthz-ena", "--kubelet-healthz-enabled="),
            ("start --kubelet-healthz-enabled=", "false true"),
            ("start --once-from ", "dir doc.yaml"),
            ("start --node-name ", ""),
        ],
    );
}

#[test]
fn whatever_the_help_lists() {
    let place = Scratch::bare();
    // A script that another thread's child still has open for writing could not be run.
    place.input("script", format!("#!/bin/sh\ncat <<END\n{HELP}END\n"));
    let program = place.path("/mcdctl");
    tool("install", &[&place.directory.path().join("script"), &program]);
    check(
        program,
        &[
            ("", "adopt first-boot-with-a-long-name pivot"),
            ("adopt ", "dir doc.yaml"),
            ("adopt --", "--one --wait"),
            ("pivot ", ""),
            ("pivot -P --", "--from-etc --one --wait"),
            ("first-boot-with-a-long-name --", "--wait"),
        ],
    );
}
