//! Properties of the merge, of chunks and of translation, over partitions held in memory.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use futures::executor::block_on;
use proptest::collection::vec;
use proptest::prelude::*;

use super::audit::{Comparison, ComparisonResult, Replay};
use super::checkpoint::{create_ranges, from_offset_list, get_offset_or_zero};
use super::order::{MergeOrder, RecordSource};
use super::read_back::ExpectedBatches;
use super::schedule::{CatchUp, CatchUpStatus};
use super::translate::translate_from;
use super::{Checkpoint, CheckpointStore, Copier, CopyBound, CopyJob, OffsetRanges, PartitionMapping};
use crate::kafka::{
    Cluster, Code, Codec, DeliveryReport, Error, Ranges, RecordView, Writer, WriterConfig, encode_body,
};
use crate::partitioning::Partitioner;

#[derive(Clone, Debug, PartialEq)]
struct Record {
    partition: i32,
    offset: i64,
    timestamp: i64,
    body: Vec<u8>,
}

type Topic = Vec<Vec<Record>>;

/// A record at an offset divisible by 3 must be loaded before it is taken, as the first of a batch must.
struct InMemorySource {
    partitions: Vec<VecDeque<Record>>,
    last_record: Option<Record>,
    loaded_partition: Option<i32>,
}

impl InMemorySource {
    fn open(topic: &Topic, ranges: &Ranges) -> Self {
        let within = |record: &&Record| ranges.get(&record.partition).is_some_and(|r| r.contains(&record.offset));
        let partitions = topic.iter().map(|records| records.iter().filter(within).cloned().collect()).collect();
        Self { partitions, last_record: None, loaded_partition: None }
    }
}

impl RecordSource for InMemorySource {
    fn get_loaded_timestamp(&self, partition: i32) -> Option<i64> {
        let record = self.partitions[partition as usize].front()?;
        (record.offset % 3 != 0 || self.loaded_partition == Some(partition)).then_some(record.timestamp)
    }

    fn get_loaded_partition(&self) -> Option<i32> {
        self.loaded_partition
    }

    fn take_record(&mut self, partition: i32) -> RecordView<'_> {
        assert!(self.get_loaded_timestamp(partition).is_some(), "partition {partition} has no loaded record");
        self.loaded_partition = None;
        let record = self.last_record.insert(self.partitions[partition as usize].pop_front().unwrap());
        RecordView::new(partition, record.offset, record.timestamp, &record.body)
    }

    async fn peek_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        Ok(self.partitions[partition as usize].front().map(|record| record.timestamp))
    }

    async fn load_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        self.loaded_partition = Some(partition);
        self.peek_timestamp(partition).await
    }

    async fn load_any_partition(&mut self) -> Result<bool, Error> {
        let longest = self.partitions.iter().max_by_key(|records| records.len());
        self.loaded_partition = longest.and_then(VecDeque::front).map(|record| record.partition);
        Ok(self.loaded_partition.is_some())
    }
}

/// Up to five partitions, with gaps in their offsets, and timestamps that tie and run backwards.
fn generate_topic() -> impl Strategy<Value = Topic> {
    let record = (prop_oneof![4 => Just(0i64), 1 => 1..3i64], -1..20i64, proptest::option::of(0..9u8));
    vec(vec(record, 0..12), 1..6).prop_map(|partitions| {
        let partition = |(partition, records): (i32, Vec<(i64, i64, Option<u8>)>)| {
            let mut offset = -1;
            let record = |(gap, timestamp, key): (i64, i64, Option<u8>)| {
                offset += 1 + gap;
                let (key, value) = (key.map(|key| [key]), format!("{partition}@{offset}"));
                let (key, value) = (key.as_ref().map(|key| &key[..]), Some(value.as_bytes()));
                Record { partition, offset, timestamp, body: encode_body(key, value, []) }
            };
            records.into_iter().map(record).collect()
        };
        (0..).zip(partitions).map(partition).collect()
    })
}

fn generate_mapping() -> impl Strategy<Value = PartitionMapping> {
    prop_oneof![Just(PartitionMapping::Modulo), Just(PartitionMapping::Key(Partitioner::Murmur2))]
}

/// Each partition ends in a transaction marker.
fn get_end_offsets(topic: &Topic) -> Vec<i64> {
    topic.iter().map(|records| records.last().map_or(0, |last| last.offset + 2)).collect()
}

