//! `mcdctl` as a program: usage, output, prompts and the lock.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::pty::{self, OpenptFlags};

use crate::support::*;

/// A command that runs on a terminal.
struct Terminal {
    child: Child,
    master: File,
    screen: String,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let end = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let child = command
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self { child, master: master.into(), screen: String::new() }
    }

    /// Returns false once the program has closed the terminal.
    fn read_more(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let length = self.master.read(&mut buffer).unwrap_or(0);
        self.screen += &String::from_utf8_lossy(&buffer[..length]);
        length > 0
    }

    fn at_prompt(mut self) -> Self {
        while !self.screen.contains("[y/N]") {
            assert!(self.read_more(), "no prompt in {}", self.screen);
        }
        self
    }

    fn finish(mut self, typed: &str) -> Ran {
        self.master.write_all(typed.as_bytes()).unwrap();
        while self.read_more() {}
        Ran { code: self.child.wait().unwrap().code(), stdout: self.screen, stderr: String::new() }
    }
}

fn host_with_pending_change() -> Scratch {
    let host = Scratch::coreos();
    host.apply(&empty());
    host.input("a.json", files([file("/etc/a", "ours")]).to_string());
    host
}

#[test]
fn on_a_terminal_apply_shows_the_plan_and_asks() {
    let host = host_with_pending_change();
    let ask = || Terminal::start(host.command(&["apply", "a.json"])).at_prompt();
    for refusal in ["\n", "n\n", "\x04"] {
        ask().finish(refusal).exits(1).says("add     /etc/a").says("nothing was changed");
        assert!(!host.exists("/etc/a"));
    }
    ask().finish("y\n").ok().says("\x1b[32m").says("applying a");
    assert!(host.exists("/etc/a"));
    Terminal::start(host.command(&["apply", "--yes", "config.json"]))
        .finish("")
        .ok()
        .omits("[y/N]");
    assert!(!host.exists("/etc/a"));
}

#[test]
fn the_prompt_shows_the_diff_on_request_and_asks_again() {
    let host = host_with_pending_change();
    let secret = with(file("/etc/b", "hush\n"), json!({"mode": 0o600}));
    host.input("a.json", files([file("/etc/a", "ours\n"), secret]).to_string());
    let ask = || Terminal::start(host.command(&["apply", "a.json"])).at_prompt();
    ask().finish("n\n").omits("+ours");
    ask().finish("d\nn\n").exits(1).says("+ours").says("/etc/b is hidden").omits("hush");
    assert!(!host.exists("/etc/a"));
    ask().finish("D\ny\n").ok();
    host.write("/etc/a", "theirs\n");
    host.mcdctl(&["repair", "--diff"]).ok().says("-theirs\n+ours\n");
}

#[test]
fn a_prompt_does_not_keep_the_rescue_out() {
    let host = host_with_pending_change();
    let asking = Terminal::start(host.command(&["apply", "a.json"])).at_prompt();
    host.mcdctl(&["recover"]).ok();
    asking.finish("y\n").ok();
}

#[test]
fn a_yes_holds_only_for_the_plan_that_was_shown() {
    let host = host_with_pending_change();
    let terminal = Terminal::start(host.command(&["apply", "a.json"])).at_prompt();
    host.write("/etc/a", "theirs");
    terminal.finish("y\n").exits(1).says("the host has changed since the plan was made");
    assert_eq!(host.read("/etc/a"), "theirs");
}

#[test]
fn a_second_writer_is_told_who_holds_the_lock_and_reports_go_ahead() {
    let host = host_with_pending_change();
    let lock = std::fs::File::open(host.path(&format!("{STATE}/lock"))).unwrap();
    lock.lock().unwrap();
    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    let holder = format!("locked by {} (pid {})", name.trim(), std::process::id());
    for arguments in [&["apply", "a.json"][..], &["repair"], &["recover"]] {
        host.mcdctl(arguments).exits(1).says(&holder);
    }
    host.once_from("a.json", &[]).exits(1).says(&holder);
    for arguments in [&["plan", "a.json"][..], &["verify"], &["status"]] {
        host.mcdctl(arguments).ok();
    }
    drop(lock);
    host.mcdctl(&["apply", "a.json"]).ok();
}

#[test]
fn off_a_terminal_there_is_no_colour_and_no_progress() {
    let host = host_with_pending_change();
    host.mcdctl(&["apply", "a.json"]).ok().omits("\x1b").omits("applying");
}

