//! Reading and writing the files in our state directory.

use std::fs::File;

use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::Contents;
use crate::host::{Host, processes};
use crate::plan::Edits;
use crate::sys::lock::Holder;
use crate::sys::{durable, lock, optional};

pub trait Record: Format {
    /// Its name in the state directory.
    const NAME: &str;

    fn read(host: &Host) -> Result<Option<Self>> {
        let reading = || format!("reading {}/{}", paths::STATE_DIR, Self::NAME);
        let bytes =
            optional(host.root.read(&host.state_dir()?.join(Self::NAME))).context(reading)?;
        bytes.map(|bytes| state_file::decode(&bytes).context(reading)).transpose()
    }

    /// Writes or removes it as part of a transaction.
    fn put(edits: &mut Edits<'_>, record: Option<&Self>) -> Result<()> {
        edits.set_state(Self::NAME, record.map(state_file::encode).transpose()?.map(Contents::new))
    }

    /// Writes it outside a transaction, for a record that need not agree with any other file.
    fn write(&self, host: &Host) -> Result<()> {
        durable::replace(&open_directory(host)?, Self::NAME, &state_file::encode(self)?)
            .context(|| format!("writing {}/{}", paths::STATE_DIR, Self::NAME))
    }

    /// Returns whether it was there.
    fn remove(host: &Host) -> Result<bool> {
        remove(host, Self::NAME)
    }
}

/// Removes a file from the state directory, and returns whether it was there.
pub fn remove(host: &Host, name: &str) -> Result<bool> {
    let path = format!("{}/{name}", paths::STATE_DIR);
    if !host.has(&path)? {
        return Ok(false);
    }
    let state = open_directory(host)?;
    let removed = durable::remove(&state, name).and_then(|()| state.sync_all());
    removed.map(|()| true).context(|| format!("removing {path}"))
}

/// Opens the state directory, making it if need be.
pub fn open_directory(host: &Host) -> Result<File> {
    durable::private_directory(&host.root, &host.state_dir()?)
        .context(|| format!("opening {}", paths::STATE_DIR))
}

/// Who holds a lock file in the state directory.
pub fn holder_of(host: &Host, name: &str) -> Result<Option<Holder>> {
    Ok(host.root.open_file(&host.state_dir()?.join(name)).ok().as_ref().and_then(lock::holder))
}

/// The process ID of a `machine-config-daemon` that is not ours.
pub fn go_daemon(host: &Host) -> Option<u32> {
    processes::other_daemon(host, || Some(holder_of(host, paths::DAEMON_LOCK).ok()??.pid))
}
