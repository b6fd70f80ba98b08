//! The rescue, which sees a pending update to its end if the program that made it does not.

use std::thread;
use std::time::Duration;

use super::executor::Executor;
use super::host_lock::HostLock;
use super::next::{Role, Status};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::sys::backoff::Backoff;
use crate::sys::notify;

const POLL: Duration = Duration::from_secs(1);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

/// Returns when there is nothing left to do in this boot.
pub fn run(host: &Host) -> Result<()> {
    let mut retries = RETRIES;
    let mut has_recovered = false;
    host.check_privilege()?;
    loop {
        let status = reconcile(host, &mut has_recovered);
        status.iter().for_each(|status| notify::status(&status.to_string()));
        let pause = match status {
            Ok(Status::OnTrial(left)) => Some(left.min(POLL)),
            Ok(Status::Checking(wait) | Status::RollingBack(wait)) => Some(wait.pause()),
            Ok(Status::Delegated) | Err(Error::Busy(_)) => Some(POLL),
            Ok(_) => None,
            Err(error) if !host.is_running() => return Err(error),
            Err(error) => {
                log::error!("{error}; trying again");
                Some(retries.delay(None))
            }
        };
        // Let the boot go on: all that could be done at once is done.
        notify::ready();
        let Some(pause) = pause else { return Ok(()) };
        thread::sleep(pause);
    }
}

fn reconcile(host: &Host, has_recovered: &mut bool) -> Result<Status> {
    // Whoever has started us may hold the lock still, and have yet to write the pending update.
    if !*has_recovered {
        let recovered =
            HostLock::acquire_if_managed(host, paths::RESCUE)?.and_then(|lock| lock.recovered);
        *has_recovered = true;
        if let Some(systemd) = Systemd::if_running(host)?
            && recovered.is_some_and(|recovered| recovered.reboot_due)
            && !systemd.reached_basic_target()?
        {
            return systemd.reboot().context(|| "rebooting").map(|()| Status::Rebooting);
        }
    }
    Executor::new(host, paths::RESCUE, Role::Rescue).run()
}
