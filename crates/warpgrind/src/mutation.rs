//! Damaged copies of a text, for the property tests of the readers.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// The same cases in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(cases) }
}

/// Each edit replaces a few bytes by nothing, by any byte, or by a piece from elsewhere in the text.
pub fn of(text: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let piece = (any::<Index>(), 1..40_usize)
        .prop_map(move |(from, size)| text.bytes().skip(from.index(text.len())).take(size).collect());
    let replacement = prop_oneof![prop::collection::vec(any::<u8>(), 0..2), piece];
    prop::collection::vec((any::<Index>(), 0..6_usize, replacement), 1..4).prop_map(move |edits| {
        let mut bytes = text.as_bytes().to_vec();
        for (at, size, replacement) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + size), replacement);
        }
        bytes
    })
}
