//! The commands that look at a host and change nothing: `verify` and `status`.

use serde::Serialize;

use super::args::Args;
use super::cluster::Membership;
use super::describe;
use super::diffs::{self, Diff};
use super::follow::Following;
use super::origin;
use super::page::{Page, Style, count, print_json, some_of, span};
use super::root::open_host;
use super::verification::VerificationStatus;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::cli::program::Exit;
use crate::host::Host;
use crate::lifecycle::cluster::Hold;
use crate::lifecycle::{LastError, Rejection, Unfinished};
use crate::plan::os::{Deployment, Tool, conflicting_updaters};
use crate::plan::{CurrentState, Drift, ForeignDropin, Tree, count_displaced};
use crate::sys::now;

pub fn verify(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Report<'a> {
        config: Option<&'a str>,
        drifted: bool,
        ownership_skipped: bool,
        #[serde(flatten)]
        drift: &'a Drift,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        foreign_dropins: Vec<ForeignDropin>,
        #[serde(skip_serializing_if = "Option::is_none")]
        diffs: Option<Vec<Diff>>,
    }
    let host = open_host(args)?;
    if let Some(unfinished) = Unfinished::find(&host)?.filter(Unfinished::is_midway) {
        return Err(Error::new(format!("cannot verify, as {unfinished}")));
    }
    let current_state = host.current_state()?;
    let planner = host.planner(&current_state);
    let (drift, foreign_dropins) = (planner.drift()?, planner.foreign_dropins()?);
    let diffs = diffs::of(&drift.changes, &host, args)?;
    let config = current_state.config.as_ref().map(|config| config.name.as_str());
    let drifted = drift.count() > 0;
    if args.json {
        print_json(&Report {
            config,
            drifted,
            ownership_skipped: !host.is_privileged,
            drift: &drift,
            foreign_dropins,
            diffs,
        })?;
    } else {
        let mut page = Page::new();
        match config {
            None => page.line(
                Style::Plain,
                "No config has been applied here. Run `mcdctl adopt` or `mcdctl apply`.",
            ),
            Some(name) if drifted => page.line(
                Style::Bold,
                format_args!(
                    "Drift from {name}: {}",
                    count(drift.count(), if drift.os.is_empty() { "path" } else { "item" })
                ),
            ),
            Some(name) => page.line(Style::Green, format_args!("The host matches {name}.")),
        }
        describe::drift(&mut page, &drift);
        for ForeignDropin { unit, path } in &foreign_dropins {
            page.line(
                Style::Yellow,
                format_args!(
                    "  {} alters {unit} and is not in the config; add it there, or remove it",
                    path.display()
                ),
            );
        }
        diffs::write(&mut page, diffs.as_deref());
        if config.is_some() && !host.is_privileged {
            page.line(Style::Plain, "Owners were not checked, as this is not run as root.");
        }
        page.print()?;
    }
    Ok(if drifted { Exit::Drift } else { Exit::Success })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    config: Option<&'a str>,
    /// The inputs, unless they are the host's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pushed_from: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    follow: Option<Following>,
    reboot_due: bool,
    reboot_because: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    os: Option<OsStatus>,
    /// Unknown while an update is midway.
    drift: Option<Drift>,
    unfinished_update: Option<Unfinished>,
    last_error: Option<LastError>,
    probation: Option<VerificationStatus>,
    rejected: Option<Rejection>,
    hold: Option<Hold>,
    /// How many copies are kept.
    displaced: usize,
    cluster: Option<Membership>,
}

#[derive(Serialize)]
struct OsStatus {
    name: String,
    tool: Option<Tool>,
    /// Unknown if the tool fails.
    booted: Option<Deployment>,
    #[serde(rename = "staged")]
    pending: Option<Deployment>,
    #[serde(rename = "rivals")]
    conflicting_updaters: Vec<&'static str>,
}

impl OsStatus {
    fn read(host: &Host, current_state: &CurrentState) -> Result<Option<Self>> {
        let planner = host.planner(current_state);
        let Some(os) = planner.deployments() else { return Ok(None) };
        let seen = os.booted().and_then(|booted| Ok((Some(booted.clone()), os.pending()?)));
        let (booted, pending) = seen.inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
        let conflicting_updaters = if current_state.image_url().is_some() {
            conflicting_updaters(&Tree::new(host))?
        } else {
            Vec::new()
        };
        Ok(Some(Self {
            name: host.os_release()?.name().into(),
            tool: os.tool(),
            booted,
            pending,
            conflicting_updaters,
        }))
    }
}

