//! The last verification before groups leave the source, and the offsets that they get on the next topic.

use std::collections::BTreeMap;

use super::{copy_subscribers, copying, fencing, groups};
use crate::applications::drain::{LagProbe, count_offsets};
use crate::copy::{self, Translated};
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_plural, format_truncated_list};
use crate::inspect::GroupSnapshot;
use crate::kafka::{CommitMetadata, CommittedOffsets, EndOffsets, Membership};
use crate::migration::model::{CopyPhase, Role, TopicEvent, TranslatedOffsets};
use crate::migration::planner::GroupTransfer;
use crate::migration::queries::copies::build_copy_job;
use crate::migration::queries::duplicates::{is_stop_unverifiable, measure_source_lags};
use crate::migration::queries::source_changes::verify_source_config;
use crate::migration::steps::TopicContext;

/// JSON can make a string six times as long, and an event must fit in a journal record.
const METADATA_EVENT_BYTES: usize = 50_000;

/// Verifies again everything that the earlier steps established, and journals each group's offsets.
pub async fn verify_and_translate(topic: &TopicContext<'_>, transfer: GroupTransfer) -> Result<(), CommandError> {
    let (source, final_offsets) = (&topic.names.source, fencing::get_final_offsets(topic, Role::Source)?);
    let (snapshot, mut probe) = verify_source_is_unused(topic, &final_offsets).await?;
    let state = topic.get_state();
    let mut translations =
        BTreeMap::from_iter(state.groups.names.iter().map(|name| (name.clone(), TranslatedOffsets::default())));
    let mut positions =
        BTreeMap::from_iter(state.groups.names.iter().map(|name| (name.clone(), CommittedOffsets::default())));
    let mut metadata = BTreeMap::new();
    for group in snapshot.list_topic_groups(source) {
        let (name, unread_count) = (group.name(), count_offsets(&probe.fetch_unread_ranges(&group.commits).await?));
        if transfer != GroupTransfer::Translate && unread_count > 0 && !topic.plan.groups.ignores(name) {
            let members = if group.group.membership == Membership::Unknown { "" } else { " and no running member" };
            let message =
                format!("group `{name}` has {} on `{source}`{members}", format_plural(unread_count, "unread record"));
            return Err(CommandError::refused(ErrorCode::GroupBehind, message)
                .with_next("start it, or add it to `groups.ignore` to skip those records"));
        }
        if state.is_recreated() && is_stop_unverifiable(&group, &final_offsets) {
            topic.defer_event(TopicEvent::StandaloneGroupsFound([name.into()].into()));
        }
        let skipped_record_count = if transfer == GroupTransfer::Reset { unread_count } else { 0 };
        translations.insert(name.into(), TranslatedOffsets { skipped_record_count, ..TranslatedOffsets::default() });
        positions
            .insert(name.into(), if unread_count == 0 { final_offsets.clone().cast() } else { group.commits.clone() });
        if transfer != GroupTransfer::Keep {
            metadata.insert(group.group.name, group.metadata);
        }
    }
    if transfer == GroupTransfer::Translate {
        translations = translate_to_history_copy(topic, &snapshot, &positions).await?;
    }
    for (name, translation) in &mut translations {
        translation.metadata = metadata.remove(name).unwrap_or_default();
    }
    append_translations(topic, translations).await?;

    let lookup = topic.lookup();
    let verify_copy =
        async { if transfer == GroupTransfer::Translate { copying::verify_history(topic).await } else { Ok(()) } };
    futures::try_join!(fencing::verify_fence(topic, Role::Source), verify_source_config(&lookup), verify_copy).map(drop)
}

