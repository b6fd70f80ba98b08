//! Carrying out an update for a command: approval, the transaction, the health gate and the report.

use std::io::{self, IsTerminal};

use serde::Serialize;

use super::approval::{Consent, approve};
use super::args::Args;
use super::diffs::{self, Diff};
use super::page::{Page, Style};
use super::verification::VerificationStatus;
use super::{PROGRAM, describe};
use crate::base::error::Result;
use crate::host::Host;
use crate::lifecycle::executor::HealthWaiter;
use crate::lifecycle::{Approval, Recovered, Update, UpdateKind, UpdateReport};
use crate::plan::{Level, Plan, Planner};
use crate::sys::logging;
use crate::sys::signals::DeferredStop;

pub struct Prepared<'h> {
    pub update: Update<'h>,
    was_shown: bool,
    is_downloaded: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Executed {
    #[serde(flatten)]
    plan: Plan,
    #[serde(flatten)]
    pub outcome: UpdateReport,
    ownership_skipped: bool,
    recovered: Option<Recovered>,
    probation: Option<VerificationStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diffs: Option<Vec<Diff>>,
    #[serde(skip)]
    was_shown: bool,
    /// A request to stop waits until this has been reported and dropped.
    #[serde(skip)]
    _stop: Option<DeferredStop>,
}

pub fn prepare<'h>(
    host: &'h Host,
    args: &Args,
    consent: Consent,
    make_plan: impl Fn(&Planner<'_>) -> Result<(Plan, UpdateKind)>,
) -> Result<Prepared<'h>> {
    if host.is_running() {
        logging::copy_events_to_journal();
    }
    let mut was_shown = false;
    let update = Update::prepare(host, PROGRAM, make_plan, |plan| {
        let approval = approve(host, args, consent, plan)?;
        was_shown = matches!(approval, Approval::Interactive) && io::stdout().is_terminal();
        Ok(approval)
    })?;
    Ok(Prepared { update, was_shown, is_downloaded: false })
}

impl Prepared<'_> {
    /// Gets the OS image ahead of `carry_out`.
    pub fn download(&mut self) -> Result<()> {
        let stop = DeferredStop::begin()?;
        self.update.download(&|| stop.is_requested())?;
        self.is_downloaded = true;
        Ok(())
    }

    /// Fails if the update is undone or rolled back. `by` is whom the history is to name.
    pub fn carry_out(self, host: &Host, args: &Args, by: &str) -> Result<Executed> {
        let update = self.update.by(by);
        let health_waiter = HealthWaiter::begin(host, PROGRAM)?;
        // The old contents are read from the disk.
        let diffs = diffs::of(&update.plan.changes, host, args)?;
        let stop = DeferredStop::begin()?;
        let outcome = match self.is_downloaded {
            true => update.carry_out(&stop)?,
            false => update.download_and_carry_out(&stop)?,
        };
        let gated = outcome.gated.filter(|_| !stop.is_requested());
        let (plan, recovered) = update.unlock();
        // The wait may be long, and the rescue goes on with it if we are stopped.
        let stop = gated.is_none().then_some(stop);
        gated.map_or(Ok(()), |generation| health_waiter.await_gate(generation))?;
        Ok(Executed {
            plan,
            outcome,
            ownership_skipped: !host.is_privileged,
            recovered,
            probation: VerificationStatus::read(host)?,
            diffs,
            was_shown: self.was_shown,
            _stop: stop,
        })
    }
}

impl Executed {
    pub fn describe(&self, page: &mut Page, host: &Host, rebooting: bool) {
        if let Some(recovered) = &self.recovered {
            page.line(Style::Plain, format_args!("Recovered: {recovered}."));
        }
        if !self.was_shown {
            describe::plan(page, &self.plan);
            diffs::write(page, self.diffs.as_deref());
        }
        describe_outcome(page, host, &self.plan, &self.outcome, rebooting);
        if let Some(probation) = &self.probation {
            page.line(Style::Yellow, format_args!("The config {probation}."));
        }
    }
}

fn describe_outcome(
    page: &mut Page,
    host: &Host,
    plan: &Plan,
    outcome: &UpdateReport,
    rebooting: bool,
) {
    if !host.is_privileged {
        page.line(Style::Plain, "Skipped: ownership, as this is not run as root.");
    }
    if plan.disruption.needs.level == Level::Drain {
        page.line(Style::Plain, "Skipped: the drain, which needs a cluster.");
    }
    for skipped in &outcome.skipped {
        page.line(
            Style::Plain,
            format_args!("Skipped: {}, as {}.", skipped.command, skipped.reason),
        );
    }
    for command in &outcome.ran {
        page.line(Style::Plain, format_args!("Done: {command}."));
    }
    page.line(
        Style::Green,
        format_args!(
            "{} {}.",
            if plan.is_empty() { "Nothing to change for" } else { "Applied" },
            plan.to
        ),
    );
    let since =
        if plan.disruption.needs.level == Level::Reboot { "" } else { " from an earlier update" };
    if rebooting {
        page.line(Style::Yellow, "Rebooting.");
    } else if outcome.reboot_due && host.is_running() {
        page.line(
            Style::Yellow,
            format_args!("A reboot is due{since}; run `systemctl reboot`, or pass --reboot."),
        );
    } else if plan.disruption.needs.level == Level::Reboot {
        page.line(Style::Yellow, "A reboot is due if a system is running from this root; it is never rebooted from here.");
    }
}
