//! Running a program and judging how it ended.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const MCDCTL: &str = env!("CARGO_BIN_EXE_mcdctl");
pub const DAEMON: &str = env!("CARGO_BIN_EXE_machine-config-daemon");
pub const SERVER: &str = env!("CARGO_BIN_EXE_machine-config-server");
pub const CONTROLLER: &str = env!("CARGO_BIN_EXE_machine-config-controller");
pub const OPERATOR: &str = env!("CARGO_BIN_EXE_machine-config-operator");
pub const INSTALLER: &str = env!("CARGO_BIN_EXE_static-pod-installer");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/examples");
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug)]
#[must_use]
pub struct Ran {
    /// None after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}{}", self.stdout, self.stderr))
    }
}

pub fn run(command: &mut Command) -> Ran {
    command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"))
        .into()
}

pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A program that refuses its input may stop reading it.
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    child.wait_with_output().unwrap().into()
}

/// Runs a tool that must succeed, and returns what it printed.
#[track_caller]
pub fn tool(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> String {
    run(Command::new(program).args(arguments)).ok().stdout.clone()
}

pub fn corpus(name: &str) -> PathBuf {
    let directory = PathBuf::from(std::env::var_os("MC_CORPUS").expect("MC_CORPUS is set"));
    directory.canonicalize().unwrap().join(name)
}

pub fn which(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(program));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| panic!("{program} is not installed"))
}

/// Runs an `mcdctl` command that needs no host on `input`.
pub fn offline(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run_with_input(Command::new(MCDCTL).args(arguments).arg("-"), input)
}

#[track_caller]
pub fn wait_until<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE, what, condition)
}

#[track_caller]
pub fn wait_up_to<T>(
    patience: Duration,
    what: &str,
    mut condition: impl FnMut() -> Option<T>,
) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(started.elapsed() < patience, "gave up waiting until {what}");
        // A long wait must not starve what it is waiting for.
        let pause = started.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}
