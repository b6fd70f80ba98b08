//! Which OS state a plan aims for.

use serde::{Deserialize, Serialize};

use crate::config::Os;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum OsTarget {
    /// The config's settings.
    #[default]
    Forward,
    /// The settings of a new host's config, some of which provisioning may have applied.
    Provisioned,
    /// The settings of an earlier config, with the image that was booted then in case they name
    /// none. The rollback deployment is used if it matches.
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
    /// An image built by the cluster, which overrides the config's.
    pub image_override: Option<String>,
}

impl Declared {
    pub fn new(os: &Os, image_override: Option<&str>) -> Self {
        Self { os: os.clone(), image_override: image_override.map(String::from) }
    }
}
