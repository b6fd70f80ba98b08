//! `mcdctl`, the administrator's tool.

mod adopt;
mod adopted_source;
mod approval;
mod args;
mod changes;
mod checks;
mod cluster;
mod commands;
mod comparison;
mod complete;
mod configs;
mod connection;
mod describe;
mod diffs;
mod each_host;
mod execution;
mod follow;
mod generations;
mod help;
mod manifests;
mod node;
mod options;
mod origin;
mod page;
mod pause;
mod pools;
mod preview;
mod prune;
mod remote;
mod renderer;
mod root;
mod swap;
mod validate;
mod verification;
mod wait;
mod watch;
mod why;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use log::LevelFilter;

use self::args::Args;
use self::commands::{Command, Usage};
use self::root::open_host;
use crate::api::request::Action;
use crate::base::error::{Error, Result};
use crate::cli::program::{self, Exit, VERSION};
use crate::lifecycle::rescue;
use crate::sys::logging;

const PROGRAM: &str = "mcdctl";
/// The name that kubectl runs us by.
const PLUGIN: &str = "kubectl-mcd";

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    // Wrong usage points to the help of the command, if one was named.
    let named = arguments.iter().find_map(|word| Usage::all().find(|usage| word == usage.name));
    let invocation = named.map_or(PROGRAM.into(), |usage| format!("{PROGRAM} {}", usage.name));
    let mut args = Args::parse(arguments);
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(PLUGIN)) {
        args = args.and_then(Args::check_for_plugin);
    }
    let level = match &args {
        Ok(args) if args.verbose => LevelFilter::Debug,
        // On a terminal, the milestones serve as progress.
        _ if io::stderr().is_terminal() => LevelFilter::Info,
        _ => LevelFilter::Warn,
    };
    logging::start(PROGRAM, level);
    program::exit_code(&invocation, args.and_then(|args| run(&args)).map_err(suggest_root))
}

fn suggest_root(error: Error) -> Error {
    let is_denied = error
        .caused_by::<io::Error>()
        .is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied);
    if is_denied && !rustix::process::geteuid().is_root() {
        return error.reword(|error| format!("{error}; run it as root"));
    }
    error
}

fn run(args: &Args) -> Result<Exit> {
    match (args.command, args.node.as_deref()) {
        (Command::Hold, Some(node)) => remote::hold(args, node),
        (Command::Release, Some(node)) => remote::release(args, node),
        (Command::Retry, Some(node)) => remote::request(args, node, Action::Retry),
        (Command::Repair, Some(node)) => remote::request(args, node, Action::Repair),
        _ => run_without_node(args),
    }
}

fn run_without_node(args: &Args) -> Result<Exit> {
    match args.command {
        Command::Help => args
            .topic
            .map_or_else(help::of_program, help::of_command)
            .print()
            .map(|()| Exit::Success),
        Command::Version => {
            program::print(&format!("{PROGRAM} {VERSION}\n")).map(|()| Exit::Success)
        }
        Command::Validate => validate::validate(args),
        Command::Render => configs::render(args),
        Command::Plan if args.cluster => preview::plan(args),
        Command::Plan if !args.from.is_empty() => comparison::plan(args),
        Command::Plan => configs::plan(args),
        Command::Verify => checks::verify(args),
        Command::Status => checks::status(args),
        Command::Apply => changes::apply(args),
        Command::Follow => follow::follow(args),
        Command::Repair => changes::repair(args),
        Command::Recover => changes::recover(args),
        Command::Complete => complete::complete(args),
        Command::Adopt => adopt::adopt(args),
        Command::Hold => cluster::hold(args),
        Command::Release => cluster::release(args),
        Command::Pools => pools::pools(args),
        Command::Node => node::node(args),
        Command::Wait => wait::wait(args),
        Command::Pause => pause::set_paused(args, true),
        Command::Resume => pause::set_paused(args, false),
        Command::SwapDaemon => swap::swap_daemon(args),
        Command::History => generations::history(args),
        Command::Diff => generations::diff(args),
        Command::Why => why::why(args),
        Command::Rollback => changes::rollback(args),
        Command::Prune => prune::prune(args),
        Command::Confirm => verification::confirm(args),
        Command::Retry => verification::retry(args),
        Command::Rescue => rescue::run(&open_host(args)?).map(|()| Exit::Success),
    }
}
