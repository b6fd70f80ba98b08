//! One pass: the steps, then a verdict on them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::args::Options;
use super::objects::Objects;
use super::report::{Failure, Reporter, Verdict};
use super::steps::Steps;
use super::waits::Wait;
use crate::error::Result;
use crate::kube::Client;
use crate::leader::{Alarm, Duty};
use crate::sys::backoff::Backoff;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
/// An API server that is restarting does not degrade us.
const HICCUP_LIMIT: Duration = Duration::from_secs(2 * 60);

pub struct Operator {
    objects: Objects,
    options: Options,
    reporter: Reporter,
    patience: Patience,
    retries: Backoff,
}

/// When each wait began, by its name.
#[derive(Default)]
struct Patience(BTreeMap<String, Instant>);

impl Operator {
    pub fn start(client: Client, options: Options) -> Result<Self> {
        let (reporter, patience) =
            (Reporter::start(client.clone(), options.version())?, Patience::default());
        Ok(Self { objects: Objects::new(client), options, reporter, patience, retries: RETRIES })
    }
}

impl Duty for Operator {
    fn pass(&mut self) -> Option<Instant> {
        let Self { objects, options, reporter, patience, retries } = self;
        objects.catch_up();
        let is_upgrade = reporter.is_upgrade(objects);
        let mut steps = Steps { objects, options, is_upgrade, step: "", waits: Vec::new() };
        let outcome = steps.run();
        let Steps { step, mut waits, .. } = steps;
        let mut failure =
            outcome.as_ref().err().map(|error| Failure { step, why: error.to_string() });
        if let Some(Failure { why, .. }) = failure.take_if(|_| objects.has_hiccup) {
            waits.insert(
                0,
                Wait { step, name: "the API server".into(), obstacle: why, limit: HICCUP_LIMIT },
            );
        }
        let overdue = patience.judge(&waits, Instant::now(), &mut objects.alarm);
        let waiting =
            waits.first().map(|Wait { name, obstacle, .. }| format!("{name}: {obstacle}"));
        let reported = reporter.report(&Verdict { failure: failure.or(overdue), waiting }, objects);
        if let Err(error) = &reported {
            log::log!(
                if objects.has_hiccup { log::Level::Debug } else { log::Level::Warn },
                "{error}"
            );
        }
        match outcome.and(reported) {
            Ok(()) => retries.reset(),
            Err(_) => objects.alarm.set(retries.delay(None)),
        }
        objects.alarm.0.take()
    }

    fn wait(&mut self, until: Option<Instant>) {
        self.objects.wait(until);
    }
}

impl Patience {
    /// Returns the first wait that has taken too long.
    fn judge(&mut self, waits: &[Wait], now: Instant, alarm: &mut Alarm) -> Option<Failure> {
        self.0.retain(|name, _| waits.iter().any(|wait| wait.name == *name));
        let mut overdue = None;
        for Wait { step, name, obstacle, limit } in waits {
            match limit.checked_sub(now - *self.0.entry(name.clone()).or_insert(now)) {
                Some(left) => alarm.set(left),
                None => {
                    _ = overdue.get_or_insert(Failure {
                        step,
                        why: format!("timed out waiting for {name}: {obstacle}"),
                    })
                }
            }
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_wait_runs_out() {
        let minute = Duration::from_secs(60);
        let waits =
            [Wait { step: "Step", name: "it".into(), obstacle: "slow".into(), limit: minute * 10 }];
        let (mut patience, start) = (Patience::default(), Instant::now());
        let mut at = |minutes, waits: &[Wait]| {
            let mut alarm = Alarm::default();
            let failure = patience.judge(waits, start + minute * minutes, &mut alarm);
            (failure.map(|it| it.why), alarm.0.is_some())
        };
        assert_eq!(
            [at(0, &waits), at(9, &[]), at(11, &waits)],
            [(None, true), (None, false), (None, true)]
        );
        assert_eq!(at(22, &waits), (Some("timed out waiting for it: slow".into()), false));
    }
}
