//! Keeps RHCOS and Fedora CoreOS hosts at a declared MachineConfig.
//!
//! The library's whole interface is one entry point for each program; that of the static pod
//! installer also takes an operator's pod mutations. The modules are listed here from the bottom
//! layer up, and each uses only those of lower layers; `machine-config-internals(7)` tells
//! how they fit together.

mod error;
mod format;
#[cfg(test)]
mod fuzz;
mod paths;
mod prose;

mod config;
mod sys;

mod go_flags;
mod http;
mod inputs;
mod kube;
mod plan;
mod program;

mod fleet;
mod host;
mod leader;

mod update;

mod controller;
mod ctl;
mod daemon;
mod operator;
mod server;
mod static_pod;

use std::ffi::OsString;
use std::process::ExitCode;

pub use static_pod::StaticPodInstaller;

/// Runs `mcdctl` with `arguments`, which do not include the program's name.
pub fn mcdctl(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    ctl::main(arguments)
}

/// Runs `machine-config-daemon` with `arguments`, which do not include the program's name.
pub fn daemon(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    daemon::main(arguments)
}

/// Runs `machine-config-server` with `arguments`, which do not include the program's name.
pub fn server(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    server::main(arguments)
}

/// Runs `machine-config-controller` with `arguments`, which do not include the program's name.
pub fn controller(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    controller::main(arguments)
}

/// Runs `machine-config-operator` with `arguments`, which do not include the program's name.
pub fn operator(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    operator::main(arguments)
}
