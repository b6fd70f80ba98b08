//! Rules that hold in every section of a config.

use std::collections::HashMap;
use std::fmt::Display;

use super::merge::Keyed;
use crate::config::document::Report;

pub(super) const FETCHED: [&str; 6] = ["http", "https", "tftp", "s3", "gs", "arn"];

pub(super) fn unique<T: Keyed>(items: &[T], list: impl Display, report: &mut Report<'_>) {
    let mut first = HashMap::new();
    for (i, key) in items.iter().map(Keyed::key).enumerate().filter(|(_, key)| !key.is_empty()) {
        if let Some(earlier) = first.get(&key) {
            report.error(
                format_args!("{list}[{i}]"),
                format_args!("{key:.120}: a duplicate of entry [{earlier}]"),
            );
        } else {
            first.insert(key, i);
        }
    }
}

pub(super) fn is_canonical(path: &str) -> bool {
    path.strip_prefix('/')
        .is_some_and(|it| it.split('/').all(|name| !matches!(name, "" | "." | "..")))
}
