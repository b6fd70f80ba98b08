//! `sd_notify` messages. Outside systemd these do nothing.

use std::time::Duration;

use libsystemd::daemon::{self, NotifyState};

use super::logging::printable;

/// systemd drops a message of more than 4 KiB.
const MAX_STATUS: usize = 900;

pub fn ready() {
    send(NotifyState::Ready);
}

pub fn stopping() {
    send(NotifyState::Stopping);
}

/// Sets the line that `systemctl status` shows.
pub fn status(text: &str) {
    send(NotifyState::Status(format!("{:.MAX_STATUS$}", printable(text))));
}

/// How often to call `alive`, if there is a watchdog.
pub fn watchdog_interval() -> Option<Duration> {
    daemon::watchdog_enabled(false).map(|limit| limit / 3)
}

pub fn alive() {
    send(NotifyState::Watchdog);
}

fn send(state: NotifyState) {
    if let Err(error) = daemon::notify(false, &[state]) {
        log::debug!("notifying systemd: {error}");
    }
}
