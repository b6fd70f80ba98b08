//! Durations, as Go programs take them in flags.

use std::time::Duration;

const UNITS: [(&str, f64); 8] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("\u{b5}s", 1e-6),
    ("\u{3bc}s", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
];

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    sum(text.strip_prefix('+').unwrap_or(text)).ok_or("expected a duration, such as 90s or 1h30m")
}

fn sum(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    while text != "0" && !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let (_, length) = UNITS.iter().find(|(name, _)| *name == unit)?;
        (rest, seconds) = (after, seconds + number.parse::<f64>().ok()? * length);
    }
    // Go's own bound, which also keeps a deadline from overflowing.
    (!text.is_empty() && seconds < i64::MAX as f64 / 1e9).then(|| Duration::from_secs_f64(seconds))
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_what_go_reads() {
        for (text, milliseconds) in [
            ("0", 0),
            ("1h30m", 5_400_000),
            ("1.5s", 1500),
            ("2m5ms", 120_005),
            ("+.5s", 500),
            ("2000\u{3bc}s", 2),
        ] {
            assert_eq!(super::parse(text).unwrap().as_millis(), milliseconds, "{text}");
        }
        for text in ["", "5", "s", "1d", "-1s", "1 s", "1.2.3s", "9999999999h"] {
            assert!(super::parse(text).is_err(), "{text}");
        }
    }
}