pub fn status(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    let unfinished_update = Unfinished::find(&host)?;
    let current_state = host.current_state()?;
    let is_midway = unfinished_update.as_ref().is_some_and(Unfinished::is_midway);
    let status = Status {
        config: current_state.config.as_ref().map(|config| config.name.as_str()),
        pushed_from: origin::pushed(&host)?.unwrap_or_default().0,
        follow: Following::read(&host)
            .inspect_err(|error| log::warn!("{error}"))
            .unwrap_or_default(),
        reboot_due: current_state.reboot.is_some(),
        reboot_because: current_state.reboot_causes(),
        os: OsStatus::read(&host, &current_state)?,
        drift: if is_midway { None } else { Some(host.planner(&current_state).drift()?) },
        unfinished_update,
        last_error: LastError::find(&host),
        probation: VerificationStatus::read(&host)?,
        rejected: Rejection::find(&host)
            .inspect_err(|error| log::warn!("{error}"))
            .unwrap_or_default(),
        hold: Hold::find(&host),
        displaced: count_displaced(&Tree::new(&host))?,
        cluster: Membership::read(&host)?,
    };
    if args.json { print_json(&status) } else { status.page().print() }?;
    Ok(Exit::Success)
}

impl Status<'_> {
    fn page(&self) -> Page {
        let mut page = Page::new();
        let mut row = |label: &str, quiet: &str, notable: Option<String>| {
            page.write(Style::Bold, format_args!("{label:<12}"));
            match notable {
                Some(text) => page.cell(Style::Yellow, text),
                None => page.cell(Style::Plain, quiet),
            }
        };
        row("Config:", self.config.unwrap_or("none"), None);
        if !self.pushed_from.is_empty() && !self.follow.as_ref().is_some_and(Following::is_current)
        {
            row("From:", &self.pushed_from.join(", "), None);
        }
        for (label, text, is_notable) in self.follow.iter().flat_map(Following::rows) {
            row(label, &text, is_notable.then(|| text.clone()));
        }
        if let Some(OsStatus { name, booted, pending, conflicting_updaters, .. }) = &self.os {
            let booted = booted.as_ref().map_or("unknown".into(), Deployment::to_string);
            row("OS:", &format!("{name}, {booted}"), None);
            row("Staged:", "nothing", pending.as_ref().map(Deployment::to_string));
            for unit in conflicting_updaters {
                row("Conflict:", "", Some(format!("{unit} would compete for the image; mask it")));
            }
        }
        row(
            "Reboot:",
            "not due",
            self.reboot_due.then(|| match self.reboot_because.is_empty() {
                true => "due".into(),
                false => format!("due, because of {}", some_of(&self.reboot_because)),
            }),
        );
        let drifted = self.drift.as_ref().filter(|drift| drift.count() > 0).map(|drift| {
            let changed = drift.changes.iter().map(|change| change.path.display().to_string());
            let changed = drift.os.iter().map(|change| change.field.to_owned()).chain(changed);
            let paths: Vec<_> =
                changed.chain(drift.problems.iter().map(|problem| problem.place.clone())).collect();
            format!("{}; see `mcdctl verify`", some_of(&paths))
        });
        row("Drift:", if self.drift.is_some() { "none" } else { "unknown" }, drifted);
        row("Update:", "idle", self.unfinished_update.as_ref().map(Unfinished::to_string));
        let failure = |error: &LastError| {
            format!(
                "{} ago, applying {}: {}",
                span(error.age_in_seconds()),
                error.config,
                error.message
            )
        };
        row("Last error:", "none", self.last_error.as_ref().map(failure));
        if let Some(probation) = &self.probation {
            row("Unproven:", "", Some(format!("the config {probation}")));
        }
        if let Some(Rejection { config, .. }) = &self.rejected {
            row(
                "Rejected:",
                "",
                Some(format!("{config}; see `mcdctl history` and `mcdctl retry`")),
            );
        }
        if self.displaced > 0 {
            let (files, top) = (count(self.displaced, "file"), paths::STATE_DIR);
            row(
                "Displaced:",
                &format!("{files} under {top}/{}; see `mcdctl prune`", paths::DISPLACED),
                None,
            );
        }
        if let Some(hold) = &self.hold {
            let since = span(now().saturating_sub(hold.time));
            row("Hold:", "", Some(format!("for {since}: {}; see `mcdctl release`", hold.note)));
        }
        if let Some(Membership { node, daemon }) = &self.cluster {
            row("Node:", &node.node, None);
            let desired = node.desired_config.as_deref().unwrap_or("none");
            let is_pending =
                node.desired_config.as_deref().is_some_and(|name| Some(name) != self.config);
            row(
                "Desired:",
                desired,
                is_pending.then(|| format!("{desired}; see `mcdctl plan --desired`")),
            );
            let state = node.state.name();
            row("State:", state, node.reason.as_ref().map(|reason| format!("{state}: {reason}")));
            let absent = || {
                format!("not running, so the above may be stale; it last said: {}", node.activity)
            };
            row("Daemon:", &node.activity, daemon.is_none().then(absent));
        }
        page
    }
}