/// Fails if the source has other partitions than at the start, or a group has members on it.
async fn verify_source_is_unused(
    topic: &TopicContext<'_>,
    final_offsets: &EndOffsets,
) -> Result<(GroupSnapshot, LagProbe), CommandError> {
    let (lookup, source) = (topic.lookup(), &topic.names.source);
    let open_probe = async {
        Ok(match topic.lag_probe.take() {
            Some(mut probe) => probe.refresh_log_start_offsets().await.map(|()| probe)?,
            None => LagProbe::new(topic.cluster, source, final_offsets).await?,
        })
    };
    let (current, snapshot, probe) =
        futures::try_join!(lookup.require_topic(Role::Source), groups::discover_groups(topic), open_probe)?;
    if current.partition_count() != lookup.state.source.partitions {
        let message = format!("another client has given `{source}` {} partitions", current.partition_count());
        return Err(CommandError::refused(ErrorCode::CountChanged, message)
            .with_next("run `cutover rollback`, then start again"));
    }
    let running = groups::list_running_groups(topic.plan, &snapshot, source);
    if !running.is_empty() {
        let names = format_truncated_list(running.iter().map(groups::describe_members));
        return Err(CommandError::refused(
            ErrorCode::GroupRunning,
            format!("group {names} has started to read `{source}` again"),
        )
        .with_next("keep it stopped, or add it to `groups.ignore`"));
    }
    Ok((snapshot, probe))
}

async fn translate_to_history_copy(
    topic: &TopicContext<'_>,
    snapshot: &GroupSnapshot,
    positions: &BTreeMap<String, CommittedOffsets>,
) -> Result<BTreeMap<String, TranslatedOffsets>, CommandError> {
    copy_subscribers::check_groups(topic, snapshot).await?;
    let lookup = topic.lookup();
    if let Some(event) = measure_source_lags(&lookup, snapshot) {
        topic.defer_event(event);
    }
    let translations = translate_offsets(topic, CopyPhase::History, positions).await?;
    let without_offsets = lookup.state.groups.names.iter().filter(|&name| positions[name].is_empty());
    let names = format_truncated_list(without_offsets.map(|name| format!("`{name}`")));
    let has_history =
        lookup.state.get_last_checkpoint(CopyPhase::History).is_some_and(|last| last.get_stats().records > 0);
    if !names.is_empty() && has_history {
        topic.execution.add_note(format!(
            "group {names} has no offsets on `{}`, or they have expired, so it continues from the start of the history",
            topic.names.source
        )).await?;
    }
    Ok(translations)
}

/// Maps each group's `positions` in the topic that `phase` reads to offsets in the topic that it writes.
pub async fn translate_offsets(
    topic: &TopicContext<'_>,
    phase: CopyPhase,
    positions: &BTreeMap<String, CommittedOffsets>,
) -> Result<BTreeMap<String, TranslatedOffsets>, CommandError> {
    let lookup = topic.lookup();
    let checkpoints =
        Vec::from_iter(lookup.state.list_checkpoints(phase).iter().map(|checkpoint| (**checkpoint).clone()));
    let results =
        copy::translate_offsets(topic.cluster, &build_copy_job(&lookup, phase), &checkpoints, positions).await?;
    let convert = |Translated { offsets, redelivered }| TranslatedOffsets {
        offsets: Some(offsets),
        redelivered_record_count: redelivered,
        ..TranslatedOffsets::default()
    };
    Ok(results.into_iter().map(|(group, result)| (group, convert(result))).collect())
}

/// The events may span several records.
pub async fn append_translations(
    topic: &TopicContext<'_>,
    translations: BTreeMap<String, TranslatedOffsets>,
) -> Result<(), CommandError> {
    if translations.is_empty() {
        return Ok(());
    }
    let events = translations.into_iter().flat_map(|(group, translation)| build_events(group, translation));
    events.for_each(|event| topic.defer_event(event));
    topic.execution.journal.flush().await
}

/// One group's metadata can be larger than a record, so it follows the offsets in parts.
fn build_events(group: String, translation: TranslatedOffsets) -> Vec<TopicEvent> {
    let TranslatedOffsets { offsets, redelivered_record_count, skipped_record_count, metadata: mut remaining } =
        translation;
    let mut events = vec![TopicEvent::OffsetsTranslated {
        group: group.clone(),
        offsets,
        redelivered_record_count,
        skipped_record_count,
    }];
    while !remaining.is_empty() {
        let (mut metadata, mut metadata_bytes) = (CommitMetadata::new(), 0);
        while metadata_bytes < METADATA_EVENT_BYTES
            && let Some((partition, text)) = remaining.pop_first()
        {
            metadata_bytes += text.len();
            metadata.insert(partition, text);
        }
        events.push(TopicEvent::CommitMetadataSaved { group: group.clone(), metadata });
    }
    events
}
