//! `adopt`: start managing a host at the config that provisioned it.

use serde::Serialize;

use super::adopted_source::Source;
use super::args::Args;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use super::{PROGRAM, describe};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::cli::program::Exit;
use crate::config::{Input, Inputs, MachineConfig, Mode};
use crate::host::Host;
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::{self, HostLock};
use crate::plan::{Adoption, Drift, Fetched, Tree, Unmanaged};

#[derive(Serialize)]
struct Report {
    config: &'static str,
    path: String,
    /// The Butane file that `path` is a link to.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    unmanaged: Vec<Unmanaged>,
    drift: Drift,
}

pub fn adopt(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    drop(HostLock::acquire_if_managed(&host, PROGRAM)?);
    check_is_unmanaged(&host)?;
    let source = Source::of_butane(&host, args)?;
    // `apply` is going to read a Butane file itself, so it must accept that as it is.
    let inputs = if source.is_some() { Inputs::default() } else { Inputs::for_adoption() };
    let mut inputs = args.reader().read(inputs, &args.inputs).for_host(|| host.name())?;
    inputs.tolerate_sources(|url| !url.starts_with("http:"));
    let mut given = inputs.render()?.config;
    let fetched = find_fetched(&host, &mut given)?;
    let Adoption { record, base, unmanaged } = Adoption::of(given);
    let source = match source {
        Some(source) => source,
        None => Source::Json(checked_json(&base, args)?),
    };

    lifecycle::edit(&host, PROGRAM, "the adopted config", |edits| {
        check_is_unmanaged(&host)?;
        source.write(&host, edits)?;
        edits.keep_fetched(&fetched)?;
        // With no ledger beside it, all that it names is taken to be Ignition's work.
        edits.write(paths::CURRENT_CONFIG, record.to_json()?, Mode::PRIVATE_FILE)?;
        edits.make_private(paths::CURRENT_CONFIG)
    })?;

    let drift = host.planner(&host.current_state()?).drift()?;
    let (path, source) = (source.path(), source.link_target().map(|it| it.display().to_string()));
    let report = Report { config: Adoption::BASE, path, source, unmanaged, drift };
    if args.json { print_json(&report) } else { report.page().print() }?;
    Ok(Exit::Success)
}

/// Fetches only the files that are no longer as Ignition left them.
fn find_fetched(host: &Host, config: &mut MachineConfig) -> Result<Fetched> {
    let tree = Tree::new(host);
    config.ignition.storage.files.iter_mut().for_each(|file| Fetched::pin_to_disk(&tree, file));
    fetch_files(host, &mut config.ignition, &|| false)
}

/// What `apply` would refuse is of no use as a base.
fn checked_json(base: &MachineConfig, args: &Args) -> Result<String> {
    let text = serde_json::to_string_pretty(base).context(|| "encoding the config")? + "\n";
    let mut check = Inputs::default();
    let label = Vec::from_iter(args.inputs.iter().map(|input| input.to_string_lossy())).join(", ");
    check.add(Input { label, default_name: Adoption::BASE.into(), bytes: text.clone().into() });
    check.tolerate(|_| true);
    check.render().map_err(without_lines)?;
    Ok(text)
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
                || (![Adoption::RECORD, Adoption::BASE].contains(&&*config.name)
                    && config.ignition.entry_count() > 0) =>
        {
            Err(Error::new(format!(
                "the host is managed already, and is at {}; use `mcdctl apply` to change it",
                config.name
            )))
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
        let first = match &self.source {
            Some(source) => format!("It is a link to {source}. Edit that"),
            None => "Add configs beside it".into(),
        };
        page.line(
            Style::Plain,
            format_args!("{first}, then run `mcdctl plan` and `mcdctl apply`."),
        );
        page
    }
}
