//! Reading, checking and merging configs. Nothing here does I/O.

mod contents;
mod data_url;
pub mod document;
pub mod duration;
pub mod ignition;
mod input;
pub mod limits;
mod machine_config;
mod render;
pub mod unit_file;

pub use contents::{Contents, sha256};
pub use ignition::Mode;
pub use input::{Input, Inputs, Rendered, read_for_provisioning, read_record};
pub use machine_config::{API_VERSION, KernelType, MachineConfig, Os, split_command_line};
