//! Tests that need strace, systemctl and openssl, but not root.

mod faults;
mod https;
mod server_tls;
mod static_pod;
mod systemctl;
