//! Finds keys that have a value in the target, although the source has deleted them.
//!
//! That happens when compaction removes a tombstone before the copy reads it, and after the copy has read the key's
//! value. Compaction removes the value first, so the source then has no record of the key.

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoint::create_ranges;
use super::order::count_partitions;
use super::{Checkpoint, CopyJob, Error};
use crate::kafka::{self, Cluster, Positions, Ranges, Reader};
use crate::runtime;

/// Bounds memory. With more keys than this, the topics are read once for each shard of the keys.
const MAX_KEY_COUNT: usize = 3_500_000;
/// A key is missed if compaction replaces its record with one beyond the scanned range, so the scan is extended.
const MAX_SCAN_EXTENSIONS: usize = 8;

/// The keys whose hash is `remainder` modulo `modulus`.
#[derive(Clone, Copy)]
struct Shard {
    modulus: u64,
    remainder: u64,
}

/// `retention_ms` is the source's, if it also deletes records by age. Older values are ignored.
pub async fn count_deleted_keys(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
    retention_ms: Option<i64>,
) -> Result<u64, Error> {
    let (mut shards, mut deleted_count) = (vec![Shard { modulus: 1, remainder: 0 }], 0);
    while let Some(shard) = shards.pop() {
        let ranges = create_ranges(&last.target_base, &last.target_ends);
        let reader = job.open_target_reader(cluster, &ranges);
        match runtime::spawn_on_thread(collect_live_keys(reader, shard, retention_ms)).await? {
            Some(keys) => deleted_count += count_missing_keys(cluster, job, last, keys).await?,
            None => {
                let Shard { modulus, remainder } = shard;
                shards.extend([0, modulus].map(|step| Shard { modulus: modulus * 2, remainder: remainder + step }));
            }
        }
    }
    Ok(deleted_count)
}

/// The keys whose last record is not a tombstone, or `None` if there are too many.
async fn collect_live_keys(
    mut reader: Reader,
    shard: Shard,
    retention_ms: Option<i64>,
) -> Result<Option<HashSet<u64>>, kafka::Error> {
    let expired_timestamps = 0..retention_ms.map_or(0, |retention_ms| runtime::get_time_ms() - retention_ms);
    let mut keys = HashSet::default();
    while let Some(record) = reader.next_record().await? {
        let hash = record.key().map(|key| hash_key(key, record.partition as usize));
        let Some(hash) = hash.filter(|hash| hash % shard.modulus == shard.remainder) else { continue };
        if record.value().is_none() || expired_timestamps.contains(&record.timestamp) {
            keys.remove(&hash);
        } else if keys.insert(hash) && keys.len() > MAX_KEY_COUNT {
            return Ok(None);
        }
    }
    Ok(Some(keys))
}

/// How many of `keys` have no record in the source.
async fn count_missing_keys(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
    mut keys: HashSet<u64>,
) -> Result<u64, Error> {
    let (mapping, target_count) = (job.mapping, count_partitions(&last.target_ends));
    let mut positions: Positions = cluster.fetch_log_start_offsets(&job.source).await?.cast();
    for _ in 0..=MAX_SCAN_EXTENSIONS {
        let ends = cluster.fetch_last_stable_offsets(&job.source).await?;
        let ranges: Ranges = positions.ranges_to(&ends);
        if keys.is_empty() || ranges.is_empty() {
            break;
        }
        let mut reader = job.open_source_reader(cluster, &ranges);
        let remove_present_keys = async move {
            while let Some(record) = reader.next_record().await? {
                if let Some(key) = record.key() {
                    keys.remove(&hash_key(key, mapping.choose_partition(&record, target_count)));
                }
            }
            Ok::<_, kafka::Error>(keys)
        };
        keys = runtime::spawn_on_thread(remove_present_keys).await?;
        positions = ends.cast();
    }
    Ok(keys.len() as u64)
}

/// Compaction is per partition, so a key in two partitions is two keys.
fn hash_key(key: &[u8], target_partition: usize) -> u64 {
    xxh3_64_with_seed(key, target_partition as u64)
}
