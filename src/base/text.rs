//! Lists in messages.

/// The first `most` items, and then how many more there are.
pub fn truncate_list(mut items: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    let mut named = Vec::from_iter(items.by_ref().take(most));
    match items.count() {
        0 => {}
        more => named.push(format!("and {more} more")),
    }
    named
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_only_what_it_leaves_out() {
        let abridged = |most| super::truncate_list(["a", "b"].map(String::from).into_iter(), most);
        assert_eq!([abridged(1), abridged(2)], [["a", "and 1 more"], ["a", "b"]]);
    }
}
