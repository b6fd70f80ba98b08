//! What holds for the state directory as a whole.

use std::fs;

use super::history::History;
use super::pending::PendingUpdate;
use super::{LastError, Rejection, Unfinished, rollback};
use crate::base::error::Result;
use crate::base::{fuzz, paths, state_file};
use crate::host::Host;
use crate::plan::Options;

/// Each file's name in the state directory, and its sample.
const FILES: [(&str, &str); 12] = [
    ("history.json", "history.json"),
    ("ledger.json", "ledger.json"),
    ("generations/1.ledger.json", "ledger-with-accounts.json"),
    ("generations/1.config.json", "currentconfig"),
    ("generations/2.config.json", "currentconfig"),
    ("update.pending", "update.pending"),
    ("update.switching", "journal-with-live-actions.json"),
    ("rejected.json", "rejected.json"),
    ("last-error.json", "last-error.json"),
    ("supplied.json", "supplied.json"),
    ("probation.json", "probation-undone.json"),
    ("os-update.json", "os-update-with-switch.json"),
];

/// Reads all that `status`, `repair` and `rollback` do, and writes nothing.
fn look_at(host: &Host) -> Result<()> {
    _ = (Unfinished::find(host), LastError::find(host), Rejection::last_config(host));
    let (history, pending) = (History::of(host)?, PendingUpdate::load(host)?);
    let read_back = state_file::decode::<PendingUpdate>(&state_file::encode(&pending)?);
    assert!(read_back.is_ok_and(|it| it == pending));
    let state = host.current_state()?;
    assert!(state.identity() == host.current_identity()?);
    _ = state.identity().map(|identity| history.new_generation("next", identity, "test"));
    let planner = host.planner(&state);
    let repair = planner.repair(&Options::default());
    rollback::plan_by_hand(host, &planner, Some(1), Options::default()).and(repair).map(drop)
}

#[test]
fn fuzz_state_files_that_are_damaged_give_errors() {
    let root = tempfile::tempdir().unwrap();
    let host = Host::open(root.path()).unwrap();
    let at = |path: &str| root.path().join(path.trim_start_matches('/'));
    let sample = |name| String::from_utf8(state_file::sample(&format!("1/{name}"))).unwrap();
    let state_dir = at(paths::STATE_DIR);
    fs::create_dir_all(state_dir.join(paths::GENERATIONS)).unwrap();
    fs::create_dir_all(at(paths::SHARED_DIR)).unwrap();
    fs::write(at("/etc/passwd"), "core:x:1000:1000::/home/core:/bin/sh\n").unwrap();
    fs::write(at(paths::CURRENT_CONFIG), sample("currentconfig")).unwrap();
    let files = FILES.map(|(name, source)| (name, sample(source)));
    files.iter().for_each(|(name, text)| fs::write(state_dir.join(name), text).unwrap());

    // An input is a file's name on a line of its own, and what is to take the place of that file.
    let samples = files.each_ref().map(|(name, text)| format!("{name}\n{text}"));
    let words = "null|true|[]|{}|\"\"|4294967295|18446744073709551615|\"/\"|/../|\"testing\"";
    fuzz::text(&samples.each_ref().map(String::as_str), words, move |input| {
        let (name, text) = input.split_once('\n').unwrap_or_default();
        let Some((name, whole)) = files.iter().find(|it| it.0 == name) else { return "".into() };
        fs::write(state_dir.join(name), text).unwrap();
        let outcome = look_at(&host).map_or_else(|error| error.to_string(), |()| "read".into());
        fs::write(state_dir.join(name), whole).unwrap();
        outcome
    });
}
