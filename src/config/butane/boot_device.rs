//! `boot_device` and `grub`: CoreOS's boot disk, mirrored or encrypted, and its GRUB passwords.

use super::dialect::Dialect;
use super::sugar::{BootDevice, BootLuks, Grub};
use crate::config::data_url;
use crate::config::document::Report;
use crate::config::ignition::{
    Clevis, Config, Disk, File, Filesystem, Joined, Luks, Partition, Raid, Resource, Storage,
};

/// A partition's label, size in MiB and type.
type PartitionKind = (&'static str, Option<i64>, Option<&'static str>);

const BIOS: PartitionKind = ("bios", Some(1), Some("21686148-6449-6E6F-744E-656564454649"));
const PREP: PartitionKind = ("prep", Some(4), Some("9E1A2D38-C612-4316-AA26-8B49521E5A8B"));
const ESP: PartitionKind = ("esp", Some(127), Some("C12A7328-F81F-11D2-BA4B-00A0C93EC93B"));
const RESERVED: PartitionKind = ("reserved", Some(1), Some("8DA63339-0007-60C0-C436-083AC8230908"));
const BOOT: PartitionKind = ("boot", Some(384), None);
const ROOT: PartitionKind = ("root", None, None);

const LAYOUTS: [&str; 6] =
    ["x86_64", "aarch64", "ppc64le", "s390x-eckd", "s390x-virt", "s390x-zfcp"];

pub fn generate(boot_device: &BootDevice, dialect: Dialect, report: &mut Report<'_>) -> Config {
    let BootDevice { layout, luks, mirror } = boot_device;
    let mut config = Config::default();
    if let Some((key, why)) = fault(boot_device, dialect) {
        report.error(format_args!("boot_device.{key}"), why);
        return config;
    }
    let (layout, storage) = (layout.as_deref().unwrap_or(LAYOUTS[0]), &mut config.storage);
    let mut root = None;
    if !mirror.devices.is_empty() {
        add_mirror(storage, &mirror.devices, layout);
        root = Some("/dev/md/md-root");
    }
    if luks.uses_clevis() || luks.uses_cex() {
        let device = match layout {
            "s390x-eckd" => format!("{}2", luks.device),
            "s390x-zfcp" => format!("{}4", luks.device),
            _ => root.unwrap_or("/dev/disk/by-partlabel/root").into(),
        };
        storage.luks.push(luks.volume(device));
        root = Some("/dev/mapper/root");
    }
    storage.filesystems.extend(root.map(|device| wiped(device, "xfs", "root")));
    config
}

fn fault(
    BootDevice { layout: given, luks, mirror }: &BootDevice,
    dialect: Dialect,
) -> Option<(&'static str, String)> {
    let layouts = if dialect.fcos_minor() >= 6 { &LAYOUTS[..] } else { &LAYOUTS[..3] };
    let layout = given.as_deref().unwrap_or(LAYOUTS[0]);
    if !layouts.contains(&layout) {
        return Some(("layout", format!("expected one of {}", layouts.join(", "))));
    }
    let is_disk = |prefix| {
        let letter = luks.device.strip_prefix(prefix).map(str::as_bytes);
        matches!(letter, Some([b'a'..=b'z']))
    };
    let (is_s390x, is_mirrored) = (layout.starts_with("s390x"), !mirror.devices.is_empty());
    let is_strict = dialect.fcos_minor() >= 7;
    let has_method = luks.uses_clevis() || luks.uses_cex();
    let faults = [
        (mirror.devices.len() == 1, "mirror.devices", "a mirror needs two devices or more"),
        (is_mirrored && is_s390x, "mirror", "an s390x boot disk cannot be mirrored"),
        (is_mirrored && is_strict && given.is_none(), "mirror", "a mirror needs a layout"),
        (layout == "s390x-eckd" && !is_disk("/dev/dasd"), "luks.device", "expected /dev/dasdX"),
        (layout == "s390x-zfcp" && !is_disk("/dev/sd"), "luks.device", "expected /dev/sdX"),
        (luks.uses_cex() && !is_s390x, "luks.cex", "CEX needs an s390x layout"),
        (luks.uses_cex() && luks.uses_clevis(), "luks", "give either cex, or tang and tpm2"),
        (is_strict && !luks.device.is_empty() && !has_method, "luks", "give tang, tpm2 or cex"),
    ];
    faults.into_iter().find(|(holds, ..)| *holds).map(|(_, key, why)| (key, why.into()))
}

