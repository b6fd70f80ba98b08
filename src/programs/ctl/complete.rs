//! `complete`: see an update of the OS through its reboot, where no daemon does.

use serde::Serialize;

use super::PROGRAM;
use super::args::Args;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use crate::base::error::{Context, Error, Result};
use crate::cli::program::Exit;
use crate::host::systemd::Systemd;
use crate::lifecycle::executor::Executor;
use crate::lifecycle::{Action, HostLock, Role, Status};
use crate::plan::Rebooter;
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
    let host = open_host(args)?;
    drop(HostLock::acquire_if_managed(&host, PROGRAM)?);
    let stop = DeferredStop::begin()?;
    let role = Role::OsFollower { is_wanted: true, rebooter: Rebooter::Administrator };
    let executor =
        Executor { cancel: &|| stop.is_requested(), ..Executor::new(&host, PROGRAM, role) };
    let (outcome, message, failure) = loop {
        break match executor.step()? {
            Action::Save(_) => continue,
            Action::Wait(Status::Unknown(error)) => return Err(Error::new(error)),
            Action::Wait(Status::AwaitsReboot) => {
                ("staged", "The update of the OS is staged.", None)
            }
            Action::ForgetOsUpdate(_) => {
                ("booted", "The host has booted the update of the OS.", None)
            }
            Action::Restage => {
                ("staged", "The update of the OS was lost, and is staged again.", None)
            }
            Action::Wait(Status::Diverged(why)) => (
                "diverged",
                "The OS differs from the config; see `mcdctl verify`.",
                Some((why, Exit::Drift)),
            ),
            Action::AbandonOsUpdate(why) => {
                let message = "The update of the OS was given up, and the earlier files are back.";
                ("undone", message, Some((why, Exit::Failure)))
            }
            _ => ("none", "No update of the OS is pending.", None),
        };
    };
    let reboot_due = outcome != "none" && host.current_state()?.reboot.is_some();
    let rebooter = Systemd::if_running(&host)?.filter(|_| args.reboot && reboot_due);
    let (reason, exit) = failure.unzip();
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
    Ok(exit.unwrap_or(Exit::Success))
}
