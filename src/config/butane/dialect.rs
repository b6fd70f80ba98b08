//! Butane's variants and their versions.

use std::fmt;
use std::ops::RangeInclusive;

use crate::config::document::{Report, Value};
use crate::config::ignition::Version;

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Fcos,
    Flatcar,
    OpenShift,
}

impl Variant {
    const ALL: [Self; 3] = [Self::Fcos, Self::Flatcar, Self::OpenShift];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fcos => "fcos",
            Self::Flatcar => "flatcar",
            Self::OpenShift => "openshift",
        }
    }

    /// The major version, and the stable minor ones.
    fn versions(self) -> (u8, RangeInclusive<u8>) {
        match self {
            Self::Fcos => (1, 0..=7),
            Self::Flatcar => (1, 0..=1),
            Self::OpenShift => (4, 8..=22),
        }
    }

    pub fn dialects(self) -> impl Iterator<Item = Dialect> {
        self.versions().1.map(move |minor| Dialect { variant: self, minor })
    }
}

/// One version of one variant.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub variant: Variant,
    pub minor: u8,
}

impl Dialect {
    pub fn of(config: &Value<'_>, report: &mut Report<'_>) -> Option<Self> {
        let [variant, version] = ["variant", "version"].map(|key| config.get(key));
        let describe = |value: Option<&Value<'_>>| match value {
            None => "it is missing".to_owned(),
            Some(Value::Text(text)) => format!("{text:.40?} is not supported"),
            Some(_) => "it is not supported".to_owned(),
        };
        let name = variant.and_then(Value::as_str);
        let Some(variant) = Variant::ALL.into_iter().find(|it| Some(it.name()) == name) else {
            let found = describe(variant);
            report.error("variant", format_args!("{found}; write fcos, flatcar or openshift"));
            return None;
        };
        let text = version.and_then(Value::as_str);
        let dialect = variant.dialects().find(|it| Some(&*it.to_string()) == text);
        if dialect.is_none() {
            let (found, (major, minors)) = (describe(version), variant.versions());
            let (first, last) = minors.into_inner();
            let advice = format_args!("write one of {major}.{first}.0 to {major}.{last}.0");
            report.error("version", format_args!("{found}; {advice}"));
        }
        dialect
    }

    /// The minor version of `fcos` that this one is based on.
    pub fn fcos_minor(self) -> u8 {
        match (self.variant, self.minor) {
            (Variant::Fcos, minor) => minor,
            (Variant::Flatcar, minor) => minor + 4,
            (Variant::OpenShift, ..14) => 3,
            (Variant::OpenShift, 14..19) => 5,
            (Variant::OpenShift, 19..) => 6,
        }
    }

    pub fn ignition(self) -> Version {
        match self.fcos_minor() {
            0 => Version::V3_0,
            1 => Version::V3_1,
            2 | 3 => Version::V3_2,
            4 => Version::V3_3,
            5 => Version::V3_4,
            6 => Version::V3_5,
            7.. => Version::V3_6,
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.0", self.variant.versions().0, self.minor)
    }
}
