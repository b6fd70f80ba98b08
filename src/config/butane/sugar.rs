//! The sections that Butane has and Ignition lacks, as they are after rewriting.

use serde::Deserialize;

use crate::config::ignition::{Cex, Mode, Owner, Tang};

macro_rules! sections {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $(pub $field: $type,)*
        })*
    };
}

sections! {
    Sugar {
        storage: Storage,
        boot_device: BootDevice,
        grub: Grub,
        openshift: OpenShift,
    }
    Storage {
        filesystems: Vec<Filesystem>,
        trees: Vec<Tree>,
    }
    Filesystem {
        with_mount_unit: bool,
    }
    Tree {
        local: String,
        path: String,
        user: Owner,
        group: Owner,
        file_mode: Option<Mode>,
        dir_mode: Option<Mode>,
    }
    BootDevice {
        layout: Option<String>,
        luks: BootLuks,
        mirror: Mirror,
    }
    BootLuks {
        cex: Cex,
        device: String,
        discard: Option<bool>,
        tang: Vec<Tang>,
        threshold: Option<i64>,
        tpm2: Option<bool>,
    }
    Mirror {
        devices: Vec<String>,
    }
    Grub {
        users: Vec<GrubUser>,
    }
    GrubUser {
        name: String,
        password_hash: String,
    }
    OpenShift {
        kernel_arguments: Vec<String>,
        kernel_type: String,
        extensions: Vec<String>,
        fips: bool,
    }
}
