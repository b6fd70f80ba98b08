//! The objects and annotations of the MachineConfig API, and related objects of other APIs.

pub mod node;
pub mod objects;
pub mod policy;
pub mod pool;
pub mod readiness;
pub mod request;
pub mod tls_profile;
