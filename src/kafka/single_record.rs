//! Produce requests with one uncompressed record and no producer ID.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::records::{self, Compression, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

use super::cluster::{REQUEST_TIMEOUT, encode_string, take_single};
use super::wire::check_error_code;
use super::{Cluster, Code, Error, Topic};
use crate::runtime::get_time_ms;

pub(super) struct SingleRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub time_ms: i64,
}

impl SingleRecord {
    pub fn build_request(&self, topic: &Topic, partition: i32, acks: i16) -> Result<ProduceRequest, Error> {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(self.encode_batch()?));
        let data = TopicProduceData::default()
            .with_name(encode_string(&topic.name))
            .with_topic_id(topic.id.to_uuid()?)
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(acks).with_timeout_ms(REQUEST_TIMEOUT.as_millis() as i32);
        Ok(request.with_topic_data(vec![data]))
    }

    fn encode_batch(&self) -> Result<Bytes, Error> {
        let record = records::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: records::NO_PARTITION_LEADER_EPOCH,
            producer_id: records::NO_PRODUCER_ID,
            producer_epoch: records::NO_PRODUCER_EPOCH,
            timestamp_type: TimestampType::Creation,
            offset: 0,
            sequence: records::NO_SEQUENCE,
            timestamp: self.time_ms,
            key: self.key.clone(),
            value: self.value.clone(),
            headers: Default::default(),
        };
        let (mut batch, options) =
            (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
        RecordBatchEncoder::encode(&mut batch, [&record], &options)
            .map_err(|error| Error::new(Code::Fail, error.to_string()))?;
        Ok(batch.freeze())
    }
}

pub(super) fn check_response(response: ProduceResponse) -> Result<PartitionProduceResponse, Error> {
    let result = take_single(take_single(response.responses)?.partition_responses)?;
    check_error_code(result.error_code, result.error_message.as_deref()).map(|()| result)
}

impl Cluster {
    /// Sends one record with `key` and a value of `value_size` bytes to `broker_id`, once.
    pub async fn send_probe_record(
        &self,
        broker_id: i32,
        topic: &Topic,
        partition: i32,
        key: Option<&'static [u8]>,
        value_size: usize,
    ) -> Result<(), Error> {
        let record = SingleRecord {
            key: key.map(Bytes::from_static),
            value: Some(vec![0; value_size].into()),
            time_ms: get_time_ms(),
        };
        check_response(self.send(Some(broker_id), record.build_request(topic, partition, 1)?).await?).map(drop)
    }
}
