//! `firstboot-complete-machineconfig`: give a new host the OS of its config, before it runs pods.
//!
//! Ignition has written the files, so this touches none of them. Its input is kept until the host
//! is seen to have booted what that asks for, so whatever interrupts it, it simply runs again.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use super::PROGRAM;
use super::args::Args;
use super::describe::log_plan;
use crate::api::node::annotation;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::{MachineConfig, Mode, read_record};
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::executor::Executor;
use crate::lifecycle::{self, Action, HostLock, Role, Status, Update, UpdateKind, os, provisioned};
use crate::plan::os::{Declared, OsTarget};
use crate::plan::{Edits, Planner, Rebooter};
use crate::sys::backoff::Backoff;
use crate::sys::notify;
use crate::sys::signals::DeferredStop;

const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub fn run(host: &Host, args: &Args) -> Result<()> {
    if args.persists_nics {
        log::info!("the names of network interfaces are left as they are");
        return Ok(());
    }
    host.check_privilege()?;
    let given = args.machineconfig_file.as_deref().unwrap_or(paths::ENCAPSULATED_CONFIG);
    let path = if host.has(given)? { given } else { paths::FIRST_BOOT_CONFIG };
    let Some(bytes) = host.read_file(path)? else {
        if args.machineconfig_file.is_some() {
            return Err(Error::new(format!("the host has no {given}")));
        }
        log::info!("first boot is complete already");
        return Ok(());
    };
    let mut config = read_record(path, bytes.clone())?;
    if config.ignition.entry_count() > 0 {
        log::warn!("{path} holds files, units or users, which are left to Ignition");
    }
    config.ignition = crate::config::ignition::Config {
        ignition: config.ignition.ignition,
        ..Default::default()
    };

    drop(HostLock::acquire(host, PROGRAM)?);
    let role = Role::OsFollower { is_wanted: true, rebooter: Rebooter::Administrator };
    let action = retry(host, || match Executor::new(host, PROGRAM, role).peek()? {
        Action::Wait(Status::Unknown(error)) => Err(Error::new(error)),
        action => Ok(action),
    })?;
    if let Action::AbandonOsUpdate(cause) | Action::Wait(Status::Diverged(cause)) = &action {
        // With the record gone, whoever runs this again gets a fresh start.
        os::abandon(HostLock::acquire(host, PROGRAM)?, cause, Rebooter::Administrator)?;
        return Err(Error::new(format!("{cause}; remove the cause, and run this again or reboot")));
    }
    let is_reboot_due = retry(host, || provision(host, &config))? && host.is_running();
    lifecycle::edit(host, PROGRAM, "the progress of first boot", |edits| {
        if !is_reboot_due {
            return edits.remove(given).and(edits.remove(paths::FIRST_BOOT_CONFIG)).map(drop);
        }
        // Other units wait for a boot that begins without it.
        edits.rename(given, &format!("{given}.bak"))?;
        edits.write(paths::FIRST_BOOT_CONFIG, bytes.clone(), Mode::PRIVATE_FILE)
    })?;
    if is_reboot_due { reboot(host, &config.name) } else { Ok(()) }
}

/// The image, if the config server says that the cluster built it.
fn built_image<'a>(host: &Host, config: &'a MachineConfig) -> Result<Option<&'a str>> {
    let json = host.read_file(paths::INITIAL_ANNOTATIONS)?.unwrap_or_default();
    let annotations: BTreeMap<String, String> = serde_json::from_slice(&json).unwrap_or_default();
    let image = config.os.image.as_str();
    Ok(annotations
        .get(annotation::CURRENT_IMAGE)
        .filter(|built| *built == image && !image.is_empty())
        .map(|_| image))
}

/// Nobody watches a new host, and the units that wait for this one fail for good if it does.
fn retry<T>(host: &Host, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let may_pass = |error: &Error| {
        notify::status(&format!("trying again after: {error}"));
        host.is_running() && !matches!(error, Error::Refused(_))
    };
    RETRIES.retry(u32::MAX, &|| false, may_pass, attempt)
}

/// Returns whether a reboot is due.
fn provision(host: &Host, config: &MachineConfig) -> Result<bool> {
    provisioned::restore_special_bits(host, PROGRAM)?;
    let make_plan = |planner: &Planner<'_>| {
        // With no ledger beside it, the daemon replaces this with the cluster's whole config.
        let record = |edits: &mut Edits<'_>| match planner.current_state.config {
            Some(_) => Ok(()),
            None => edits.write(paths::CURRENT_CONFIG, config.to_json()?, Mode::PRIVATE_FILE),
        };
        planner.plan_os(
            &config.name,
            &OsTarget::Provisioned,
            &Declared::new(&config.os, built_image(host, config)?),
            record,
        )
    };
    let (update, _) = Update::prepare_unattended(host, PROGRAM, UpdateKind::FirstBoot, make_plan)?;
    log_plan(host, &update.plan);
    notify::status(&format!("updating the OS for {}", config.name));
    Ok(update.download_and_carry_out(&DeferredStop::begin()?)?.reboot_due)
}

fn reboot(host: &Host, config: &str) -> Result<()> {
    let systemd = Systemd::if_running(host)?
        .ok_or_else(|| Error::new("a reboot is due, and systemd is not running"))?;
    log::info!(config; "rebooting into {config}");
    let rationale = format!("Completing firstboot provisioning to {config}");
    retry(host, || systemd.reboot_node(&rationale, false).context(|| "rebooting"))?;
    // To return would let the kubelet start, should anything delay the shutdown.
    thread::sleep(SHUTDOWN_TIMEOUT);
    Err(Error::new("the host has not rebooted"))
}
