//! `machine-config-daemon`, which keeps one host at its config.

mod agent;
mod args;
mod credentials;
mod describe;
mod first_boot;
mod kubelet_health;
mod metrics;
mod once_from;
mod pivot;
mod service;
mod shutdown_guard;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use self::agent::Mode;
use self::args::{Args, Command};
use crate::base::error::Result;
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::host::{Host, POD_ROOT};
use crate::lifecycle::rescue;
use crate::sys::logging;

const PROGRAM: &str = "machine-config-daemon";

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    logging::start(PROGRAM, go_flags::log_level(args.as_ref().map_or(0, |args| args.verbosity)));
    program::exit_code(PROGRAM, args.and_then(run).map(|()| Exit::Success))
}

fn run(mut args: Args) -> Result<()> {
    match args.command {
        Command::Help => program::print(include_str!("help.txt")),
        Command::Version => program::print_version("MachineConfigDaemon"),
        Command::FirstBoot => first_boot::run(&open_host(&args)?, &args),
        Command::Pivot => pivot::run(&open_host(&args)?, args.image.as_deref()),
        Command::Rescue => {
            rescue::run(&Host::open(args.root_mount.as_deref().unwrap_or("/".as_ref()))?)
        }
        Command::Start => {
            let host = Arc::new(open_host(&args)?);
            match args.once_from.take() {
                Some(location) => once_from::run(host, args, &location),
                None => service::run(host, args, Mode::Desired),
            }
        }
    }
}

fn open_host(args: &Args) -> Result<Host> {
    let default = Path::new(if Path::new(POD_ROOT).is_dir() { POD_ROOT } else { "/" });
    Host::open_mounted(args.root_mount.as_deref().unwrap_or(default))
}
