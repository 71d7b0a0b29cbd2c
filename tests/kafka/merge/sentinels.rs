//! Special values in commits and records.

use serde_json::json;

use super::barrier::{assert_barrier_blocks, receive_record, receive_values};
use super::protocol::{commit_offset, produce_record};
use super::{TopicPair, create_records, parse_lines};
use crate::support::Record;

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn commit_that_is_negative_or_out_of_range_starts_at_the_beginning_and_does_not_open_the_barrier() {
    // KafkaJS commits -2 and -1. To librdkafka, -2001 means one record before the end.
    for offset in [-2, -1, -2001, 1_000] {
        let pair = TopicPair::new(2, 1);
        let records = create_records("k", 1, 0..2).into_iter().map(|record| Record { partition: Some(0), ..record });
        pair.kafka.produce(&pair.old, &records.collect::<Vec<_>>());
        pair.kafka.produce(&pair.new, &create_records("k", 1, 2..3));
        for (topic, partition) in [(&*pair.old, 0), (&*pair.old, 1), (&pair.new, 0)] {
            commit_offset(&pair.kafka, &pair.group, topic, partition, offset);
        }

        let member = pair.join_group(&[]).await;
        let old_records = [receive_record(&member).await, receive_record(&member).await];
        assert!(
            old_records.iter().map(|record| (record.is_old(), record.offset())).eq([(true, 0), (true, 1)]),
            "{offset}"
        );
        assert_barrier_blocks(&member).await;
        old_records.into_iter().for_each(|record| record.finish());
        assert_eq!(receive_values(&member, 1).await, ["2"]);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn commit_beyond_the_end_offset_does_not_count_as_the_end() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &create_records("k", 1, 0..2));
    commit_offset(&pair.kafka, &pair.group, &pair.old, 0, 1_000);
    assert_eq!(pair.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stdout.lines().count(), 2);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn timestamps_and_header_names_are_delivered_as_stored() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.replace_topic_config(&pair.old, &[("retention.ms", "-1")]);
    for (timestamp, header_name) in [(0, &b"\xff"[..]), (-1, b""), (-5, b"a\0b")] {
        produce_record(&pair.kafka, &pair.old, timestamp, header_name);
    }
    // Through both outputs in turn.
    let forwarded = TopicPair::new(1, 1);
    forwarded.kafka.replace_topic_config(&forwarded.old, &[("retention.ms", "-1")]);
    pair.merge().args(["--to-topic", &forwarded.old, "--exit-at-end"]).run().assert_success();
    let plan_lines = parse_lines(&forwarded.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stdout);
    let actual: Vec<_> = plan_lines.iter().map(|line| json!([line["timestamp"], line["headers"][0]])).collect();
    let expected = [
        json!([0, { "key_base64": "/w==", "value": null }]),
        json!([null, { "key": "", "value": null }]),
        json!([-5, { "key": "a\0b", "value": null }]),
    ];
    assert_eq!(actual, expected);
}
