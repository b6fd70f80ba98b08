//! An update that has yet to prove itself: `confirm`, `retry`, and what reports say of one.

use std::time::Duration;

use serde::Serialize;

use super::PROGRAM;
use super::args::Args;
use super::page::{Page, Style, print_json, span};
use super::root::open_host;
use crate::base::error::{Error, Result};
use crate::cli::program::Exit;
use crate::host::Host;
use crate::lifecycle::pending::{PendingUpdate, Stage};
use crate::lifecycle::{self, HostLock, Rejection, executor, published_wait};
use crate::sys::uptime;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VerificationStatus {
    generation: u32,
    /// The generation that it would be rolled back to.
    fallback: Option<u32>,
    trial_seconds_left: Option<u64>,
    health_gate: Option<GateState>,
    health_seconds_left: Option<u64>,
    waiting_for: Option<String>,
    /// Why it is being rolled back.
    rolling_back: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum GateState {
    AwaitsReboot,
    Checking,
}

impl VerificationStatus {
    pub fn read(host: &Host) -> Result<Option<Self>> {
        let Some(verification) = PendingUpdate::load(host)?.verification else { return Ok(None) };
        let boot_id = host.boot_id()?;
        let state = match verification.awaits_reboot(&boot_id) {
            true => GateState::AwaitsReboot,
            false => GateState::Checking,
        };
        let elapsed =
            verification.elapsed(&boot_id, uptime()).filter(|_| state == GateState::Checking);
        let health_left = verification
            .gate
            .as_ref()
            .zip(elapsed)
            .map(|(gate, it)| gate.timeout.saturating_sub(it));
        let seconds = |time: Duration| time.as_secs() + u64::from(time.subsec_nanos() > 0);
        Ok(Some(Self {
            generation: verification.generation,
            fallback: verification.target.generation,
            trial_seconds_left: verification.trial_left(&boot_id, uptime()).map(seconds),
            health_gate: verification.gate.map(|_| state),
            health_seconds_left: health_left.map(seconds),
            waiting_for: elapsed.and_then(|_| published_wait(host)),
            rolling_back: match verification.stage {
                Stage::Testing => None,
                Stage::RollbackPending { cause } | Stage::FilesRestored { cause, .. } => {
                    Some(cause.message)
                }
            },
        }))
    }
}

impl std::fmt::Display for VerificationStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(cause) = &self.rolling_back {
            return write!(f, "is being rolled back, as {cause}");
        }
        if self.trial_seconds_left == Some(0) {
            return f.write_str(
                "is overdue for its rollback; see `journalctl -u machine-config-rescue`",
            );
        }
        let trial = self
            .trial_seconds_left
            .map(|left| format!("`mcdctl confirm` is run within {}", span(left)));
        let gate = self.health_gate.map(|state| match (state, self.health_seconds_left) {
            (GateState::AwaitsReboot, _) => "the host is healthy after the reboot".to_owned(),
            (_, Some(left @ 1..)) => format!("the host turns out healthy within {}", span(left)),
            _ => "the host turns out healthy".to_owned(),
        });
        write!(
            f,
            "is rolled back unless {}",
            Vec::from_iter(trial.into_iter().chain(gate)).join(" and ")
        )?;
        self.waiting_for.iter().try_for_each(|what| write!(f, "; waiting for {what}"))
    }
}

pub fn confirm(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        confirmed: u32,
        probation: Option<VerificationStatus>,
    }
    let host = open_host(args)?;
    let lock = HostLock::acquire_if_managed(&host, PROGRAM)?
        .ok_or_else(|| Error::new("no config has been applied here"))?;
    let report = Report {
        confirmed: executor::confirm(&lock)?,
        probation: VerificationStatus::read(&host)?,
    };
    if args.json {
        return print_json(&report).map(|()| Exit::Success);
    }
    let mut page = Page::new();
    page.line(Style::Green, format_args!("Confirmed generation {}.", report.confirmed));
    report.probation.iter().for_each(|rest| page.line(Style::Yellow, format_args!("It {rest}.")));
    page.print().map(|()| Exit::Success)
}

pub fn retry(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        config: Option<String>,
    }
    let host = open_host(args)?;
    host.check_privilege()?;
    let config = Rejection::last_config(&host)?;
    lifecycle::edit(&host, PROGRAM, "the end of the rejection", |edits| {
        Rejection::end_all(&host, edits)
    })?;
    if args.json {
        return print_json(&Report { config }).map(|()| Exit::Success);
    }
    let mut page = Page::new();
    match config {
        Some(config) => page.line(Style::Plain, format_args!("{config} may be tried again.")),
        None => page.line(Style::Plain, "No config has been rolled back."),
    }
    page.print().map(|()| Exit::Success)
}
