//! The programs on a running host, acting on its own root.

mod access;
mod accounts;
mod administration;
mod daemon;
mod faults;
mod first_boot;
mod follow;
mod health;
mod health_in_cluster;
mod kubelet;
mod live;
mod needs_release;
mod os;
mod os_in_cluster;
mod reboots;
mod rollout;
mod safeguards;
mod server;
mod services;
mod soak;
mod static_pod;
mod trial;
mod tutorial;
