//! The conditions in an object's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::sys::logging::printable;

/// The reason of a condition that reports no problem.
pub const AS_EXPECTED: &str = "AsExpected";
const MAX_MESSAGE: usize = 4000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<String>,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<Vec<Condition>>")]
pub struct Conditions(pub Vec<Condition>);

impl From<Option<Vec<Condition>>> for Conditions {
    fn from(list: Option<Vec<Condition>>) -> Self {
        Self(list.unwrap_or_default())
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn if_true(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.is_true())
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.if_true(kind).is_some()
    }

    /// `lastTransitionTime` changes only with the status. A changed condition moves to the end.
    pub fn set(&mut self, kind: &str, is_true: bool, reason: &str, message: &str) {
        self.set_status(kind, if is_true { "True" } else { "False" }, reason, message);
    }

    /// As `set`, for a status that may also be `Unknown`.
    pub fn set_status(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let since = self.get(kind).filter(|old| old.status == status);
        let since = since.and_then(|old| old.last_transition_time.clone());
        let new = Condition {
            r#type: kind.into(),
            status: status.into(),
            last_transition_time: since.or_else(|| Some(format!("{:.0}", Timestamp::now()))),
            reason: reason.into(),
            message: format!("{:.MAX_MESSAGE$}", printable(message)),
        };
        if self.get(kind) != Some(&new) {
            self.remove(kind);
            self.0.push(new);
        }
    }

    /// Sets the condition to True with `reason` and `message`, or to False if there is no message.
    pub fn flag(&mut self, kind: &str, reason: &str, message: Option<&str>) {
        let reason = message.map_or(AS_EXPECTED, |_| reason);
        self.set(kind, message.is_some(), reason, message.unwrap_or_default());
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.r#type != kind);
    }
}
