//! Puts the config's entries on a tmpfs back after each boot.

use super::host_lock::HostLock;
use super::record::Record;
use super::status::LastError;
use crate::base::error::Result;
use crate::base::paths;
use crate::host::Host;
use crate::plan::Volatile;
use crate::transaction::Transaction;

impl Record for Volatile {
    const NAME: &str = paths::VOLATILE;
}

/// Whether the host has booted since they were written. A damaged record is simply replaced.
pub fn is_due(host: &Host) -> Result<bool> {
    let boot_id = host.boot_id()?;
    let is_stale = |record: Option<Volatile>| record.is_some_and(|it| it.boot_id != boot_id);
    Ok(host.is_running() && Volatile::read(host).map_or(true, is_stale))
}

/// A failure must not keep anybody from repairing the host, and the next update tries again.
pub(super) fn restore(HostLock { host, state, .. }: &HostLock<'_>) {
    let attempt = || {
        if !is_due(host)? {
            return Ok(());
        }
        let plan = host.planner(&host.current_state()?).repair_volatile()?;
        if !plan.operations.is_empty() {
            Transaction::run(host, state, &plan, &plan.operations, Vec::new(), || ())?;
            log::info!("put back the entries of {} that the reboot took away", plan.to);
        }
        Volatile { boot_id: host.boot_id()? }.write(host)
    };
    if let Err(error) = attempt() {
        log::error!("the entries on a tmpfs cannot be put back: {error}");
        LastError::record(host, "the entries on a tmpfs", error.to_string());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::Volatile>("1/volatile.json");
    }
}