/// Copies one round in chunks of the given lengths and one more, each from its checkpoint alone.
fn copy_topic(topic: &Topic, mapping: PartitionMapping, targets: usize, chunks: &[usize]) -> (Topic, Vec<Checkpoint>) {
    let mut target = vec![Vec::new(); targets];
    let mut checkpoint = Checkpoint::new(from_offset_list(&[]), from_offset_list(&vec![0; targets]));
    checkpoint.start_round(&from_offset_list(&get_end_offsets(topic)), 1000);
    let mut saved = vec![checkpoint.clone()];
    for &length in chunks.iter().chain(&[usize::MAX]) {
        if !checkpoint.is_in_round() {
            break;
        }
        let mut source = InMemorySource::open(topic, &create_ranges(&checkpoint.positions, &checkpoint.bounds));
        let mut order = block_on(MergeOrder::new(mapping, &checkpoint, &mut source)).unwrap();
        let mut copied_ends: Vec<_> = (0..topic.len()).map(|partition| checkpoint.get_copied_end(partition)).collect();
        for _ in 0..length {
            let next = order.visit_records(&mut source, |partition, _| ControlFlow::Break(partition));
            let Some(partition) = block_on(next).unwrap() else { break };
            let record = source.last_record.take().unwrap();
            copied_ends[record.partition as usize] = record.offset + 1;
            checkpoint.target_ends[partition] += 1;
            checkpoint.stats.records += 1;
            target[partition].push(record);
        }
        let position = |p: usize| if source.partitions[p].is_empty() { checkpoint.bounds[p] } else { copied_ends[p] };
        let positions = (0..topic.len()).map(position).collect();
        checkpoint.apply_chunk(positions, &copied_ends);
        saved.push(checkpoint.clone());
    }
    (target, saved)
}

