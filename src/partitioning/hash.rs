//! The 32-bit hash functions that Kafka clients apply to keys.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HashFunction {
    Murmur2,
    Crc32,
    Fnv1a,
    KafkajsLegacy,
}

/// A key's hash under each function, indexed by `HashFunction`.
pub(super) type KeyHashes = [u32; HashFunction::ALL.len()];

impl HashFunction {
    pub const ALL: [Self; 4] = [Self::Murmur2, Self::Crc32, Self::Fnv1a, Self::KafkajsLegacy];

    pub fn hash_key(self, key: &[u8]) -> u32 {
        match self {
            Self::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED),
            Self::Crc32 => crc32fast::hash(key),
            Self::Fnv1a => hash_fnv1a(key),
            Self::KafkajsLegacy => hash_kafkajs_legacy(key),
        }
    }
}

fn hash_fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// KafkaJS's `LegacyPartitioner` differs from murmur2 in two ways. It multiplies in `f64`, which rounds
/// away the low bits, and it mixes a trailing partial word in twice: zero-padded, and again as the tail.
fn hash_kafkajs_legacy(key: &[u8]) -> u32 {
    let multiply = |value: u32| (f64::from(value.cast_signed()) * f64::from(0x5bd1_e995)) as i64 as u32;
    let mut hash = murmur2::KAFKA_SEED ^ key.len() as u32;
    for chunk in key.chunks(4) {
        let word = chunk.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        let mixed = multiply(word);
        hash = multiply(hash) ^ multiply(mixed ^ mixed >> 24);
        if chunk.len() < 4 {
            hash = multiply(hash ^ word);
        }
    }
    hash = multiply(hash ^ hash >> 13);
    hash ^ hash >> 15
}
