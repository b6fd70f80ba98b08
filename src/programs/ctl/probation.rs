//! An update that has yet to prove itself: `confirm`, `retry`, and what reports say of one.

use std::time::Duration;

use serde::Serialize;

use super::PROGRAM;
use super::args::Args;
use super::page::{Page, Style, print_json, span};
use crate::base::error::{Error, Result};
use crate::cli::program::Exit;
use crate::host::Host;
use crate::lifecycle::probation::{Probation, Rejection, Stage};
use crate::lifecycle::record::Record;
use crate::lifecycle::{self, HostLock, judge};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unproven {
    generation: u32,
    /// The generation that it would be rolled back to.
    fallback: Option<u32>,
    trial_seconds_left: Option<u64>,
    health_gate: Option<GateState>,
    /// Why it is being rolled back.
    rolling_back: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum GateState {
    AwaitsReboot,
    Checking,
}

impl Unproven {
    pub fn read(host: &Host) -> Result<Option<Self>> {
        let Some(probation) = Probation::read(host)? else { return Ok(None) };
        let boot_id = host.boot_id()?;
        let gate = match probation.awaits_reboot(&boot_id) {
            true => GateState::AwaitsReboot,
            false => GateState::Checking,
        };
        Ok(Some(Self {
            generation: probation.generation,
            fallback: probation.way_back.generation,
            trial_seconds_left: probation.trial_left(&boot_id).as_ref().map(Duration::as_secs),
            health_gate: probation.gate.map(|_| gate),
            rolling_back: match probation.stage {
                Stage::Testing => None,
                Stage::Condemned { cause } | Stage::Undone { cause, .. } => Some(cause.message),
            },
        }))
    }
}

impl std::fmt::Display for Unproven {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(cause) = &self.rolling_back {
            return write!(f, "is being rolled back, as {cause}");
        }
        let trial = self
            .trial_seconds_left
            .map(|left| format!("`mcdctl confirm` is run within {}", span(left)));
        let gate = self.health_gate.map(|state| match state {
            GateState::AwaitsReboot => "the host is healthy after the reboot".to_owned(),
            GateState::Checking => "the host turns out healthy".to_owned(),
        });
        write!(
            f,
            "is rolled back unless {}",
            Vec::from_iter(trial.into_iter().chain(gate)).join(" and ")
        )
    }
}

pub fn confirm(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        confirmed: u32,
        probation: Option<Unproven>,
    }
    let host = Host::open(&args.root)?;
    let writer = HostLock::acquire_if_managed(&host, PROGRAM)?
        .ok_or_else(|| Error::new("no config has been applied here"))?;
    let report = Report { confirmed: judge::confirm(&writer)?, probation: Unproven::read(&host)? };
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
    let host = Host::open(&args.root)?;
    host.check_privilege()?;
    let config = Rejection::read(&host)?.map(|rejection| rejection.config);
    if config.is_some() {
        lifecycle::edit(&host, PROGRAM, "the end of the rejection", |it| Rejection::put(it, None))?;
    }
    if args.json {
        return print_json(&Report { config }).map(|()| Exit::Success);
    }
    let mut page = Page::new();
    match config {
        Some(config) => page.line(Style::Plain, format_args!("{config} may be tried again.")),
        None => page.line(Style::Plain, "No config has been rolled back by the health gate."),
    }
    page.print().map(|()| Exit::Success)
}
