//! `static-pod-installer` on scratch roots, against a scripted API server.

mod contents;
mod options;
mod prune;
mod waits;
