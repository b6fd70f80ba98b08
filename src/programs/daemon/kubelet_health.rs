//! Probes the kubelet. Between updates, its health shows only in a metric.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::metrics::Metrics;
use crate::base::error::Result;
use crate::sys::{fetch, sync};

const INTERVAL: Duration = Duration::from_secs(30);

pub fn monitor(endpoint: String, metrics: Arc<Metrics>) -> Result<()> {
    sync::spawn("kubelet-health", move || {
        let mut failures = 0;
        loop {
            match (fetch::probe(&endpoint), failures) {
                (Ok(()), 0) => {}
                (Ok(()), _) => {
                    log::info!("the kubelet is healthy again");
                    failures = 0;
                }
                (Err(error), _) => {
                    let level = if failures == 0 { log::Level::Warn } else { log::Level::Debug };
                    log::log!(level, "the kubelet's health check failed: {error}");
                    failures += 1;
                }
            }
            metrics.values().kubelet_failures = failures;
            thread::sleep(INTERVAL);
        }
    })
}
