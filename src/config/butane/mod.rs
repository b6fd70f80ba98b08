//! Butane configs, translated to Ignition.
//!
//! Most of Butane is Ignition in snake case. So the document is rewritten in Ignition's keys and
//! read as any other config, and then Butane's own sections are expanded. Every problem is
//! reported at the Butane key that it came from.

mod boot_device;
mod dialect;
mod keys;
mod mount_units;
mod openshift;
mod places;
mod rewrite;
mod sugar;
mod trees;

use self::dialect::{Dialect, Variant};
use self::places::Places;
use self::rewrite::Rewriter;
use self::sugar::Sugar;
use super::document::{self, Report, Value};
use super::ignition::Config;
use super::machine_config::Os;
use super::references::ReadContext;

pub use self::rewrite::local_paths;

/// Reads and checks a config. Only the `openshift` variant has OS settings.
pub fn read(value: &Value<'_>, cx: &mut ReadContext<'_>, report: &mut Report<'_>) -> (Config, Os) {
    let Some(dialect) = Dialect::of(value, report) else { return Default::default() };
    let mut places = Places::default();
    let rewritten =
        Rewriter { dialect, local_files: cx.local_files, places: &mut places, report }.root(value);
    places.clone().use_in(report);
    let mut config: Config = document::read_known(&rewritten, report);
    let Sugar { storage, boot_device, grub, openshift } = document::read_known(&rewritten, report);

    let mount_units = mount_units::generate(&config, &storage.filesystems, dialect, report);
    trees::add(&mut config, &storage.trees, cx.local_files, &mut places, report);
    let generated = [
        ("storage.filesystems", mount_units),
        ("boot_device", boot_device::generate(&boot_device, dialect, report)),
        ("grub", boot_device::grub_passwords(&grub, report)),
    ];
    for (section, mut base) in generated.into_iter().filter(|it| it.1 != Config::default()) {
        // The config's own entries override the generated ones, field by field.
        let own = places::Keys::of(&config);
        base.merge_child(config);
        places.follow_merge(&own, &places::Keys::of(&base), section);
        config = base;
    }
    places.use_in(report);

    let mut os = Os::default();
    if dialect.variant == Variant::OpenShift {
        os = openshift::finish(value, openshift, &mut config, dialect, report);
    }
    if dialect.variant == Variant::Flatcar {
        for (i, luks) in config.storage.luks.iter().enumerate() {
            if luks.clevis != Default::default() {
                report.error(format_args!("storage.luks[{i}].clevis"), "Flatcar has no Clevis");
            }
        }
    }
    config.ignition.version = dialect.ignition().to_string();
    config.check(dialect.ignition(), cx.validation, cx.size_budget, report);
    (config, os)
}
