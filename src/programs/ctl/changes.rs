//! The commands that change a host: `apply`, `repair`, `rollback` and `recover`.

use serde::Serialize;

use super::approval::Consent;
use super::args::Args;
use super::execution::{self, Executed, Prepared};
use super::page::{Page, Style, print_json};
use super::root::open_host;
use super::{PROGRAM, cluster, configs, follow, origin};
use crate::base::error::{Context, Error, Result};
use crate::cli::program::Exit;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::cluster::{Hold, NodeCache};
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::pending::DEFAULT_HEALTH_TIMEOUT;
use crate::lifecycle::record::Record;
use crate::lifecycle::{
    HostLock, Recovered, UpdateKind, VerifyOptions, executor, provisioned, rollback,
};
use crate::plan::{Plan, Planner};

pub fn apply(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    cluster::check_may_apply(&host, args)?;
    follow::warn_if_followed(&host)?;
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

fn prepare<'h>(
    host: &'h Host,
    args: &Args,
    make_plan: impl Fn(&Planner<'_>) -> Result<(Plan, UpdateKind)>,
) -> Result<Prepared<'h>> {
    let consent = Consent { allows_lockout: args.allow_lockout, puts_off_reboots: false };
    execution::prepare(host, args, consent, make_plan)
}

fn carry_out(host: &Host, args: &Args, prepared: Prepared<'_>) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report<'a> {
        #[serde(flatten)]
        update: &'a Executed,
        rebooting: bool,
    }
    let systemd = Systemd::if_running(host)?;
    let update =
        prepared.carry_out(host, args, &format!("{} ({PROGRAM})", cluster::administrator()))?;
    let rebooter = systemd.filter(|_| args.reboot && update.outcome.reboot_due);
    let printed = if args.json {
        print_json(&Report { update: &update, rebooting: rebooter.is_some() })
    } else {
        let mut page = Page::new();
        update.describe(&mut page, host, rebooter.is_some());
        page.print()
    };
    // The update stands, so the exit status must not say otherwise.
    if let Err(error) = printed {
        log::warn!("{error}");
    }
    drop(update);
    if let Some(systemd) = rebooter {
        systemd.reboot_soon().context(|| "the config is applied, but rebooting failed")?;
    }
    Ok(Exit::Success)
}
