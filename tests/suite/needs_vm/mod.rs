//! The installed package on a guest that boots from OSTree, with SELinux enforcing.
//!
//! rpm-ostree and bootc are stand-ins over the real OSTree, unless `MC_OS_TOOLS` has the real ones.

mod defaults;
mod interruptions;
mod labels;
mod live;
mod node;
mod tools;
mod updates;

use crate::support::*;

fn config(spec: Value) -> Value {
    machine_config("os", spec)
}

fn on_image(image: &str, ignition: Value) -> Value {
    config(json!({"osImageURL": image, "config": ignition}))
}

/// A shell command that fails if a deployment is staged.
const NOTHING_IS_STAGED: &str = "test ! -e /run/ostree/staged-deployment";
