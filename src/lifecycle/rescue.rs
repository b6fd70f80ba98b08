//! The judge of last resort: a copy of the program that made the update, and a unit that runs it.
//!
//! The copy is in `/var`, which every deployment shares, so it needs no package, pod or network.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::HostLock;
use super::judge::{Judge, Role, State};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::Mode;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::sys::backoff::Backoff;
use crate::sys::notify;

/// As the holder of the lock.
pub(super) const PROGRAM: &str = paths::RESCUE;
const UNIT: &str = "machine-config-rescue.service";
/// It meets the unit's conditions before there is a probation.
const ARMED: &str = "/run/machine-config-rescue";
const POLL: Duration = Duration::from_secs(1);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

/// Has the rescue running, and waiting for the lock. Adds the paths that it writes to `written`.
pub(super) fn arm(writer: &HostLock<'_>, written: &mut Vec<PathBuf>) -> Result<()> {
    let host = writer.host;
    let systemd = Systemd::if_running(host)?
        .ok_or_else(|| Error::new("systemd is not running from this root"))?;
    host.keep_own_program(&writer.state, paths::RESCUE)?;
    let plan = writer.edit("the rescue's unit", |edits| {
        // It may be a mask.
        edits.remove(paths::RESCUE_UNIT)?;
        edits.write(paths::RESCUE_UNIT, include_str!("rescue.service").into(), Mode::FILE)?;
        edits.link(paths::RESCUE_LINK, paths::RESCUE_UNIT)
    })?;
    written.extend(plan.operations.into_iter().map(|operation| operation.path));
    host.put_transient(ARMED, b"")?;
    systemd.restart(UNIT)
}

/// Returns when there is nothing left to do in this boot.
pub fn run(host: &Host) -> Result<()> {
    let (mut retries, mut has_recovered) = (RETRIES, false);
    host.check_privilege()?;
    loop {
        let pause = match attend(host, &mut has_recovered) {
            Ok(State::Over | State::Dormant(None) | State::Rebooting) => None,
            Ok(State::Dormant(Some(left))) => {
                notify::status("waiting for `mcdctl confirm`");
                Some(left.min(POLL))
            }
            Ok(State::Checking(wait) | State::Undoing(wait)) => {
                notify::status(&format!("waiting for {}", wait.what_for));
                Some(wait.pause())
            }
            Ok(State::Moved) | Err(Error::Busy(_)) => Some(POLL),
            Err(error) if !host.is_running() => return Err(error),
            Err(error) => {
                log::error!("{error}; trying again");
                Some(retries.delay(None))
            }
        };
        // The boot has waited for whatever could be done at once.
        notify::ready();
        let Some(pause) = pause else { return Ok(()) };
        thread::sleep(pause);
    }
}

fn attend(host: &Host, has_recovered: &mut bool) -> Result<State> {
    // Whoever has started us may hold the lock still, and have yet to write the probation.
    if !*has_recovered {
        let recovered = HostLock::acquire_if_managed(host, PROGRAM)?.and_then(|it| it.recovered);
        *has_recovered = true;
        if let Some(systemd) = Systemd::if_running(host)?
            && recovered.is_some_and(|recovered| recovered.reboot_due)
            && !systemd.reached_basic_target()?
        {
            return systemd.reboot().context(|| "rebooting").map(|()| State::Rebooting);
        }
    }
    Judge { host, program: PROGRAM, role: Role::Rescue, inhibit: &|| () }.attend()
}
