//! Transactions: markers, the last stable offset, and producer epochs.

use kafka_protocol::ResponseError::{MessageTooLarge, ProducerFenced};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
};

use super::session::{create_batch, parse_error_code};
use super::{Session, declare_contracts, wait_until};
use crate::cluster::KafkaResult;
use crate::cluster::batch::{Batch, ProducerStamp};

declare_contracts!(
    open_transaction_holds_the_last_stable_offset,
    aborted_records_are_listed_for_read_committed,
    transaction_ends_under_the_fence,
    new_epoch_fences_the_previous_producer,
);

/// Later versions select the protocol of KIP-890.
pub const MAX_VERSION: i16 = 3;

pub async fn initialize_producer(session: &Session) -> ProducerStamp {
    let producer = std::cell::Cell::new(ProducerStamp::NON_IDEMPOTENT);
    // The first lookup creates `__transaction_state`, and an earlier transaction has to be aborted first.
    wait_until("the producer is initialized", async || {
        session
            .send(FindCoordinatorRequest::default().with_key_type(1).with_coordinator_keys(vec![session.get_name()]))
            .await;
        let request = InitProducerIdRequest::default().with_transactional_id(Some(session.get_name()));
        let response = session.send_up_to_version(MAX_VERSION, request.with_transaction_timeout_ms(120_000)).await;
        let (id, epoch) = (response.producer_id.0, response.producer_epoch);
        producer.set(ProducerStamp { id, epoch, base_sequence: 0, is_transactional: true });
        response.error_code == 0
    })
    .await;
    producer.get()
}

pub async fn end_transaction(session: &Session, producer: ProducerStamp, is_commit: bool) -> KafkaResult<()> {
    let request = EndTxnRequest::default().with_transactional_id(session.get_name()).with_committed(is_commit);
    let request = request.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch);
    parse_error_code(session.send_up_to_version(MAX_VERSION, request).await.error_code)
}

/// Leaves the transaction open.
async fn produce_in_transaction(session: &Session) -> ProducerStamp {
    let producer = initialize_producer(session).await;
    let topic = AddPartitionsToTxnTopic::default().with_name(session.get_name()).with_partitions(vec![0]);
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(session.get_name())
        .with_v3_and_below_producer_id(producer.id.into())
        .with_v3_and_below_producer_epoch(producer.epoch)
        .with_v3_and_below_topics(vec![topic]);
    session.send_up_to_version(MAX_VERSION, request).await;
    session.produce_batch(0, &create_batch(None, 1, producer)).await.unwrap();
    producer
}

async fn wait_for_last_stable_offset(session: &Session, expected: i64) {
    wait_until("the marker is written", async || session.list_offset(-1, 1, -1).await == Ok(expected)).await;
}

async fn open_transaction_holds_the_last_stable_offset(session: &Session) {
    let topic_id = session.create_topic(&[]).await;
    let producer = produce_in_transaction(session).await;
    session.produce_record(None, 1).await.unwrap();
    assert_eq!(session.list_offset(-1, 1, -1).await, Ok(0));
    assert_eq!(session.list_offset(-1, 0, -1).await, Ok(2));
    assert_eq!(session.list_offset(-2, 0, -1).await, Ok(2));
    assert!(session.fetch_partition(topic_id, 0, 0, 0).await.unwrap().records.unwrap_or_default().is_empty());
    end_transaction(session, producer, true).await.unwrap();
    wait_for_last_stable_offset(session, 3).await;
}

async fn aborted_records_are_listed_for_read_committed(session: &Session) {
    let topic_id = session.create_topic(&[]).await;
    let producer = produce_in_transaction(session).await;
    end_transaction(session, producer, false).await.unwrap();
    wait_for_last_stable_offset(session, 2).await;
    let data = session.fetch_partition(topic_id, 0, 0, 0).await.unwrap();
    let aborted =
        data.aborted_transactions.unwrap().into_iter().map(|aborted| (aborted.producer_id.0, aborted.first_offset));
    assert_eq!(Vec::from_iter(aborted), [(producer.id, 0)]);
    assert!(!Batch::split_all(data.records.unwrap())[0].is_control(), "the aborted record is returned");
    let marker = Batch { bytes: session.fetch_partition(topic_id, 0, 1, 0).await.unwrap().records.unwrap() };
    assert!(marker.is_control());
    assert_eq!(session.list_offset(-1, 0, 0).await, Ok(0), "a search by timestamp finds the aborted record");
    assert_eq!((marker.bytes.len(), marker.decode_records()[0].key.as_deref()), (78, Some(&[0; 4][..])));
}

async fn transaction_ends_under_the_fence(session: &Session) {
    session.create_topic(&[]).await;
    let producer = produce_in_transaction(session).await;
    session
        .alter_config(&[("compression.type", Some("gzip")), ("max.message.bytes", Some("78"))], false)
        .await
        .unwrap();
    wait_until("the fence is enforced", async || session.produce_record(None, 0).await == Err(MessageTooLarge)).await;
    let end_offset = session.list_offset(-1, 0, -1).await.unwrap();
    end_transaction(session, producer, true).await.unwrap();
    wait_for_last_stable_offset(session, end_offset + 1).await;
}

async fn new_epoch_fences_the_previous_producer(session: &Session) {
    let topic_id = session.create_topic(&[]).await;
    let previous = produce_in_transaction(session).await;
    let next = initialize_producer(session).await;
    assert!(next.id == previous.id && next.epoch > previous.epoch);
    assert_eq!(end_transaction(session, previous, true).await, Err(ProducerFenced));
    wait_for_last_stable_offset(session, 2).await;
    assert_eq!(session.fetch_partition(topic_id, 0, 0, 0).await.unwrap().aborted_transactions.unwrap().len(), 1);
}
