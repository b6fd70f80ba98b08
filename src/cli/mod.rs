//! What the command lines have in common: exit codes, Go-style flags, and loading inputs.

pub mod files;
pub mod go_flags;
pub mod inputs;
pub mod local_files;
pub mod program;
pub mod sources;
