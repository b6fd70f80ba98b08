//! Input size limits for one run. Anything larger is refused before it is held in memory.

pub const INPUT_BYTES: usize = 64 << 20;
/// After gzip or alias expansion.
pub const EXPANDED_BYTES: usize = 256 << 20;
/// All the files that one update fetches, after gzip.
pub const FETCHED_BYTES: usize = 1 << 30;
pub const ENTRIES: usize = 100_000;
pub const NESTING: usize = 128;
/// Keys and values in one input: enough for `ENTRIES` files with every field set.
pub const VALUES: usize = 30 * ENTRIES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exceeded {
    Input,
    Expanded,
    Entries,
    Nesting,
    Values,
}

impl std::fmt::Display for Exceeded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input => write!(f, "larger than the limit of {} MiB", INPUT_BYTES >> 20),
            Self::Expanded => write!(f, "expands beyond the limit of {} MiB", EXPANDED_BYTES >> 20),
            Self::Entries => write!(f, "more than the limit of {ENTRIES} entries"),
            Self::Nesting => write!(f, "nesting deeper than the limit of {NESTING} levels"),
            Self::Values => write!(f, "expands beyond the limit of {VALUES} keys and values"),
        }
    }
}
