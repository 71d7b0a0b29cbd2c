//! A seeded random number generator, for runs that can be replayed.

/// Parses the environment variable `variable`, if it is set.
pub fn get_env_number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a number")))
}

pub fn get_seed() -> u64 {
    get_env_number("CUTOVER_TEST_SEED").unwrap_or(1)
}

/// Hashes a counter. Unlike a library's generator, its sequence can never
/// change with an upgrade, so a recorded seed keeps its meaning.
pub struct Rng {
    seed: u64,
    counter: u64,
}

impl Rng {
    /// Each `stream_name` gives an independent sequence for the same `seed`.
    pub fn new(seed: u64, stream_name: &str) -> Self {
        let seed = xxhash_rust::xxh3::xxh3_64_with_seed(stream_name.as_bytes(), seed);
        Self { seed, counter: 0 }
    }

    pub fn next_below(&mut self, upper_bound: u64) -> u64 {
        self.counter += 1;
        xxhash_rust::xxh3::xxh3_64_with_seed(&self.counter.to_le_bytes(), self.seed) % upper_bound
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.next_below(choices.len() as u64) as usize].clone()
    }

    /// Returns `count` of `items`, or all of them if `CUTOVER_TEST_WHOLE=1`.
    pub fn choose_multiple<T>(&mut self, mut items: Vec<T>, count: usize) -> Vec<T> {
        while items.len() > count && get_env_number("CUTOVER_TEST_WHOLE") != Some(1) {
            items.remove(self.next_below(items.len() as u64) as usize);
        }
        items
    }
}
