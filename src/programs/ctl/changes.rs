//! The commands that change a host: `apply`, `repair`, `rollback` and `recover`.

use std::io::{self, IsTerminal};

use serde::Serialize;

use super::args::{Args, Command};
use super::page::{Page, Style, answer, count, is_yes, print_json};
use super::root::open_host;
use super::verification::VerificationStatus;
use super::{PROGRAM, cluster, configs, describe, diffs, origin};
use crate::base::error::{Context, Error, Result};
use crate::cli::program::{Exit, log_problems};
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::cluster::{Hold, NodeCache};
use crate::lifecycle::executor::{self, HealthWaiter};
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::pending::DEFAULT_HEALTH_TIMEOUT;
use crate::lifecycle::record::Record;
use crate::lifecycle::{
    Approval, HostLock, Recovered, Update, UpdateKind, UpdateReport, VerifyOptions, provisioned,
    rollback,
};
use crate::plan::{Action, Level, Plan, Planner, Subject};
use crate::sys::logging;
use crate::sys::signals::DeferredStop;

pub fn apply(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    cluster::check_may_apply(&host, args)?;
    if args.trial.is_some() && Systemd::if_running(&host)?.is_none() {
        return Err(Error::new("--try needs the running host's systemd; nothing was changed"));
    }
    let (mut config, mut options) =
        (configs::load_for(&host, args)?, configs::options_for(&host, args)?);
    options.fetched = fetch_files(&host, &mut config.ignition, &|| false)?;
    let verify_options = VerifyOptions {
        health_timeout: args.health_timeout.unwrap_or(DEFAULT_HEALTH_TIMEOUT),
        trial: args.trial,
        is_control_plane: NodeCache::read(&host)?.is_some_and(|node| node.is_control_plane),
        overrides_hold: args.force,
        pushed_from: origin::of(&host, args),
        ..VerifyOptions::default()
    };
    executor::await_rollback(&host, PROGRAM);
    let kind = UpdateKind::Apply(verify_options);
    let prepared = prepare(&host, args, |planner| {
        let plan = provisioned::plan(&host, planner, &config, &options)?;
        origin::check(&host, args, Some(&config))?;
        Ok((plan, kind.clone()))
    })?;
    carry_out(&host, args, prepared)
}

pub fn rollback(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    let prepared = prepare(&host, args, |planner| {
        let asked = args.generations.first().copied();
        let (plan, to) =
            rollback::plan_by_hand(&host, planner, asked, configs::options_for(&host, args)?)?;
        Ok((plan, UpdateKind::Rollback { to }))
    })?;
    // Hold the daemon first, or after a crash it would undo the rollback.
    if NodeCache::read(&host)?.is_some() && Hold::find(&host).is_none() {
        cluster::place_hold(&host, format!("rollback to {}", prepared.update.plan.to))?;
        log::warn!("the daemon is held; `mcdctl release` lets it go back to the desired config");
    }
    carry_out(&host, args, prepared)
}

pub fn repair(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    let options = configs::options_for(&host, args)?;
    carry_out(
        &host,
        args,
        prepare(&host, args, |planner| Ok((planner.repair(&options)?, UpdateKind::Repair)))?,
    )
}

pub fn recover(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        recovered: Option<Recovered>,
    }
    let host = open_host(args)?;
    let recovered = HostLock::acquire_if_managed(&host, PROGRAM)?.and_then(|lock| lock.recovered);
    let is_reboot_due = recovered.as_ref().is_some_and(|recovered| recovered.reboot_due);
    let rebooter = Systemd::if_running(&host)?.filter(|_| args.reboot && is_reboot_due);
    if args.json {
        print_json(&Report { recovered })?;
    } else {
        let mut page = Page::new();
        match recovered {
            Some(recovered) => page.line(Style::Bold, format_args!("Recovered: {recovered}.")),
            None => page.line(Style::Plain, "There is nothing to recover."),
        }
        if is_reboot_due {
            let then = if rebooter.is_some() { "rebooting" } else { "a reboot is due" };
            page.line(
                Style::Yellow,
                format_args!("The host booted on files that have changed since, so {then}."),
            );
        }
        page.print()?;
    }
    if let Some(systemd) = rebooter {
        systemd.reboot_before_exit().context(|| "the host is recovered, but rebooting failed")?;
    }
    Ok(Exit::Success)
}

struct Prepared<'h> {
    update: Update<'h>,
    was_shown: bool,
}

fn prepare<'h>(
    host: &'h Host,
    args: &Args,
    make_plan: impl Fn(&Planner<'_>) -> Result<(Plan, UpdateKind)>,
) -> Result<Prepared<'h>> {
    if host.is_running() {
        logging::copy_events_to_journal();
    }
    let mut was_shown = false;
    let update = Update::prepare(host, PROGRAM, make_plan, |plan| {
        let approval = approve(host, args, plan)?;
        was_shown = matches!(approval, Approval::Interactive) && io::stdout().is_terminal();
        Ok(approval)
    })?;
    Ok(Prepared { update, was_shown })
}

