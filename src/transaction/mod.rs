//! Carries out a plan, all or nothing. It knows nothing of history.

pub mod journal;
mod run;
mod stage;
mod switch;

pub use self::run::{ActionFailure, Transaction, TransactionOutcome, find};
