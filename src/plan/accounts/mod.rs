//! What lets an account log in.

pub mod keys;
pub mod passwords;
mod sshd;
