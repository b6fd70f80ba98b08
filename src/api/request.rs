//! What an administrator asks of one node's daemon, and its response. Each is JSON in an
//! annotation of the Node.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use super::node::{Node, Patch, annotation};

const MAX_MESSAGE: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Retry,
    Repair,
    Uninstall,
}

/// The daemon answers each ID once. To ask again after a refusal, send another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    /// Nothing was changed.
    Refused,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub id: String,
    pub outcome: Outcome,
    pub message: String,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Repair => "repair",
            Self::Uninstall => "uninstall",
        }
    }
}

impl Request {
    /// With a random ID.
    pub fn new(action: Action) -> Self {
        Self { id: format!("{:016x}", RandomState::new().hash_one(())), action }
    }

    /// The Node's request, answered or not. One that cannot be read comes as the refusal of it.
    pub fn read(node: &Node) -> Option<Result<Self, Response>> {
        #[derive(Default, Deserialize)]
        struct Identified {
            id: String,
        }
        let text = node.annotation(annotation::REQUEST)?;
        Some(serde_json::from_str(text).map_err(|error| {
            let Identified { id } = serde_json::from_str(text).unwrap_or_default();
            let message = format!("reading the annotation {}: {error}", annotation::REQUEST);
            Response::new(&id, Outcome::Refused, &message)
        }))
    }

    /// The daemon's response to this very request, once it has given one.
    pub fn response(&self, node: &Node) -> Option<Response> {
        Response::read(node).filter(|response| response.id == self.id)
    }

    /// Replaces any earlier request.
    pub fn patch(&self) -> Patch {
        let text = serde_json::json!(self).to_string();
        Patch::default().set(annotation::REQUEST, &text).set_or_remove(annotation::RESPONSE, None)
    }
}

impl Response {
    pub fn new(id: &str, outcome: Outcome, message: &str) -> Self {
        Self { id: id.into(), outcome, message: format!("{message:.MAX_MESSAGE$}") }
    }

    fn read(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotation(annotation::RESPONSE)?).ok()
    }

    pub fn add_to(&self, patch: Patch) -> Patch {
        patch.set(annotation::RESPONSE, &serde_json::json!(self).to_string())
    }
}

/// Whether the Node has a request to uninstall, and the daemon has carried it out.
pub fn is_uninstalled(node: &Node) -> bool {
    let Some(Ok(request)) = Request::read(node) else { return false };
    request.action == Action::Uninstall
        && request.response(node).is_some_and(|response| response.outcome == Outcome::Done)
}
