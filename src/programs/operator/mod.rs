//! `machine-config-operator`, which installs the other programs in a cluster and watches over them.

mod args;
mod documents;
mod image;
mod inputs;
mod install;
mod manifests;
mod objects;
mod openshift;
mod pass;
mod plain;
mod pointers;
mod report;
mod server_ca;
mod server_tls;
mod server_token;
mod steps;
mod uninstall;
mod waits;

use std::ffi::OsString;
use std::process::ExitCode;

use self::args::{Args, Command};
use self::pass::Operator;
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::sys::logging;

const PROGRAM: &str = "machine-config-operator";

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    logging::start(PROGRAM, go_flags::log_level(args.as_ref().map_or(0, |args| args.verbosity)));
    let result = args.and_then(|args| match args.command {
        Command::Help => program::print(include_str!("help.txt")),
        Command::Version => program::print_version("MachineConfigOperator"),
        Command::Start(elector, options) => elector
            .hold(|client| Operator::start(client, *options))
            .inspect_err(program::note_termination),
    });
    program::exit_code(PROGRAM, result.map(|()| Exit::Success))
}
