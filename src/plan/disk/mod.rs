//! A host's files and accounts, as the planner reads and edits them.

pub mod directories;
pub mod entry;
pub mod os_release;
pub mod path_map;
pub mod tree;
pub mod users;
