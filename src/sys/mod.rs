//! The operating system's primitives. Nothing here knows what a config is.

pub mod command;
pub mod durable;
pub mod fetch;
pub mod lock;
pub mod logging;
mod proxy;
mod root;
pub mod signals;
pub mod xattrs;

pub use root::{Mount, Root, optional};
