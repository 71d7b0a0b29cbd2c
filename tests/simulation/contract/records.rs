//! Appending, fetching and deleting records.

use std::time::Duration;

use kafka_protocol::ResponseError::{OffsetOutOfRange, OutOfOrderSequenceNumber};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, InitProducerIdRequest};
use tokio::time::Instant;

use super::session::{TIMESTAMP_MS, create_batch};
use super::{Session, declare_contracts, wait_until};
use crate::cluster::batch::ProducerStamp;

declare_contracts!(
    idempotent_sequences_are_checked,
    fetch_waits_for_records,
    fetch_below_the_log_start_is_out_of_range,
    offsets_are_found_by_timestamp,
);

async fn idempotent_sequences_are_checked(session: &Session) {
    session.create_topic(&[]).await;
    let initialize = async || session.send(InitProducerIdRequest::default().with_transactional_id(None)).await;
    wait_until("the broker has producer IDs", async || initialize().await.error_code == 0).await;
    let id = initialize().await.producer_id.0;
    let produce = async |base_sequence| {
        session
            .produce_batch(
                0,
                &create_batch(None, 1, ProducerStamp { id, epoch: 0, base_sequence, is_transactional: false }),
            )
            .await
    };
    assert_eq!(produce(7).await, Ok(0), "a new producer may start at any sequence number");
    assert_eq!(produce(0).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(9).await, Err(OutOfOrderSequenceNumber));
    for sequence in 8..=12 {
        assert_eq!(produce(sequence).await, Ok(i64::from(sequence) - 7));
    }
    assert_eq!(produce(8).await, Ok(1), "a retry of one of the last five batches is recognized");
    assert_eq!(produce(7).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(session.list_offset(-1, 0, -1).await, Ok(6));
}

async fn fetch_waits_for_records(session: &Session) {
    let (topic_id, start) = (session.create_topic(&[]).await, Instant::now());
    let data = session.fetch_partition(topic_id, 0, 0, 200).await.unwrap();
    assert!(data.records.unwrap_or_default().is_empty() && start.elapsed() >= Duration::from_millis(190));
    let produce_later = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        session.produce_record(None, 1).await.unwrap()
    };
    let (data, _) = futures::join!(session.fetch_partition(topic_id, 0, 0, 50_000), produce_later);
    assert!(!data.unwrap().records.unwrap().is_empty() && start.elapsed() < Duration::from_secs(50));
}

async fn fetch_below_the_log_start_is_out_of_range(session: &Session) {
    let topic_id = session.create_topic(&[]).await;
    for _ in 0..3 {
        session.produce_record(None, 1).await.unwrap();
    }
    let partitions = vec![DeleteRecordsPartition::default().with_offset(2)];
    let topic = DeleteRecordsTopic::default().with_name(session.get_name()).with_partitions(partitions);
    session.send(DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)).await;
    assert_eq!(session.list_offset(-1, 0, -2).await, Ok(2));
    for (offset, expected) in [(1, Some(OffsetOutOfRange)), (2, None), (3, None), (4, Some(OffsetOutOfRange))] {
        assert_eq!(session.fetch_partition(topic_id, 0, offset, 0).await.err(), expected, "offset {offset}");
    }
}

async fn offsets_are_found_by_timestamp(session: &Session) {
    session.create_topic(&[]).await;
    session.produce_record(None, 1).await.unwrap();
    assert_eq!(session.list_offset(-1, 0, TIMESTAMP_MS).await, Ok(0));
    assert_eq!(session.list_offset(-1, 0, TIMESTAMP_MS + 1).await, Ok(-1));
}
