//! The commands that look at the past: `history`, `diff` and `why`.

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
use crate::plan::{self, CurrentState, NoDisk, Options, Plan, Tree};

/// The width of the mark, the number and the gap after them.
const INDENT: usize = 6;

pub fn history(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Report<'a> {
        current: Option<u32>,
        generations: &'a [Generation],
        last_error: Option<LastError>,
    }
    let host = open_host(args)?;
    let (history, present) = (History::of(&host)?, host.current_identity()?);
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
    list(&mut page, report.generations, report.current);
    if report.generations.is_empty() {
        page.line(Style::Plain, "There are no generations yet.");
    }
    // An update that was undone within its transaction has no generation, so show its error.
    let is_told = |error: &LastError| {
        let mut causes = report.generations.iter().filter_map(|it| it.cause.as_ref());
        causes.any(|cause| error.message.ends_with(cause))
    };
    if let Some(LastError { config, message, time }) = report.last_error.filter(|it| !is_told(it)) {
        page.wrapped(
            INDENT,
            Style::Yellow,
            format_args!("      {}  {config} failed: {message}", date(time)),
        );
    }
    page.print().map(|()| Exit::Success)
}

/// Each on one line, unless the terminal is too narrow for that.
fn list(page: &mut Page, generations: &[Generation], current: Option<u32>) {
    let widest = |text: fn(&Generation) -> &str| {
        generations.iter().map(|it| text(it).chars().count()).max().unwrap_or_default()
    };
    let (names, authors) = (widest(|it| &it.config), widest(|it| &it.by));
    let columns = [date(0).len(), names, authors, widest(|it| it.outcome.name())];
    let is_table = page.has_room_for(INDENT + columns.iter().map(|width| width + 2).sum::<usize>());
    for generation in generations {
        let Generation { number, time, config, by, restores, outcome, cause, repairs, .. } =
            generation;
        let row = |page: &mut Page, style, time: u64, by: &str, outcome: &str| {
            let time = date(time);
            if is_table {
                page.wrapped(
                    INDENT,
                    style,
                    format_args!("{time}  {config:names$}  {by:authors$}  {outcome}"),
                );
            } else {
                page.cell(style, format_args!("{time}  {config}"));
                page.write(style, " ".repeat(INDENT))
                    .cell(style, format_args!("by {by}, {outcome}"));
            }
        };
        let (mark, style) =
            if current == Some(*number) { ('*', Style::Bold) } else { (' ', Style::Plain) };
        let restores = restores.map(|number| format!(", back to {number}")).unwrap_or_default();
        let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        page.write(style, format_args!("{mark}{number:>3}  "));
        row(page, style, *time, by, &format!("{}{restores}{cause}", outcome.name()));
        if let Some(revision) = &generation.revision {
            let source = generation.pushed_from.join(", ");
            page.write(Style::Plain, " ".repeat(INDENT))
                .cell(Style::Plain, format_args!("{revision}, from {source}"));
        }
        for Repair { time, by } in repairs {
            row(page.write(Style::Plain, " ".repeat(INDENT)), Style::Plain, *time, by, "repaired");
        }
    }
}

pub fn diff(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    let history = History::of(&host)?;
    let mut configs = args.generations.iter().map(|number| config_of(&host, history.get(*number)?));
    let (Some(old), new) = (configs.next().transpose()?, configs.next().transpose()?) else {
        return Err(Error::Usage("diff needs a generation".into()));
    };
    let current = || {
        let CurrentState { config, image, .. } = host.current_state()?;
        let config = config.ok_or_else(|| Error::new("the host has no config to compare with"))?;
        Ok::<_, Error>(with_image(config, image.as_deref()))
    };
    let new = new.map_or_else(current, Ok)?;
    let (mut plan, tree) = (between(&old, &new)?, Tree::new(&host));
    for change in &mut plan.changes {
        let resolved = tree.resolve(&change.path);
        change.is_reachable_by_all &= resolved.is_ok_and(|path| tree.is_reachable_by_all(&path));
    }
    drop((old, new));
    configs::show(plan, &NoDisk, args)
}

fn config_of(host: &Host, generation: &Generation) -> Result<MachineConfig> {
    Ok(with_image(generation.read_config(host)?, generation.identity.image.as_deref()))
}

fn with_image(config: MachineConfig, image: Option<&str>) -> MachineConfig {
    MachineConfig { os: config.os.with_image(image), ..config }
}

pub fn between(old: &MachineConfig, new: &MachineConfig) -> Result<Plan> {
    let mut plan = plan::compare(old, new, &Options { is_rollback: true, ..Options::default() })?;
    // The sources would only name our copies of the configs.
    plan.changes.iter_mut().for_each(|change| change.source = Source::default());
    Ok(plan)
}

pub fn date(seconds: impl TryInto<i64>) -> String {
    let time = seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    time.map_or("at an unknown time".into(), |time| time.to_string())
}
