//! The programs on a running host, acting on its own root.

mod host;
mod reboots;
mod safeguards;
mod services;
