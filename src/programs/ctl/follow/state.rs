//! What one pass leaves for the next, and for `status`.

use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::fleet_lock::Client;
use crate::base::error::Result;
use crate::base::state_file::Format;
use crate::host::Host;
use crate::lifecycle::Revision;
use crate::lifecycle::record::Record;
use crate::plan::Identity;

const MAX_DIGESTS: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// As reports name it.
    pub source: String,
    /// What the source had at the last pass that reached it.
    pub latest: Option<Seen>,
    /// The last that the host has been at.
    pub applied: Option<Seen>,
    pub floor: Floor,
    pub awaiting: Option<Wait>,
    /// Why the last pass that reached the source failed.
    pub failure: Option<String>,
    pub unreachable: Option<Outage>,
    pub slot: Option<Slot>,
    /// How many passes in a row have had to repair drift, other than a changed credential.
    pub repairs: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub revision: Revision,
    /// A digest of all else that decides the config: the directory, the roles and the host's name.
    pub selection: String,
    /// The web server's tag for it.
    pub etag: Option<String>,
    /// The config that it comes to. None if it was refused before that was known.
    pub identity: Option<Identity>,
}

/// What the host must not be sent back behind. It outlasts a change of the source's URL.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub commit: Option<String>,
    /// The configs that the host has had from a URL, which have no order of their own. The present
    /// one is last.
    pub digests: Vec<String>,
}

/// What keeps the host from a reboot.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", content = "detail", rename_all = "lowercase")]
pub enum Wait {
    Window(String),
    Slot(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// In seconds since 1970.
    pub since: u64,
    pub error: String,
}

/// It is recorded before it is asked for, so that no crash can leave one taken for good.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    #[serde(flatten)]
    pub client: Client,
    pub is_granted: bool,
    /// The config of the last update that was begun with it.
    pub used_for: Option<Identity>,
}

/// The state, which is written only when it has changed.
pub struct Stored<'a> {
    host: &'a Host,
    state: State,
    written: Option<State>,
}

impl<'a> Stored<'a> {
    pub fn open(host: &'a Host, source: String) -> Result<Self> {
        let written = State::read(host)?;
        let mut state = written.clone().unwrap_or_default();
        if state.source != source {
            (state.source, state.unreachable) = (source, None);
        }
        Ok(Self { host, state, written })
    }

    pub fn save(&mut self) -> Result<()> {
        if self.written.as_ref() != Some(&self.state) {
            self.state.write(self.host)?;
            self.written = Some(self.state.clone());
        }
        Ok(())
    }
}

impl Deref for Stored<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Stored<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl State {
    /// Takes the latest revision as applied if it comes to the `current` config, and says if so.
    pub fn note_current(&mut self, current: Option<&Identity>) -> bool {
        let is_current = |it: &&Seen| it.identity.is_some() && it.identity.as_ref() == current;
        let Some(latest) = self.latest.as_ref().filter(is_current) else { return false };
        self.floor.move_to(&latest.revision);
        self.applied = Some(latest.clone());
        true
    }
}

impl Floor {
    pub fn move_to(&mut self, revision: &Revision) {
        match revision {
            Revision::Commit { commit, .. } => self.commit = Some(commit.clone()),
            Revision::Config { sha256, .. } => {
                self.digests.retain(|it| it != sha256);
                self.digests.push(sha256.clone());
                self.digests.drain(..self.digests.len().saturating_sub(MAX_DIGESTS));
            }
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Window(next) => write!(f, "the window; {next}"),
            Self::Slot(why) => write!(f, "a FleetLock slot; {why}"),
        }
    }
}

impl Format for State {
    const VERSION: u32 = 1;
}

impl Record for State {
    const NAME: &str = "follow.json";
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::State>("1/follow.json");
    }
}
