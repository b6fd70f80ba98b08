//! `prune`: remove what earlier configs have left in the state directory, such as their secrets.

use std::io::{self, IsTerminal};

use serde::Serialize;

use super::PROGRAM;
use super::args::Args;
use super::page::{Page, Style, ask, count, print_json};
use super::root::open_host;
use crate::base::error::{Error, Result};
use crate::cli::program::Exit;
use crate::host::Host;
use crate::lifecycle::history::History;
use crate::lifecycle::pending::PendingUpdate;
use crate::lifecycle::{self, HostLock};
use crate::plan::{Tree, count_displaced};

#[derive(Default, PartialEq, Serialize)]
struct Report {
    generations: usize,
    displaced: usize,
}

pub fn prune(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    drop(HostLock::acquire_if_managed(&host, PROGRAM)?);
    let report = survey(&host)?;
    let what = format!(
        "{} and {}",
        count(report.generations, "earlier generation"),
        count(report.displaced, "displaced file")
    );
    if report != Report::default() {
        let mut page = Page::for_stream(&io::stderr());
        page.line(Style::Plain, format_args!("This removes {what}, for good."));
        let is_approved = args.yes || (io::stdin().is_terminal() && ask(page)?);
        if !is_approved {
            return Err(Error::new(format!("nothing was removed; pass --yes to remove {what}")));
        }
        lifecycle::edit(&host, PROGRAM, "the pruned history", |edits| {
            match survey(&host)? == report {
                true => History::of(&host)?.prune(edits),
                false => Err(Error::new("the host has changed meanwhile; try again")),
            }
        })?;
    }
    if args.json {
        return print_json(&report).map(|()| Exit::Success);
    }
    let mut page = Page::new();
    page.line(Style::Plain, format_args!("Removed {what}."));
    page.print().map(|()| Exit::Success)
}

fn survey(host: &Host) -> Result<Report> {
    let pending = PendingUpdate::load(host)?;
    if pending.verification.is_some() || pending.os.is_some() {
        return Err(Error::new(
            "the last update may yet be rolled back, so nothing was removed; see `mcdctl status`",
        ));
    }
    Ok(Report {
        generations: History::of(host)?.generations.len().saturating_sub(1),
        displaced: count_displaced(&Tree::new(host))?,
    })
}
