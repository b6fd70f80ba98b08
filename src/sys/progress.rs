//! Tells whoever is watching a long wait what it is for, and how long it has taken.

use std::time::{Duration, Instant};

use jiff::SignedDuration;

/// The first reminder comes after this time. Later ones come ever less often, up to `MAX_INTERVAL`.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
const MAX_INTERVAL: Duration = Duration::from_secs(60);

pub struct WaitLog {
    began: Instant,
    limit: Option<Duration>,
    awaited: String,
    /// Since `began`.
    last_line: Duration,
}

impl WaitLog {
    /// A `limit` of zero is none.
    pub fn new(limit: Duration) -> Self {
        let limit = (!limit.is_zero()).then_some(limit);
        Self { began: Instant::now(), limit, awaited: String::new(), last_line: Duration::ZERO }
    }

    pub fn is_overdue(&self) -> bool {
        self.limit.is_some_and(|limit| self.began.elapsed() >= limit)
    }

    /// Call it at each poll. It logs a line if `awaited` has changed, or a reminder is due.
    pub fn note(&mut self, awaited: &str) {
        if let Some(line) = self.line(awaited, self.began.elapsed()) {
            log::info!("{line}");
        }
    }

    fn line(&mut self, awaited: &str, elapsed: Duration) -> Option<String> {
        let interval = (self.last_line / 2).clamp(MIN_INTERVAL, MAX_INTERVAL);
        if awaited == self.awaited && elapsed < self.last_line + interval {
            return None;
        }
        (self.awaited, self.last_line) = (awaited.into(), elapsed);
        let time = |time: Duration| {
            format!(
                "{:#}",
                SignedDuration::from_secs(time.as_secs().try_into().unwrap_or(i64::MAX))
            )
        };
        let so_far = (elapsed.as_secs() > 0).then(|| format!("{} so far", time(elapsed)));
        let limit = self.limit.map(|limit| format!("{} at most", time(limit)));
        let parts = [Some(format!("waiting for {awaited}")), so_far, limit];
        Some(Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_speaks_at_each_change_and_ever_less_often_in_between() {
        let mut log = WaitLog::new(Duration::from_secs(900));
        let lines = (0..100).filter_map(|second| {
            log.line(if second < 3 { "a" } else { "b" }, Duration::from_secs(second))
        });
        let expected = [
            "waiting for a; 15m at most",
            "waiting for b; 3s so far; 15m at most",
            "waiting for b; 13s so far; 15m at most",
            "waiting for b; 23s so far; 15m at most",
            "waiting for b; 35s so far; 15m at most",
            "waiting for b; 53s so far; 15m at most",
            "waiting for b; 1m 20s so far; 15m at most",
        ];
        assert_eq!(Vec::from_iter(lines), expected);
        let unlimited = WaitLog::new(Duration::ZERO).line("a", Duration::ZERO);
        assert_eq!(unlimited.as_deref(), Some("waiting for a"));
    }
}
