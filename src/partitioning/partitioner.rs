//! How Kafka's clients turn a key into a partition.

use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::hash::HashFunction;

/// A client's rule for placing keyed records: a hash function, and its handling of the sign bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Partitioner {
    /// The default in Java, franz-go, KafkaJS 2 and kafka-python.
    Murmur2,
    /// The default in librdkafka, and so in its C, Python, Go, .NET and Rust clients.
    Crc32,
    /// The default in sarama.
    Fnv1a,
    /// The default in KafkaJS 1, and `LegacyPartitioner` in KafkaJS 2.
    KafkajsLegacy,
    /// An option in sarama and kafka-go.
    Fnv1aReference,
    /// Ports of Java's partitioner that do not clear the sign bit.
    Murmur2Unsigned,
    /// An option in sarama.
    Fnv1aUnsigned,
    /// CRC32 with the sign bit cleared: sarama's and kafka-go's reference partitioner with that hash.
    Crc32Masked,
}

impl Partitioner {
    /// Every partitioner, the most common first.
    pub const ALL: [Self; 8] = [
        Self::Murmur2,
        Self::Crc32,
        Self::Fnv1a,
        Self::KafkajsLegacy,
        Self::Fnv1aReference,
        Self::Murmur2Unsigned,
        Self::Fnv1aUnsigned,
        Self::Crc32Masked,
    ];

    /// Its name in a plan.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Murmur2 => "murmur2",
            Self::Crc32 => "crc32",
            Self::Fnv1a => "fnv1a",
            Self::KafkajsLegacy => "kafkajs-legacy",
            Self::Fnv1aReference => "fnv1a-reference",
            Self::Murmur2Unsigned => "murmur2-unsigned",
            Self::Fnv1aUnsigned => "fnv1a-unsigned",
            Self::Crc32Masked => "crc32-masked",
        }
    }

    /// Where the client would put this key, or `None` where it would not hash it.
    pub fn partition(self, key: Option<&[u8]>, count: NonZeroU32) -> Option<i32> {
        match key? {
            // librdkafka partitions empty keys randomly, as it does null keys.
            [] if self == Self::Crc32 => None,
            key => Some((self.hash_key(key) % count).cast_signed()),
        }
    }

    /// The target partition of a copied record. A record that would not be hashed goes to `from` modulo `count`.
    pub fn map_partition(self, key: Option<&[u8]>, from: i32, count: NonZeroU32) -> i32 {
        self.partition(key, count).unwrap_or_else(|| modulo(from, count))
    }

    /// The number whose remainder is the partition, at any count.
    pub fn hash_key(self, key: &[u8]) -> u32 {
        self.apply_sign_rule(self.get_hash_function().hash_key(key))
    }

    pub(super) const fn get_hash_function(self) -> HashFunction {
        match self {
            Self::Murmur2 | Self::Murmur2Unsigned => HashFunction::Murmur2,
            Self::Crc32 | Self::Crc32Masked => HashFunction::Crc32,
            Self::Fnv1a | Self::Fnv1aReference | Self::Fnv1aUnsigned => HashFunction::Fnv1a,
            Self::KafkajsLegacy => HashFunction::KafkajsLegacy,
        }
    }

    pub(super) const fn apply_sign_rule(self, hash: u32) -> u32 {
        match self {
            Self::Murmur2 | Self::KafkajsLegacy | Self::Fnv1aReference | Self::Crc32Masked => hash & 0x7fff_ffff,
            Self::Crc32 | Self::Murmur2Unsigned | Self::Fnv1aUnsigned => hash,
            Self::Fnv1a => hash.cast_signed().unsigned_abs(),
        }
    }
}

impl fmt::Display for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

pub fn modulo(partition: i32, count: NonZeroU32) -> i32 {
    (partition.cast_unsigned() % count).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::Partitioner::{self, *};
    use std::num::NonZeroU32;

    fn get_partition(partitioner: Partitioner, key: &str, count: u32) -> Option<i32> {
        partitioner.partition(Some(key.as_bytes()), NonZeroU32::new(count).unwrap())
    }

    #[test]
    fn murmur2_matches_the_java_client() {
        for (key, signed) in [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)] {
            assert_eq!(murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED).cast_signed(), signed);
            assert_eq!(Murmur2.hash_key(key.as_bytes()).cast_signed(), signed & i32::MAX);
        }
    }

    #[test]
    fn kafkajs_legacy_is_not_murmur2() {
        assert_eq!(KafkajsLegacy.hash_key(b"foobar").cast_signed(), -309_133_275 & i32::MAX);
    }

    #[test]
    fn the_journal_stores_the_name_that_plans_use() {
        for partitioner in Partitioner::ALL {
            assert_eq!(serde_json::to_value(partitioner).unwrap(), partitioner.name());
        }
    }

    #[test]
    fn clients_disagree_about_one_key() {
        assert_eq!(get_partition(Murmur2, "TT0124", 15), Some(10));
        assert_eq!(get_partition(Crc32, "TT0124", 15), Some(9));
        assert_eq!(get_partition(Crc32, "SheetJS", 100), Some(26));
    }

    #[test]
    fn the_two_fnv1a_differ_on_the_lowest_hash() {
        assert_eq!(get_partition(Fnv1a, "1468509572224", 50), Some(48));
        assert_eq!(get_partition(Fnv1aReference, "1468509572224", 50), Some(0));
    }

    #[test]
    fn null_keys_are_never_hashed_and_empty_ones_not_by_crc32() {
        for partitioner in Partitioner::ALL {
            assert_eq!(partitioner.partition(None, NonZeroU32::MIN), None);
            assert_eq!(get_partition(partitioner, "", 4).is_none(), partitioner == Crc32);
        }
    }
}
