//! Loading the config of one host, and the commands that only show it: `render` and `plan`.

use std::path::Path;

use serde::Serialize;

use super::args::Args;
use super::diffs::{self, Diff};
use super::page::{Page, print_json};
use super::root::open_host;
use super::{adopted_source, cluster, describe, origin};
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::cli::files::read_file;
use crate::cli::program::{Exit, log_problems};
use crate::config::{Inputs, MachineConfig, Rendered};
use crate::host::Host;
use crate::lifecycle::cluster::NodeCache;
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Unfinished, precheck, provisioned};
use crate::plan::{Activation, Disk, Options, Plan, Policy};

pub fn render(args: &Args) -> Result<Exit> {
    let name = || args.host.clone().map_or_else(|| open_host(args)?.name(), Ok);
    let mut inputs = args.reader().read(Inputs::default(), &args.inputs).for_host(name)?;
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
        for file in config.ignition.storage.files.iter().filter(|file| file.has_credential()) {
            log::warn!("{} holds a credential, so Ignition itself would refuse this", file.path);
        }
        print_json(&config.ignition)?;
    } else {
        print_json(&config.with_labels(&labels))?;
    }
    Ok(Exit::Success)
}

pub fn plan(args: &Args) -> Result<Exit> {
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
    show(plan, &host, args)
}

pub fn show(plan: Plan, disk: &dyn Disk, args: &Args) -> Result<Exit> {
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
        print_json(&Report { plan: &plan, diffs })?;
    } else {
        let mut page = Page::streaming();
        describe::plan(&mut page, &plan);
        drop(plan);
        diffs::write(&mut page, diffs.as_deref());
        page.print()?;
    }
    Ok(Exit::Success)
}

/// The config that the command line names, else the one that the host keeps for itself.
pub fn load_for(host: &Host, args: &Args) -> Result<MachineConfig> {
    let locate = |path: &Path| origin::locate(host, path);
    let common = if args.inputs.is_empty() {
        if !host.has(paths::LOCAL_CONFIGS)? {
            origin::check(host, args, None)?;
        }
        args.reader().read_directory(Inputs::for_host(), Path::new(paths::LOCAL_CONFIGS), &locate)
    } else {
        args.reader().read(Inputs::for_host(), &args.inputs)
    };
    let inputs = common.for_host(|| args.host.clone().map_or_else(|| host.name(), Ok))?;
    let mut config = merge_for(host, inputs)?;
    adopted_source::name_after_file(host, &mut config)?;
    Ok(config)
}

/// Tolerates the slips that the host's current config has too.
pub fn merge_for(host: &Host, inputs: Inputs) -> Result<MachineConfig> {
    let current = if inputs.has_slips() { host.current_state()?.config } else { None };
    Ok(merge(inputs, current.as_ref())?.config)
}

fn merge(mut inputs: Inputs, current: Option<&MachineConfig>) -> Result<Rendered> {
    inputs.tolerate_slips_of(current);
    inputs.render().inspect(|rendered| log_problems(&rendered.warnings))
}

/// A node's changes take effect as its daemon's would.
pub fn options_for(host: &Host, args: &Args) -> Result<Options> {
    options(args, NodeCache::read(host)?.map_or(Activation::Live, |node| node.activation()))
}

pub fn options(args: &Args, default: Activation) -> Result<Options> {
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
