//! The commands that look at the past: `history`, `diff` and `why`.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::args::Args;
use super::configs;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use crate::base::error::{Error, Result, Source};
use crate::cli::program::Exit;
use crate::config::MachineConfig;
use crate::host::Host;
use crate::lifecycle::LastError;
use crate::lifecycle::history::{Generation, History, Repair};
use crate::plan::{self, Action, Change, NoDisk, Options, Plan, Provenance, Subject, Tree};

pub fn history(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Report<'a> {
        current: Option<u32>,
        generations: &'a [Generation],
        last_error: Option<LastError>,
    }
    let host = open_host(args)?;
    let (history, present) = (History::of(&host)?, host.current_state()?.identity());
    let report = Report {
        current: history
            .latest()
            .filter(|it| Some(&it.identity) == present.as_ref())
            .map(|it| it.number),
        generations: &history.generations,
        last_error: LastError::find(&host),
    };
    if args.json {
        return print_json(&report).map(|()| Exit::Success);
    }
    let mut page = Page::new();
    let widest = |text: fn(&Generation) -> &str| {
        report.generations.iter().map(|it| text(it).chars().count()).max().unwrap_or_default()
    };
    let (names, authors) = (widest(|it| &it.config), widest(|it| &it.by));
    for Generation { number, time, config, by, restores, outcome, cause, repairs, .. } in
        report.generations
    {
        let (mark, style) =
            if report.current == Some(*number) { ('*', Style::Bold) } else { (' ', Style::Plain) };
        let restores = restores.map(|number| format!(", back to {number}")).unwrap_or_default();
        let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        let (time, outcome) = (date(*time), outcome.name());
        page.line(style, format_args!("{mark}{number:>3}  {time}  {config:names$}  {by:authors$}  {outcome}{restores}{cause}"));
        for Repair { time, by } in repairs {
            page.line(
                Style::Plain,
                format_args!("      {}  {config:names$}  {by:authors$}  repaired", date(*time)),
            );
        }
    }
    if report.generations.is_empty() {
        page.line(Style::Plain, "There are no generations yet.");
    }
    // An update that was undone within its transaction has no generation, so show its error.
    let is_told = |error: &LastError| {
        let mut causes = report.generations.iter().filter_map(|it| it.cause.as_ref());
        causes.any(|cause| error.message.ends_with(cause))
    };
    if let Some(LastError { config, message, time }) = report.last_error.filter(|it| !is_told(it)) {
        page.line(Style::Yellow, format_args!("      {}  {config} failed: {message}", date(time)));
    }
    page.print().map(|()| Exit::Success)
}

pub fn diff(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    let history = History::of(&host)?;
    let mut configs = args.generations.iter().map(|number| config_of(&host, history.get(*number)?));
    let (Some(old), new) = (configs.next().transpose()?, configs.next().transpose()?) else {
        return Err(Error::Usage("diff needs a generation".into()));
    };
    let current_state = host.current_state()?;
    let current =
        current_state.config.map(|config| with_image(config, current_state.image.as_deref()));
    let new =
        new.or(current).ok_or_else(|| Error::new("the host has no config to compare with"))?;
    let (mut plan, tree) = (between(&old, &new)?, Tree::new(&host));
    for change in &mut plan.changes {
        let resolved = tree.resolve(&change.path);
        change.is_reachable_by_all &= resolved.is_ok_and(|path| tree.is_reachable_by_all(&path));
    }
    configs::show(&plan, &NoDisk, args)
}

fn config_of(host: &Host, generation: &Generation) -> Result<MachineConfig> {
    Ok(with_image(generation.read_config(host)?, generation.identity.image.as_deref()))
}

fn with_image(config: MachineConfig, image: Option<&str>) -> MachineConfig {
    MachineConfig { os: config.os.with_image(image), ..config }
}

fn between(old: &MachineConfig, new: &MachineConfig) -> Result<Plan> {
    let mut plan = plan::compare(old, new, &Options { is_rollback: true, ..Options::default() })?;
    // The sources would only name our copies of the configs.
    plan.changes.iter_mut().for_each(|change| change.source = Source::default());
    Ok(plan)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Why<'a> {
    path: &'a Path,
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
    let host = open_host(args)?;
    let given = Path::new(args.inputs.first().map_or("".as_ref(), |path| path.as_os_str()));
    let path = match std::env::current_dir() {
        Ok(directory) if host.is_running() => directory.join(given),
        _ => Path::new("/").join(given),
    };
    let (current_state, history) = (host.current_state()?, History::of(&host)?);
    let found = host.planner(&current_state).explain(&path)?;
    let why = Why {
        last_change: last_change(&host, &history, &path, found.tag.as_ref())?,
        path: &path,
        managed: found.tag.is_some(),
        supplied: found.is_supplied,
        declared_path: found.tag.as_ref().map(|tag| tag.declared.clone()),
        subject: found.tag.as_ref().map(|tag| tag.subject.clone()),
        source: found.tag.map(|tag| tag.source).filter(|source| !source.is_unknown()),
        drifted: found.has_drifted,
        modified: found.modified,
    };
    if args.json { print_json(&why) } else { why.page().print() }.map(|()| Exit::Success)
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
        None => change.path == path,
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

impl Why<'_> {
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
            page.write(Style::Plain, format_args!("  {label:<10}")).line(style, text)
        };
        if let Some(declared) = self.declared_path.as_ref().filter(|it| *it != self.path) {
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
                Some(Action::Remove | Action::Restore) => "let go in",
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

fn date(seconds: impl TryInto<i64>) -> String {
    let time = seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    time.map_or("at an unknown time".into(), |time| time.to_string())
}
