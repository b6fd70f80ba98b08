//! How `useradd` would make an account on this host: `login.defs` and `/etc/default/useradd`.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use crate::base::error::{Error, Result};
use crate::config::Mode;
use crate::plan::disk::tree::Tree;

pub struct Defaults(HashMap<String, String>);

/// Which of the two kinds of ID, as `login.defs` spells it.
#[derive(Clone, Copy)]
pub enum IdKind {
    User,
    Group,
}

impl IdKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "UID",
            Self::Group => "GID",
        }
    }
}

impl Defaults {
    pub fn read(tree: &Tree<'_>) -> Result<Self> {
        let mut settings = HashMap::new();
        for path in ["/etc/login.defs", "/etc/default/useradd"] {
            for line in tree.read_text(path)?.unwrap_or_default().lines().map(str::trim) {
                if let Some((name, value)) = line.split_once([' ', '\t', '=']) {
                    settings.insert(name.into(), value.trim().trim_matches('"').into());
                }
            }
        }
        Ok(Self(settings))
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.0.get(name).filter(|it| !it.is_empty() && !it.contains(':')).map_or(default, |it| it)
    }

    /// Decimal, or octal with a leading zero. None if it is unset or negative.
    pub fn number(&self, name: &str) -> Option<u32> {
        let text = self.0.get(name)?;
        u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok()
    }

    pub fn shell(&self) -> &str {
        self.text("SHELL", "/bin/bash")
    }

    pub fn makes_user_groups(&self) -> bool {
        self.text("USERGROUPS_ENAB", "yes").eq_ignore_ascii_case("yes")
    }

    pub fn home_mode(&self) -> Mode {
        let from_umask = 0o777 & !self.number("UMASK").unwrap_or(0o022);
        Mode(self.number("HOME_MODE").unwrap_or(from_umask) & 0o7777)
    }

    pub fn id_range(&self, kind: IdKind, is_system: bool) -> RangeInclusive<u32> {
        let number = |name: &str| self.number(&name.replace("ID", kind.name()));
        let first = number("ID_MIN").unwrap_or(1000);
        match is_system {
            true => {
                number("SYS_ID_MIN").unwrap_or(101)
                    ..=number("SYS_ID_MAX").unwrap_or(first.saturating_sub(1))
            }
            false => first..=number("ID_MAX").unwrap_or(60_000),
        }
    }

    /// People count up from the highest ID in use, and system accounts down from the lowest.
    /// An ID that is `promised` to another account is passed over.
    pub fn free_id(
        &self,
        kind: IdKind,
        is_system: bool,
        used: &BTreeSet<u32>,
        promised: &BTreeSet<u32>,
    ) -> Result<u32> {
        let range = self.id_range(kind, is_system);
        let mut in_range = used.iter().filter(|id| range.contains(id));
        let free = range.clone().filter(|id| !used.contains(id) && !promised.contains(id));
        let id = if is_system {
            let lowest = in_range.next();
            free.clone().rfind(|id| lowest.is_none_or(|it| id < it)).or(free.clone().next_back())
        } else {
            let highest = in_range.next_back();
            free.clone().find(|id| highest.is_none_or(|it| id > it)).or(free.clone().next())
        };
        id.ok_or_else(|| {
            Error::new(format!("no {} is free in the range of /etc/login.defs", kind.name()))
        })
    }

    /// The first free range of subordinate IDs, as its start and count. None for a count of 0.
    pub fn free_subordinate_ids(
        &self,
        kind: IdKind,
        mut used: Vec<(u64, u64)>,
    ) -> Result<Option<(u64, u64)>> {
        let number = |name: &str, default| {
            self.number(&format!("SUB_{}_{name}", kind.name())).map_or(default, u64::from)
        };
        let (mut start, count) = (number("MIN", 100_000), number("COUNT", 65_536));
        used.sort_unstable();
        for (other, length) in used {
            if other < start + count {
                start = start.max(other + length);
            }
        }
        if start + count > number("MAX", 600_100_000) + 1 {
            return Err(Error::new(format!("no subordinate {}s are free", kind.name())));
        }
        Ok((count > 0).then_some((start, count)))
    }
}
