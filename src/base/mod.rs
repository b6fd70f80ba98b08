//! Errors, fixed paths and the codec of state files.

pub mod error;
#[cfg(test)]
pub mod fuzz;
pub mod paths;
pub mod state_file;
pub mod text;
