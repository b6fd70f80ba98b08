//! `static-pod-installer`, which puts a revision of a static pod on a node, and prunes old ones.

mod api;
mod args;
mod deadline;
mod event;
mod fetch;
mod install;
mod layout;
mod locks;
mod manifest;
mod peers;
mod prune;
mod revision_files;
mod shape;

use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::{Map, Value};

use self::args::{Args, Command};
use self::manifest::Mutation;
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::sys::logging;

const PROGRAM: &str = "static-pod-installer";

/// The program `static-pod-installer`, to which an operator may add changes of its own.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     machine_config::StaticPodInstaller::default()
///         .with_pod_mutation(|pod| {
///             let spec = pod.get_mut("spec").and_then(|spec| spec.as_object_mut());
///             spec.ok_or("the pod has no spec")?.insert("priority".into(), 100.into());
///             Ok(())
///         })
///         .run(std::env::args_os().skip(1))
/// }
/// ```
#[derive(Default)]
pub struct StaticPodInstaller {
    mutations: Vec<Box<Mutation>>,
}

impl StaticPodInstaller {
    /// Adds a change to each manifest's pod, which it gets as a JSON object.
    ///
    /// They run in the order that they were added, after the UID is settled and before anything is
    /// written. An error ends the run, and goes into the log and the failure event.
    #[must_use]
    pub fn with_pod_mutation(
        mut self,
        mutation: impl Fn(&mut Map<String, Value>) -> Result<(), Box<dyn std::error::Error>> + 'static,
    ) -> Self {
        self.mutations.push(Box::new(mutation));
        self
    }

    /// Runs with `arguments`, which do not include the program's name.
    ///
    /// It takes over the signals that ask for a stop, so call it before starting any thread, and
    /// exit when it returns.
    pub fn run(self, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
        let args = Args::parse(arguments);
        let verbosity = args.as_ref().map_or(0, |args| args.verbosity);
        logging::start(PROGRAM, go_flags::log_level(verbosity));
        let result = args.and_then(|args| match args.command {
            Command::Help => program::print(include_str!("help.txt")),
            Command::Version => program::print_version("StaticPodInstaller"),
            Command::Install(request) => {
                install::run(&request, &self.mutations).inspect_err(program::note_termination)
            }
            Command::Prune(request) => prune::run(&request),
        });
        program::exit_code(PROGRAM, result.map(|()| Exit::Success))
    }
}
