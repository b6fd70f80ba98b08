//! `adopt`: start managing a host at the config that provisioned it.

use serde::Serialize;

use super::args::Args;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use super::{PROGRAM, describe};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::cli::inputs;
use crate::cli::program::Exit;
use crate::config::{Input, Inputs, MachineConfig, Mode};
use crate::host::Host;
use crate::lifecycle::{self, HostLock};
use crate::plan::{Adoption, Drift, Unmanaged};

/// Configs merge in the order of their names, so others are laid over this one.
const NAME: &str = "00-provisioned";

#[derive(Serialize)]
struct Report {
    config: &'static str,
    path: String,
    unmanaged: Vec<Unmanaged>,
    drift: Drift,
}

pub fn adopt(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    drop(HostLock::acquire_if_managed(&host, PROGRAM)?);
    let given = inputs::read(Inputs::for_adoption().with_roles(&args.roles), &args.inputs);
    let given = given.render()?.config;
    let Adoption { record, base, unmanaged } =
        Adoption::of(MachineConfig { name: NAME.into(), ..given });
    let path = format!("{}/{NAME}.json", paths::LOCAL_CONFIGS);
    let text = serde_json::to_string_pretty(&base).context(|| "encoding the config")? + "\n";
    // What `apply` would refuse is of no use as a base.
    let mut check = Inputs::default();
    let label = Vec::from_iter(args.inputs.iter().map(|input| input.to_string_lossy())).join(", ");
    check.add(Input { label, default_name: NAME.into(), bytes: text.clone().into() });
    check.tolerate(|_| true);
    check.render().map_err(without_lines)?;

    lifecycle::edit(&host, PROGRAM, "the adopted config", |edits| {
        check_is_unmanaged(&host)?;
        if edits.read(&path)?.is_some_and(|found| found != text.as_bytes()) {
            return Err(Error::new(format!("{path} holds another config; remove it first")));
        }
        edits.make_private_directory(paths::LOCAL_CONFIGS)?;
        edits.write(&path, text.clone().into(), Mode::PRIVATE_FILE)?;
        // With no ledger beside it, all that it names is taken to be Ignition's work.
        edits.write(paths::CURRENT_CONFIG, record.to_json()?, Mode::PRIVATE_FILE)?;
        edits.make_private(paths::CURRENT_CONFIG)
    })?;

    let drift = host.planner(&host.current_state()?).drift()?;
    let report = Report { config: NAME, path, unmanaged, drift };
    if args.json { print_json(&report) } else { report.page().print() }?;
    Ok(Exit::Success)
}

/// Drops the line numbers, which are those of our copy and not of the user's file.
fn without_lines(mut error: Error) -> Error {
    if let Error::Refused(problems) = &mut error {
        problems.retain(|problem| problem.is_error());
        problems.iter_mut().for_each(|problem| problem.line = None);
    }
    error
}

/// An adoption may be repeated or corrected until a config is applied. First boot's record has no
/// entries.
fn check_is_unmanaged(host: &Host) -> Result<()> {
    let current_state = host.current_state()?;
    match current_state.config {
        Some(config)
            if current_state.manifest_matches
                || (config.name != NAME && config.ignition.entry_count() > 0) =>
        {
            Err(Error::new(format!("the host is managed already, and is at {}", config.name)))
        }
        _ => Ok(()),
    }
}

impl Report {
    fn page(&self) -> Page {
        let mut page = Page::new();
        page.line(Style::Green, format_args!("Adopted as {}.", self.path));
        if !self.unmanaged.is_empty() {
            page.line(Style::Bold, "Left unmanaged:");
        }
        for Unmanaged { place, reason } in &self.unmanaged {
            page.line(Style::Plain, format_args!("  {place}: {reason}"));
        }
        if self.drift.count() > 0 {
            page.line(
                Style::Bold,
                "The host differs already, and the next apply would put this back:",
            );
            describe::drift(&mut page, &self.drift);
        }
        page.line(
            Style::Plain,
            "Add configs beside it, then run `mcdctl plan` and `mcdctl apply`.",
        );
        page
    }
}
