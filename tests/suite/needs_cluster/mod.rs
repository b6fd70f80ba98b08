//! The programs against a real API server, with scratch roots for hosts.

mod administration;
mod admission;
mod certificates;
mod credentials;
mod drain;
mod drift;
mod installing;
mod joining;
mod kubeconfigs;
mod monitoring;
mod node_status;
mod operator;
mod pool_status;
mod recovery;
mod rendering;
mod requests;
mod rollouts;
mod server;
mod server_token;
mod slips;
mod static_pod;
mod swap;
mod takeover;
mod updates;
mod windows;
mod workstation;
