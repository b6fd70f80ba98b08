//! Feeds a parser mutations of its samples. A test tries a few thousand, and `MC_SEED` picks another
//! sequence. Under `tests/fuzz` libFuzzer makes them instead.

#[cfg(fuzzing)]
mod guided;

use std::collections::HashSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const ROUNDS: usize = 2000;
const MAX_INPUT: usize = 16 << 10;
/// Tokens that are edge cases for any parser, separated by `|`.
const AWKWARD: &str = "0|-1|255|256|4294967296|9223372036854775807|18446744073709551616|1e999|é|İ|\u{a0}|\u{2028}|\u{feff}|𝄞|\0|\t|\n|\r\n| |\\|\"|'|%|/|..|,|;|=";

/// `words` are the parser's keywords, separated by `|`. `target` panics on a bug, and otherwise
/// describes its result. An input with a new kind of result joins the corpus.
pub fn bytes(samples: &[&str], words: &str, target: impl Fn(&[u8]) -> String + 'static) {
    let words = Vec::from_iter(words.split('|').chain(AWKWARD.split('|')));
    #[cfg(fuzzing)]
    if std::env::var_os("MC_FUZZ_DIR").is_some() {
        return guided::run(samples, &words, Box::new(target));
    }
    let seed = std::env::var("MC_SEED").map_or(1, |text| text.parse().expect("MC_SEED"));
    let mut corpus = Vec::from_iter(samples.iter().map(|sample| sample.as_bytes().to_vec()));
    let (mut rng, mut outcomes) = (Rng::with_seed(seed), HashSet::new());
    for round in 0..ROUNDS {
        // Favour the samples: most of the corpus is invalid, and fails the parser's first check.
        let among = if rng.bool() { samples.len() } else { corpus.len() };
        let mut input = corpus[rng.usize(..among)].clone();
        for _ in 0..1 << rng.u8(..3) {
            mutate(&mut input, &corpus[rng.usize(..corpus.len())], &words, &mut rng);
        }
        input.truncate(MAX_INPUT);
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)))
            .unwrap_or_else(|_| panic!("round {round}, on b\"{}\"", input.escape_ascii()));
        if outcomes.insert(gist(&outcome)) {
            corpus.push(input);
        }
    }
    assert!(outcomes.len() > 2, "the inputs do not get far: {outcomes:?}");
}

pub fn text(samples: &[&str], words: &str, target: impl Fn(&str) -> String + 'static) {
    bytes(samples, words, move |input| target(&String::from_utf8_lossy(input)));
}

/// An outcome without quoted input and positions, so that similar outcomes compare equal.
fn gist(outcome: &str) -> String {
    let unquoted = outcome.split(['"', '\'']).step_by(2).flat_map(str::chars);
    unquoted.filter(|c| !c.is_ascii_digit()).take(200).collect()
}

fn mutate(input: &mut Vec<u8>, other: &[u8], words: &[&str], rng: &mut Rng) {
    let is_gap = |byte: &u8| b" \n:,;=".contains(byte);
    let is_break = |byte: &u8| *byte == b'\n';
    let at = rng.usize(..=input.len());
    let (word, line) = (around(input, at, is_gap), around(input, at, is_break));
    let from_other = |ends: fn(&u8) -> bool, rng: &mut Rng| {
        other[around(other, rng.usize(..=other.len()), ends)].to_vec()
    };
    let known = words[rng.usize(..words.len())].as_bytes();
    let (old, new) = match rng.u8(..10) {
        0 => (at..input.len().min(at + 1), vec![rng.u8(..)]),
        1 => (at..input.len().min(at + rng.usize(1..16)), Vec::new()),
        2 => (at..at, known.to_vec()),
        3 => (at..at, known.repeat(1 << rng.u8(..10))),
        4 | 5 => (word, known.to_vec()),
        6 => (word, from_other(is_gap, rng)),
        7 => (line, Vec::new()),
        8 => (line.end..line.end, [b"\n", &*from_other(is_break, rng)].concat()),
        _ => (at..input.len(), other[rng.usize(..=other.len())..].to_vec()),
    };
    input.splice(old, new);
}

fn around(input: &[u8], at: usize, ends: fn(&u8) -> bool) -> Range<usize> {
    let start = input[..at].iter().rposition(ends).map_or(0, |end| end + 1);
    start..input[at..].iter().position(ends).map_or(input.len(), |length| at + length)
}
