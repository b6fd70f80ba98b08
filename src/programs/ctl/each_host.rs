//! Going through every host that has a folder under `hosts/`, as CI does.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::args::Args;
use crate::base::error::{Problem, Result};
use crate::cli::inputs::Common;
use crate::config::Inputs;

/// None stands for a host with no folder, if `common` has any config for one.
pub fn hosts(common: &Common<'_>, more: BTreeSet<String>, args: &Args) -> Vec<Option<String>> {
    if args.host.is_some() {
        return vec![args.host.clone()];
    }
    let named = &common.hosts() | &more;
    let has_others = named.is_empty() || !common.inputs.is_empty();
    has_others.then_some(None).into_iter().chain(named.into_iter().map(Some)).collect()
}

pub fn inputs_of(common: &Common<'_>, host: Option<&str>) -> Result<Inputs> {
    match host {
        Some(name) => common.clone().for_host(|| Ok(name.into())),
        None => Ok(common.inputs.clone()),
    }
}

/// The problems of all hosts, each once.
#[derive(Default)]
pub struct Problems {
    pub all: Vec<Problem>,
    seen: HashSet<Problem>,
    /// Those that every host has, and so are reported with no host's name.
    common: HashSet<Problem>,
}

impl Problems {
    pub fn new(common: &Common<'_>) -> Self {
        Self { common: common.inputs.problems.iter().cloned().collect(), ..Self::default() }
    }

    /// Names the host in each problem that is neither common nor in the host's own folder.
    pub fn add(&mut self, host: Option<&str>, found: Vec<Problem>) {
        for mut problem in found {
            let is_own = |host: &str| problem.source.input.contains(&format!("hosts/{host}/"));
            // A problem with `hosts/` itself names the host already.
            let names_host = Path::new(&*problem.source.input).ends_with("hosts");
            match host {
                None => _ = self.common.insert(problem.clone()),
                Some(host) if names_host || is_own(host) || self.common.contains(&problem) => {}
                Some(host) => problem.message += &format!(" (for the host {host})"),
            }
            if self.seen.insert(problem.clone()) {
                self.all.push(problem);
            }
        }
    }
}
