//! The commands that read configs and change nothing: `validate`, `render` and `plan`.

use std::ffi::OsString;
use std::path::Path;

use serde::Serialize;

use super::args::Args;
use super::diffs::{self, Diff};
use super::page::{Page, Style, count, print_json};
use super::root::open_host;
use super::{adopted_source, cluster, describe, origin};
use crate::base::error::{Context, Error, Problem, Result};
use crate::base::paths;
use crate::cli::files::read_file;
use crate::cli::program::{Exit, log_problems};
use crate::config::{Inputs, MachineConfig, Rendered};
use crate::host::Host;
use crate::lifecycle::cluster::NodeCache;
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Unfinished, precheck, provisioned};
use crate::plan::{self, Activation, Disk, NoDisk, Options, Plan, Policy};

pub fn validate(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        valid: bool,
        problems: Vec<Problem>,
    }
    let mut problems = Vec::new();
    for rendered in read(&args.inputs, args).render_each_role() {
        let checked = rendered.and_then(|Rendered { config, mut warnings, .. }| {
            warnings.extend(plan::check_known_files(&config)?);
            Ok(warnings)
        });
        match checked {
            // A config without a role is checked with each.
            Ok(mut more) | Err(Error::Refused(mut more)) => {
                more.retain(|problem| !problems.contains(problem));
                problems.extend(more)
            }
            Err(other) => return Err(other),
        }
    }
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    if args.json {
        print_json(&Report { valid: errors == 0, problems })?;
    } else {
        log_problems(&problems);
        let mut page = Page::new();
        let verdict = if errors == 0 { "Valid" } else { "Not valid" };
        page.line(
            Style::Bold,
            format_args!(
                "{verdict}: {}, {}",
                count(errors, "error"),
                count(problems.len() - errors, "warning")
            ),
        );
        page.print()?;
    }
    Ok(if errors == 0 { Exit::Success } else { Exit::Failure })
}

pub fn render(args: &Args) -> Result<Exit> {
    let mut inputs = read(&args.inputs, args);
    if args.offline {
        inputs.tolerate_sources(|_| true);
    }
    let Rendered { config, labels, .. } = merge(inputs, None)?;
    if args.ignition {
        if config.os != Default::default() {
            log::warn!(
                "the image, kernel arguments, kernel type, extensions and FIPS are not part of the Ignition config"
            );
        }
        print_json(&config.ignition)?;
    } else {
        print_json(&config.with_labels(&labels))?;
    }
    Ok(Exit::Success)
}

pub fn plan(args: &Args) -> Result<Exit> {
    if !args.from.is_empty() {
        let options = options(args, Activation::ByPolicy)?;
        let mut old = read(&args.from, args);
        old.tolerate(|_| true);
        let old = merge(old, None)?.config;
        let new = merge(read(&args.inputs, args), Some(&old))?.config;
        return show(&plan::compare(&old, &new, &options)?, &NoDisk, args);
    }
    let host = open_host(args)?;
    let mut options = options_for(&host, args)?;
    let mut config =
        if args.desired { cluster::desired(&host, &mut options)? } else { load_for(&host, args)? };
    if let Some(unfinished) = Unfinished::find(&host)? {
        log::warn!("this plan may not hold, as {unfinished}");
    }
    if !options.follows_go_rules {
        options.fetched = fetch_files(&host, &mut config.ignition, &|| false)?;
    }
    let plan = provisioned::plan(&host, &host.planner(&host.current_state()?), &config, &options)?;
    if let Err(refusal) = origin::check(&host, args, Some(&config)) {
        log::warn!("apply would refuse this, as {refusal}");
    }
    precheck::run(&host, &plan)?;
    show(&plan, &host, args)
}

pub fn show(plan: &Plan, disk: &dyn Disk, args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report<'a> {
        #[serde(flatten)]
        plan: &'a Plan,
        #[serde(skip_serializing_if = "Option::is_none")]
        diffs: Option<Vec<Diff>>,
    }
    log_problems(&plan.warnings);
    let diffs = diffs::of(&plan.changes, disk, args)?;
    if args.json {
        print_json(&Report { plan, diffs })?;
    } else {
        let mut page = Page::new();
        describe::plan(&mut page, plan);
        diffs::write(&mut page, diffs.as_deref());
        page.print()?;
    }
    Ok(Exit::Success)
}

fn read(locations: &[OsString], args: &Args) -> Inputs {
    args.reader().read(Inputs::default(), locations)
}

/// The config that the command line names, else the one that the host keeps for itself.
pub fn load_for(host: &Host, args: &Args) -> Result<MachineConfig> {
    let inputs = if args.inputs.is_empty() {
        if !host.has(paths::LOCAL_CONFIGS)? {
            origin::check(host, args, None)?;
        }
        let locate = |path: &Path| origin::locate(host, path);
        args.reader().read_directory(Inputs::for_host(), Path::new(paths::LOCAL_CONFIGS), &locate)
    } else {
        args.reader().read(Inputs::for_host(), &args.inputs)
    };
    let current = if inputs.has_slips() { host.current_state()?.config } else { None };
    let mut config = merge(inputs, current.as_ref())?.config;
    adopted_source::name_after_file(host, &mut config)?;
    Ok(config)
}

fn merge(mut inputs: Inputs, current: Option<&MachineConfig>) -> Result<Rendered> {
    inputs.tolerate_slips_of(current);
    inputs.render().inspect(|rendered| log_problems(&rendered.warnings))
}

/// A node's changes take effect as its daemon's would.
pub fn options_for(host: &Host, args: &Args) -> Result<Options> {
    options(args, NodeCache::read(host)?.map_or(Activation::Live, |node| node.activation()))
}

fn options(args: &Args, default: Activation) -> Result<Options> {
    let mut options = Options {
        activation: if args.next_boot { Activation::NextBoot } else { default },
        restarts: args.restarts.clone(),
        accepts_storage: args.accept_storage,
        ..Options::default()
    };
    if let Some(path) = &args.policy {
        let (policy, warnings) =
            Policy::parse(&path.to_string_lossy(), read_file(path).context(|| path.display())?)?;
        log_problems(&warnings);
        options.policy = Some(policy);
    }
    Ok(options)
}
