pub mod configs;
pub mod crash;
mod mounted;
mod process;
mod rpm;
mod run;
mod scratch;
mod snapshot;

pub use configs::*;
pub use mounted::*;
pub use process::*;
pub use rpm::*;
pub use run::*;
pub use scratch::*;
pub use serde_json::{Value, json};
pub use snapshot::*;
