//! Tests that need strace, systemctl, openssl and promtool, but not root.

mod alerts;
mod faults;
mod https;
mod server_tls;
mod static_pod;
mod systemctl;
