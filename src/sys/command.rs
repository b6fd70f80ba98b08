//! The one place where other programs are run.

use std::ffi::{CString, NulError, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal};

use crate::base::error::{Context, Error, Result};

/// Far longer than systemd's own timeouts, so that only a truly stuck program is killed.
const DEADLINE: Duration = Duration::from_secs(15 * 60);
/// An image is gigabytes, and a link may be slow.
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(4 * 60 * 60);
/// How long a program has to clear up after an interrupt.
const GRACE: Duration = Duration::from_secs(20);
pub const CANCEL_POLL: Duration = Duration::from_millis(200);
const STDERR_LINES_KEPT: usize = 3;
/// systemd's `PATH` for services. Our own may be a container's, or cron's, which lacks `/usr/sbin`.
pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The variables that children inherit. The rest is meant for us, or describes our container.
const INHERITED: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Says whether work that is under way is no longer wanted.
pub type Cancel<'a> = &'a dyn Fn() -> bool;

#[derive(Default)]
pub struct Runner {
    chroot: Option<CString>,
    /// Beside what every child gets.
    environment: Vec<(&'static str, OsString)>,
}

impl Runner {
    /// Runs the programs of another root, inside it.
    pub fn inside(root: &Path) -> Result<Self, NulError> {
        Ok(Self { chroot: Some(CString::new(root.as_os_str().as_bytes())?), ..Self::default() })
    }

