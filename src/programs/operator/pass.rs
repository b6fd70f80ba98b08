//! One reconcile pass: runs the steps, then reports the result.

use std::time::{Duration, Instant};

use super::args::Options;
use super::image::Image;
use super::objects::Objects;
use super::report::{PassResult, Reporter};
use super::steps::{REQUIRED_POOLS, Steps, UNINSTALL, UNSUPPORTED};
use super::waits::{Failure, ProgressDeadlines, Wait};
use crate::base::error::Result;
use crate::http::metrics::Exposition;
use crate::kube::Client;
use crate::kube::leader::{Reconciler, Snapshot};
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
    /// Whether all operands have been seen to run. A node that goes down later does not undo it.
    has_deployed: bool,
}

impl Operator {
    pub fn start(client: Client, options: Options) -> Result<Self> {
        let (reporter, deadlines) =
            (Reporter::start(client.clone(), options.version())?, ProgressDeadlines::default());
        let objects = Objects::new(client);
        Ok(Self { objects, options, reporter, deadlines, retries: RETRIES, has_deployed: false })
    }
}

impl Reconciler for Operator {
    /// `Available` is to mean that the operands run this pod's image.
    const IS_READY_ON_STANDBY: bool = false;

    fn pass(&mut self) -> Option<Instant> {
        let Self { objects, options, reporter, deadlines, retries, has_deployed } = self;
        objects.catch_up();
        let is_upgrade = reporter.is_upgrade(objects);
        let (image, waits) = (Image::default(), Vec::new());
        let mut steps = Steps { objects, options, image, deadlines, is_upgrade, step: "", waits };
        let outcome = steps.run();
        let Steps { step, mut waits, .. } = steps;
        *has_deployed |= [REQUIRED_POOLS, UNSUPPORTED].contains(&step)
            && waits.iter().all(|it| it.step == REQUIRED_POOLS);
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
        let result =
            PassResult { failure: failure.or(overdue), waiting, uninstalls: step == UNINSTALL };
        let reported = reporter.report(&result, objects);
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

    fn snapshot(&self) -> Snapshot {
        let (result, mut metrics) = (self.reporter.last.as_ref(), Exposition::default());
        metrics
            .metric("mco_operator_degraded", "gauge", "Whether the last pass failed.")
            .sample(&[], result.is_some_and(|it| it.failure.is_some()).into());
        metrics
            .metric("mco_operator_progressing", "gauge", "Whether an operand or a pool is awaited.")
            .sample(&[], result.is_some_and(|it| it.waiting.is_some()).into());
        Snapshot { is_ready: self.has_deployed, metrics }
    }

    fn wait(&mut self, until: Option<Instant>) -> bool {
        self.objects.wait(until)
    }
}
