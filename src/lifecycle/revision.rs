//! Which commit, or which version of a config at a URL, a generation came from.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It has a signer only once its signature has been found good.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Revision {
    Commit { commit: String, subject: String, signer: Option<String> },
    Config { sha256: String, signer: Option<String> },
}

impl Revision {
    pub fn id(&self) -> &str {
        let (Self::Commit { commit: id, .. } | Self::Config { sha256: id, .. }) = self;
        id
    }

    pub fn short(&self) -> String {
        let kind = if matches!(self, Self::Commit { .. }) { "commit" } else { "config" };
        format!("{kind} {:.12}", self.id())
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())?;
        if let Self::Commit { subject, .. } = self {
            write!(f, " \"{subject}\"")?;
        }
        match self {
            Self::Commit { signer: Some(name), .. } | Self::Config { signer: Some(name), .. } => {
                write!(f, ", signed by {name}")
            }
            _ => f.write_str(", unverified"),
        }
    }
}
