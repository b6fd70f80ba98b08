//! Permission bits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// All twelve permission bits. A plain number in JSON, and octal in messages.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mode(pub u32);

impl Mode {
    pub const FILE: Self = Self(0o644);
    pub const PRIVATE_FILE: Self = Self(0o600);
    pub const EXECUTABLE: Self = Self(0o755);
    pub const DIRECTORY: Self = Self(0o755);
    pub const PRIVATE_DIRECTORY: Self = Self(0o700);
    pub const LINK: Self = Self(0o777);

    pub fn is_world_readable(self) -> bool {
        self.0 & 0o004 != 0
    }

    pub fn is_world_searchable(self) -> bool {
        self.0 & 0o001 != 0
    }

    /// The mode that was probably meant, if this one looks like octal digits read as decimal.
    pub fn likely_meant(self) -> Option<Self> {
        let meant = Self(u32::from_str_radix(&self.0.to_string(), 8).ok()?);
        (meant.is_sensible() && !self.is_sensible()).then_some(meant)
    }

    fn is_sensible(self) -> bool {
        let [user, group, other] = [6, 3, 0].map(|shift| (self.0 >> shift) & 7);
        let narrows = group & !user == 0 && other & !group == 0;
        let blind_write = |class: u32| class & 6 == 2;
        let half_executable = user & 1 == 1 && group == 6;
        user & 4 != 0 && narrows && !blind_write(group) && !blind_write(other) && !half_executable
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0{:03o}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Mode;

    #[test]
    fn tells_decimal_slips_from_real_modes() {
        for slip in [
            400, 440, 444, 500, 550, 555, 600, 640, 644, 660, 664, 700, 711, 744, 750, 755, 775,
            777, 1777, 2755,
        ] {
            let meant = Mode(slip).likely_meant().map(|mode| mode.to_string());
            assert_eq!(meant, Some(format!("0{slip}")));
        }
        for real in [
            0, 0o400, 0o440, 0o444, 0o600, 0o640, 0o644, 0o664, 0o700, 0o744, 0o755, 0o777, 0o1777,
            0o4755,
        ] {
            assert_eq!(Mode(real).likely_meant(), None, "{real:o}");
        }
    }
}
