//! A real cluster on one machine: etcd, the API server and the controller manager on loopback, and
//! nodes that are a scratch root, a container or a guest. `tests/lab/prepare` gets what it needs.

mod api;
mod cluster;
mod fleet;
mod gates;
mod go;
mod go_programs;
mod guest;
mod guest_node;
mod health;
mod host;
mod host_node;
mod ignition;
mod image_based;
mod installation;
mod kubeadm;
mod kubeadm_node;
mod kubelet;
mod lagging_proxy;
mod machine;
mod network;
mod node;
mod openshift;
mod pki;
mod played_kubelets;
mod registry;
mod registry_settings;
mod remote;
mod scratch_node;
mod server;
mod static_pod;
mod workloads;

pub use api::*;
pub use cluster::*;
pub use fleet::*;
pub use go::*;
pub use go_programs::*;
pub use guest::*;
pub use guest_node::*;
pub use health::*;
pub use host::*;
pub use host_node::*;
pub use ignition::*;
pub use image_based::*;
pub use installation::*;
pub use kubeadm::*;
pub use kubeadm_node::*;
pub use kubelet::*;
pub use lagging_proxy::*;
pub use machine::*;
pub use network::*;
pub use node::*;
pub use openshift::*;
pub use pki::*;
pub use played_kubelets::*;
pub use registry::*;
pub use registry_settings::*;
pub use remote::*;
pub use scratch_node::*;
pub use server::*;
pub use workloads::*;

/// Makes a module of each function's name, with a test for each platform.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_each_platform {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs a cluster"]
            fn plain() {
                super::$name(crate::lab::Platform::Plain)
            }

            #[test]
            #[ignore = "needs a cluster and MC_CORPUS"]
            fn needs_corpus_openshift() {
                super::$name(crate::lab::Platform::OpenShift)
            }
        }
    )*};
}
pub(crate) use on_each_platform;
