//! Tells the files that Ignition wrote from those of the administrator, by when they were written.

use jiff::Timestamp;
use serde::Deserialize;

use crate::base::error::Result;
use crate::base::paths;
use crate::plan::disk::entry::FsEntry;
use crate::plan::disk::tree::Tree;

/// How long Ignition may take to write a config's files, in seconds.
const LONGEST_RUN: i64 = 3600;

/// The moment at which Ignition had written its last file, in seconds and nanoseconds.
#[derive(Clone, Copy)]
pub struct ProvisioningTime((i64, u32));

impl ProvisioningTime {
    /// None if Ignition has not provisioned the host.
    pub fn read(tree: &Tree<'_>) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct IgnitionResult {
            provisioning_date: String,
        }
        let file = tree.on_disk(&tree.follow(paths::IGNITION_RESULT)?)?;
        let Some(written) = file.and_then(|file| Some(file.found?.modified)) else {
            return Ok(None);
        };
        // The date is the surer, as a copy of `/etc` may have new times. It has whole seconds.
        let bytes = tree.read(paths::IGNITION_RESULT)?.unwrap_or_default();
        let result = serde_json::from_slice::<IgnitionResult>(&bytes).ok();
        let date = result.and_then(|it| it.provisioning_date.parse::<Timestamp>().ok());
        Ok(Some(Self(date.map_or(written, |date| written.min((date.as_second() + 1, 0))))))
    }

    pub fn covers(self, node: &FsEntry) -> bool {
        let run = (self.0.0.saturating_sub(LONGEST_RUN), 0)..=self.0;
        node.found.as_ref().is_some_and(|found| run.contains(&found.modified))
    }

    /// Whether a day, counted from 1970, is one on which Ignition ran.
    pub fn covers_day(self, day: &str) -> bool {
        let days = self.0.0.saturating_sub(LONGEST_RUN) / 86_400..=self.0.0 / 86_400;
        day.parse().is_ok_and(|day| days.contains(&day))
    }
}
