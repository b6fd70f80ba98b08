//! One reconcile pass: runs the steps, then reports the result.

use std::time::{Duration, Instant};

use super::args::Options;
use super::objects::Objects;
use super::report::{PassResult, Reporter};
use super::steps::Steps;
use super::waits::{Failure, ProgressDeadlines, Wait};
use crate::base::error::Result;
use crate::kube::Client;
use crate::kube::leader::Reconciler;
use crate::sys::backoff::Backoff;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
/// How long transient errors are tolerated before Degraded, as when an API server restarts.
const TRANSIENT_ERROR_LIMIT: Duration = Duration::from_secs(2 * 60);

pub struct Operator {
    objects: Objects,
    options: Options,
    reporter: Reporter,
    deadlines: ProgressDeadlines,
    retries: Backoff,
}

impl Operator {
    pub fn start(client: Client, options: Options) -> Result<Self> {
        let (reporter, deadlines) =
            (Reporter::start(client.clone(), options.version())?, ProgressDeadlines::default());
        Ok(Self { objects: Objects::new(client), options, reporter, deadlines, retries: RETRIES })
    }
}

impl Reconciler for Operator {
    fn pass(&mut self) -> Option<Instant> {
        let Self { objects, options, reporter, deadlines, retries } = self;
        objects.catch_up();
        let is_upgrade = reporter.is_upgrade(objects);
        let mut steps =
            Steps { objects, options, deadlines, is_upgrade, step: "", waits: Vec::new() };
        let outcome = steps.run();
        let Steps { step, mut waits, .. } = steps;
        let mut failure =
            outcome.as_ref().err().map(|error| Failure { step, why: error.to_string() });
        if let Some(Failure { why, .. }) = failure.take_if(|_| objects.has_transient_error) {
            waits.insert(
                0,
                Wait {
                    step,
                    name: "the API server".into(),
                    obstacle: why,
                    progress: 0,
                    limit: TRANSIENT_ERROR_LIMIT,
                },
            );
        }
        let overdue = deadlines.first_overdue(&waits, Instant::now(), &mut objects.alarm);
        let waiting =
            waits.first().map(|Wait { name, obstacle, .. }| format!("{name}: {obstacle}"));
        let reported =
            reporter.report(&PassResult { failure: failure.or(overdue), waiting }, objects);
        if let Err(error) = &reported {
            log::log!(
                if objects.has_transient_error { log::Level::Debug } else { log::Level::Warn },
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
