//! `start --once-from`: add one config to the host, or update its node to one.

use std::ffi::OsString;
use std::sync::Arc;

use super::agent::Mode;
use super::args::Args;
use super::describe::{log_plan, log_skipped};
use super::{PROGRAM, credentials, service};
use crate::base::error::{Context, Error, Result, refuse_on_error};
use crate::cli::inputs::{self, Reader};
use crate::cli::program::log_problems;
use crate::config::{Inputs, MachineConfig, Rendered};
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::executor::{self, HealthWaiter};
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::{Approval, Update, UpdateKind, VerifyOptions};
use crate::plan::Fetched;
use crate::plan::{CurrentState, Options, Plan, Planner};
use crate::sys::fetch;
use crate::sys::signals::DeferredStop;

pub fn run(host: Arc<Host>, args: Args, location: &OsString) -> Result<()> {
    let reader =
        Reader { roles: &args.roles, files_dir: args.files_dir.as_deref(), ..Reader::default() };
    let mut inputs =
        reader.read(Inputs::default(), std::slice::from_ref(location)).for_host(|| host.name())?;
    if inputs.has_slips() {
        inputs.tolerate_slips_of(host.current_state()?.config.as_ref());
    }
    let Rendered { mut config, warnings, bare_ignition, .. } = inputs.render()?;
    log_problems(&warnings);
    let is_remote = location.to_str().is_some_and(fetch::is_url);
    if is_remote && !bare_ignition && credentials::are_at_hand(&host, &args)? {
        let json = config.to_json_text()?;
        return service::run(host, args, Mode::Once { name: config.name, json });
    }
    let fetched = fetch_files(&host, &mut config.ignition, &|| false)?;
    let from = inputs::describe(location);
    add(&host, &OneConfig { config, fetched, bare_ignition, from }, &args)
}

struct OneConfig {
    config: MachineConfig,
    fetched: Fetched,
    bare_ignition: bool,
    from: String,
}

fn add(host: &Host, one: &OneConfig, args: &Args) -> Result<()> {
    let OneConfig { ref config, ref fetched, bare_ignition, ref from } = *one;
    // A bare Ignition config provisions a host that lacks Ignition, so no first-boot unit follows.
    let make_plan = |planner: &Planner<'_>| {
        let CurrentState { config: current, image, .. } = planner.current_state;
        let image = image.clone().filter(|_| config.os.image.is_empty());
        let options = Options {
            ends_first_boot: bare_ignition,
            image,
            fetched: fetched.clone(),
            ..Options::default()
        };
        let sum = current.as_ref().map(|current| config.clone().added_to(current));
        refuse_on_error(Vec::from_iter(sum.iter().flat_map(MachineConfig::check_limits)))?;
        let verify_options = VerifyOptions {
            health_timeout: args.health_timeout,
            pushed_from: vec![from.clone()],
            ..VerifyOptions::default()
        };
        // Only a host with no config yet has nothing to be checked against.
        let is_first = bare_ignition && current.is_none();
        let kind = if is_first { UpdateKind::FirstBoot } else { UpdateKind::Apply(verify_options) };
        Ok((planner.plan(sum.as_ref().unwrap_or(config), &options)?, kind))
    };
    let approve = |plan: &Plan| {
        // It only adds to the config, so keys can be lost only to keys that are not valid.
        if host.is_running() && plan.removes_last_ssh_key {
            return Err(Error::new(
                "this would remove the last valid SSH key; nothing was changed; give a valid key in the config",
            ));
        }
        Ok(Approval::Immediate)
    };
    executor::await_rollback(host, PROGRAM);
    let update = Update::prepare(host, PROGRAM, make_plan, approve)?;
    let health_waiter = HealthWaiter::begin(host, PROGRAM)?;
    log_plan(host, &update.plan);

    let stop = DeferredStop::begin()?;
    let outcome = update.download_and_carry_out(&stop)?;
    log_skipped(&outcome);
    drop((update, stop));
    outcome.gated.map_or(Ok(()), |generation| health_waiter.await_gate(generation))?;
    match Systemd::if_running(host)? {
        _ if !outcome.reboot_due => {}
        _ if args.skip_reboot => log::info!("a reboot is due, and is skipped as asked"),
        None => {
            log::info!("a reboot is due, and is skipped as systemd is not running from this root")
        }
        Some(systemd) => {
            log::info!(config = config.name.as_str(); "rebooting into {}", config.name);
            systemd
                .reboot_before_exit()
                .context(|| "the config is applied, but rebooting failed")?;
        }
    }
    Ok(())
}
