//! A small, blocking Kubernetes client. Objects have only the fields that we read, and every
//! write is a patch or a new object, so no field that we do not know is lost.

mod client;
mod connection;
pub mod drain;
mod error;
pub mod events;
mod kubeconfig;
mod meta;
pub mod node;
pub mod objects;
pub mod pem;
pub mod quantity;
mod settings;
mod watch;

pub use client::Client;
pub use error::{ApiError, ApiResult};
pub use meta::{MCO_NAMESPACE, Meta, Resource, is_object_name, null_as_default};
pub use settings::{Loaded, Origin, ReadFile, Settings};
pub use watch::{Change, Knowledge, Mirror, Object, follow, follow_all};
