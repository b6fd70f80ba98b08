//! The only module that knows which YAML parser we use.

use std::mem::MaybeUninit;

use unsafe_libyaml::{
    YAML_MAPPING_END_EVENT, YAML_MAPPING_START_EVENT, YAML_SEQUENCE_END_EVENT,
    YAML_SEQUENCE_START_EVENT, YAML_STREAM_END_EVENT, yaml_event_delete, yaml_event_t,
    yaml_event_type_t, yaml_parser_delete, yaml_parser_initialize, yaml_parser_parse,
    yaml_parser_set_input_string, yaml_parser_t,
};

use super::value::{Budget, Value};
use crate::config::limits::{self, Exceeded};

pub fn documents(text: &str) -> Result<Vec<Value<'_>>, String> {
    if may_be_oversized(text) {
        measure(text)?;
    }
    let budget = Budget::default();
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        budget.next_document(document, &mut documents).map_err(|error| describe(&error, text))?;
    }
    Ok(documents)
}

fn describe(error: &serde_yaml::Error, text: &str) -> String {
    let message = error.to_string();
    let line = error.location().and_then(|at| text.lines().nth(at.line().saturating_sub(1)));
    if message.contains("recursion limit") {
        message.replace("recursion limit exceeded", &Exceeded::Nesting.to_string())
    } else if message.contains("repetition limit") {
        "aliases repeat each other beyond the expansion limit".into()
    } else if line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t')) {
        format!("{message}; YAML is indented with spaces, not tabs")
    } else {
        message
    }
}

/// Every value needs an indicator, so text with few of them is cheap to load whatever it holds.
fn may_be_oversized(text: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| text.bytes().filter(wanted).count();
    count(|byte| matches!(byte, b'[' | b'{')) > 2_000
        || count(|byte| matches!(byte, b'-' | b':' | b',' | b'?')) > 2 * limits::ENTRIES
}

/// serde_yaml holds a whole document, at about 100 bytes a value, before we see any of it, and
/// takes quadratic time over deep nesting. This streams through the text first.
fn measure(text: &str) -> Result<(), String> {
    let mut values = 0;
    // For each open collection, the items so far if it is a list.
    let mut open: Vec<Option<usize>> = Vec::new();
    for_each_event(text, |event, line| {
        if matches!(event, YAML_SEQUENCE_END_EVENT | YAML_MAPPING_END_EVENT) {
            open.pop();
            return Ok(());
        }
        let exceeded = |limit: Exceeded| Err(format!("{limit} at line {line}"));
        values += 1;
        if let Some(Some(items)) = open.last_mut() {
            *items += 1;
            if *items > limits::ENTRIES {
                return exceeded(Exceeded::Entries);
            }
        }
        match event {
            YAML_SEQUENCE_START_EVENT => open.push(Some(0)),
            YAML_MAPPING_START_EVENT => open.push(None),
            _ => {}
        }
        if open.len() > limits::NESTING {
            exceeded(Exceeded::Nesting)
        } else if values > limits::VALUES {
            exceeded(Exceeded::Values)
        } else {
            Ok(())
        }
    })
}

/// Calls `visit` with each event and its line. A syntax error just ends the stream, as serde_yaml
/// stops at the same place and describes it.
#[expect(unsafe_code, reason = "libyaml has no safe streaming interface")]
fn for_each_event(
    text: &str,
    mut visit: impl FnMut(yaml_event_type_t, u64) -> Result<(), String>,
) -> Result<(), String> {
    let mut parser = MaybeUninit::<yaml_parser_t>::uninit();
    let mut event = MaybeUninit::<yaml_event_t>::uninit();
    let (parser, event) = (parser.as_mut_ptr(), event.as_mut_ptr());
    let mut outcome = Ok(());
    // SAFETY: The parser is initialised before use, never moves and is deleted once, and `text`
    // outlives it. An event is read only after a successful parse filled it, then deleted once.
    unsafe {
        if yaml_parser_initialize(parser).fail {
            return Err("cannot start the YAML parser".into());
        }
        yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        while outcome.is_ok() && yaml_parser_parse(parser, event).ok {
            let (kind, line) = ((*event).type_, (*event).start_mark.line + 1);
            yaml_event_delete(event);
            if kind == YAML_STREAM_END_EVENT {
                break;
            }
            outcome = visit(kind, line);
        }
        yaml_parser_delete(parser);
    }
    outcome
}
