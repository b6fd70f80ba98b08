//! Command lines as Go programs read them.

use std::ffi::OsString;

use lexopt::prelude::*;
use log::LevelFilter;

use crate::base::error::Result;

/// Flags with a value that we ignore: klog's, and those of every program in an OpenShift release.
const IGNORED_SETTINGS: [&str; 8] = [
    "payload-version",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "stderrthreshold",
    "vmodule",
];
/// Boolean flags that we ignore.
const IGNORED_SWITCHES: [&str; 6] = [
    "logtostderr",
    "alsologtostderr",
    "add-dir-header",
    "one-output",
    "skip-headers",
    "skip-log-headers",
];

pub fn is_ignored_setting(flag: &str) -> bool {
    is_among(&IGNORED_SETTINGS, flag)
}

pub fn is_ignored_switch(flag: &str) -> bool {
    is_among(&IGNORED_SWITCHES, flag)
}

/// klog spells its flags with underscores, and Kubernetes programs take either.
pub fn is_among(flags: &[&str], flag: &str) -> bool {
    flags.contains(&flag.replace('_', "-").as_str())
}

/// A string flag, for which empty means unset.
pub fn setting(parser: &mut lexopt::Parser) -> Result<Option<OsString>> {
    Ok(Some(parser.value()?).filter(|value| !value.is_empty()))
}

/// An address to listen at, for which empty means unset.
pub fn address(parser: &mut lexopt::Parser) -> Result<Option<String>> {
    let parse = |text: &str| match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && !host.contains('/') => Ok(text.into()),
        _ => Err("expected HOST:PORT or :PORT"),
    };
    Ok(setting(parser)?.map(|value| value.parse_with(parse)).transpose()?)
}

/// A list flag, which is one record of CSV. Empty items are dropped.
pub fn list(parser: &mut lexopt::Parser) -> Result<Vec<String>> {
    let text = parser.value()?.string()?;
    let mut is_quoted = false;
    let items = text.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    let unquote = |item: &str| match item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inside) => inside.replace("\"\"", "\""),
        None => item.trim().into(),
    };
    Ok(items.map(unquote).filter(|item| !item.is_empty()).collect())
}

/// A boolean flag, which takes a value only after `=`.
pub fn switch(parser: &mut lexopt::Parser) -> Result<bool> {
    let Some(value) = parser.optional_value() else { return Ok(true) };
    Ok(value.parse_with(|text| match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false"),
    })?)
}

/// klog's level for debugging is 4.
pub fn log_level(verbosity: i32) -> LevelFilter {
    if verbosity >= 4 { LevelFilter::Debug } else { LevelFilter::Info }
}
