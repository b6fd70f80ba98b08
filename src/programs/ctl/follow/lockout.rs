//! Refuses a config after which the host could not follow its source, and so could get no fix.

use std::path::Path;

use super::settings::{Settings, Written};
use super::signers::Signers;
use super::source::Source;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::{Action, FsEntry, Plan, Subject};

pub const TIMER: &str = "machine-config-follow.timer";

pub fn check(host: &Host, plan: &Plan, cache: &Path) -> Result<()> {
    check_plan(host, plan, cache).map_err(|error| {
        error.reword(|error| {
            format!(
                "the host could not follow its source afterwards: {error}; if that is meant, \
                 set allowLockout first, or pass --allow-lockout"
            )
        })
    })
}

fn check_plan(host: &Host, plan: &Plan, cache: &Path) -> Result<()> {
    for change in &plan.changes {
        let stops_timer = match &change.subject {
            Subject::Enablement(unit) => unit == TIMER && change.action == Action::Remove,
            Subject::Unit(unit) => {
                unit == TIMER && change.after.as_ref().is_some_and(FsEntry::is_mask)
            }
            _ => false,
        };
        if stops_timer {
            return Err(Error::new(format!("{TIMER} would not be enabled")));
        }
    }
    let is_changed = |path: &Path| plan.changes.iter().any(|change| change.path == path);
    let after = |path: &Path| match plan.changes.iter().find(|change| change.path == path) {
        Some(change) => match &change.after {
            Some(file) if file.is_file() => Ok(file.bytes(host)?.into_owned()),
            _ => Err(Error::new(format!("{} would be removed, or be no file", path.display()))),
        },
        None => host
            .read_file(path)?
            .ok_or_else(|| Error::new(format!("there is no {}", path.display()))),
    };
    let file = Path::new(paths::FOLLOW_SETTINGS);
    let before = host.read_file(file)?.and_then(|bytes| parse(&bytes).ok());
    if before.is_none() && !(is_changed(file) && after(file).is_ok()) {
        return Ok(());
    }
    let settings = parse(&after(file)?)?;
    if let Some(signers) =
        settings.signers.as_deref().filter(|it| is_changed(it) || is_changed(file))
    {
        Signers::parse(&signers.display().to_string(), &after(signers)?)?;
    }
    if before.is_some_and(|before| before.location != settings.location) {
        let head = Source { settings: &settings, cache }.head(None);
        head.context(|| format!("the new source, {}", settings.location))?;
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> Result<Settings> {
    let checked = Written::parse(paths::FOLLOW_SETTINGS, bytes)?.check();
    checked.map_err(|(key, fault)| Error::new(format!("{key}: {fault}")))
}
