//! The only module that knows which YAML parser we use.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use unsafe_libyaml::{
    YAML_MAPPING_END_EVENT, YAML_MAPPING_START_EVENT, YAML_SCALAR_EVENT, YAML_SEQUENCE_END_EVENT,
    YAML_SEQUENCE_START_EVENT, YAML_STREAM_END_EVENT, yaml_event_delete, yaml_event_t,
    yaml_event_type_t, yaml_mark_t, yaml_parser_delete, yaml_parser_initialize, yaml_parser_parse,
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
    if message.contains("recursion limit") {
        return message.replace("recursion limit exceeded", &Exceeded::Nesting.to_string());
    }
    if message.contains("repetition limit") {
        return "aliases repeat each other beyond the expansion limit".into();
    }
    // The parser's message quotes a scalar that does not fit its tag, and that may be a secret.
    if let Some((place, _)) = message.split_once("invalid value: string ")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        return format!("{place}its tag calls for {expected}");
    }
    let Some(location) = error.location() else { return message };
    // The parser names neither the character that it cannot take, nor line 1.
    let message = match text.get(location.index()..).and_then(|rest| rest.chars().next()) {
        Some(found) => message.replace("character that", &format!("{found:?}, which")),
        None => message,
    };
    if message.contains(" at line ") { message } else { format!("{message} at line 1") }
}

/// Blanks the tag of `!!int 0644`, which is octal to Kubernetes and an error to serde_yaml.
pub fn without_octal_tags(text: &str) -> Cow<'_, str> {
    const TAG: &str = "!!int";
    let mut blanked = Cow::Borrowed(text);
    if text.contains(TAG) && measure(text).is_ok() {
        // The visitor never fails, and a syntax error is for the parser to report.
        _ = for_each_event(text, |event, start| {
            let position = start.index as usize;
            let value = text.get(position..).and_then(|scalar| scalar.strip_prefix(TAG));
            let is_octal = value.is_some_and(|value| value.trim_start().starts_with('0'));
            if event == YAML_SCALAR_EVENT && is_octal {
                blanked.to_mut().replace_range(position..position + TAG.len(), "     ");
            }
            Ok(())
        });
    }
    blanked
}

/// A cheap check: every value needs an indicator character, so few of those means few values.
fn may_be_oversized(text: &str) -> bool {
    let count = |wanted: &str| wanted.chars().map(|c| text.matches(c).count()).sum::<usize>();
    count("[{") > 2_000 || count("-:,?") > 2 * limits::ENTRIES
}

/// serde_yaml holds a whole document, at about 100 bytes a value, before we see any of it, and
/// takes quadratic time over deep nesting. This streams through the text first.
fn measure(text: &str) -> Result<(), String> {
    let mut values = 0;
    // For each open collection, the items so far if it is a list.
    let mut open: Vec<Option<usize>> = Vec::new();
    for_each_event(text, |event, start| {
        if matches!(event, YAML_SEQUENCE_END_EVENT | YAML_MAPPING_END_EVENT) {
            open.pop();
            return Ok(());
        }
        let exceeded = |limit: Exceeded| Err(format!("{limit} at line {}", start.line + 1));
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

/// Calls `visit` with each event and its position. A syntax error just ends the stream, as serde_yaml
/// stops at the same place and describes it.
#[expect(unsafe_code, reason = "libyaml has no safe streaming interface")]
fn for_each_event(
    text: &str,
    mut visit: impl FnMut(yaml_event_type_t, yaml_mark_t) -> Result<(), String>,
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
            let (kind, start) = ((*event).type_, (*event).start_mark);
            yaml_event_delete(event);
            if kind == YAML_STREAM_END_EVENT {
                break;
            }
            outcome = visit(kind, start);
        }
        yaml_parser_delete(parser);
    }
    outcome
}
