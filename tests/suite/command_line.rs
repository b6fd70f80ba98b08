//! `mcdctl` as a program: usage, output, prompts and the lock.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::*;

/// A command that runs on a terminal.
struct Terminal {
    child: Child,
    master: File,
    screen: String,
}

impl Terminal {
    /// It reports no size, as a serial console does.
    fn start(mut command: Command) -> Self {
        command.env_remove("NO_COLOR");
        Self::with_width(command, 0)
    }

    fn with_width(mut command: Command, ws_col: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_col, ws_row: 24, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let end = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let child =
            command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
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
        let named = arguments.first().filter(|name| **name != "frobnicate");
        let command = named.map(|name| format!(" {name}")).unwrap_or_default();
        host.mcdctl(arguments).exits(2).says(&format!("see `mcdctl{command} --help`"));
    }
    host.mcdctl(&["aply", "a"]).exits(2).says(r#"no command "aply", but there is "apply""#);
    host.mcdctl(&["validate", "--root", "", "a"]).exits(2);
    host.mcdctl(&["hold", "--node", "a"]).exits(2).says("takes no --root");
    host.mcdctl(&["status", "--root", "missing"]).exits(1).says("opening the root missing");
}

#[test]
fn reports_fit_the_terminal_and_lose_no_word() {
    let host = Scratch::coreos();
    let note = |text| files([file("/etc/containers/registries.d/a-rather-long-name.yaml", text)]);
    host.input("configs/10-a.json", note("a").to_string())
        .input("configs/20-b.json", empty().to_string());
    host.mcdctl(&["apply", "configs"]).ok();
    host.mcdctl(&["hold", "to find out why the disk fills up each night at about three o'clock"])
        .ok();
    host.input("configs/10-a.json", note("b").to_string());
    let words =
        |text: &str| {
            let words =
                text.split_whitespace().filter(|word| *word != "by" && !word.starts_with("second"));
            Vec::from_iter(words.map(|word| {
                word.replace([',', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9'], "")
            }))
        };
    for arguments in [&["status"][..], &["history"], &["plan", "configs"]] {
        let mut command = host.command(arguments);
        command.env("NO_COLOR", "1");
        let (narrow, piped) =
            (Terminal::with_width(command, 80).finish(""), host.mcdctl(arguments));
        let is_too_wide = |text: &str| text.lines().any(|line| line.trim_end().len() > 80);
        assert!(is_too_wide(&piped.ok().stdout), "{}", piped.stdout);
        assert!(!is_too_wide(&narrow.ok().stdout), "{}", narrow.stdout);
        assert_eq!(words(&narrow.stdout), words(&piped.stdout));
    }
}
