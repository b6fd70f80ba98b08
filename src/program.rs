//! What all of our programs have in common: their exit codes, and how they report the end.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::error::{Context, Error, Problem, Result};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Drift = 3,
}

/// Logs the error, if there is one, and picks the exit code.
pub fn conclude(program: &str, result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| match error {
        Error::Usage(message) => {
            log::error!("{message}; see `{program} --help`");
            Exit::Usage
        }
        Error::Refused(problems) => {
            log_problems(&problems);
            Exit::Failure
        }
        Error::Failed(message) | Error::Busy(message) => {
            log::error!("{message}");
            Exit::Failure
        }
    });
    ExitCode::from(exit as u8)
}

pub fn log_problems(problems: &[Problem]) {
    for problem in problems {
        log::log!(
            if problem.is_error() { log::Level::Error } else { log::Level::Warn },
            "{problem}"
        );
    }
}

/// Writes a result to standard output. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context(|| "writing to standard output"),
    }
}
