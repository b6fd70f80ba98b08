pub mod configs;
pub mod crash;
mod run;
mod scratch;
mod snapshot;

pub use configs::*;
pub use run::*;
pub use scratch::*;
pub use serde_json::{Value, json};
pub use snapshot::*;