fn is_read(record: &Record, commits: &[i64]) -> bool {
    record.offset < get_offset_or_zero(commits, record.partition as usize)
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn every_record_is_copied_once_and_in_its_partitions_order(
        topic in generate_topic(), mapping in generate_mapping(), targets in 1..7usize,
    ) {
        let (target, _) = copy_topic(&topic, mapping, targets, &[]);
        prop_assert_eq!(target.concat().len(), topic.concat().len());
        for records in &target {
            for (index, record) in records.iter().enumerate() {
                let predecessors = records[..index].iter().filter(|other| other.partition == record.partition);
                prop_assert!(predecessors.map(|other| other.offset).all(|offset| offset < record.offset));
            }
        }
    }

    #[test]
    fn partitions_that_are_in_time_order_merge_into_time_order(mut topic in generate_topic(), targets in 1..7usize) {
        for records in &mut topic {
            let mut times: Vec<_> = records.iter().map(|record| record.timestamp).collect();
            times.sort_unstable();
            *records = records.drain(..).zip(times).map(|(record, timestamp)| Record { timestamp, ..record }).collect();
        }
        let (target, _) = copy_topic(&topic, PartitionMapping::Key(Partitioner::Murmur2), targets, &[]);
        prop_assert!(target.iter().all(|records| records.is_sorted_by_key(|record| record.timestamp)));
    }

    #[test]
    fn a_resumed_copy_equals_an_uninterrupted_one(
        topic in generate_topic(), mapping in generate_mapping(), targets in 1..7usize, chunks in vec(0..9usize, 0..6),
    ) {
        let (target, saved) = copy_topic(&topic, mapping, targets, &chunks);
        prop_assert_eq!(target, copy_topic(&topic, mapping, targets, &[]).0);
        for checkpoint in saved {
            let stored = serde_json::to_string(&checkpoint).unwrap();
            prop_assert_eq!(serde_json::from_str::<Checkpoint>(&stored).unwrap(), checkpoint);
        }
    }

    #[test]
    fn translation_finds_the_first_unread_record_and_counts_the_rest(
        topic in generate_topic(), mapping in generate_mapping(), targets in 1..7usize, chunks in vec(0..9usize, 0..6),
        groups in vec(vec(0..16i64, 0..6), 1..4),
    ) {
        let (target, saved) = copy_topic(&topic, mapping, targets, &chunks);
        let open = |ranges: &Ranges| InMemorySource::open(&topic, ranges);
        for (commits, translated) in groups.iter().zip(block_on(translate_from(open, mapping, &saved, &groups)).unwrap()) {
            let mut redelivered = 0;
            for (partition, records) in (0..).zip(&target) {
                let first = records.iter().take_while(|record| is_read(record, commits)).count();
                prop_assert_eq!(translated.offsets[&partition], first as i64);
                redelivered += records[first..].iter().filter(|record| is_read(record, commits)).count();
            }
            prop_assert_eq!(translated.redelivered, redelivered as u64);
        }
    }

    #[test]
    fn translation_skips_nothing_when_the_source_has_lost_records(
        mut topic in generate_topic(), mapping in generate_mapping(), targets in 1..7usize, chunks in vec(0..9usize, 0..6),
        commits in vec(0..16i64, 5), lost in 2..6i64,
    ) {
        let (target, saved) = copy_topic(&topic, mapping, targets, &chunks);
        topic.iter_mut().for_each(|records| records.retain(|record| record.offset % lost != 1));
        let open = |ranges: &Ranges| InMemorySource::open(&topic, ranges);
        let translated = block_on(translate_from(open, mapping, &saved, std::slice::from_ref(&commits))).unwrap().remove(0);
        let mut redelivered = 0;
        for (partition, records) in (0..).zip(&target) {
            let (skipped, delivered) = records.split_at(translated.offsets[&partition] as usize);
            prop_assert!(skipped.iter().all(|record| is_read(record, &commits)));
            redelivered += delivered.iter().filter(|record| is_read(record, &commits)).count();
        }
        prop_assert!(translated.redelivered >= redelivered as u64);
    }

    #[test]
    fn a_drained_group_gets_the_end_offsets_without_a_read(
        topic in generate_topic(), mapping in generate_mapping(), targets in 1..7usize, chunks in vec(0..9usize, 0..6),
    ) {
        let (_, saved) = copy_topic(&topic, mapping, targets, &chunks);
        let last_marker_offsets = get_end_offsets(&topic).iter().map(|end| (end - 1).max(0)).collect();
        let open = |_: &Ranges| -> InMemorySource { panic!("the source was read") };
        let translated = block_on(translate_from(open, mapping, &saved, &[last_marker_offsets])).unwrap().remove(0);
        prop_assert_eq!(translated.offsets, saved.last().unwrap().target_ends().cast());
        prop_assert_eq!(translated.redelivered, 0);
    }

    #[test]
    fn catch_up_terminates_and_fails_only_on_a_faster_source(
        mut left in 1..1_000_000_000u64, overhead in 0.001..0.4f64, growth in prop_oneof![0.0..0.7f64, 1.1..3.0f64],
    ) {
        const COPIED_PER_SECOND: f64 = 100_000.0;
        let mut catch_up = CatchUp::default();
        let status = (0..100).find_map(|_| {
            let (copied, duration) = (left, overhead + left as f64 / COPIED_PER_SECOND);
            left = (duration * growth * COPIED_PER_SECOND) as u64;
            Some(catch_up.evaluate_round(copied, Duration::from_secs_f64(duration), left)).filter(|&v| v != CatchUpStatus::Continue)
        });
        prop_assert!(status == Some(CatchUpStatus::CaughtUp) || (growth > 1.0 && status.is_some()));
    }
}

/// Compares a target partition that holds `found` with a replay that gives `a`, `b`, `c`. Lower-case records have
/// the copy's producer ID, which a legacy checkpoint lacks.
fn compare_target(found: &str, is_legacy: bool) -> ComparisonResult {
    const PRODUCER_ID: i64 = 7;
    let mut last = Checkpoint::new(from_offset_list(&[0]), from_offset_list(&[10]));
    if !is_legacy {
        last.add_producer_id(PRODUCER_ID);
    }
    last.start_round(&from_offset_list(&[9]), 1000);
    let digests = vec![b"abc".iter().take(found.len()).copied().map(u64::from).collect()];
    let mut comparison = Comparison::new(Replay { digests, keys: None }, &last);
    for (offset, name) in (10..).zip(found.bytes()) {
        comparison.add_record(0, offset, name.into(), PRODUCER_ID + i64::from(name.is_ascii_uppercase()));
    }
    comparison.finish(&[10 + found.len() as i64])
}

