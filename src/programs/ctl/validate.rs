//! `validate`: every problem of the inputs, for each host and each role.

use serde::Serialize;

use super::args::Args;
use super::each_host::{self, Problems};
use super::follow;
use super::page::{Page, Style, count, print_json};
use crate::base::error::{Error, Problem, Result};
use crate::cli::program::{Exit, log_problems};
use crate::config::{Inputs, Rendered};
use crate::plan;

#[derive(Serialize)]
struct Report {
    valid: bool,
    problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
}

pub fn validate(args: &Args) -> Result<Exit> {
    let common = args.reader().read(Inputs::default(), &args.inputs);
    let hosts = each_host::hosts(&common, Default::default(), args);
    let mut problems = Problems::new(&common);
    for host in hosts.iter().map(Option::as_deref) {
        for rendered in each_host::inputs_of(&common, host)?.render_each_role() {
            match rendered.and_then(check) {
                Ok(found) | Err(Error::Refused(found)) => problems.add(host, found),
                Err(other) => return Err(other),
            }
        }
    }
    let errors = problems.all.iter().filter(|problem| problem.is_error()).count();
    let hosts = hosts.into_iter().flatten().collect();
    let report = Report { valid: errors == 0, problems: problems.all, hosts };
    if args.json {
        print_json(&report)?;
    } else {
        log_problems(&report.problems);
        let verdict = if report.valid { "Valid" } else { "Not valid" };
        let (errors, warnings) =
            (count(errors, "error"), count(report.problems.len() - errors, "warning"));
        let hosts = match report.hosts.len() {
            0 => String::new(),
            number => format!(", for {}", count(number, "host")),
        };
        let mut page = Page::new();
        page.line(Style::Bold, format_args!("{verdict}: {errors}, {warnings}{hosts}"));
        page.print()?;
    }
    Ok(if report.valid { Exit::Success } else { Exit::Failure })
}

fn check(Rendered { config, mut warnings, .. }: Rendered) -> Result<Vec<Problem>> {
    warnings.extend(plan::check_known_files(&config)?);
    warnings.extend(follow::check_shipped_settings(&config));
    Ok(warnings)
}
