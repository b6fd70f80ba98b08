//! A real cluster on one machine: etcd, the API server and the controller manager on loopback, and
//! nodes that are either a scratch root or a whole host. `tests/lab/prepare` gets what it needs.

mod api;
mod cluster;
mod gates;
mod host;
mod host_node;
mod ignition;
mod image_based;
mod kubelet;
mod network;
mod node;
mod pki;
mod scratch_node;
mod server;
mod static_pod;
mod workloads;

pub use api::*;
pub use cluster::*;
pub use host::*;
pub use host_node::*;
pub use ignition::*;
pub use image_based::*;
pub use kubelet::*;
pub use network::*;
pub use node::*;
pub use pki::*;
pub use scratch_node::*;
pub use server::*;
