//! `machine-config-controller`, which renders each pool's config and rolls it out.

mod args;
mod bootstrap;
mod cluster;
mod disruptions;
mod drains;
mod first_pools;
mod generators;
mod machine_config_nodes;
mod metrics;
mod node_metadata;
mod pass;
mod prune;
mod scheduler;
mod targets;
mod unselected;
mod writer;

use std::ffi::OsString;
use std::process::ExitCode;

use self::args::{Args, Command};
use self::pass::Controller;
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::sys::logging;

const PROGRAM: &str = "machine-config-controller";

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    logging::start(PROGRAM, go_flags::log_level(args.as_ref().map_or(0, |args| args.verbosity)));
    let result = args.and_then(|args| match args.command {
        Command::Help => program::print(include_str!("help.txt")),
        Command::Version => program::print_version("MachineConfigController"),
        Command::Start(elector) => {
            elector.hold(Controller::start).inspect_err(program::note_termination)
        }
        Command::Bootstrap(request) => {
            bootstrap::run(&request).inspect_err(program::note_termination)
        }
    });
    program::exit_code(PROGRAM, result.map(|()| Exit::Success))
}
