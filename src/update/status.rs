//! What can be told about past and present updates without taking the lock.

use std::fs::File;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::journal::Phase;
use super::transaction;
use crate::error::{Context, Result};
use crate::format::{self, Format};
use crate::host::Host;
use crate::paths;
use crate::sys::{durable, lock, optional};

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
        let lock_file = host.root.open_file(&host.state_dir()?.join(paths::LOCK)).ok();
        Ok(Some(Self {
            config: journal.config,
            phase,
            running_in: lock_file.as_ref().and_then(lock::holder),
        }))
    }

    /// Whether the host's files may be a mixture of two configs.
    pub fn is_midway(&self) -> bool {
        matches!(self.phase, Phase::Switching | Phase::Reverting)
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

impl LastError {
    pub fn read(host: &Host) -> Result<Option<Self>> {
        let path = host.state_dir()?.join(paths::LAST_ERROR);
        let reading = || format!("reading {}", path.display());
        optional(host.root.read(&path))
            .context(reading)?
            .map(|bytes| format::decode(&bytes).context(reading))
            .transpose()
    }

    /// Best effort, as the error may well be that the disk is full.
    pub(super) fn record(state: &File, config: &str, message: String) {
        let error = Self { config: config.into(), message, time: now() };
        let written = format::encode(&error).and_then(|bytes| {
            durable::replace(state, paths::LAST_ERROR, &bytes).context(|| paths::LAST_ERROR)
        });
        if let Err(error) = written {
            log::warn!("recording the error: {error}");
        }
    }

    pub(super) fn clear(state: &File) {
        if let Err(error) = durable::remove(state, paths::LAST_ERROR) {
            log::warn!("clearing the last error: {error}");
        }
    }

    pub fn age_in_seconds(&self) -> u64 {
        now().saturating_sub(self.time)
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
