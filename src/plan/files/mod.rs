//! What becomes of files beyond being written: when they are unmanaged or displaced, and across boots.

pub mod cluster_files;
pub mod displaced;
pub mod migrated_originals;
mod new_image;
pub mod unmanage;
pub mod volatile;
