//! Converts typed requests to operations on the cluster, and the results to typed responses.

mod admin;
mod groups;
mod metadata;
mod records;
mod transactions;

use kafka_protocol::messages::{
    ApiKey, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest,
    OffsetCommitRequest, ProduceRequest,
};
use kafka_protocol::protocol::{Request, VersionRange};
use topic_cutover::test_api::Message;

use super::batch::Batch;
use super::{Cluster, KafkaResult};

/// With no authorizer, every operation is allowed.
const ALL_OPERATIONS: i32 = 0x1ff8;

pub enum Reply {
    Ready(Message),
    Delayed(DelayedRequest),
}

/// A Fetch that waits for records, or a Produce that waits for replication.
pub struct DelayedRequest {
    pub max_wait_ms: u64,
    start_ms: u64,
    /// Its second argument says whether `max_wait_ms` has passed, in which case it must return a response.
    try_respond: Responder,
}

impl DelayedRequest {
    pub fn poll(&mut self, cluster: &Cluster) -> Option<Message> {
        (self.try_respond)(cluster, cluster.elapsed_ms >= self.start_ms + self.max_wait_ms)
    }
}

fn respond_or_delay(
    cluster: &Cluster,
    max_wait_ms: i32,
    mut try_respond: impl FnMut(&Cluster, bool) -> Option<Message> + 'static,
) -> Reply {
    match try_respond(cluster, max_wait_ms <= 0) {
        Some(response) => Reply::Ready(response),
        None => Reply::Delayed(DelayedRequest {
            max_wait_ms: max_wait_ms as u64,
            start_ms: cluster.elapsed_ms,
            try_respond: Box::new(try_respond),
        }),
    }
}

fn parse_api_key(api_key: i16) -> ApiKey {
    api_key.try_into().expect("the client sends known APIs")
}

/// The model has only classic groups, and none of the APIs for the other types.
pub fn get_versions(cluster: &Cluster, api_key: i16) -> Option<VersionRange> {
    match parse_api_key(api_key) {
        ApiKey::ConsumerGroupDescribe | ApiKey::ShareGroupDescribe | ApiKey::StreamsGroupDescribe => None,
        ApiKey::Produce if !cluster.has_produce_by_topic_id => Some(VersionRange { min: 3, max: 11 }),
        _ => Some(VersionRange { min: 0, max: i16::MAX }),
    }
}

/// Whether a broker forwards the request to the controller.
pub fn is_forwarded(api_key: i16) -> bool {
    use ApiKey::*;
    matches!(parse_api_key(api_key), CreateTopics | DeleteTopics | CreatePartitions | IncrementalAlterConfigs)
}

/// Whether the request can change the cluster.
pub fn is_write(api_key: i16, request: &Message) -> bool {
    use ApiKey::*;
    match parse_api_key(api_key) {
        CreateTopics => !downcast_ref::<CreateTopicsRequest>(request).validate_only,
        CreatePartitions => !downcast_ref::<CreatePartitionsRequest>(request).validate_only,
        IncrementalAlterConfigs => !downcast_ref::<IncrementalAlterConfigsRequest>(request).validate_only,
        Metadata => downcast_ref::<kafka_protocol::messages::MetadataRequest>(request).allow_auto_topic_creation,
        Fetch | ListOffsets | FindCoordinator | ListGroups | OffsetFetch => false,
        DescribeCluster | DescribeConfigs | DescribeGroups | DescribeAcls | DescribeLogDirs => false,
        _ => true,
    }
}

fn downcast_ref<R: 'static>(request: &Message) -> &R {
    request.downcast_ref().expect("the request type matches the API key")
}

fn downcast<R: 'static>(request: Message) -> R {
    *request.downcast().expect("the request type matches the API key")
}

fn call_handler<R: Request<Response: Send> + 'static>(
    request: Message,
    handle: impl FnOnce(R) -> R::Response,
) -> Message {
    Box::new(handle(downcast(request)))
}

