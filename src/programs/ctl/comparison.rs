//! `plan --from`: what a change of the inputs does to each host, with no host at hand.

use serde::Serialize;

use super::args::Args;
use super::diffs::{self, Diff};
use super::each_host::{self, Problems};
use super::page::{Page, Style, print_json};
use super::{configs, describe};
use crate::base::error::{Error, Problem, Result, refuse_on_error};
use crate::cli::program::{Exit, log_problems};
use crate::config::{Inputs, MachineConfig};
use crate::plan::{self, Activation, NoDisk, Options, Plan};

#[derive(Serialize)]
struct Report {
    /// For a host with no folder, or for the one that the command line names.
    #[serde(flatten)]
    common: Option<HostPlan>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<HostPlan>,
}

#[derive(Serialize)]
struct HostPlan {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    #[serde(flatten)]
    plan: Plan,
    #[serde(skip_serializing_if = "Option::is_none")]
    diffs: Option<Vec<Diff>>,
}

pub fn plan(args: &Args) -> Result<Exit> {
    let options = configs::options(args, Activation::ByPolicy)?;
    let old = args.reader().read(Inputs::default(), &args.from);
    let new = args.reader().read(Inputs::default(), &args.inputs);
    let mut problems = Problems::new(&new);
    let mut report = Report { common: None, hosts: Vec::new() };
    for host in each_host::hosts(&new, old.hosts(), args) {
        let name = host.as_deref();
        let sides = [each_host::inputs_of(&old, name)?, each_host::inputs_of(&new, name)?];
        let mut found = Vec::new();
        let compared = compare(sides, !old.hosts().is_empty(), &options, &mut found);
        problems.add(name, found);
        match compared {
            Ok(plan) => {
                problems.add(name, plan.warnings.clone());
                let diffs = diffs::of(&plan.changes, &NoDisk, args)?;
                let plan = HostPlan { host, plan, diffs };
                match plan.host == args.host {
                    true => report.common = Some(plan),
                    false => report.hosts.push(plan),
                }
            }
            Err(Error::Refused(found)) => problems.add(name, found),
            Err(other) => return Err(other),
        }
    }
    log_problems(&refuse_on_error(problems.all)?);
    if args.json { print_json(&report) } else { report.page().print() }?;
    Ok(Exit::Success)
}

/// With `may_be_new`, a host for which the old inputs have nothing starts from the empty config.
fn compare(
    [mut old, mut new]: [Inputs; 2],
    may_be_new: bool,
    options: &Options,
    warnings: &mut Vec<Problem>,
) -> Result<Plan> {
    old.tolerate(|_| true);
    let old = if may_be_new && old.is_empty() {
        refuse_on_error(old.problems).map(|_| MachineConfig::empty())?
    } else {
        let rendered = old.render()?;
        // A host that the change gives a folder is no cause for a warning.
        warnings.extend(rendered.warnings.into_iter().filter(|_| !may_be_new));
        rendered.config
    };
    new.tolerate_slips_of(Some(&old));
    let new = new.render()?;
    warnings.extend(new.warnings);
    plan::compare(&old, &new.config, options)
}

impl Report {
    fn page(&self) -> Page {
        let mut page = Page::new();
        let is_unchanged = |it: &&HostPlan| it.plan.changes.is_empty() && it.plan.os.is_empty();
        let (unchanged, changed): (Vec<_>, Vec<_>) = self.hosts.iter().partition(is_unchanged);
        for HostPlan { host, plan, diffs } in changed.into_iter().chain(&self.common) {
            match host {
                _ if self.hosts.is_empty() => {}
                Some(host) => page.line(Style::Bold, format_args!("Host {host}:")),
                None => page.line(Style::Bold, "A host with no folder:"),
            }
            describe::plan(&mut page, plan);
            diffs::write(&mut page, diffs.as_deref());
            if !self.hosts.is_empty() {
                page.line(Style::Plain, "");
            }
        }
        let names = Vec::from_iter(unchanged.iter().filter_map(|it| it.host.as_deref()));
        if !names.is_empty() {
            page.line(Style::Plain, format_args!("Nothing changes for {}.", names.join(", ")));
        }
        page
    }
}
