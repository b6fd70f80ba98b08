//! Changes that only provisioning can make: disks, RAID, LUKS and filesystems.

use crate::api::policy::StorageSection;
use crate::base::error::{Problem, Source};
use crate::config::ignition::{Config, Keyed, Origin};

pub fn check(old: &Config, new: &Config, overrides: &[StorageSection]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let (before, after) = (&old.storage, &new.storage);
    let sections = [
        (
            StorageSection::Disks,
            changed("storage.disks", &before.disks, &after.disks, |it| &it.origin),
        ),
        (
            StorageSection::FileSystems,
            changed("storage.filesystems", &before.filesystems, &after.filesystems, |it| {
                &it.origin
            }),
        ),
        (StorageSection::Raid, changed("storage.raid", &before.raid, &after.raid, |it| &it.origin)),
    ];
    problems
        .extend(sections.into_iter().filter(|(it, _)| !overrides.contains(it)).flat_map(|it| it.1));
    problems.extend(changed("storage.luks", &before.luks, &after.luks, |luks| &luks.origin));
    problems
}

pub fn unreconcilable(source: &Source, field: &str, why: &str) -> Problem {
    Problem::error(source, field, format_args!("unreconcilable: {why}"))
}

fn changed<T: Keyed + PartialEq>(
    field: &str,
    old: &[T],
    new: &[T],
    origin: fn(&T) -> &Origin,
) -> Vec<Problem> {
    let differing = new.iter().filter(|item| !old.contains(item)).map(|item| {
        (item, "this is set up only at provisioning, and differs from the host's current config")
    });
    let dropped = old.iter().filter(|item| new.iter().all(|other| other.key() != item.key()));
    let all = differing.chain(
        dropped
            .map(|item| (item, "the host was provisioned with this, so the config must keep it")),
    );
    all.map(|(item, why)| unreconcilable(&origin(item).0, &format!("{field}[{}]", item.key()), why))
        .collect()
}
