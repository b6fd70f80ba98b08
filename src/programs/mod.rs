//! The six programs. None imports another.

pub mod controller;
pub mod ctl;
pub mod daemon;
pub mod operator;
pub mod server;
pub mod static_pod;
