//! Prometheus's text format.

use std::sync::Arc;

use super::{Response, Status};
use crate::sys::logging::printable;

#[derive(Clone, Default)]
pub struct Exposition {
    text: String,
    name: &'static str,
}

impl Exposition {
    /// Begins a metric, to which the samples that follow belong.
    pub fn metric(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.name = name;
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: u64) {
        let escape = |text: &str| printable(text).replace('\\', r"\\").replace('"', "\\\"");
        let pairs = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text)));
        self.text += &match Vec::from_iter(pairs).join(",") {
            none if none.is_empty() => format!("{} {value}\n", self.name),
            labels => format!("{}{{{labels}}} {value}\n", self.name),
        };
    }

    pub fn into_response(self) -> Response {
        Response::new(
            Status::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            Arc::new(self.text.into()),
        )
    }
}
