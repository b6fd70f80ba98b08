//! The config server in bootstrap mode, which needs nothing but a directory.

mod clients;
mod contents;
mod routes;
pub mod versions;
