//! Feeds a parser mutations of its samples. A test tries a few thousand, or with `MC_FUZZ_SECONDS`
//! goes on for that long. `MC_SEED` picks another sequence.

use std::collections::HashSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const QUICK_ROUNDS: usize = 2000;
const MAX_CORPUS: usize = 5000;
const MAX_INPUT: usize = 16 << 10;
/// Tokens that are edge cases for any parser, separated by `|`.
const AWKWARD: &str = "0|-1|255|256|4294967296|9223372036854775807|18446744073709551616|1e999|é|İ|\u{a0}|\u{2028}|\u{feff}|𝄞|\0|\t|\n|\r\n| |\\|\"|'|%|/|..|,|;|=";

/// `words` are the parser's keywords, separated by `|`. `target` panics on a bug, and otherwise
/// describes its result. An input with a new kind of result joins the corpus.
pub fn bytes(samples: &[&str], words: &str, target: impl Fn(&[u8]) -> String) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().expect(name));
    let duration = number("MC_FUZZ_SECONDS").map(Duration::from_secs);
    let words = Vec::from_iter(words.split('|').chain(AWKWARD.split('|')));
    let mut corpus = Vec::from_iter(samples.iter().map(|sample| sample.as_bytes().to_vec()));
    let (mut rng, began) = (Rng::with_seed(number("MC_SEED").unwrap_or(1)), Instant::now());
    let (mut outcomes, mut rounds) = (HashSet::new(), 0);
    while duration.map_or(rounds < QUICK_ROUNDS, |duration| began.elapsed() < duration) {
        // Favour the samples: most of the corpus is invalid, and fails the parser's first check.
        let among = if rng.bool() { samples.len() } else { corpus.len() };
        let mut input = corpus[rng.usize(..among)].clone();
        for _ in 0..1 << rng.u8(..3) {
            mutate(&mut input, &corpus[rng.usize(..corpus.len())], &words, &mut rng);
        }
        input.truncate(MAX_INPUT);
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)))
            .unwrap_or_else(|_| panic!("round {rounds}, on b\"{}\"", input.escape_ascii()));
        if outcomes.insert(gist(&outcome)) && corpus.len() < MAX_CORPUS {
            corpus.push(input);
        }
        rounds += 1;
    }
    println!("{rounds} inputs had {} kinds of outcome", outcomes.len());
    assert!(outcomes.len() > 2, "the inputs do not get far: {outcomes:?}");
}

pub fn text(samples: &[&str], words: &str, target: impl Fn(&str) -> String) {
    bytes(samples, words, |input| target(&String::from_utf8_lossy(input)));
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
