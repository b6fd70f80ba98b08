//! The daemon on scratch roots, against a real API server. The tests play the controller.

mod administration;
mod certificates;
mod credentials;
mod drain;
mod drift;
mod joining;
mod recovery;
mod server;
mod static_pod;
mod updates;