fn add_mirror(storage: &mut Storage, devices: &[String], layout: &str) {
    let firmware = match layout {
        "aarch64" => [RESERVED, ESP],
        "ppc64le" => [PREP, RESERVED],
        _ => [BIOS, ESP],
    };
    let by_label = |label: &str| format!("/dev/disk/by-partlabel/{label}");
    for (device, number) in devices.iter().zip(1..) {
        let partition = |(name, size_mi_b, type_guid): PartitionKind| Partition {
            label: Some(format!("{name}-{number}")),
            size_mi_b,
            type_guid: type_guid.map(String::from),
            ..Partition::default()
        };
        storage.disks.push(Disk {
            device: device.clone(),
            partitions: firmware.into_iter().chain([BOOT, ROOT]).map(partition).collect(),
            wipe_table: Some(true),
            ..Disk::default()
        });
        if firmware.contains(&ESP) {
            let label = format!("esp-{number}");
            storage.filesystems.push(wiped(&by_label(&label), "vfat", &label));
        }
    }
    let array = |name: &str, options| Raid {
        name: format!("md-{name}"),
        level: Some("raid1".into()),
        devices: (1..=devices.len()).map(|number| by_label(&format!("{name}-{number}"))).collect(),
        options: Joined(options),
        ..Raid::default()
    };
    // With the superblock at the end, GRUB can read a member as a plain partition.
    storage.raid = vec![array("boot", vec!["--metadata=1.0".into()]), array("root", Vec::new())];
    storage.filesystems.push(wiped("/dev/md/md-boot", "ext4", "boot"));
}

fn wiped(device: &str, format: &str, label: &str) -> Filesystem {
    Filesystem {
        device: device.into(),
        format: Some(format.into()),
        label: Some(label.into()),
        wipe_filesystem: Some(true),
        ..Filesystem::default()
    }
}

impl BootLuks {
    fn uses_clevis(&self) -> bool {
        self.tpm2 == Some(true) || !self.tang.is_empty()
    }

    fn uses_cex(&self) -> bool {
        self.cex.enabled == Some(true)
    }

    fn volume(&self, device: String) -> Luks {
        let mut volume = Luks {
            name: "root".into(),
            device: Some(device),
            label: Some("luks-root".into()),
            discard: self.discard,
            wipe_volume: Some(true),
            ..Luks::default()
        };
        if self.uses_cex() {
            volume.cex = self.cex.clone();
        } else {
            let Self { threshold, tpm2, .. } = *self;
            volume.clevis =
                Clevis { tang: self.tang.clone(), threshold, tpm2, ..Clevis::default() };
        }
        volume
    }
}

/// The appended text is Butane's, byte for byte, as a provisioned host has that already.
pub fn grub_passwords(Grub { users }: &Grub, report: &mut Report<'_>) -> Config {
    let mut config = Config::default();
    if users.is_empty() {
        return config;
    }
    let names = Vec::from_iter(users.iter().map(|user| user.name.as_str())).join(" ");
    let mut text = format!("# Generated by Butane\n\nset superusers=\"{names}\"\n");
    for (i, user) in users.iter().enumerate() {
        for (key, word) in [("name", &user.name), ("password_hash", &user.password_hash)] {
            if word.is_empty() || word.trim_end().contains(|c: char| c.is_whitespace() || c == '"')
            {
                report.error(format_args!("grub.users[{i}].{key}"), "expected one word");
            }
        }
        text += &format!("password_pbkdf2 {} {}\n", user.name, user.password_hash);
    }
    let source = Some(data_url::encode(text.as_bytes()).into());
    config.storage.files.push(File {
        path: "/boot/grub2/user.cfg".into(),
        append: Joined(vec![Resource { source, ..Resource::default() }]),
        ..File::default()
    });
    config.storage.filesystems.push(Filesystem {
        device: "/dev/disk/by-label/boot".into(),
        format: Some("ext4".into()),
        path: Some("/boot".into()),
        ..Filesystem::default()
    });
    config
}