#[test]
fn only_an_exact_prefix_is_resumed_and_foreign_records_are_never_classified_as_copies() {
    let foreign = |runs: &[(i64, i64)]| {
        ComparisonResult::Foreign(OffsetRanges::from(vec![(0, runs.iter().map(|&(start, end)| start..end).collect())]))
    };
    for is_legacy in [false, true] {
        assert!(matches!(compare_target("ab", is_legacy), ComparisonResult::Prefix(_)));
        for copies in ["ba", "aab", "xyab"] {
            assert_eq!(compare_target(copies, is_legacy), ComparisonResult::Copies);
        }
        assert_eq!(compare_target("aXYbzZ", is_legacy), foreign(&[(11, 13), (15, 16)]));
    }
    assert_eq!(compare_target("xy", false), ComparisonResult::Copies);
    assert_eq!(compare_target("xy", true), foreign(&[(10, 12)]));
}

/// Whether the read-back and the audit accept a compacted partition. `stored` has the offset and body of each record.
fn check_compacted_target(written: &[Vec<u8>], stored: &[(i64, Vec<u8>)]) -> [bool; 2] {
    let written = written.iter().map(|body| RecordView::new(0, 0, 1, body));
    let digests = Vec::from_iter(written.map(|record| (record.digest(), record.compute_key_digest())));
    let stored = Vec::from_iter(stored.iter().map(|(offset, body)| RecordView::new(0, *offset, 1, body)));

    let mut expected = ExpectedBatches::default();
    for (start, batch) in (0..).step_by(3).zip(digests.chunks(3)) {
        let (offsets, record_digests) = (start..start + batch.len() as i64, batch.to_vec());
        expected.push_report(DeliveryReport { partition: 0, offsets, crc: 0, digest: None, record_digests });
    }
    let has_equal_records = stored.iter().all(|record| expected.check_record(record).is_ok());
    expected.skip_missing_records(0, i64::MAX);

    let last = Checkpoint::new(from_offset_list(&[0]), from_offset_list(&[0]));
    let (record_digests, keys) = digests.iter().copied().unzip();
    let mut comparison = Comparison::new(Replay { digests: vec![record_digests], keys: Some(vec![keys]) }, &last);
    stored.iter().for_each(|record| comparison.add_record(0, record.offset, record.digest(), -1));
    let is_prefix = matches!(comparison.finish(&[digests.len() as i64]), ComparisonResult::Prefix(_));
    [has_equal_records && expected.check_missing_keys().is_ok(), is_prefix]
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn a_compacted_target_may_lack_only_superseded_records_and_tombstones(
        records in vec((0..3u8, proptest::bool::weighted(0.2), proptest::bool::weighted(0.3)), 1..14),
        altered_index in any::<proptest::sample::Index>(),
    ) {
        let encode = |(offset, &(key, is_tombstone, _)): (u8, &(u8, bool, bool))| {
            encode_body(Some(&[key]), (!is_tombstone).then_some(&[offset][..]), [])
        };
        let written = Vec::from_iter((0..).zip(&records).map(encode));
        let mut stored = Vec::from_iter((0..).zip(written.clone()).filter(|&(offset, _)| !records[offset as usize].2));
        let has_lost_value = (0..3).any(|key| records.iter().rfind(|record| record.0 == key) == Some(&(key, false, true)));
        prop_assert_eq!(check_compacted_target(&written, &stored), [!has_lost_value; 2]);
        if !stored.is_empty() {
            altered_index.get_mut(&mut stored).1 = encode_body(Some(&[0]), Some(b"altered"), []);
            prop_assert_eq!(check_compacted_target(&written, &stored), [false; 2]);
        }
    }
}

