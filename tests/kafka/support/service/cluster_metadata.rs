//! Rewrites the broker addresses, replicas and authorized operations in responses.

use kafka_protocol::messages::{
    BrokerId, DescribeClusterResponse, DescribeGroupsResponse, FindCoordinatorResponse, MetadataResponse,
};

use super::profiles::{Profile, ReplicationRule};

/// The protocol's value for authorized operations that the broker did not compute.
const OPERATIONS_OMITTED: i32 = i32::MIN;

#[derive(Clone, Copy)]
pub struct MetadataRewriter {
    pub profile: Profile,
    /// The proxy's port.
    pub port: i32,
}

impl MetadataRewriter {
    /// Brokers 2 and 3 are aliases of broker 1, which leads every partition.
    fn list_broker_ids(&self) -> Vec<BrokerId> {
        let broker_count = if self.profile.replication_rule == ReplicationRule::Unrestricted { 1 } else { 3 };
        (1..=broker_count).map(BrokerId).collect()
    }

    fn rewrite_authorized_operations(&self, operations: &mut i32) {
        if !self.profile.reports_authorized_operations {
            *operations = OPERATIONS_OMITTED;
        }
    }

    pub fn rewrite_metadata(&self, response: &mut MetadataResponse) {
        let broker_ids = self.list_broker_ids();
        let broker = response.brokers.remove(0).with_port(self.port);
        response.brokers = broker_ids.iter().map(|&id| broker.clone().with_node_id(id)).collect();
        self.rewrite_authorized_operations(&mut response.cluster_authorized_operations);
        for topic in &mut response.topics {
            self.rewrite_authorized_operations(&mut topic.topic_authorized_operations);
            for partition in &mut topic.partitions {
                partition.replica_nodes.clone_from(&broker_ids);
                partition.isr_nodes.clone_from(&broker_ids);
            }
        }
    }

    pub fn rewrite_cluster(&self, response: &mut DescribeClusterResponse) {
        let broker = response.brokers.remove(0).with_port(self.port);
        response.brokers = self.list_broker_ids().into_iter().map(|id| broker.clone().with_broker_id(id)).collect();
        self.rewrite_authorized_operations(&mut response.cluster_authorized_operations);
    }

    /// Versions up to 3 use `port`, and later ones `coordinators`.
    pub fn rewrite_coordinators(&self, response: &mut FindCoordinatorResponse) {
        let ports = response.coordinators.iter_mut().map(|coordinator| &mut coordinator.port);
        for port in ports.chain([&mut response.port]).filter(|port| **port > 0) {
            *port = self.port;
        }
    }

    pub fn rewrite_groups(&self, response: &mut DescribeGroupsResponse) {
        for group in &mut response.groups {
            self.rewrite_authorized_operations(&mut group.authorized_operations);
        }
    }
}
