//! A small, blocking Kubernetes client. Objects have only the fields that we read, and every
//! write is a patch or a whole object of our own, so no field that we do not know is lost.

mod client;
pub mod conditions;
mod connection;
pub mod drain;
mod error;
pub mod events;
mod exec_plugin;
mod kubeconfig;
mod kubeconfig_user;
pub mod leader;
mod lease;
mod lease_guard;
mod meta;
pub mod monitoring;
mod origin;
pub mod pod;
pub mod quantity;
pub mod selector;
mod settings;
pub mod shape;
mod socks;
mod string_map;
mod watch;

pub use client::Client;
pub use error::{ApiError, ApiResult};
pub use lease::{Candidate, Lease};
pub use lease_guard::LeaseGuard;
pub use meta::{
    MCO_API, MCO_NAMESPACE, Meta, OwnerReference, Resource, is_object_name, null_as_default,
};
pub use origin::Origin;
pub use settings::{Loaded, ReadFile, Settings};
pub use string_map::StringMap;
#[cfg(test)]
pub use watch::Event;
pub use watch::{Change, InformerSet, LastKnown, Object, Store, follow, follow_all};
