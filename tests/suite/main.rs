//! Tests of the real programs, always on a scratch root or a throwaway host.
//!
//! Plain `cargo test` runs those that need nothing. The modules named `needs_*` are ignored by
//! default, and `tests/run` adds each one whose needs it can meet.

#[path = "../lab/mod.rs"]
mod lab;
#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod adopt;
mod appends;
mod attributes;
mod bootstrap;
mod butane;
mod command_line;
mod completion;
mod credentials;
mod directories;
mod disruption;
mod drift;
mod files;
mod first_boot;
mod formats;
mod generations;
mod handover;
mod homes;
mod host_folders;
mod inputs;
mod large;
mod layout;
mod logins;
mod manual;
mod once_from;
mod originals;
mod property;
mod reconcile;
mod refusals;
mod registries;
mod render;
mod secrets;
mod server;
mod slips;
mod sources;
mod static_pod;
mod units;

mod needs_cluster;
mod needs_corpus;
mod needs_go;
mod needs_ignition;
mod needs_ignition_validate;
mod needs_lab;
mod needs_packaging;
mod needs_pods;
mod needs_root;
mod needs_tools;
mod needs_vm;
