//! Holds an update back while the node is starting, as the gate ignores what did not work before it.

use std::time::Duration;

use super::context::Context;
use super::sync_result::SyncResult;
use crate::api::readiness;
use crate::host::BootTimes;
use crate::host::systemd::Systemd;
use crate::lifecycle::pending::PendingUpdate;

/// How long the Node and its pods may still be starting, rather than broken.
const START_UP_TIME: Duration = Duration::from_secs(2 * 60);

#[derive(Debug, PartialEq)]
enum StartUp {
    Booting,
    /// The Node and its pods may have yet to come up.
    Settling,
    Over,
}

impl StartUp {
    /// The kubelet can report nothing until the API server answers, which may be long after the boot.
    fn at(boot: &BootTimes, since_contact: Duration, limit: Duration) -> Self {
        match boot.since_finish {
            _ if boot.since_start >= limit => Self::Over,
            None => Self::Booting,
            Some(elapsed) if elapsed.min(since_contact) < START_UP_TIME => Self::Settling,
            Some(_) => Self::Over,
        }
    }
}

/// Returns whether the update must wait.
pub fn await_start_up(cx: &mut Context) -> SyncResult<bool> {
    let Some(what) = yet_to_start(cx)? else { return Ok(false) };
    let why = format!("waiting for {what}, as the node has just started");
    cx.report_working(&why)?;
    cx.set_status(why);
    Ok(true)
}

fn yet_to_start(cx: &Context) -> SyncResult<Option<String>> {
    // A run that is made once may itself be what the boot is waiting for.
    if cx.is_once() || cx.progress.is_new_host || cx.progress.is_forced() {
        return Ok(None);
    }
    let Some(systemd) = Systemd::if_running(&cx.host)? else { return Ok(None) };
    // An unproven update may be what holds the node up, and its checks pass on to the next one.
    if PendingUpdate::load(&cx.host)?.verification.is_some_and(|it| it.gate.is_some()) {
        return Ok(None);
    }
    let boot = systemd.boot_times()?;
    let since_contact = cx.first_contact.map(|it| it.elapsed()).unwrap_or_default();
    Ok(match StartUp::at(&boot, since_contact, cx.args.health_timeout) {
        StartUp::Booting => Some("the boot to finish".into()),
        StartUp::Settling => {
            let (cluster, boot_id) = (&cx.cluster, cx.host.boot_id()?);
            let (client, boot_id) = (&cluster.client, boot_id.as_deref());
            match readiness::yet_to_start(client, &cluster.name, boot_id, boot.since_start) {
                Err(error) if error.is_forbidden() => None,
                other => other?,
            }
        }
        StartUp::Over => None,
    })
}

#[cfg(test)]
mod tests {
    use super::StartUp::*;
    use super::*;

    #[test]
    fn a_node_settles_for_two_minutes_after_both_its_boot_and_its_first_contact() {
        let seconds = Duration::from_secs;
        for (since_start, since_finish, since_contact, limit, expected) in [
            (30, None, 10, 900, Booting),
            (899, None, 800, 900, Booting),
            (900, None, 800, 900, Over),
            (30, None, 10, 0, Over),
            (300, Some(119), 280, 900, Settling),
            (300, Some(120), 280, 900, Over),
            (400, Some(360), 119, 900, Settling),
            (400, Some(360), 120, 900, Over),
            (900, Some(860), 0, 900, Over),
        ] {
            let boot = BootTimes {
                since_start: seconds(since_start),
                since_finish: since_finish.map(seconds),
            };
            let found = StartUp::at(&boot, seconds(since_contact), seconds(limit));
            assert_eq!(found, expected, "{since_start} {since_finish:?} {since_contact} {limit}");
        }
    }
}
