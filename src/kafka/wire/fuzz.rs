//! A seeded mutation fuzzer for the parsers' tests.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Boundary values of lengths and varints, and the delimiters of the text formats.
const SPECIAL_BYTES: &[u8] = b"\x00\x01\x7f\x80\x84\xff\"'\\;=/*\n";

/// Calls `is_accepted` on `iteration_count` mutations of the valid input `original`, the same ones on every run.
pub fn fuzz_bytes(original: &[u8], iteration_count: usize, mut is_accepted: impl FnMut(&[u8]) -> bool) {
    assert!(is_accepted(original), "the original input is rejected");
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let accepted_count = (0..iteration_count).filter(|_| is_accepted(&mutate_bytes(original, &mut rng))).count();
    assert!(0 < accepted_count && accepted_count < iteration_count, "{accepted_count} mutations were accepted");
}

fn mutate_bytes(original: &[u8], rng: &mut TestRng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..=4) {
        let start = rng.random_range(0..=bytes.len());
        let range = start..bytes.len().min(start + rng.random_range(1..=8));
        let special = SPECIAL_BYTES[rng.random_range(0..SPECIAL_BYTES.len())];
        match rng.random_range(0..8) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(range)),
            2 => bytes.insert(start, special),
            3 => drop(bytes.splice(start..start, bytes[range].to_vec())),
            4 => bytes[range].fill(special),
            5 => bytes[range].fill_with(|| rng.random()),
            _ => bytes[range].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
        }
    }
    bytes
}
