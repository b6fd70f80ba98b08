//! What the command lines have in common: exit codes, Go-style flags, and loading inputs.

pub mod files;
pub mod go_flags;
mod host_folders;
pub mod inputs;
pub mod listing;
pub mod local_files;
pub mod program;
pub mod sources;
