//! JSON has its own parser: YAML's is slower, and rejects surrogate pairs.

use super::value::{Budget, Value};

pub fn documents<'a>(text: &'a str, budget: &Budget) -> serde_json::Result<Vec<Value<'a>>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    // `Budget` limits the depth instead, with our own error message.
    parser.disable_recursion_limit();
    let mut documents = Vec::new();
    while parser.end().is_err() {
        budget.next_document(&mut parser, &mut documents)?;
    }
    Ok(documents)
}
