//! The records that benchmarks copy.

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// About 200 bytes of JSON and one header, with 100,000 keys.
    Small,
    /// The same at about 1 KB, with no header.
    Medium,
    /// 450 KB that cannot be compressed, with 12 keys.
    Frames,
    /// `frames`, with 100,000 keys.
    Scans,
    /// `small`, with four records in five on one key.
    Skewed,
    /// 8 bytes, with 100,000 keys.
    Tiny,
    /// 8 bytes, and no key twice.
    Unique,
}

pub struct Generator {
    workload: Workload,
    rng: Rng,
    /// Words, as often as Zipf's law has them.
    text: Vec<u8>,
    sequence: u64,
}

struct Rng(u64);

impl Rng {
    fn next_u64(&mut self) -> u64 {
        self.0 += 1;
        xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes())
    }

    fn next_below(&mut self, limit: usize) -> usize {
        (self.next_u64() % limit as u64) as usize
    }
}

impl Generator {
    pub fn new(workload: Workload) -> Self {
        const LETTERS: &[u8] = b"etaoinshrdlcumwfgyp";
        let mut rng = Rng(0);
        let mut word = || (0..3 + rng.next_below(7)).map(|_| LETTERS[rng.next_below(LETTERS.len())]).collect();
        let words: Vec<Vec<u8>> = (0..2000).map(|_| word()).collect();
        let mut text = Vec::new();
        for _ in 0..3_000_000 {
            let rank = (words.len() as f64).powf(rng.next_u64() as f64 / u64::MAX as f64);
            text.extend(&words[rank as usize - 1]);
            text.push(b' ');
        }
        Self { workload, rng, text, sequence: 0 }
    }

    /// A key, a value and perhaps a header.
    pub fn generate_record(&mut self) -> (String, Vec<u8>, Option<(&'static str, &'static str)>) {
        self.sequence += 1;
        let hot = self.workload == Workload::Skewed && self.rng.next_below(5) > 0;
        let key = format!("user-{:06}", if hot { 0 } else { self.rng.next_below(100_000) });
        match self.workload {
            Workload::Small | Workload::Skewed => {
                (key.clone(), self.generate_event(&key, 68), Some(("source", "checkout-service")))
            }
            Workload::Medium => (key.clone(), self.generate_event(&key, 868), None),
            Workload::Unique => (format!("user-{}", self.sequence), vec![0; 8], None),
            Workload::Tiny => (key, self.sequence.to_be_bytes().into(), None),
            Workload::Frames | Workload::Scans => {
                let noise = (0..450_000 / 8).flat_map(|_| self.rng.next_u64().to_le_bytes()).collect();
                let camera = format!("camera-{:02}", self.sequence % 12);
                (if self.workload == Workload::Frames { camera } else { key }, noise, None)
            }
        }
    }

    fn generate_event(&mut self, key: &str, note_bytes: usize) -> Vec<u8> {
        let (high, low, amount, sequence) =
            (self.rng.next_u64(), self.rng.next_u64(), self.rng.next_below(1 << 16), self.sequence);
        let kind = ["created", "updated", "shipped", "deleted"][self.rng.next_below(4)];
        let note = &self.text[self.rng.next_below(self.text.len() - note_bytes)..][..note_bytes];
        let head = format!(
            r#"{{"id":"{high:016x}{low:016x}","user":"{key}","seq":{sequence},"type":"{kind}","amount":{amount},"currency":"EUR","note":""#
        );
        [head.as_bytes(), note, b"\"}"].concat()
    }
}