fn carry_out(host: &Host, args: &Args, prepared: Prepared<'_>) -> Result<Exit> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Report<'a> {
        #[serde(flatten)]
        plan: &'a Plan,
        #[serde(flatten)]
        outcome: &'a UpdateReport,
        rebooting: bool,
        ownership_skipped: bool,
        recovered: Option<&'a Recovered>,
        probation: Option<&'a VerificationStatus>,
        #[serde(skip_serializing_if = "Option::is_none")]
        diffs: Option<Vec<diffs::Diff>>,
    }
    let Prepared { update, was_shown } = prepared;
    let update = update.by(&format!("{} ({PROGRAM})", cluster::administrator()));
    let (systemd, health_waiter) =
        (Systemd::if_running(host)?, HealthWaiter::begin(host, PROGRAM)?);

    // The old contents are read from the disk.
    let diffs = diffs::of(&update.plan.changes, host, args)?;
    let stop = DeferredStop::begin()?;
    let outcome = update.download_and_carry_out(&stop)?;
    let gated = outcome.gated.filter(|_| !stop.is_requested());
    let (plan, recovered) = update.unlock();
    // The wait may be long, and the rescue goes on with it if we are stopped.
    let stop = gated.is_none().then_some(stop);
    gated.map_or(Ok(()), |generation| health_waiter.await_gate(generation))?;
    let probation = VerificationStatus::read(host)?;
    let rebooter = systemd.filter(|_| args.reboot && outcome.reboot_due);
    let (plan, recovered, rebooting) = (&plan, recovered.as_ref(), rebooter.is_some());
    let printed = if args.json {
        print_json(&Report {
            plan,
            outcome: &outcome,
            rebooting,
            ownership_skipped: !host.is_privileged,
            recovered,
            probation: probation.as_ref(),
            diffs,
        })
    } else {
        let mut page = Page::new();
        if let Some(recovered) = recovered {
            page.line(Style::Plain, format_args!("Recovered: {recovered}."));
        }
        if !was_shown {
            describe::plan(&mut page, plan);
            diffs::write(&mut page, diffs.as_deref());
        }
        describe_outcome(&mut page, host, plan, &outcome, rebooting);
        probation.iter().for_each(|it| page.line(Style::Yellow, format_args!("The config {it}.")));
        page.print()
    };
    // The update stands, so the exit status must not say otherwise.
    if let Err(error) = printed {
        log::warn!("{error}");
    }
    drop(stop);
    if let Some(systemd) = rebooter {
        systemd.reboot_soon().context(|| "the config is applied, but rebooting failed")?;
    }
    Ok(Exit::Success)
}

fn approve(host: &Host, args: &Args, plan: &Plan) -> Result<Approval> {
    log_problems(&plan.warnings);
    let lost_key = match callers_account(&plan.lockouts.without_key) {
        _ if plan.removes_last_ssh_key => Some("the last SSH key".to_owned()),
        account => account.map(|name| format!("the last SSH key of your own account, {name}")),
    };
    let lost_sudo = callers_account(&plan.lockouts.without_sudo)
        .map(|name| format!("your own account, {name}, from the last group that gives it sudo"));
    if let Some(key) = lost_key.or(lost_sudo).filter(|_| host.is_running() && !args.allow_lockout) {
        return Err(Error::new(format!(
            "this would remove {key}; nothing was changed; pass --allow-lockout if that is meant"
        )));
    }
    if args.yes || plan.is_empty() {
        return Ok(Approval::Immediate);
    }
    if io::stdin().is_terminal() {
        return match confirm(host, args, plan)? {
            true => Ok(Approval::Interactive),
            false => Err(Error::new("declined; nothing was changed")),
        };
    }
    // Only `apply` needs a yes: a repair unmanages nothing, and keeps what it displaces.
    let removed = plan.changes.iter().filter(|change| {
        matches!(change.action, Action::Remove | Action::Restore)
            && change.subject != Subject::Parent
    });
    let removed: Vec<_> = removed.map(|change| change.path.display().to_string()).collect();
    if host.is_running() && args.command == Command::Apply && !removed.is_empty() {
        let (number, paths) = (count(removed.len(), "path"), super::page::some_of(&removed));
        return Err(Error::new(format!(
            "this would remove {number} ({paths}); nothing was changed; pass --yes if that is meant"
        )));
    }
    Ok(Approval::Immediate)
}

/// Shows the plan and asks, and shows the diffs if the answer is `d`.
fn confirm(host: &Host, args: &Args, plan: &Plan) -> Result<bool> {
    let mut page = Page::for_stream(&io::stderr());
    describe::plan(&mut page, plan);
    diffs::write(&mut page, diffs::of(&plan.changes, host, args)?.as_deref());
    loop {
        match answer(page, "Go ahead? (d shows the diff) [y/N] ")?.as_str() {
            "d" | "diff" => page = Page::for_stream(&io::stderr()),
            other => return Ok(is_yes(other)),
        }
        match diffs::all(&plan.changes, host, args)?.as_slice() {
            [] => page.line(Style::Plain, "No file's contents change."),
            all => diffs::write(&mut page, Some(all)),
        }
    }
}

/// The one among `accounts` that the caller has logged in to.
fn callers_account(accounts: &[(String, u32)]) -> Option<&str> {
    // It stays the same through `sudo` and `su`, where there is an audit subsystem.
    let login_uid =
        std::fs::read_to_string("/proc/self/loginuid").ok().and_then(|id| id.parse().ok());
    let administrator = cluster::administrator();
    let is_callers =
        |(name, uid): &&(String, u32)| *name == administrator || Some(*uid) == login_uid;
    accounts.iter().find(is_callers).map(|(name, _)| name.as_str())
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
