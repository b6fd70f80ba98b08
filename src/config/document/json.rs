//! JSON has its own parser: YAML's is slower, and rejects surrogate pairs.

use serde::de::IgnoredAny;

use super::value::{Budget, Value};

pub fn documents<'a>(text: &'a str, budget: &Budget) -> serde_json::Result<Vec<Value<'a>>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    // `Budget` limits the depth instead, with our own error message.
    parser.disable_recursion_limit();
    let mut documents = Vec::new();
    budget.next_document(&mut parser, &mut documents)?;
    // `end` counts the lines so far each time that it fails, so it is not asked after each document.
    if parser.end().is_err() {
        for _ in serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().skip(1) {
            budget.next_document(&mut parser, &mut documents)?;
        }
    }
    parser.end().map(|()| documents)
}
