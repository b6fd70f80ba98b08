//! The operating system's primitives. Nothing here knows what a config is.

pub mod acl;
pub mod backoff;
pub mod command;
pub mod durable;
pub mod fetch;
pub mod heap;
pub mod inotify;
pub mod lock;
pub mod logging;
pub mod network;
pub mod notify;
pub mod pem;
pub mod progress;
pub mod proxy;
mod root;
pub mod signals;
pub mod sync;
pub mod watched;
pub mod xattrs;

pub use root::{Mount, Root, is_frozen, optional};

/// The time, in seconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// `CLOCK_MONOTONIC`, which systemd's timestamps use and nobody can set.
pub fn uptime() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}
