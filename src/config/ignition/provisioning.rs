//! The sections that only Ignition acts on, at provisioning. We merge, compare and pass them on.

use super::{Joined, Keyed, Merge, Origin, Resource};

merged_section! {
    Meta {
        version: String,
        config: References,
        proxy: Proxy,
        security: Security,
        timeouts: Timeouts,
    }
}

merged_section! {
    References {
        merge: Vec<Resource>,
        replace: Resource,
    }
}

impl Keyed for Resource {
    fn key(&self) -> String {
        self.source.as_deref().unwrap_or_default().to_owned()
    }
}

merged_section! {
    Proxy {
        http_proxy: Option<String>,
        https_proxy: Option<String>,
        no_proxy: Vec<String>,
    }
}

merged_section! {
    Security {
        tls: Tls,
    }
}

merged_section! {
    Tls {
        certificate_authorities: Vec<Resource>,
    }
}

merged_section! {
    Timeouts {
        http_response_headers: Option<i64>,
        http_total: Option<i64>,
    }
}

merged_section! {
    KernelArguments {
        should_exist: Vec<String>,
        should_not_exist: Vec<String>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Group by name {
        name: String,
        gid: Option<i64>,
        password_hash: Option<String>,
        should_exist: Option<bool>,
        system: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Disk by device {
        device: String,
        partitions: Vec<Partition>,
        wipe_table: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Partition {
        number: Option<i64>,
        label: Option<String>,
        guid: Option<String>,
        type_guid: Option<String>,
        size_mi_b: Option<i64>,
        start_mi_b: Option<i64>,
        resize: Option<bool>,
        should_exist: Option<bool>,
        wipe_partition_entry: Option<bool>,
    }
}

impl Keyed for Partition {
    fn key(&self) -> String {
        match self.number {
            None | Some(0) => format!("label {}", self.label.as_deref().unwrap_or_default()),
            Some(number) => format!("number {number}"),
        }
    }
}

merged_section! {
    Filesystem by device {
        device: String,
        format: Option<String>,
        label: Option<String>,
        path: Option<String>,
        uuid: Option<String>,
        options: Joined<String>,
        mount_options: Joined<String>,
        wipe_filesystem: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Raid by name {
        name: String,
        level: Option<String>,
        devices: Vec<String>,
        spares: Option<i64>,
        options: Joined<String>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Luks by name {
        name: String,
        device: Option<String>,
        label: Option<String>,
        uuid: Option<String>,
        key_file: Resource,
        clevis: Clevis,
        cex: Cex,
        discard: Option<bool>,
        options: Joined<String>,
        open_options: Joined<String>,
        wipe_volume: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Clevis {
        custom: CustomPin,
        tang: Vec<Tang>,
        threshold: Option<i64>,
        tpm2: Option<bool>,
    }
}

merged_section! {
    CustomPin {
        pin: Option<String>,
        config: Option<String>,
        needs_network: Option<bool>,
    }
}

merged_section! {
    Tang by url {
        url: String,
        thumbprint: Option<String>,
        advertisement: Option<String>,
    }
}

merged_section! {
    Cex {
        enabled: Option<bool>,
    }
}
