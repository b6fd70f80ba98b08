//! Keeps RHCOS and Fedora CoreOS hosts at a declared MachineConfig.
//!
//! The library's whole interface is one entry point for each program, and [`exit`]; that of the static pod
//! installer also takes an operator's pod mutations. The modules are listed here from the bottom
//! layer up, and each uses only those of lower layers; `machine-config-contributing(7)` tells
//! how they fit together.

mod base;

mod sys;

mod config;

mod cli;

mod http;

mod kube;

mod api;

mod schedule;

mod plan;

mod host;

mod transaction;

mod lifecycle;

mod rollout;

mod render;

mod programs;

use std::ffi::OsString;
use std::process::ExitCode;

pub use cli::program::exit;
pub use programs::static_pod::StaticPodInstaller;
use programs::{controller, ctl, daemon, operator, server};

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
