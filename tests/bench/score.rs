//! Timing, and holding each figure to its target.

use std::time::Instant;

#[derive(Default)]
pub struct Score {
    pub has_missed: bool,
}

impl Score {
    pub fn report(&mut self, work: &str, figures: String, holds: bool) {
        self.has_missed |= !holds;
        println!("{:<6} {work:<34} {figures}", if holds { "ok" } else { "MISSED" });
    }

    pub fn report_ratio(
        &mut self,
        work: &str,
        ours: f64,
        (baseline, theirs): (&str, f64),
        most: f64,
    ) {
        let ratio = ours / theirs;
        self.report(
            work,
            format!("{ours:.2} ms, {ratio:.2} x {baseline} ({theirs:.2} ms); at most {most} x"),
            ratio <= most,
        );
    }
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn megabytes(path: &str, field: &str) -> f64 {
    crate::support::kilobytes(path, field) as f64 * 1024.0 / 1e6
}