    pub fn with_environment(environment: Vec<(&'static str, OsString)>) -> Self {
        Self { chroot: None, environment }
    }

    /// Returns the program's standard output, or an error with the end of its standard error.
    pub fn run(&self, program: &str, arguments: &[&str], input: &[u8]) -> Result<String> {
        self.run_within(program, arguments, input, DEADLINE, &|| false)
    }

    /// As `run`, for output that need not be text.
    pub fn run_for_bytes(
        &self,
        program: &str,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>> {
        self.succeed(program, arguments, input, DEADLINE, &|| false)
    }

    /// As `run`, for a program that may take hours.
    pub fn download(
        &self,
        program: &str,
        arguments: &[&str],
        cancel: Cancel<'_>,
    ) -> Result<String> {
        self.run_within(program, arguments, b"", DOWNLOAD_DEADLINE, cancel)
    }

    /// All that a program has written to standard error, if it fails.
    pub fn complaint(&self, program: &str, arguments: &[&str]) -> Result<Option<String>> {
        let output =
            self.wait_for(program, arguments, b"", DEADLINE, &|| false).context(|| program)?;
        Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
    }

    pub fn run_within(
        &self,
        program: &str,
        arguments: &[&str],
        input: &[u8],
        deadline: Duration,
        cancel: Cancel<'_>,
    ) -> Result<String> {
        let output = self.succeed(program, arguments, input, deadline, cancel)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    fn succeed(
        &self,
        program: &str,
        arguments: &[&str],
        input: &[u8],
        deadline: Duration,
        cancel: Cancel<'_>,
    ) -> Result<Vec<u8>> {
        let line = || [&[program], arguments].concat().join(" ");
        log::debug!("running {}", line());
        let output = self.wait_for(program, arguments, input, deadline, cancel).context(line)?;
        log::debug!("{program} has ended, with {}", output.status);
        if output.status.success() {
            return Ok(output.stdout);
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = stderr.lines().collect();
        // The OSTree tools give the cause first, and then any number of details.
        let cause = lines.iter().rposition(|line| line.starts_with("error: "));
        let start = cause.unwrap_or(lines.len().saturating_sub(STDERR_LINES_KEPT));
        let tail = lines[start..lines.len().min(start + STDERR_LINES_KEPT)].join(" ");
        let separator = if tail.is_empty() { "" } else { ": " };
        Err(Error::new(format!("{}: {}{separator}{tail}", line(), output.status)))
    }

    /// For a caller that has its own way to read a failure. Nothing is logged.
    pub fn wait_for(
        &self,
        program: &str,
        arguments: &[&str],
        input: &[u8],
        deadline: Duration,
        cancel: Cancel<'_>,
    ) -> std::io::Result<Output> {
        let mut child = self.command(program).args(arguments).spawn()?;
        let group = Pid::from_child(&child);
        let stdin = child.stdin.take();
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            if let Some(mut stdin) = stdin.filter(|_| !input.is_empty()) {
                // If the program stops reading, its exit status says why.
                thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(input))?;
            }
            thread::Builder::new()
                .spawn_scoped(scope, move || sender.send(child.wait_with_output()))?;
            let started = Instant::now();
            while started.elapsed() < deadline && !cancel() {
                if let Ok(output) = receiver.recv_timeout(CANCEL_POLL) {
                    return output;
                }
            }
            // Send SIGINT first: if rpm-ostree is simply killed, its daemon goes on with the work.
            rustix::process::kill_process_group(group, Signal::INT)?;
            if receiver.recv_timeout(GRACE).is_err() {
                rustix::process::kill_process_group(group, Signal::KILL)?;
            }
            Err(std::io::Error::other(match cancel() {
                true => "cancelled".into(),
                false => format!("killed after {} s", deadline.as_secs()),
            }))
        })
    }

    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let inherited = std::env::vars_os()
            .filter(|(name, _)| INHERITED.iter().any(|known| name.eq_ignore_ascii_case(known)));
        // In its own process group, the child does not get the Ctrl-C that we are deferring.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .env_clear()
            .envs(inherited)
            .env("PATH", SEARCH_PATH)
            // bootc would colour its errors, even in a pipe.
            .env("NO_COLOR", "1")
            .env("RPMOSTREE_CLIENT_ID", "machine-config-operator")
            .envs(self.environment.iter().cloned())
            .process_group(0);
        let chroot = self.chroot.clone();
        let prepare = move || {
            SigSet::empty().thread_set_mask()?;
            if let Some(root) = &chroot {
                rustix::process::chroot(root.as_c_str())?;
                rustix::process::chdir(c"/")?;
            }
            Ok(())
        };
        // SAFETY: The closure makes only async-signal-safe system calls and does not allocate.
        unsafe { command.pre_exec(prepare) };
        command
    }
}

/// Runs a program that the user has chosen, in their environment and with their standard error, for
/// as long as it takes. Only its standard output is captured.
pub fn run_for_user(
    program: &Path,
    arguments: &[String],
    environment: &[(String, String)],
    is_interactive: bool,
) -> std::io::Result<Output> {
    log::debug!("running {}", program.display());
    Command::new(program)
        .args(arguments)
        .envs(environment.iter().cloned())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::signals::DeferredStop;

    #[test]
    fn a_child_does_not_inherit_blocked_signals() {
        let _deferred = DeferredStop::begin().unwrap();
        let blocked = Runner::default().run("grep", &["SigBlk", "/proc/self/status"], b"").unwrap();
        assert_eq!(blocked, "SigBlk:\t0000000000000000\n");
    }

    #[test]
    fn a_child_inherits_only_the_proxy() {
        let environment = Runner::default().run("env", &[], b"").unwrap();
        let names = environment.lines().filter_map(|line| Some(line.split_once('=')?.0));
        let others = names.filter(|name| !name.to_uppercase().ends_with("_PROXY"));
        assert_eq!(Vec::from_iter(others), ["NO_COLOR", "PATH", "RPMOSTREE_CLIENT_ID"]);
    }

    #[test]
    fn input_larger_than_a_pipe_does_not_deadlock() {
        let input = "x".repeat(1 << 20);
        assert!(Runner::default().run("cat", &[], input.as_bytes()).unwrap() == input);
    }

    #[test]
    fn a_failure_carries_the_command_and_its_complaint() {
        let error = Runner::default().run("cat", &["/no/such/file"], b"").unwrap_err().to_string();
        assert!(error.starts_with("cat /no/such/file: exit status: 1: cat: "), "{error}");
    }

    #[test]
    fn a_stuck_program_is_killed() {
        let error = Runner::default()
            .wait_for("tail", &["-f", "/dev/null"], b"", Duration::ZERO, &|| false)
            .unwrap_err();
        assert_eq!(error.to_string(), "killed after 0 s");
    }
}
