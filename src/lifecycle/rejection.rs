//! The config that the host has gone back from, which is not applied again until `mcdctl retry`.
//!
//! It is a file of its own, and not only an outcome in the history, as a rollback of the OS may
//! bring back an earlier release of the daemon, which must not try that config again either.

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::plan::{Identity, Plan};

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

    /// Refuses a plan that goes to the rejected config, unless there is a force file.
    pub fn check(host: &Host, plan: &Plan) -> Result<()> {
        let Some(identity) = plan.new_identity() else { return Ok(()) };
        match Self::find(host)?.filter(|rejection| rejection.identity == *identity) {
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
