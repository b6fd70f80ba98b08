//! An update that does one of everything, and the points at which strace can break it.

use std::collections::HashMap;
use std::process::Command;

use super::*;

/// Every call that can change a disk. `?` lets strace pass over one that this machine lacks.
const CALLS: &str = "?open,openat,?creat,write,pwrite64,writev,copy_file_range,sendfile,ftruncate,fallocate,fsync,fdatasync,syncfs,\
    ?rename,?renameat,renameat2,?link,linkat,?symlink,symlinkat,?unlink,unlinkat,?mkdir,mkdirat,?rmdir,\
    fchmod,fchmodat,fchown,fchownat,utimensat,fsetxattr,lsetxattr";

/// The `nth` call, from 1, of one system call in its thread.
#[derive(Debug)]
pub struct Point {
    pub call: String,
    pub nth: usize,
    /// As strace showed it in a run with no fault.
    pub line: String,
}

pub struct Scenario {
    /// At the old config.
    pub start: Scratch,
    pub old: Snapshot,
    pub new: Snapshot,
    /// With none, the update is a rollback.
    new_config: Option<String>,
}

/// All that must be wholly old or wholly new: our records too, but not the diagnostics.
pub fn settled(host: &Scratch) -> Snapshot {
    let mut all = host.everything().without(&[
        &format!("{STATE}/lock"),
        &format!("{STATE}/last-error.json"),
        "/etc/lost+found",
    ]);
    if let Some(history) = all.0.get_mut(&format!("{STATE}/history.json")) {
        let parts = history.body.split(r#"\"time\":"#);
        let timeless: String =
            parts.map(|part| part.trim_start_matches(char::is_numeric)).collect();
        // Each copy of a host has its inputs in a directory of its own.
        let parts = timeless.split(r#"\"pushedFrom\":["#).enumerate();
        history.body =
            parts.map(|(i, it)| if i == 0 { it } else { it.split_once(']').unwrap().1 }).collect();
    }
    all
}

impl Scenario {
    /// Adds, changes and removes files, links, directories, units, keys and a password.
    pub fn of_everything() -> Self {
        let start = Scratch::coreos();
        start
            .write("/etc/taken-over", "theirs")
            .write("/etc/given-back", "theirs")
            .link("/etc/was-link", "elsewhere");
        rustix::fs::lsetxattr(
            start.path("/etc/taken-over"),
            "user.note",
            b"kept",
            rustix::fs::XattrFlags::empty(),
        )
        .unwrap();
        let config = |storage, units, user| {
            ignition(
                json!({"storage": storage, "systemd": {"units": units}, "passwd": {"users": user}}),
            )
        };
        start.apply(&config(
            json!({
                "files": [
                    file("/etc/changed", "old"), file("/etc/edited", "old"), file("/etc/given-back", "old"), file("/etc/gone/file", "old"),
                    file("/etc/becomes-directory", "old"), file("/etc/becomes-file/child", "old"), file("/usr/local/bin/tool", "old"),
                ],
                "directories": [{"path": "/var/data", "mode": 0o700}],
                "links": [{"path": "/etc/moved-link", "target": "old"}, {"path": "/etc/gone-link", "target": "old"}],
            }),
            json!([{"name": "changed.service", "enabled": true, "contents": SERVICE}, {"name": "gone.service", "enabled": true, "contents": SERVICE}]),
            json!([{"name": "core", "sshAuthorizedKeys": ["old"]}, {"name": "ops", "sshAuthorizedKeys": ["old"]}]),
        ));
        start.write("/etc/edited", "by hand").write("/etc/mode-only", "theirs");
        let keys = CORE_KEYS.replace("core", "ops");
        start.remove(&keys).write(&format!("{keys}/in-the-way"), "hers");
        let new = config(
            json!({
                "files": [
                    {"path": "/etc/mode-only", "mode": 0o600},
                    file("/etc/changed", "new"), file("/etc/edited", "new"), file("/etc/taken-over", "new"), file("/etc/was-link", "new"),
                    file("/etc/becomes-directory/child", "new"), file("/etc/becomes-file", "new"), file("/usr/local/bin/tool", "new"),
                    file("/opt/added/file", "new"),
                ],
                "directories": [{"path": "/var/data", "mode": 0o2750, "group": {"name": "wheel"}}],
                "links": [
                    {"path": "/etc/moved-link", "target": "new"}, {"path": "/etc/added-link", "target": "new"},
                    {"path": "/etc/hard-link", "target": "/etc/changed", "hard": true},
                ],
            }),
            json!([
                {"name": "changed.service", "enabled": true, "contents": format!("# new\n{SERVICE}")},
                {"name": "added.service", "enabled": true, "contents": SERVICE, "dropins": [{"name": "a.conf", "contents": "[Unit]\n"}]},
            ]),
            json!([{"name": "core", "sshAuthorizedKeys": ["new"], "passwordHash": "$6$new"}, {"name": "root", "sshAuthorizedKeys": ["new"]}]),
        );
        start.write("/var/roothome/.profile", "").link("/root", "var/roothome");
        Self::new(start, &new)
    }

    /// The way back from that update.
    pub fn of_rollback() -> Self {
        let forward = Self::of_everything();
        run(&mut forward.update(&forward.start)).ok();
        let (start, end) = (forward.start.copy(), forward.start);
        end.mcdctl(&["rollback"]).ok();
        Self { old: settled(&start), new: settled(&end), start, new_config: None }
    }

    pub fn new(start: Scratch, new_config: &Value) -> Self {
        let end = start.copy();
        end.apply(new_config);
        let new_config = Some(new_config.to_string());
        Self { old: settled(&start), new: settled(&end), start, new_config }
    }

    /// Updates `host` to the new config.
    pub fn update(&self, host: &Scratch) -> Command {
        let Some(config) = &self.new_config else { return host.command(&["rollback"]) };
        host.input("config.json", config);
        host.command(&["apply", "config.json"])
    }

    /// Recovers, and returns whether that led to the new config and not the old.
    #[track_caller]
    pub fn recover(&self, host: &Scratch, context: &dyn std::fmt::Debug) -> bool {
        let ran = host.mcdctl(&["recover"]);
        assert_eq!(ran.code, Some(0), "{context:?}: {}", ran.stderr);
        let found = settled(host);
        let (from_old, from_new) =
            (found.describe_differences(&self.old), found.describe_differences(&self.new));
        assert!(
            found == self.old || found == self.new,
            "{context:?}: neither old:\n{from_old}nor new:\n{from_new}"
        );
        found == self.new
    }

    /// With no recovery, each file or link that both configs have is one or the other, whole.
    #[track_caller]
    pub fn assert_nothing_torn(&self, host: &Scratch, context: &dyn std::fmt::Debug) {
        let found = settled(host);
        for (path, new) in self.new.0.iter().filter(|(_, item)| !is_directory(item)) {
            match self.old.0.get(path) {
                Some(old) if is_directory(old) => {}
                old => assert!(
                    [old, Some(new)].contains(&found.0.get(path)),
                    "{context:?}: {path} is {:?}",
                    found.0.get(path)
                ),
            }
        }
    }
}

/// A host that has booted too often on an unproven update, and how the rescue leaves it.
pub struct Rescue {
    pub start: Scratch,
    sides: [Snapshot; 2],
    end: Snapshot,
}

impl Rescue {
    pub fn new() -> Self {
        let start = Scenario::of_rollback().start;
        let probation = include_bytes!("../formats/1/probation-testing.json");
        start.write(&format!("{STATE}/probation.json"), probation);
        let end = start.copy();
        end.mcdctl(&["rescue"]).ok().says("the host keeps rebooting");
        Self { sides: [&start, &end].map(Self::files), end: settled(&end), start }
    }

    fn files(host: &Scratch) -> Snapshot {
        settled(host).without(&[STATE])
    }

    /// After a fault, the host is at one config or the other, and the next rescue finishes the work.
    #[track_caller]
    pub fn assert_finishes(&self, host: &Scratch, context: &dyn std::fmt::Debug) {
        host.mcdctl(&["recover"]).ok();
        assert!(self.sides.contains(&Self::files(host)), "{context:?}");
        host.mcdctl(&["rescue"]).ok();
        settled(host).assert_same(&self.end, format_args!("{context:?}"));
    }
}

fn is_directory(item: &Item) -> bool {
    rustix::fs::FileType::from_raw_mode(item.mode).is_dir()
}

/// The trace goes to `trace` in the command's directory.
fn strace(traced: &Command, options: &[&str]) -> Ran {
    let mut command = Command::new("strace");
    command.current_dir(traced.get_current_dir().unwrap());
    command.envs(traced.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["-f", "-qq", "-y", "-o", "trace"]).args(options);
    run(command.arg(traced.get_program()).args(traced.get_args()))
}

/// Runs a command to its end, and lists its calls that change the disk.
pub fn points(command: &Command) -> Vec<Point> {
    strace(command, &["-e", &format!("trace={CALLS}")]).ok();
    let mut counts = HashMap::new();
    let trace = std::fs::read_to_string(command.get_current_dir().unwrap().join("trace")).unwrap();
    let points = trace.lines().filter(|line| !line.contains(" resumed>")).filter_map(|line| {
        let (thread, line) = line.split_once(' ')?;
        let call = line.trim_start().split_once('(')?.0;
        let nth = *counts.entry((thread, call)).and_modify(|count| *count += 1).or_insert(1);
        let only_reads = call.starts_with("open") && !line.contains("O_CREAT");
        (!only_reads && !line.contains("<pipe:")).then(|| Point {
            call: call.into(),
            nth,
            line: line.into(),
        })
    });
    points.collect()
}

impl Point {
    /// `fault` is in strace's words, such as `error=ENOSPC`.
    pub fn inject(&self, command: &Command, fault: &str, onwards: bool) -> Ran {
        let Self { call, nth, .. } = self;
        let injection =
            format!("inject={call}:{fault}:when={nth}{}", if onwards { "+" } else { "" });
        strace(command, &["-e", &format!("trace={call}"), "-e", &injection])
    }

    #[track_caller]
    pub fn kill(&self, command: &Command) {
        let ran = self.inject(command, "signal=KILL", false);
        assert_eq!(ran.code, None, "{self:?} was not reached: {}", ran.stderr);
    }
}

/// The rename by which an update leaves the phase in which it can still be undone.
pub fn commit_point(points: &[Point]) -> &Point {
    points
        .iter()
        .find(|point| point.call.starts_with("rename") && point.line.contains("update.committed"))
        .unwrap()
}
