//! Exit codes, version output and final error reporting, shared by all our programs.

use std::io::{self, Write};
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::base::error::{Context, Error, Problem, Result};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Drift = 3,
}

/// Logs the error, if there is one, and picks the exit code.
pub fn exit_code(program: &str, result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| match error {
        Error::Usage(message) => {
            log::error!("{message}; see `{program} --help`");
            Exit::Usage
        }
        Error::Refused(problems) => {
            log_problems(&problems);
            Exit::Failure
        }
        Error::Failed(message, _) | Error::Busy(message) => {
            log::error!("{message}");
            Exit::Failure
        }
    });
    ExitCode::from(exit as u8)
}

/// Ends the process without running the C libraries' destructors. A program's `main` should end so.
///
/// Other threads may still be using TLS, and aws-lc aborts if one seeds its random numbers after
/// the destructor has run.
#[allow(unsafe_code, reason = "the standard library always runs them")]
pub fn exit(code: ExitCode) -> ! {
    // An `ExitCode` does not give its number.
    let status = (0..=u8::MAX).find(|number| ExitCode::from(*number) == code).unwrap_or(1);
    // Each report has been flushed already, with any error reported.
    _ = io::stdout().flush();
    // SAFETY: It takes no pointer, and does not return.
    unsafe { nix::libc::_exit(status.into()) }
}

/// Prints the version in the Go programs' format.
pub fn print_version(name: &str) -> Result<()> {
    print(&format!("{name} {}\n", build()))
}

pub fn build() -> String {
    format!("v{VERSION}-{}", option_env!("MACHINE_CONFIG_COMMIT").unwrap_or("unknown"))
}

/// Writes the error to the container's termination log, if there is one.
pub fn note_termination(error: &Error) {
    if std::path::Path::new(TERMINATION_LOG).is_file() {
        // The error is about to be logged in any case.
        _ = std::fs::write(TERMINATION_LOG, error.to_string());
    }
}

pub fn log_problems(problems: &[Problem]) {
    for problem in problems {
        log::log!(
            if problem.is_error() { log::Level::Error } else { log::Level::Warn },
            "{problem}"
        );
    }
}

/// Writes to standard output. A broken pipe, as from `head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    print_with(|stdout| stdout.write_all(text.as_bytes()))
}

pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context(|| "writing to standard output"),
    }
}

/// Whether standard output is a pipe that nobody reads any more.
pub fn has_lost_reader() -> bool {
    let stdout = io::stdout();
    let mut output = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut output, Some(&Timespec::default())).is_ok_and(|count| count > 0)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    /// It runs itself as the program. With a plain exit, about one run in twenty aborts.
    #[test]
    fn the_exit_status_holds_while_other_threads_begin_to_use_tls() {
        if env::var_os("MC_EXITING").is_some() {
            let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
            let draw = move || thread::spawn(move || random.fill(&mut [0; 8]).unwrap()).join();
            draw().unwrap();
            (0..3).for_each(|_| _ = thread::spawn(move || while draw().is_ok() {}));
            (0..20).for_each(|_| draw().unwrap());
            super::exit(3.into());
        }
        let name = thread::current().name().unwrap().to_owned();
        for _ in 0..60 {
            let mut program = Command::new(env::current_exe().unwrap());
            let ran = program.args(["--exact", &name]).env("MC_EXITING", "1").output().unwrap();
            assert_eq!(ran.status.code(), Some(3), "{ran:?}");
        }
    }
}
