//! Tests that give files away, or mount filesystems inside a scratch root.

mod mounts;
mod ownership;
mod power_cuts;
