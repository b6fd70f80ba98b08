//! Waiting for the health gate, in a program that has made an update and is to tell its outcome.

use std::thread;

use super::history::{History, Outcome};
use super::judge::{Judge, Role, State};
use super::record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::sys::command::CANCEL_POLL;
use crate::sys::lock::Lock;

/// While it lives, the rescue leaves the checks to it.
pub struct HealthWaiter<'a> {
    host: &'a Host,
    program: &'a str,
    _lock: Option<Lock>,
}

impl<'a> HealthWaiter<'a> {
    /// Before the transaction. An earlier one may be waiting still, and then both check.
    pub fn begin(host: &'a Host, program: &'a str) -> Result<Self> {
        let lock = match host.is_running() {
            true => Lock::take(&record::open_directory(host)?, paths::HEALTH_LOCK, program).ok(),
            false => None,
        };
        Ok(Self { host, program, _lock: lock })
    }

    /// Fails if the generation is rolled back. If we are ended meanwhile, the rescue takes over.
    pub fn await_gate(&self, generation: u32) -> Result<()> {
        let Self { host, program, .. } = *self;
        let judge = Judge { host, program, role: Role::HealthWaiter, inhibit: &|| () };
        let mut said = String::new();
        loop {
            let pause = match judge.attend() {
                Ok(State::Checking(wait) | State::Undoing(wait)) => {
                    if wait.what_for != said {
                        log::info!("waiting for {}", wait.what_for);
                        said.clone_from(&wait.what_for);
                    }
                    wait.pause()
                }
                Err(Error::Busy(_)) => CANCEL_POLL,
                other => break other.map(drop)?,
            };
            thread::sleep(pause);
        }
        match History::of(host)?.get(generation)? {
            failed if failed.outcome == Outcome::RolledBack => Err(Error::new(format!(
                "{}; {} was rolled back",
                failed.cause.as_deref().unwrap_or("an administrator has stepped in"),
                failed.config
            ))),
            _ => Ok(()),
        }
    }
}
