//! The objects and annotations of the MachineConfig API, and those of others that go with it.

pub mod node;
pub mod objects;
pub mod policy;
pub mod pool;
pub mod readiness;
pub mod tls_profile;
