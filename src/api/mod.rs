//! The objects and annotations of the MachineConfig API, and related objects of other APIs.

pub mod machine_config_node;
pub mod node;
pub mod objects;
pub mod policy;
pub mod pool;
pub mod readiness;
pub mod request;
pub mod tls_profile;
