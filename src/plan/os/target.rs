//! What a plan is to make of the OS.

use serde::{Deserialize, Serialize};

use crate::config::Os;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum OsTarget {
    /// The config's settings.
    #[default]
    Forward,
    /// Those of a new host's config. It may have been given some of them already.
    Provisioned,
    /// Those of a config that the host has had before, and the image that it booted then, in case
    /// they name none. The rollback deployment is used if it has them.
    Back { image: Option<String> },
    /// The config's kernel arguments, and all else as the booted deployment has it.
    #[serde(rename = "arguments")]
    ArgumentsOnly,
    /// Another image, apart from any config.
    Image { image: String },
    /// What is booted, whatever the config says.
    AsBooted,
    /// No tool is run, as none may work yet. A pending update of the OS stays pending.
    Untouched,
    /// As `Untouched`, but a pending update is dropped.
    Forgotten,
}

/// What a config says of the OS.
#[derive(Clone, Default)]
pub struct Declared {
    pub os: Os,
    /// An image that a cluster has built, in the place of the config's own.
    pub image_override: Option<String>,
}

impl Declared {
    pub fn new(os: &Os, image_override: Option<&str>) -> Self {
        Self { os: os.clone(), image_override: image_override.map(String::from) }
    }
}
