//! Translates a group's offsets in the source to offsets in the target.
//!
//! Checkpoints hold the source and target offsets of each chunk. Only a chunk that a
//! group has read part of needs a replay.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::checkpoint::{create_ranges, get_offset_or_zero, to_offset_list};
use super::order::{MergeOrder, RecordSource};
use super::{Checkpoint, CopyJob, Error, PartitionMapping};
use crate::kafka::{self, Cluster, CommittedOffsets, Ranges};
use crate::runtime;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Translated {
    /// In each target partition, the first copied record that the group has not read.
    pub offsets: CommittedOffsets,
    /// Records past those offsets that it has read. An upper bound if the source has lost records.
    pub redelivered: u64,
}

/// `checkpoints` are all that one copy has saved, in order. A partition on which a group has no
/// commit counts as unread.
pub async fn translate_offsets(
    cluster: &Cluster,
    job: &CopyJob,
    checkpoints: &[Checkpoint],
    groups: &BTreeMap<String, CommittedOffsets>,
) -> Result<BTreeMap<String, Translated>, Error> {
    let (cluster, job, checkpoints) = (cluster.clone(), job.clone(), checkpoints.to_vec());
    let commits: Vec<_> = groups.values().map(to_offset_list).collect();
    let translated = runtime::spawn_on_thread(async move {
        translate_from(|ranges| job.open_source_reader(&cluster, ranges), job.mapping, &checkpoints, &commits).await
    });
    Ok(groups.keys().cloned().zip(translated.await?).collect())
}

pub(super) async fn translate_from<S: RecordSource>(
    mut open: impl FnMut(&Ranges) -> S,
    mapping: PartitionMapping,
    checkpoints: &[Checkpoint],
    commits: &[Vec<i64>],
) -> Result<Vec<Translated>, kafka::Error> {
    let ends = checkpoints.last().map_or(&[][..], |last| &last.target_ends);
    let mut groups: Vec<_> =
        commits.iter().map(|commits| Group { commits, first_unread: vec![None; ends.len()], redelivered: 0 }).collect();
    for [from, to] in checkpoints.array_windows() {
        let chunk = Chunk { from, to };
        let mut unresolved: Vec<_> =
            groups.iter_mut().filter_map(|group| (!group.account_from_checkpoints(&chunk)).then_some(group)).collect();
        if unresolved.is_empty() {
            continue;
        }
        let mut replayed_groups: Vec<Group> = unresolved.iter().map(|group| (**group).clone()).collect();
        let mut source = open(&create_ranges(&from.positions, &to.positions));
        let mut order = MergeOrder::new(mapping, from, &mut source).await?;
        let mut target_offsets = from.target_ends.clone();
        let replay = order.visit_records(&mut source, |target, record| {
            for group in &mut replayed_groups {
                group.observe_record(record.partition as usize, record.offset, target, target_offsets[target]);
            }
            target_offsets[target] += 1;
            ControlFlow::<()>::Continue(())
        });
        replay.await?;
        // The source can only lose records, so the same counts mean the same records.
        for (group, replayed_group) in unresolved.iter_mut().zip(replayed_groups) {
            if target_offsets == to.target_ends {
                **group = replayed_group;
            } else {
                group.redeliver_chunk(&chunk, chunk.count_read_offsets(group.commits).min(chunk.count_records()));
            }
        }
    }
    let translated = |group: Group| Translated {
        offsets: (0..).zip(group.first_unread.iter().zip(ends).map(|(first, &end)| first.unwrap_or(end))).collect(),
        redelivered: group.redelivered,
    };
    Ok(groups.into_iter().map(translated).collect())
}

struct Chunk<'a> {
    from: &'a Checkpoint,
    to: &'a Checkpoint,
}

impl Chunk<'_> {
    fn count_records(&self) -> u64 {
        self.to.stats.records - self.from.stats.records
    }

    /// Each source partition that has records in the chunk, with their start and end offsets.
    fn iter_source_ranges(&self) -> impl Iterator<Item = (usize, i64, i64)> {
        (0..self.to.positions.len())
            .map(|partition| {
                (partition, get_offset_or_zero(&self.from.positions, partition), self.to.get_copied_end(partition))
            })
            .filter(|(_, start, end)| start < end)
    }

    fn count_offsets(&self) -> u64 {
        self.iter_source_ranges().map(|(_, start, end)| end.abs_diff(start)).sum()
    }

    fn count_read_offsets(&self, commits: &[i64]) -> u64 {
        self.iter_source_ranges()
            .map(|(partition, start, end)| get_offset_or_zero(commits, partition).clamp(start, end).abs_diff(start))
            .sum()
    }

    /// Each target partition that has records in the chunk, with their start offset and count.
    fn get_target_ranges(&self) -> impl Iterator<Item = (usize, i64, u64)> {
        let ends = self.from.target_ends.iter().zip(&self.to.target_ends).enumerate();
        ends.map(|(target, (&start, &end))| (target, start, end.abs_diff(start))).filter(|(_, _, count)| *count > 0)
    }
}

#[derive(Clone)]
struct Group<'a> {
    commits: &'a [i64],
    /// By target partition.
    first_unread: Vec<Option<i64>>,
    redelivered: u64,
}

impl Group<'_> {
    /// Accounts for the chunk from its checkpoints alone, if they are enough to do so exactly.
    fn account_from_checkpoints(&mut self, chunk: &Chunk) -> bool {
        let (read_count, offsets) = (chunk.count_read_offsets(self.commits), chunk.count_offsets());
        let has_unread = |target: usize| self.first_unread[target].is_some();
        if read_count == offsets {
            self.redelivered += chunk
                .get_target_ranges()
                .filter(|&(target, ..)| has_unread(target))
                .map(|(.., count)| count)
                .sum::<u64>();
        } else if read_count == 0
            || (offsets == chunk.count_records() && chunk.get_target_ranges().all(|(target, ..)| has_unread(target)))
        {
            self.redeliver_chunk(chunk, read_count);
        } else {
            return false;
        }
        true
    }

    /// Marks the whole chunk as unread. The group has already read `read_count` of its records.
    fn redeliver_chunk(&mut self, chunk: &Chunk, read_count: u64) {
        for (target, start, _) in chunk.get_target_ranges() {
            self.first_unread[target].get_or_insert(start);
        }
        self.redelivered += read_count;
    }

    fn observe_record(&mut self, partition: usize, offset: i64, target: usize, target_offset: i64) {
        if offset >= get_offset_or_zero(self.commits, partition) {
            self.first_unread[target].get_or_insert(target_offset);
        } else if self.first_unread[target].is_some() {
            self.redelivered += 1;
        }
    }
}
