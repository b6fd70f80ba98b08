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
                report.error(
                    format_args!("storage.luks[{i}].clevis"),
                    "Flatcar has no Clevis; remove this key",
                );
            }
        }
    }
    config.ignition.version = dialect.ignition().to_string();
    config.check(dialect.ignition(), cx.validation, cx.size_budget, report);
    (config, os)
}

#[cfg(test)]
mod tests {
    use crate::base::error::{Error, Result};
    use crate::config::{Input, Inputs, LocalFiles, MachineConfig, TreeEntry};

    /// Has every file, and the same tree at every path.
    struct AnyFiles;

    impl LocalFiles for AnyFiles {
        fn read(&self, _: &str) -> Result<Vec<u8>> {
            Ok(b"[Unit]\n".into())
        }

        fn walk(&self, _: &str) -> Result<Vec<(String, TreeEntry)>> {
            Ok(vec![
                ("d".into(), TreeEntry::Directory),
                ("d/f".into(), TreeEntry::File { bytes: b"f".into(), is_executable: true }),
                ("l".into(), TreeEntry::Link { target: "d".into() }),
            ])
        }
    }

    fn render(bytes: &[u8]) -> Result<MachineConfig> {
        let mut inputs = Inputs::default();
        let input = Input { label: "a.bu".into(), default_name: "a".into(), bytes: bytes.into() };
        inputs.add_with_files(input, Some(&AnyFiles));
        Ok(MachineConfig { name: "a".into(), ..inputs.render()?.config })
    }

    #[test]
    fn fuzz_butane_that_is_accepted_gives_a_config_that_is_accepted() {
        let samples = [
            include_str!("../../../tests/samples/host.bu"),
            "variant: fcos\nversion: 1.6.0\nboot_device:\n  layout: x86_64\n  luks: {tpm2: true, tang: [{url: 'https://t', thumbprint: a}]}\n  mirror: {devices: [/dev/a, /dev/b]}\ngrub:\n  users: [{name: a, password_hash: b}]\n",
            "variant: fcos\nversion: 1.5.0\nstorage:\n  trees: [{local: t, path: /etc/t}]\n  files:\n  - {path: /etc/t/d/f, mode: 0600}\n  - {path: /etc/a, contents: {local: a}, append: [{inline: b}]}\n  filesystems:\n  - {device: /dev/a, format: xfs, path: /var/a, with_mount_unit: true, mount_options: [ro]}\nsystemd:\n  units: [{name: a.service, contents_local: a}]\n",
            "variant: openshift\nversion: 4.16.0\nmetadata:\n  name: a\n  labels: {machineconfiguration.openshift.io/role: worker}\nopenshift: {fips: true, kernel_type: realtime, kernel_arguments: [a], extensions: [usbguard]}\n",
        ];
        let words = "null|[]|{}|\"\"|flatcar|r4e|fiot|1.0.0|1.7.0|4.8.0|swap|s390x-eckd|aarch64|ppc64le|inline: |local: |ssh_authorized_keys_local: |&a |*a|<<: ";
        crate::base::fuzz::bytes(&samples, words, |input| match render(input) {
            Ok(config) => {
                assert_eq!(render(&config.to_json().unwrap()).unwrap(), config);
                "read".into()
            }
            Err(Error::Refused(problems)) => problems[0].message.clone(),
            Err(other) => other.to_string(),
        });
    }
}
