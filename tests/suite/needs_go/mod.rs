//! Our programs beside the real Go ones, which are the measure of what is right here.

mod daemon;
mod rendering;
mod server;
mod swap;
mod takeover;
