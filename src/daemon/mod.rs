//! `machine-config-daemon`, which keeps one host at its config.

mod args;
mod once_from;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use log::LevelFilter;

use self::args::{Args, Command};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::program::{self, Exit, VERSION};
use crate::sys::logging;

const PROGRAM: &str = "machine-config-daemon";
/// Where a pod sees its node's root.
const POD_ROOT: &str = "/rootfs";
/// klog's level for debugging.
const DEBUG_VERBOSITY: i32 = 4;

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    let is_verbose = args.as_ref().is_ok_and(|args| args.verbosity >= DEBUG_VERBOSITY);
    logging::start(PROGRAM, if is_verbose { LevelFilter::Debug } else { LevelFilter::Info });
    program::conclude(PROGRAM, args.and_then(|args| run(&args)).map(|()| Exit::Success))
}

fn run(args: &Args) -> Result<()> {
    match (args.command, &args.once_from) {
        (Command::Help, _) => program::print(include_str!("help.txt")),
        (Command::Version, _) => {
            let commit = option_env!("MACHINE_CONFIG_COMMIT").unwrap_or("unknown");
            program::print(&format!("MachineConfigDaemon v{VERSION}-{commit}\n"))
        }
        (Command::Start, None) => Err(Error::Usage(
            "start needs --once-from, as this release does not follow a cluster".into(),
        )),
        (Command::Start, Some(location)) => {
            let default = Path::new(if Path::new(POD_ROOT).is_dir() { POD_ROOT } else { "/" });
            let host = Host::open_mounted(args.root_mount.as_deref().unwrap_or(default))?;
            once_from::run(&host, location, args.skip_reboot)
        }
    }
}
