//! Changing a host: each plan as one transaction, then the reboot, the checks and any rollback.
//!
//! `prepare` plans an update and refuses one that must not be made. `update` carries it out, and
//! leaves a `pending` record. From then on `next` decides what to do, and `executor` does it.

mod checks;
pub mod cluster;
pub mod download;
pub mod executor;
pub mod fetch;
pub mod history;
mod host_lock;
pub mod new_deployment;
mod next;
pub mod os;
pub mod pending;
pub mod precheck;
mod prepare;
pub mod provisioned;
pub mod record;
mod recovery;
mod rejection;
pub mod rescue;
mod rescue_unit;
mod reserve;
mod revision;
pub mod rollback;
mod state_update;
mod status;
mod store;
#[cfg(test)]
mod tests;
pub mod uninstall;
mod update;
pub mod volatile;

pub use self::checks::{Checks, ClusterChecks};
pub use self::host_lock::{HostLock, Recovered};
pub use self::next::{Action, Role, Status, Wait};
pub use self::prepare::Approval;
pub use self::recovery::edit;
pub use self::rejection::Rejection;
pub use self::revision::Revision;
pub use self::state_update::{UpdateKind, VerifyOptions};
pub use self::status::{LastError, Unfinished, published_wait};
pub use self::update::{Update, UpdateReport};