#[test]
fn a_plan_names_sources_and_hides_secrets() {
    let host = Scratch::coreos();
    let secret = with(file("/etc/secret", "hush\n"), json!({"mode": 0o640}));
    host.write("/etc/open", "old\n").write("/etc/opened", "hush\n").chmod("/etc/opened", 0o600);
    host.input(
        "10-a.json",
        files([file("/etc/open", "new\n"), file("/etc/binary", [0, 255]), file("/etc/opened", "")])
            .to_string(),
    );
    host.input(
        "b.json",
        machine_config(
            "20-b",
            json!({"config": files([secret, file("/var/lib/kubelet/config.json", "hush")])}),
        )
        .to_string(),
    );
    let before = host.stamps();
    for format in ["--diff", "--json"] {
        host.mcdctl(&["plan", "--diff", format, "10-a.json", "b.json"])
            .ok()
            .says("+new")
            .says("binary")
            .omits("hush");
    }
    let ran = host.mcdctl(&["plan", "--diff", "--show-secrets", "10-a.json", "b.json"]);
    ran.ok().says("--- /etc/open\n+++ /etc/open\n@@ -1 +1 @@\n-old\n+new\n").says("+hush");
    ran.says("change  /etc/open: contents  [from 10-a.json; reboot]")
        .says("add     /etc/secret  [from b.json (20-b); reboot]");
    assert_eq!(host.stamps(), before);
}

#[test]
fn a_plan_as_json() {
    let host = Scratch::coreos();
    host.write("/var/opt/a", "theirs");
    let expected = json!({
        "from": null, "to": "config", "os": [], "osNotApplied": null, "displaced": [], "removesLastSshKey": false, "warnings": [],
        "changes": [{
            "action": "change", "path": "/opt/a", "resolvedPath": "/var/opt/a", "type": "file", "subject": {"type": "storage"},
            "differences": [{"what": "contents"}, {"what": "mode", "from": "0644", "to": "0600"}],
            "source": {"input": "config.json"}, "needs": {"level": "reboot", "actions": []},
        }],
        "disruption": {"level": "reboot", "actions": [], "because": ["/opt/a"]},
    });
    assert_eq!(
        host.on(&["plan", "--json"], &files([with(file("/opt/a", ""), json!({"mode": 0o600}))]))
            .ok()
            .json(),
        expected
    );
}

#[test]
fn usage_errors_exit_2() {
    let host = Scratch::bare();
    let wrong: [&[&str]; 15] = [
        &["node"],
        &["pause", "a", "b"],
        &["plan", "--cluster"],
        &["plan", "--context", "a", "b"],
        &["hold", "--kubeconfig", "a"],
        &["repair", "--node", "a", "--reboot"],
        &["apply", "--node", "a"],
        &[],
        &["frobnicate"],
        &["validate"],
        &["verify", "a"],
        &["status", "--reboot"],
        &["apply", "--nonsense"],
        &["plan", "--from", "a"],
        &["plan", "--restart", "a b", "c"],
    ];
    for arguments in wrong {
        host.mcdctl(arguments).exits(2).says("see `mcdctl --help`");
    }
    host.mcdctl(&["validate", "--root", "", "a"]).exits(2);
    host.mcdctl(&["hold", "--node", "a"]).exits(2).says("takes no --root");
    host.mcdctl(&["status", "--root", "missing"]).exits(1).says("opening the root missing");
}

#[test]
fn the_manual_has_exactly_the_commands_and_options_of_the_help() {
    let options = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter(|word| word.starts_with("--") && word.len() > 2).map(String::from).collect()
    };
    for (program, manual) in [
        (MCDCTL, include_str!("../../man/mcdctl.8.md")),
        (DAEMON, include_str!("../../man/machine-config-daemon.8.md")),
        (SERVER, include_str!("../../man/machine-config-server.8.md")),
        (CONTROLLER, include_str!("../../man/machine-config-controller.8.md")),
        (OPERATOR, include_str!("../../man/machine-config-operator.8.md")),
        (INSTALLER, include_str!("../../man/static-pod-installer.8.md")),
    ] {
        let headings: String = manual.lines().filter(|line| line.starts_with("**-")).collect();
        let help = tool(program, &[&"--help"]);
        assert_eq!(options(&headings), options(&help), "{program}");

        let section = |text: &'_ str, start: &str, end: &str, indent: &str| -> Vec<String> {
            let lines = text.split(start).nth(1).unwrap().split(end).next().unwrap().lines();
            let names =
                lines.filter_map(|line| line.strip_prefix(indent)?.split([' ', '*']).next());
            names.map(String::from).collect()
        };
        let listed = section(&help, "Commands:\n", "\n\n", "  ");
        assert_eq!(section(manual, "## COMMANDS", "\n## ", "**"), listed, "{program}");
    }
}

#[test]
fn each_unit_has_a_page() {
    for unit in std::fs::read_dir(format!("{PROJECT}/systemd")).unwrap().map(Result::unwrap) {
        let (name, text) = (unit.file_name(), std::fs::read_to_string(unit.path()).unwrap());
        assert!(text.contains(&format!("\nDocumentation=man:{}(8)", name.display())), "{name:?}");
        assert!(
            std::fs::exists(format!("{PROJECT}/man/{}.8.md", name.display())).unwrap(),
            "{name:?}"
        );
    }
}
