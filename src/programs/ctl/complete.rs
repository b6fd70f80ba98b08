//! `complete`: see an update of the OS through its reboot, where no daemon does.

use serde::Serialize;

use super::PROGRAM;
use super::args::Args;
use super::page::{Page, Style, print_json};
use crate::base::error::{Context, Result};
use crate::cli::program::Exit;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::HostLock;
use crate::lifecycle::os::{self, OsUpdateStatus};
use crate::sys::signals::DeferredStop;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    outcome: &'static str,
    reason: Option<String>,
    reboot_due: bool,
    rebooting: bool,
}

pub fn complete(args: &Args) -> Result<Exit> {
    let host = Host::open(&args.root)?;
    let recovered = HostLock::acquire_if_managed(&host, PROGRAM)?.and_then(|it| it.recovered);
    let (os_status, stop) =
        (OsUpdateStatus::of(&host, &host.current_state()?)?, DeferredStop::begin()?);
    let (outcome, message) = match &os_status {
        OsUpdateStatus::Settled => ("none", "No update of the OS is pending."),
        OsUpdateStatus::AwaitsReboot => ("staged", "The update of the OS is staged."),
        OsUpdateStatus::Booted => {
            os::conclude(&host, PROGRAM)?;
            ("booted", "The host has booted the update of the OS.")
        }
        OsUpdateStatus::Diverged(_) => {
            ("diverged", "The OS differs from the config; see `mcdctl verify`.")
        }
        OsUpdateStatus::Unstaged => {
            os::restage(&host, PROGRAM, &|| stop.is_requested(), |update| update.carry_out(&stop))?;
            ("staged", "The update of the OS was lost, and is staged again.")
        }
        OsUpdateStatus::Failed(cause) => {
            os::give_up(&host, PROGRAM, cause, &stop)?;
            ("undone", "The update of the OS was given up, and the earlier files are back.")
        }
    };
    let reboot_due = os_status != OsUpdateStatus::Settled
        && (host.current_state()?.is_reboot_due() || recovered.is_some_and(|it| it.reboot_due));
    let rebooter = Systemd::if_running(&host)?.filter(|_| args.reboot && reboot_due);
    let (reason, exit) = match os_status {
        OsUpdateStatus::Failed(cause) => (Some(cause), Exit::Failure),
        OsUpdateStatus::Diverged(cause) => (Some(cause), Exit::Drift),
        _ => (None, Exit::Success),
    };
    reason.iter().for_each(|reason| log::error!("{reason}"));
    if args.json {
        print_json(&Report { outcome, reason, reboot_due, rebooting: rebooter.is_some() })?;
    } else {
        let mut page = Page::new();
        page.line(Style::Plain, message);
        if reboot_due {
            page.line(
                Style::Yellow,
                if rebooter.is_some() { "Rebooting." } else { "A reboot is due." },
            );
        }
        page.print()?;
    }
    drop(stop);
    rebooter.map_or(Ok(()), |systemd| systemd.reboot_before_exit()).context(|| "rebooting")?;
    Ok(exit)
}
