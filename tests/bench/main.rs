//! Each figure beside a baseline from the same run. `tests/bench/run` runs this.
//!
//! `MC_BENCH_DIR` picks the filesystem, and `MC_CORPUS` supplies the typical worker config.
//! It exits 1 if a target is missed.

#[allow(dead_code, unused_imports)]
#[path = "../lab/mod.rs"]
mod lab;
#[allow(dead_code, unused_imports)]
#[path = "../support/mod.rs"]
mod support;

mod apply;
mod crowd;
mod daemon;
mod downtime;
mod fleet;
mod go;
mod growth;
mod inputs;
mod score;
mod server;
mod staging;

use std::env;
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let corpus = env::var_os("MC_CORPUS");
    let typical = corpus.map(|corpus| Path::new(&corpus).join("rendered-worker-typical.json"));
    if typical.is_none() {
        println!("skipped all that needs the typical worker config, as MC_CORPUS is not set");
    }
    let names: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |name| names.is_empty() || names.iter().any(|chosen| chosen == name);

    let mut score = score::Score::default();
    if is_chosen("apply") {
        apply::measure(&mut score, typical.as_deref());
    }
    if is_chosen("growth") {
        growth::measure(&mut score);
    }
    if let Some(typical) = typical.as_ref().filter(|_| is_chosen("daemon")) {
        daemon::measure(&mut score, typical);
    }
    if let Some(typical) = typical.as_ref().filter(|_| is_chosen("server")) {
        server::measure(&mut score, typical);
    }
    if is_chosen("downtime") {
        downtime::measure(&mut score);
    }
    if is_chosen("staging") {
        staging::measure(&mut score);
    }
    if is_chosen("fleet") {
        fleet::measure(&mut score);
    }
    match typical.as_ref().filter(|_| is_chosen("go")) {
        Some(typical) if env::var_os("MC_GO").is_some() => go::measure(&mut score, typical),
        Some(_) => println!("skipped the Go programs, as MC_GO is not set"),
        None => {}
    }
    if score.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
