//! Refuses a config after which the host could not follow its source, and so could get no fix.

use std::path::Path;

use super::settings::{Settings, Written};
use super::signers::Signers;
use super::source::Source;
use super::state::Floor;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::{Action, Change, FsEntry, Plan, Subject};
use crate::programs::ctl::configs;

pub const TIMER: &str = "machine-config-follow.timer";
const SERVICE: &str = "machine-config-follow.service";

/// `floor` is what the host would have after the plan.
pub fn check(host: &Host, plan: &Plan, cache: &Path, floor: &Floor) -> Result<()> {
    plan.changes
        .iter()
        .try_for_each(check_unit)
        .and_then(|()| check_files(host, plan, cache, floor))
        .map_err(|error| {
            error.reword(|error| {
                format!(
                    "the host could not follow its source afterwards: {error}; if that is meant, \
                 set allowLockout first, or pass --allow-lockout"
                )
            })
        })
}

fn check_unit(change: &Change) -> Result<()> {
    let is_mask = change.after.as_ref().is_some_and(FsEntry::is_mask);
    match &change.subject {
        Subject::Enablement(unit) if unit == TIMER && change.action == Action::Remove => {
            Err(Error::new(format!("{TIMER} would not be enabled")))
        }
        Subject::Unit(unit) if is_mask && (unit == TIMER || unit == SERVICE) => {
            Err(Error::new(format!("{unit} would be masked")))
        }
        _ => Ok(()),
    }
}

/// If the settings or the signers change, goes through the next pass as far as its config.
fn check_files(host: &Host, plan: &Plan, cache: &Path, floor: &Floor) -> Result<()> {
    let is_changed = |path: &Path| plan.changes.iter().any(|change| *change.path == *path);
    let after = |path: &Path| match plan.changes.iter().find(|change| *change.path == *path) {
        Some(change) => match &change.after {
            Some(file) if file.is_file() => Ok(file.bytes(host)?.into_owned()),
            _ => Err(Error::new(format!("{} would be removed, or be no file", path.display()))),
        },
        None => host
            .read_file(path)?
            .ok_or_else(|| Error::new(format!("there is no {}", path.display()))),
    };
    let file = Path::new(paths::FOLLOW_SETTINGS);
    let was_following = host.read_file(file)?.is_some_and(|bytes| parse(&bytes).is_ok());
    if !(was_following || is_changed(file) && after(file).is_ok()) {
        return Ok(());
    }
    let settings = parse(&after(file)?)?;
    if !is_changed(file) && !settings.signers.as_deref().is_some_and(is_changed) {
        return Ok(());
    }
    let read = |path: &Path| Signers::parse(&path.display().to_string(), &after(path)?);
    let signers = settings.signers.as_deref().map(read).transpose()?;
    // The first config may well bring the key or the password for its source.
    if !was_following {
        return Ok(());
    }
    let source = Source { settings: &settings, cache };
    let mut candidate =
        source.head(None).and_then(|head| source.fetch(head)).context(|| &settings.location)?;
    let label = format!("{} of {}", candidate.revision.short(), settings.location);
    signers.iter().try_for_each(|it| candidate.check_signature(it)).context(|| &label)?;
    candidate.check_order(floor).context(|| &label)?;
    source.read(candidate, host).and_then(|it| configs::merge_for(host, it)).map(drop)
}

fn parse(bytes: &[u8]) -> Result<Settings> {
    let checked = Written::parse(paths::FOLLOW_SETTINGS, bytes)?.check();
    checked.map_err(|(key, fault)| Error::new(format!("{key}: {fault}")))
}
