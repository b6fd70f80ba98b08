//! The programs on a running host, acting on its own root.

mod daemon;
mod faults;
mod kubelet;
mod reboots;
mod safeguards;
mod services;
