//! Everything that talks to Kafka. No other module imports rdkafka.

mod acl_requests;
mod acls;
mod cluster;
mod config;
mod context;
mod error;
mod forwarding;
mod groups;
mod list_offsets;
mod log_dirs;
mod member;
mod mutation_quota;
mod offsets;
mod partition_log;
mod records;
mod single_record;
mod topic_config;
mod topics;
mod transactions;
mod wire;

pub use acls::{Acl, AclOperation, Acls, EVERYONE, Permission, Resource, ResourceKind};
pub use cluster::{Cluster, ClusterInfo, LeaseCheck};
pub use config::ClientConfig;
use context::Context;
pub use error::{Code, Error, ignore_denied};
pub use forwarding::ForwardingBroker;
pub use groups::{CommitMetadata, Group, GroupOffsets, Member, Membership};
pub use log_dirs::DiskUsage;
pub use member::{Assignment, ConsumerBatch, ConsumerRecord, GroupMember, Rebalance};
pub use mutation_quota::MutationQuota;
pub use offsets::{CommittedOffsets, EndOffsets, LogStartOffsets, Offsets, Positions};
pub use partition_log::{LogRecord, PartitionLog};
pub use records::{
    Codec, DeliveryReport, FetchedBatch, Isolation, KeyDigest, Ranges, Reader, RecordView, WriteError, Writer,
    WriterConfig, chain_digest, encode_body,
};
pub use topic_config::{Config, ConfigChanges, ConfigOverrides};
pub use topics::{NewTopic, Partition, RequestMode, Topic, TopicId};
pub use transactions::TransactionalCommitter;
#[cfg(feature = "fault-points")]
pub use wire::{Client, Connection, Network, Request, in_memory};
