//! `start --once-from`: add one config to the host, with no cluster.

use std::ffi::OsString;

use super::PROGRAM;
use crate::config::Rendered;
use crate::error::{Context, Result};
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::inputs;
use crate::plan::{Options, Plan, Planner};
use crate::program::log_problems;
use crate::sys::signals::DeferredStop;
use crate::update::{Consent, Update};

pub fn run(host: &Host, location: &OsString, skip_reboot: bool) -> Result<()> {
    let Rendered { config, warnings, bare_ignition } =
        inputs::load(std::slice::from_ref(location))?;
    log_problems(&warnings);
    // Given Ignition, we stand in for it on a host that has none, and no first-boot unit follows.
    let options = Options { ends_first_boot: bare_ignition, ..Options::default() };
    let make_plan = |planner: &Planner<'_>| match &planner.baseline.config {
        Some(current) => planner.plan(&config.clone().added_to(current), &options),
        None => planner.plan(&config, &options),
    };
    let update = Update::prepare(host, PROGRAM, make_plan, |_| Ok(Consent::Immediate))?;
    log_plan(host, &update.plan);

    let stop = DeferredStop::begin()?;
    let outcome = update.carry_out(&stop)?;
    for skipped in &outcome.skipped {
        log::info!("skipped: {}, as {}", skipped.command, skipped.reason);
    }
    drop(stop);
    match Systemd::if_running(host)? {
        _ if !outcome.reboot_due => {}
        _ if skip_reboot => log::info!("a reboot is due, and is skipped as asked"),
        None => {
            log::info!("a reboot is due, and is skipped as systemd is not running from this root")
        }
        Some(systemd) => {
            log::info!(config = config.name.as_str(); "rebooting into {}", config.name);
            systemd.reboot().context(|| "the config is applied, but rebooting failed")?;
        }
    }
    Ok(())
}

fn log_plan(host: &Host, plan: &Plan) {
    log_problems(&plan.warnings);
    for change in &plan.changes {
        log::info!(config = plan.to.as_str(), path:% = change.path.display(), action = change.action.name(); "{change}");
    }
    for displaced in &plan.displaced {
        log::warn!(
            "the host's own version of {} is kept at {}",
            displaced.path.display(),
            displaced.kept_at.display()
        );
    }
    if let Some(obstacle) = plan.os_not_applied {
        log::warn!(
            "OS settings (image, kernel arguments, kernel type, extensions, FIPS) are not applied: {obstacle}"
        );
    }
    if !host.is_privileged {
        log::warn!("ownership is skipped, as this is not run as root");
    }
}
