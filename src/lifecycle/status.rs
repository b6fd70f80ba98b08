//! What can be told about past and present updates without taking the lock.

use serde::{Deserialize, Serialize};

use super::next::{Role, Status};
use super::record::{self, Record};
use crate::base::error::Result;
use crate::base::paths;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::sys::now;
use crate::transaction;
use crate::transaction::journal::Phase;

const WAIT: &str = "/run/machine-config-wait";

/// Leaves what the health gate is waiting for where `mcdctl status` can read it. Best effort.
pub(super) fn publish_wait(host: &Host, role: Role, status: &Status) {
    let what_for = match status {
        _ if !host.is_running() || matches!(role, Role::OsFollower { .. }) => return,
        Status::Delegated => return,
        Status::Checking(wait) | Status::RollingBack(wait) => Some(&wait.what_for),
        _ => None,
    };
    if what_for != published_wait(host).as_ref() {
        let written = what_for.map_or_else(
            || host.remove_transient(WAIT),
            |text| host.put_transient(WAIT, text.as_bytes()),
        );
        written.unwrap_or_else(|error| log::debug!("{error}"));
    }
}

pub fn published_wait(host: &Host) -> Option<String> {
    String::from_utf8(host.read_file(WAIT).ok()??).ok()
}

/// An update that has begun and not ended.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unfinished {
    pub config: String,
    pub phase: Phase,
    /// Who is carrying it out. With nobody, it was interrupted.
    pub running_in: Option<String>,
}

impl Unfinished {
    pub fn find(host: &Host) -> Result<Option<Self>> {
        let Some((phase, journal)) = transaction::find(host)? else { return Ok(None) };
        Ok(Some(Self {
            config: journal.config,
            phase,
            running_in: record::holder_of(host, paths::LOCK)?.map(|holder| holder.to_string()),
        }))
    }

    pub fn is_midway(&self) -> bool {
        self.phase.is_midway()
    }
}

impl std::fmt::Display for Unfinished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.running_in {
            Some(holder) => write!(f, "an update to {} is in progress in {holder}", self.config),
            None => write!(f, "an update to {} was interrupted; run `mcdctl recover`", self.config),
        }
    }
}

/// Why the latest update failed. The next one that succeeds clears it.
#[derive(Serialize, Deserialize)]
pub struct LastError {
    pub config: String,
    pub message: String,
    /// In seconds since 1970.
    pub time: u64,
}

impl Format for LastError {
    const VERSION: u32 = 1;
}

impl Record for LastError {
    const NAME: &str = "last-error.json";
}

impl LastError {
    /// One that cannot be read is an error in its own right.
    pub fn find(host: &Host) -> Option<Self> {
        let unreadable = |error| {
            Some(Self { config: "a config".into(), message: format!("{error}"), time: now() })
        };
        Self::read(host).unwrap_or_else(unreadable)
    }

    /// Best effort, as the error may well be that the disk is full.
    pub(super) fn record(host: &Host, config: &str, message: String) {
        if let Err(error) = (Self { config: config.into(), message, time: now() }).write(host) {
            log::warn!("recording the error: {error}");
        }
    }

    pub(super) fn clear(host: &Host) {
        if let Err(error) = Self::remove(host) {
            log::warn!("clearing the last error: {error}");
        }
    }

    pub fn age_in_seconds(&self) -> u64 {
        now().saturating_sub(self.time)
    }
}
