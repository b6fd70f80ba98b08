//! A program that runs beside the test, and ends with it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Scratch, wait_until};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// What it prints is added to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let output = File::options().create(true).append(true).open(&log).unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the program ends", || self.status())
    }

    /// As `start`, with a log of its own beside `host`, and waits until that has `text`.
    #[track_caller]
    pub fn start_until(command: &mut Command, host: &Scratch, text: &str) -> Self {
        let log = host.directory.path().join(format!("{}.log", fastrand::u64(..)));
        let process = Self::start(command, log);
        process.wait_for_output(text);
        process
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_until(&format!("it says {text:?}"), || self.output().contains(text).then_some(()));
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A figure from a file such as `/proc/meminfo`.
pub fn kilobytes(path: &str, field: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}