/// Copies four batches of 100 records, one without a key, into a topic that accepts only batches of 4 KB.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_copy_respects_the_size_limit_and_the_key_requirement_of_its_target() {
    struct DiscardingStore;
    impl CheckpointStore for DiscardingStore {
        async fn save_checkpoint(&mut self, _: &Checkpoint) -> Result<(), crate::error::CommandError> {
            Ok(())
        }

        fn report_progress(&mut self, _: super::Progress) {}
    }
    let (cluster, source) = crate::testing::new_topic().await;
    let (_, target) = crate::testing::create_topic_with_config(&[("max.message.bytes", "4000")]).await;
    let mut bodies = vec![encode_body(Some(b"key"), Some(&[7; 100]), []); 400];
    bodies[250] = encode_body(None, Some(b"value"), []);
    write_batches(&cluster, &source, bodies.chunks(100)).await;
    let copy = async |checkpoint, requires_keys| {
        let job = CopyJob { requires_keys, may_be_compacted: true, ..create_job(&source, &target) };
        let bound = CopyBound::EndOffsets(cluster.fetch_high_watermarks(&source).await.unwrap());
        Copier::open(&cluster, job, checkpoint).await?.run(bound, &mut DiscardingStore).await
    };
    let mut first = Checkpoint::new(from_offset_list(&[0]), from_offset_list(&[0]));
    first.add_producer_id(i64::MAX);
    first.start_round(&from_offset_list(&[400]), 1000);
    let result = copy(first.clone(), true).await;
    assert!(matches!(result, Err(super::Error::KeylessRecord { partition: 0, offset: 250, .. })), "{result:?}");
    let last = copy(first, false).await.unwrap();
    assert_eq!(last.target_ends, [400]);

    write_batches(&cluster, &source, [&[encode_body(Some(b"key"), Some(&[7; 4000]), [])][..]]).await;
    let result = copy(last, false).await;
    assert!(
        matches!(&result, Err(super::Error::Kafka(error)) if error.code == Code::MessageSizeTooLarge),
        "{result:?}"
    );
}

/// Writes the record bodies of each of `batches` as one uncompressed batch, to partition 0.
async fn write_batches(cluster: &Cluster, topic: &str, batches: impl IntoIterator<Item = &[Vec<u8>]>) {
    let config = WriterConfig {
        topic,
        topic_id: None,
        end_offsets: &from_offset_list(&[0]),
        is_exclusive: false,
        codec: Codec::None,
        max_batch_bytes: 1 << 20,
        reports_records: false,
    };
    let mut writer = Writer::open(cluster.config(), &config).await.unwrap();
    for bodies in batches {
        bodies.iter().for_each(|body| writer.append(0, &RecordView::new(0, 0, crate::runtime::get_time_ms(), body)));
        writer.flush().await.unwrap();
    }
}

fn create_job(source: &str, target: &str) -> CopyJob {
    CopyJob {
        source: source.into(),
        target: target.into(),
        source_id: None,
        target_id: None,
        mapping: PartitionMapping::Modulo,
        rate: None,
        codec: None,
        source_size: None,
        may_be_compacted: false,
        requires_keys: false,
    }
}

mod long {
    use super::super::deletions::count_deleted_keys;
    use super::super::{count_late_duplicates, find_foreign_ranges, translate_offsets};
    use super::*;
    use crate::kafka;

    /// Each read retries until its stall timeout, since the broker's metadata could be stale.
    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Kafka: run scripts/test --long"]
    async fn no_reader_accepts_a_topic_with_another_id() {
        let ((cluster, name), (_, other_name)) =
            futures::join!(crate::testing::new_topic(), crate::testing::new_topic());
        write_batches(&cluster, &name, [&vec![encode_body(Some(b"key"), Some(b"value"), []); 2][..]]).await;

        let other_topic = cluster.describe_topic(&other_name).await.unwrap().unwrap();
        let id = Some(other_topic.id.clone());
        let job = CopyJob { source_id: id.clone(), target_id: id, ..create_job(&name, &name) };
        let target = kafka::Topic { name, ..other_topic };
        let first = Checkpoint::new(from_offset_list(&[0]), from_offset_list(&[0]));
        let mut last = Checkpoint { positions: vec![2], target_ends: vec![2], ..first.clone() };
        last.stats.records = 2;
        let (checkpoints, groups) = ([first.clone(), last.clone()], [("group".into(), from_offset_list(&[1]))].into());
        let errors: [_; 4] = futures::join!(
            async { find_foreign_ranges(&cluster, &job, &first).await.unwrap_err() },
            async { translate_offsets(&cluster, &job, &checkpoints, &groups).await.unwrap_err() },
            async { count_late_duplicates(&cluster, &target, &first).await.unwrap_err() },
            async { count_deleted_keys(&cluster, &job, &last, None).await.unwrap_err() },
        )
        .into();
        for error in errors {
            assert!(error.to_string().contains("another topic has its name"), "{error}");
        }
    }
}
