//! The keys of each kind of document, against which an unknown key is judged.

use std::sync::LazyLock;

use super::document::{Key, Schema, keys_of};
use super::{ignition, machine_config};

pub static MACHINE_CONFIG: LazyLock<Schema> = LazyLock::new(|| {
    let embedded = keys_of::<ignition::Config>().into_iter().map(|key| key.below("spec.config"));
    let keys = machine_config::keys().into_iter().chain(embedded).collect();
    Schema { keys, enclosing: Vec::new(), other_versions: Vec::new() }
});

pub static IGNITION_3: LazyLock<Schema> =
    LazyLock::new(|| of_ignition(keys_of::<ignition::Config>(), ignition::v2_keys()));

pub static IGNITION_2: LazyLock<Schema> =
    LazyLock::new(|| of_ignition(ignition::v2_keys(), keys_of::<ignition::Config>()));

fn of_ignition(keys: Vec<Key>, mut other_versions: Vec<Key>) -> Schema {
    // It gives a bare Ignition config a name and a role.
    other_versions.push(Key::new("", "metadata"));
    Schema { keys, enclosing: machine_config::keys(), other_versions }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_walk_reaches_the_last_and_deepest_keys() {
        let has = |schema: &super::Schema, parent: &str, name: &str| {
            schema.keys.iter().any(|key| key.parent == parent && key.name == name)
        };
        assert!(has(&super::IGNITION_3, "systemd.units.dropins", "contents"));
        assert!(has(&super::IGNITION_2, "systemd.units.dropins", "contents"));
        assert!(has(&super::MACHINE_CONFIG, "spec", "fips"));
    }
}
