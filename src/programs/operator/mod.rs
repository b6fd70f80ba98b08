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
mod registry_secret;
mod report;
mod server_ca;
mod server_tls;
mod server_token;
mod steps;
mod takeover;
mod uninstall;
mod unsupported;
mod waits;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use self::args::{Args, Command, Options};
use self::objects::Objects;
use self::pass::Operator;
use crate::base::error::{Error, Result};
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::kube::{Client, Origin};
use crate::sys::logging;

const PROGRAM: &str = "machine-config-operator";

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    logging::start(PROGRAM, go_flags::log_level(args.as_ref().map_or(0, |args| args.verbosity)));
    let result = args.and_then(|args| match args.command {
        Command::Help => program::print(include_str!("help.txt")),
        Command::Version => program::print_version("MachineConfigOperator"),
        Command::Check(kubeconfig, options) => check(kubeconfig, &options),
        Command::Start(elector, options) => elector
            .hold(|client| Operator::start(client, *options))
            .inspect_err(program::note_termination),
    });
    program::exit_code(PROGRAM, result.map(|()| Exit::Success))
}

fn check(kubeconfig: Option<PathBuf>, options: &Options) -> Result<()> {
    let client = Client::new(Origin::of_user(kubeconfig, None)?);
    client.check_credentials()?;
    let obstacles = takeover::check(&mut Objects::new(client), options)?;
    if obstacles.is_empty() {
        return program::print("Taking over would change no host.\n");
    }
    program::print(&String::from_iter(obstacles.iter().map(|it| logging::printable(it) + "\n")))?;
    Err(Error::new(
        "the operator would not take over; remove the obstacles that are listed, and check again",
    ))
}
