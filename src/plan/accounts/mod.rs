//! SSH keys and passwords.

pub mod keys;
pub mod passwords;
mod sshd;
