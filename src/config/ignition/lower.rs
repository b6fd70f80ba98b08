//! Converts a config to an older Ignition spec. Anything that spec cannot express is an error.

use super::{Config, Version, v2_writer};
use crate::base::error::{Context, Error, Problem, Result, Source};

impl Config {
    /// Encodes the config as JSON in spec `version`, which is 2.2 or later.
    pub fn into_version(mut self, version: Version) -> Result<Vec<u8>> {
        let mut lost = Vec::new();
        let mut lose = |place: String, since: Version| {
            let message = format!("needs Ignition {since}, and {version} was asked for");
            lost.push(Problem::error(&Source::default(), place, message));
        };
        self.drop_defaults(version);
        // YAML folds long base64 into lines, and Ignition takes no URL with a line break.
        for source in self.storage.files.iter_mut().filter_map(|file| file.contents.source.as_mut())
        {
            if source.contains('\n') {
                *source = source.replace('\n', "").into();
            }
        }
        version.take_later_fields(&mut self, &mut |place, since| lose(place.to_string(), since));
        self.later_values()
            .into_iter()
            .filter(|(_, since)| version < *since)
            .for_each(|(place, since)| lose(place, since));
        if version.is_v2() {
            v2_writer::inexpressible(&self)
                .into_iter()
                .for_each(|place| lose(place, Version::V3_0));
        }
        if !lost.is_empty() {
            return Err(Error::Refused(lost));
        }
        self.ignition.version = version.to_string();
        match version.is_v2() {
            true => serde_json::to_vec(&v2_writer::Config::from(self)),
            false => serde_json::to_vec(&self),
        }
        .context(|| "encoding the config")
    }

    /// Drops the fields that `version` lacks, where they only hold the default value.
    fn drop_defaults(&mut self, version: Version) {
        let drop_if = |since, field: &mut Option<bool>, default| {
            field.take_if(|value| version < since && *value == default);
        };
        let Self { ignition, passwd, storage, .. } = self;
        let accounts = passwd.users.iter_mut().map(|user| &mut user.should_exist);
        for should_exist in
            accounts.chain(passwd.groups.iter_mut().map(|group| &mut group.should_exist))
        {
            drop_if(Version::V3_2, should_exist, true);
        }
        for partition in storage.disks.iter_mut().flat_map(|disk| &mut disk.partitions) {
            drop_if(Version::V3_2, &mut partition.resize, false);
            drop_if(Version::V3_0, &mut partition.should_exist, true);
            drop_if(Version::V3_0, &mut partition.wipe_partition_entry, false);
        }
        for luks in &mut storage.luks {
            drop_if(Version::V3_4, &mut luks.discard, false);
            drop_if(Version::V3_5, &mut luks.cex.enabled, false);
        }
        let references = ignition.config.merge.iter_mut().chain([&mut ignition.config.replace]);
        for reference in references.chain(&mut ignition.security.tls.certificate_authorities) {
            reference.compression.take_if(|compression| compression.is_empty());
        }
    }

    /// The places whose value needs a later spec than the field itself, each with that spec.
    fn later_values(&self) -> Vec<(String, Version)> {
        let (storage, mut found) = (&self.storage, Vec::new());
        for (place, resource) in self.resources() {
            let source = resource.source.as_deref().unwrap_or_default();
            for (field, since, is_used) in [
                ("source", Version::V3_4, source.starts_with("arn:")),
                ("source", Version::V3_2, source.starts_with("gs:")),
                ("httpHeaders", Version::V3_1, !resource.http_headers.is_empty()),
                (
                    "verification.hash",
                    Version::V3_1,
                    resource
                        .verification
                        .hash
                        .as_ref()
                        .is_some_and(|hash| hash.starts_with("sha256-")),
                ),
            ] {
                found.extend(is_used.then(|| (format!("{place}.{field}"), since)));
            }
        }
        let files = storage.files.iter().map(|file| ("files", &file.path, file.mode));
        let directories =
            storage.directories.iter().map(|found| ("directories", &found.path, found.mode));
        for (list, path, mode) in files.chain(directories) {
            let is_special = mode.is_some_and(|mode| mode.0 > 0o777);
            found.extend(
                is_special.then(|| (format!("storage.{list}[{path}].mode"), Version::V3_4)),
            );
        }
        for filesystem in
            storage.filesystems.iter().filter(|found| found.format.as_deref() == Some("none"))
        {
            found.push((
                format!("storage.filesystems[{}].format", filesystem.device),
                Version::V3_3,
            ));
        }
        found
    }

    /// Everything that Ignition fetches, each with its place.
    fn resources(&self) -> Vec<(String, &super::Resource)> {
        let Self { ignition, storage, .. } = self;
        let mut all = vec![("ignition.config.replace".to_owned(), &ignition.config.replace)];
        for (list, resources) in [
            ("ignition.config.merge", &ignition.config.merge),
            (
                "ignition.security.tls.certificateAuthorities",
                &ignition.security.tls.certificate_authorities,
            ),
        ] {
            all.extend(
                resources
                    .iter()
                    .enumerate()
                    .map(|(i, resource)| (format!("{list}[{i}]"), resource)),
            );
        }
        for file in &storage.files {
            let place = |part: &str| format!("storage.files[{}].{part}", file.path);
            all.push((place("contents"), &file.contents));
            all.extend(file.append.0.iter().map(|resource| (place("append"), resource)));
        }
        all.extend(
            storage
                .luks
                .iter()
                .map(|luks| (format!("storage.luks[{}].keyFile", luks.name), &luks.key_file)),
        );
        all
    }
}
