//! `why`: which input manages a path or a unit, and which update last changed it.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::args::Args;
use super::generations::{between, date};
use super::page::{Page, Style, print_json};
use super::root::open_host;
use crate::base::error::{Result, Source};
use crate::cli::program::Exit;
use crate::config::MachineConfig;
use crate::host::Host;
use crate::lifecycle::history::{Generation, History};
use crate::plan::{Action, Change, Explanation, Provenance, Subject, service_name};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Why<'a> {
    path: PathBuf,
    managed: bool,
    supplied: bool,
    declared_path: Option<PathBuf>,
    subject: Option<Subject>,
    source: Option<Source>,
    drifted: bool,
    modified: Option<i64>,
    last_change: Option<LastChange<'a>>,
}

#[derive(Serialize)]
struct LastChange<'a> {
    /// None if the oldest generation has it as it is, and an older one may have had too.
    action: Option<Action>,
    #[serde(flatten)]
    generation: &'a Generation,
}

pub fn why(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct OfUnit<'a> {
        unit: &'a str,
        managed: bool,
        paths: &'a [Why<'a>],
    }
    let host = open_host(args)?;
    let given = Path::new(args.inputs.first().map_or("".as_ref(), |path| path.as_os_str()));
    let path = match std::env::current_dir() {
        Ok(directory) if host.is_running() => directory.join(given),
        _ => Path::new("/").join(given),
    };
    let (current_state, history) = (host.current_state()?, History::of(&host)?);
    let planner = host.planner(&current_state);
    let found = planner.explain(&path)?;
    // A bare name is a unit's, unless it is that of a file in the working directory.
    let unit = given.to_str().and_then(service_name);
    let unit = unit.filter(|_| found.tag.is_none() && found.modified.is_none());
    let parts =
        unit.as_ref().map(|unit| planner.explain_unit(unit)).transpose()?.unwrap_or_default();
    let Some(unit) = unit.filter(|unit| !parts.is_empty() || given == Path::new(unit)) else {
        let why = Why::of(&host, &history, path, found)?;
        return if args.json { print_json(&why) } else { why.page().print() }
            .map(|()| Exit::Success);
    };
    let paths =
        parts.into_iter().map(|(path, found)| Why::of(&host, &history, path.to_path_buf(), found));
    let paths = paths.collect::<Result<Vec<_>>>()?;
    if args.json {
        print_json(&OfUnit { unit: &unit, managed: !paths.is_empty(), paths: &paths })?;
    } else {
        let mut page = Page::new();
        page.text.extend(paths.iter().map(|why| why.page().text));
        if paths.is_empty() {
            page.line(Style::Bold, format_args!("{unit} is not managed."));
        }
        page.print()?;
    }
    Ok(Exit::Success)
}

fn last_change<'h>(
    host: &Host,
    history: &'h History,
    path: &Path,
    tag: Option<&Provenance>,
) -> Result<Option<LastChange<'h>>> {
    let is_it = |change: &&Change| match tag {
        // With no host, these have no path.
        Some(Provenance {
            subject:
                it @ (Subject::Enablement(_)
                | Subject::SshKeys(_)
                | Subject::Password(_)
                | Subject::Account(_)),
            ..
        }) => change.subject == *it,
        Some(tag) => change.path == tag.declared,
        None => *change.path == *path,
    };
    let mut newest_first = history.generations.iter().rev();
    let Some(mut generation) = newest_first.next() else { return Ok(None) };
    let mut new = generation.read_config(host)?;
    loop {
        let earlier = newest_first.next();
        let old = earlier.map_or(Ok(MachineConfig::empty()), |it| it.read_config(host))?;
        if let Some(change) = between(&old, &new)?.changes.iter().find(is_it) {
            let is_known = earlier.is_some() || generation.number == 1;
            return Ok(Some(LastChange { action: is_known.then_some(change.action), generation }));
        }
        let Some(earlier) = earlier else { return Ok(None) };
        (generation, new) = (earlier, old);
    }
}

impl<'a> Why<'a> {
    fn of(host: &Host, history: &'a History, path: PathBuf, found: Explanation) -> Result<Self> {
        Ok(Self {
            last_change: last_change(host, history, &path, found.tag.as_deref())?,
            path,
            managed: found.tag.is_some(),
            supplied: found.is_supplied,
            declared_path: found.tag.as_ref().map(|tag| tag.declared.to_path_buf()),
            subject: found.tag.as_ref().map(|tag| tag.subject.clone()),
            source: found.tag.map(|tag| tag.source.clone()).filter(|source| !source.is_unknown()),
            drifted: found.has_drifted,
            modified: found.modified,
        })
    }

    fn page(&self) -> Page {
        let mut page = Page::new();
        let role = match &self.subject {
            None if self.supplied => "is supplied by the cluster's ControllerConfig".into(),
            None => "is not managed".into(),
            Some(Subject::Storage | Subject::Parent) => "is managed".into(),
            Some(Subject::Unit(unit)) => format!("is managed, as part of {unit}"),
            Some(Subject::Enablement(unit)) => format!("is managed, for the enablement of {unit}"),
            Some(Subject::SshKeys(user)) => format!("is managed, for the SSH keys of {user}"),
            Some(Subject::Password(user)) => format!("is managed, for the password of {user}"),
            Some(Subject::Account(_) | Subject::AccountIds(_)) => {
                "is edited, for the config's accounts".into()
            }
        };
        page.line(Style::Bold, format_args!("{} {role}.", self.path.display()));
        let mut row = |label: &str, style, text: String| {
            page.write(Style::Plain, format_args!("  {label:<10}")).cell(style, text)
        };
        if let Some(declared) = self.declared_path.as_ref().filter(|it| **it != self.path) {
            row("As:", Style::Plain, declared.display().to_string());
        }
        if let Some(source) = &self.source {
            row("Input:", Style::Plain, source.to_string());
        }
        if let Some(LastChange {
            action,
            generation: Generation { number, config, time, by, .. },
        }) = &self.last_change
        {
            let verb = match action {
                Some(Action::Add) => "added in",
                Some(Action::Change) => "changed in",
                Some(Action::Remove | Action::Restore) => "unmanaged since",
                None => "unchanged at least since",
            };
            row(
                "Config:",
                Style::Plain,
                format!("{verb} generation {number} ({config}), {}, by {by}", date(*time)),
            );
        }
        let modified = self.modified.map(|time| format!("modified {}", date(time)));
        let on_disk = modified.unwrap_or("absent".into());
        match self.drifted {
            true => {
                row("On disk:", Style::Yellow, on_disk + "; it has drifted, see `mcdctl verify`")
            }
            false => row("On disk:", Style::Plain, on_disk),
        }
        page
    }
}
