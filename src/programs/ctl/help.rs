//! `--help`, for the program and for each command.
//!
//! The shells' completions read it. An entry is indented by two spaces, two more end its usage, and
//! a line that is indented further continues it.

use super::PROGRAM;
use super::commands::{GROUPS, Usage};
use super::options::{HELP, JSON, Opt, ROOT, VERBOSE, VERSION};
use super::page::{Page, Style};

const INPUT: &str = "An INPUT is a file, a directory, an http(s) URL, or - for standard input. \
    It holds Butane, Ignition or MachineConfigs.";

pub fn of_program() -> Page {
    let mut page = Page::for_help();
    page.paragraph("Keeps a host, or the nodes of a cluster, at a declared config.");
    page.paragraph(&format!("Usage: {PROGRAM} COMMAND [OPTION...] [ARGUMENT...]"));
    let width = widest(Usage::all().map(synopsis));
    for (heading, commands) in GROUPS {
        section(&mut page, heading, width, commands.iter().map(|it| (synopsis(it), it.summary)));
    }
    options(&mut page, &[ROOT, JSON, VERBOSE, HELP, VERSION]);
    page.paragraph(&format!(
        "Run `{PROGRAM} COMMAND --help` for a command's options and examples."
    ));
    page.line(Style::Plain, "To get started, see `man machine-config-host-tutorial`.");
    page.line(Style::Plain, "Exit status: 0 success, 1 failure, 2 wrong usage, 3 drift.");
    page
}

pub fn of_command(usage: &Usage) -> Page {
    let mut page = Page::for_help();
    page.paragraph(&format!("{}. {}", usage.summary, usage.details));
    page.paragraph(
        format!("Usage: {PROGRAM} {} [OPTION...] {}", usage.name, usage.operands).trim_end(),
    );
    if usage.operands.contains("INPUT") {
        page.paragraph(INPUT);
    }
    options(&mut page, &[usage.options, &[VERBOSE, HELP]].concat());
    page.line(Style::Bold, "Examples:");
    for example in usage.examples {
        page.line(Style::Plain, format_args!("  {PROGRAM} {example}"));
    }
    page
}

fn synopsis(usage: &Usage) -> String {
    format!("{} {}", usage.name, usage.operands).trim_end().into()
}

fn options(page: &mut Page, options: &[Opt]) {
    let usage = |option: &Opt| {
        let short = option.short.map(|short| format!("-{short}, ")).unwrap_or_default();
        format!("{short}--{} {}", option.long, option.value).trim_end().to_owned()
    };
    let entries = options.iter().map(|option| (usage(option), option.help));
    section(page, "Options", widest(options.iter().map(usage)), entries);
}

fn widest(texts: impl Iterator<Item = String>) -> usize {
    texts.map(|text| text.len()).max().unwrap_or_default()
}

fn section(
    page: &mut Page,
    heading: &str,
    width: usize,
    entries: impl Iterator<Item = (String, &'static str)>,
) {
    page.line(Style::Bold, format_args!("{heading}:"));
    for (usage, help) in entries {
        page.write(Style::Plain, format_args!("  {usage:width$}  ")).cell(Style::Plain, help);
    }
    page.line(Style::Plain, "");
}
