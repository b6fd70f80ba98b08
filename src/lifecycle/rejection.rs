//! A config that the host has gone back from is not applied again until `mcdctl retry`.
//!
//! The history knows them all, but for one that was undone within its transaction. The last also has a
//! file of its own, as a rollback of the OS may bring back release 0.1.0, which reads only that.

use serde::{Deserialize, Serialize};

use super::cluster::NodeCache;
use super::history::{Generation, History, Outcome};
use super::record::Record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::plan::{Edits, Identity, Plan};

#[derive(Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub config: String,
    #[serde(flatten)]
    pub identity: Identity,
    pub cause: String,
}

impl Rejection {
    pub fn new(config: &str, identity: &Identity, cause: String) -> Self {
        Self { config: config.into(), identity: identity.clone(), cause }
    }

    pub fn find(host: &Host) -> Result<Option<Self>> {
        Self::read(host)
            .map_err(|error| error.reword(|error| format!("{error}; run `mcdctl retry`")))
    }

    fn of(generation: &Generation) -> Option<Self> {
        let Generation { config, identity, cause, outcome, may_retry, .. } = generation;
        let cause = cause.clone().unwrap_or("an administrator asked for that".into());
        (*outcome == Outcome::RolledBack && !may_retry).then(|| Self::new(config, identity, cause))
    }

    /// The name of the last config that was rejected. A damaged record names none.
    pub fn last_config(host: &Host) -> Result<Option<String>> {
        let in_history = History::of(host)?.generations.iter().rev().find_map(Self::of);
        Ok(Self::read(host).ok().flatten().or(in_history).map(|rejection| rejection.config))
    }

    pub fn end_all(host: &Host, edits: &mut Edits<'_>) -> Result<()> {
        let mut history = History::of(host)?;
        if history.generations.iter().any(|generation| Self::of(generation).is_some()) {
            history
                .generations
                .iter_mut()
                .for_each(|it| it.may_retry = it.outcome == Outcome::RolledBack);
            History::put(edits, Some(&history))?;
        }
        Self::put(edits, None)
    }

    /// Refuses a plan that goes to the rejected config, unless there is a force file.
    pub fn check(host: &Host, plan: &Plan) -> Result<()> {
        plan.new_identity().map_or(Ok(()), |identity| Self::check_identity(host, identity))
    }

    pub fn check_identity(host: &Host, identity: &Identity) -> Result<()> {
        let mut rejection = Self::find(host)?.filter(|rejection| rejection.identity == *identity);
        // On a node the cluster decides, and may well desire an earlier config again.
        if rejection.is_none() && NodeCache::read(host)?.is_none() {
            let history = History::of(host)?;
            rejection =
                history.generations.iter().rfind(|it| it.identity == *identity).and_then(Self::of);
        }
        match rejection {
            Some(Self { config, cause, .. }) if !host.has(paths::FORCE_FILE)? => {
                Err(Error::new(format!(
                    "{config} was rolled back, as {cause}; nothing was changed; correct it, or run `mcdctl retry` first"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Format for Rejection {
    const VERSION: u32 = 1;
}

impl Record for Rejection {
    const NAME: &str = "rejected.json";
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::Rejection>("1/rejected.json");
    }
}
