//! Reading, checking and merging configs. Nothing here does I/O.

mod butane;
mod children;
mod contents;
mod data_url;
pub mod document;
pub mod duration;
mod envelope;
pub mod host_names;
pub mod ignition;
mod input;
mod kinds;
pub mod limits;
mod machine_config;
mod references;
mod render;
mod shared_text;
mod slips;
pub mod ssh_key;
pub mod unit_file;

pub use contents::{Contents, Hash, sha256, sha256_of};
pub use data_url::{encode as data_url, escaped_data_url};
pub use ignition::Mode;
pub use input::{
    Input, Inputs, Rendered, local_paths, merge_rank, read_for_provisioning, read_record,
};
pub use kinds::{ROLE_LABEL, holds_config};
pub use machine_config::{
    API_VERSION, ConfigRecord, KernelType, MachineConfig, Os, split_command_line,
};
pub use references::{LocalFiles, RemoteChildren, TreeEntry};
