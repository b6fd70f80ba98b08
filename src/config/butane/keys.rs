//! Butane's keys, and the versions that added them.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::dialect::{Dialect, Variant};
use super::sugar::Sugar;
use crate::config::document::{Key, Schema, keys_of};
use crate::config::ignition::Config;

/// The keys that `rewrite` replaces, by the Ignition key of their mapping that they fill in.
pub const SHORTHANDS: [(&str, &str); 4] = [
    ("inline", "source"),
    ("local", "source"),
    ("contents_local", "contents"),
    ("ssh_authorized_keys_local", "sshAuthorizedKeys"),
];

/// The minor version of `fcos` that added a key. A leading dot matches at any depth.
const SINCE: [(&str, u8); 29] = [
    (".local", 1),
    (".http_headers", 1),
    (".mount_options", 1),
    (".with_mount_unit", 1),
    (".merge.inline", 1),
    (".replace.inline", 1),
    (".certificate_authorities.inline", 1),
    (".merge.compression", 1),
    (".replace.compression", 1),
    ("ignition.proxy", 1),
    ("storage.trees", 1),
    ("storage.luks", 2),
    (".resize", 2),
    (".users.should_exist", 2),
    (".groups.should_exist", 2),
    ("boot_device", 3),
    ("kernel_arguments", 4),
    ("grub", 5),
    (".contents_local", 5),
    (".ssh_authorized_keys_local", 5),
    (".discard", 5),
    (".open_options", 5),
    (".advertisement", 5),
    (".cex", 6),
    ("boot_device.luks.device", 6),
    (".trees.user", 7),
    (".trees.group", 7),
    (".trees.file_mode", 7),
    (".trees.dir_mode", 7),
];

pub struct Keys {
    pub schema: Schema,
    /// For each mapping, as in `storage.files`, its keys and what they are rewritten to.
    pub by_parent: HashMap<String, Vec<(&'static str, &'static str)>>,
}

pub static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    let top = ["variant", "version", "metadata"].map(|name| Key::new("", name));
    let mut keys = Vec::new();
    for key in keys_of::<Config>().into_iter().chain(keys_of::<Sugar>()).chain(top) {
        let parent = snake_case(&key.parent);
        let has_shorthands = key.name != "contents" || parent.starts_with("systemd");
        let shorthands = SHORTHANDS.into_iter().filter(|it| it.1 == key.name && has_shorthands);
        let own = (&*snake_case(key.name).leak(), key.name);
        let fields = by_parent.entry(parent.clone()).or_default();
        for field in [own].into_iter().chain(shorthands) {
            if !fields.contains(&field) && (&*parent, field.0) != ("ignition", "version") {
                fields.push(field);
                keys.push(Key::new(&parent, field.0));
            }
        }
    }
    let other_versions = vec![Key::new("ignition", "version")];
    Keys { schema: Schema { keys, enclosing: Vec::new(), other_versions }, by_parent }
});

/// Why `dialect` does not have a key, given with its parents and no indices.
pub fn why_absent(key: &str, dialect: Dialect) -> Option<String> {
    let variant = dialect.variant;
    let is_foreign = match key {
        "openshift" => variant != Variant::OpenShift,
        "boot_device" | "grub" => variant == Variant::Flatcar,
        _ => false,
    };
    let is_it = |name: &str| name == key || (name.starts_with('.') && key.ends_with(name));
    let since = SINCE.iter().find(|(name, _)| is_it(name)).map_or(0, |(_, since)| *since);
    if !is_foreign && dialect.fcos_minor() >= since {
        return None;
    }
    Some(match variant.dialects().find(|it| !is_foreign && it.fcos_minor() >= since) {
        Some(first) => format!("version {dialect} has no such key; write version {first} or later"),
        None => format!("the {} variant has no such key", variant.name()),
    })
}

pub fn snake_case(text: &str) -> String {
    let mut snake = String::new();
    for c in text.replace("MiB", "Mib").chars() {
        snake.extend(c.is_ascii_uppercase().then_some('_'));
        snake.push(c.to_ascii_lowercase());
    }
    snake
}
