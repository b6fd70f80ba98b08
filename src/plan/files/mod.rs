//! Unmanaging and displacing files, and keeping them across boots and deployments.

pub mod cluster_files;
pub mod displaced;
pub mod migrated_originals;
mod new_image;
pub mod unmanage;
pub mod volatile;
