//! The programs against a real API server, with scratch roots for hosts.

mod administration;
mod certificates;
mod credentials;
mod drain;
mod drift;
mod joining;
mod kubeconfigs;
mod operator;
mod recovery;
mod rendering;
mod requests;
mod rollouts;
mod server;
mod server_token;
mod slips;
mod static_pod;
mod updates;
mod windows;
mod workstation;