pub fn serve_request(cluster: &mut Cluster, broker: usize, api_key: i16, request: Message) -> Reply {
    macro_rules! call {
        ($handler:path) => {
            Reply::Ready(call_handler(request, |request| $handler(cluster, broker, request)))
        };
    }
    match parse_api_key(api_key) {
        ApiKey::Produce => records::handle_produce(cluster, broker, downcast(request)),
        ApiKey::Fetch => records::handle_fetch(cluster, broker, downcast(request)),
        ApiKey::ListOffsets => call!(records::handle_list_offsets),
        ApiKey::DeleteRecords => call!(records::handle_delete_records),
        ApiKey::Metadata => call!(metadata::handle_metadata),
        ApiKey::DescribeCluster => call!(metadata::handle_describe_cluster),
        ApiKey::DescribeConfigs => call!(metadata::handle_describe_configs),
        ApiKey::DescribeLogDirs => call!(metadata::handle_describe_log_dirs),
        ApiKey::DescribeAcls => call!(metadata::handle_describe_acls),
        ApiKey::FindCoordinator => call!(groups::handle_find_coordinator),
        ApiKey::ListGroups => call!(groups::handle_list_groups),
        ApiKey::DescribeGroups => call!(groups::handle_describe_groups),
        ApiKey::JoinGroup => call!(groups::handle_join_group),
        ApiKey::SyncGroup => call!(groups::handle_sync_group),
        ApiKey::OffsetFetch => call!(groups::handle_offset_fetch),
        ApiKey::OffsetCommit => call!(groups::handle_offset_commit),
        ApiKey::InitProducerId => call!(transactions::handle_init_producer_id),
        ApiKey::AddPartitionsToTxn => call!(transactions::handle_add_partitions),
        ApiKey::AddOffsetsToTxn => call!(transactions::handle_add_offsets),
        ApiKey::TxnOffsetCommit => call!(transactions::handle_offset_commit),
        ApiKey::EndTxn => call!(transactions::handle_end_transaction),
        api => panic!("the simulator does not model {api:?}"),
    }
}

pub fn serve_controller_request(cluster: &mut Cluster, api_key: i16, request: Message) -> Message {
    match parse_api_key(api_key) {
        ApiKey::CreateTopics => call_handler(request, |request| admin::handle_create_topics(cluster, request)),
        ApiKey::DeleteTopics => call_handler(request, |request| admin::handle_delete_topics(cluster, request)),
        ApiKey::CreatePartitions => call_handler(request, |request| admin::handle_create_partitions(cluster, request)),
        _ => call_handler(request, |request| admin::handle_alter_configs(cluster, request)),
    }
}

fn get_error_code<T>(result: &KafkaResult<T>) -> i16 {
    result.as_ref().map_or_else(|error| error.code(), |_| 0)
}

/// One line for the trace. Requests that change the cluster are shown with their contents.
pub fn describe_request(cluster: &Cluster, api_key: i16, request: &Message) -> String {
    let get_name = |id| cluster.get_controller_image().find_topic_by_id(id).map_or("?", |topic| topic.name.as_str());
    let api = parse_api_key(api_key);
    let details: Vec<String> = match api {
        _ if !is_write(api_key, request) => Vec::new(),
        ApiKey::Produce => {
            let topic = &downcast_ref::<ProduceRequest>(request).topic_data[0];
            let name = if topic.topic_id.is_nil() { topic.name.as_str() } else { get_name(topic.topic_id) };
            let partitions = topic.partition_data.iter().map(|data| {
                let records = Batch { bytes: data.records.clone().unwrap_or_default() }.decode_records();
                let values = records.iter().map(|record| String::from_utf8_lossy(&record.value).replace('\0', ""));
                format!("{name}/{} {}", data.index, Vec::from_iter(values).join(" "))
            });
            partitions.collect()
        }
        ApiKey::CreateTopics => vec![downcast_ref::<CreateTopicsRequest>(request).topics[0].name.to_string()],
        ApiKey::DeleteTopics => vec![get_name(downcast_ref::<DeleteTopicsRequest>(request).topics[0].topic_id).into()],
        ApiKey::IncrementalAlterConfigs => {
            let resource = &downcast_ref::<IncrementalAlterConfigsRequest>(request).resources[0];
            let configs = resource.configs.iter().map(|config| format!("{}={:?}", config.name, config.value));
            [resource.resource_name.to_string()].into_iter().chain(configs).collect()
        }
        ApiKey::OffsetCommit => {
            let OffsetCommitRequest { group_id, topics, .. } = downcast_ref(request);
            let commits = topics[0].partitions.iter();
            let commits = commits.map(|commit| format!("{}={}", commit.partition_index, commit.committed_offset));
            [group_id.to_string(), topics[0].name.to_string()].into_iter().chain(commits).collect()
        }
        _ => Vec::new(),
    };
    format!("{api:?} {}", details.join(", "))
}

type Responder = Box<dyn FnMut(&Cluster, bool) -> Option<Message>>;
