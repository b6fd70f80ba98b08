//! Tests that need strace, systemctl, openssl, git, ssh-keygen and promtool, but not root.

mod alerts;
mod completion;
mod faults;
mod follow;
mod https;
mod server_tls;
mod static_pod;
mod systemctl;
