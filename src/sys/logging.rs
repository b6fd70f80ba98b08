//! Logs go to the journal, with their fields, under systemd, and to standard error elsewhere.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use log::{Level, LevelFilter, Log, Metadata, Record};
use systemd_journal_logger::{JournalLog, connected_to_journal};

use super::sync::Shared;

struct Logger {
    program: String,
    journal: Option<JournalLog>,
    /// The log level for standard error.
    level: LevelFilter,
}

static COPIES_EVENTS: AtomicBool = AtomicBool::new(false);

/// From now on, lines with a message ID go to the journal even if our output does not.
pub fn copy_events_to_journal() {
    COPIES_EVENTS.store(true, Ordering::Relaxed);
    log::set_max_level(log::max_level().max(LevelFilter::Info));
}

/// Installs the logger. The journal gets at least the Info level, whatever `level` is.
pub fn start(program: &str, level: LevelFilter) {
    let journal = connected_to_journal().then(JournalLog::new).and_then(Result::ok);
    let level = if journal.is_some() { level.max(LevelFilter::Info) } else { level };
    let journal = journal.map(|journal| journal.with_syslog_identifier(program.into()));
    // This fails only if a program that embeds us has its own logger, which is then used.
    if log::set_boxed_logger(Box::new(Logger { program: program.into(), journal, level })).is_ok() {
        log::set_max_level(level);
    }
}

impl Log for Logger {
    /// Drops our dependencies' logs, as their URLs and headers can hold secrets.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let message = printable(&record.args().to_string());
        let send = |journal: &JournalLog| {
            journal
                .journal_send(&record.to_builder().args(format_args!("{message}")).build())
                .is_ok()
        };
        if self.journal.as_ref().is_some_and(send) {
            return;
        }
        if COPIES_EVENTS.load(Ordering::Relaxed)
            && record.key_values().get("message_id".into()).is_some()
        {
            _ = JournalLog::new()
                .map(|journal| send(&journal.with_syslog_identifier(self.program.clone())));
        }
        if record.level() > self.level {
            return;
        }
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        // There is nowhere left to report a failure to log.
        _ = std::io::stderr().write_all(format!("{prefix}{message}\n").as_bytes());
    }

    fn flush(&self) {}
}

/// Rate-limits log lines that untrusted clients can cause.
#[derive(Default)]
pub struct Throttle(Shared<(u64, u64)>);

impl Throttle {
    const MAX_IN_A_SECOND: u64 = 50;

    /// Whether another line may be logged. When logging resumes, reports how many were dropped.
    pub fn allows(&self) -> bool {
        let (mut state, now) = (self.0.lock(), super::now());
        let (second, count) = *state;
        *state = if second == now { (now, count + 1) } else { (now, 1) };
        if second != now && count > Self::MAX_IN_A_SECOND {
            log::warn!("{} lines were left out", count - Self::MAX_IN_A_SECOND);
        }
        state.1 <= Self::MAX_IN_A_SECOND
    }
}

/// Escapes what would let a config's text forge a line or drive the terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\t' {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}
