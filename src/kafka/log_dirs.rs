//! How much disk a topic takes, and how much the brokers have left.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;

use super::cluster::encode_string;
use super::wire::check_error_code;
use super::{Cluster, Error, Topic};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskUsage {
    /// The size of each partition's largest replica. Segments in tiered storage are not counted.
    pub partition_bytes: BTreeMap<i32, u64>,
    /// The free space of each live broker. `None` if the broker does not report it, as before Kafka 3.3.
    pub free_bytes: BTreeMap<i32, Option<u64>>,
}

impl Cluster {
    /// Takes Describe on the cluster.
    pub async fn fetch_disk_usage(&self, topic: &Topic) -> Result<DiskUsage, Error> {
        // An empty list of partitions selects none.
        let selected = DescribableLogDirTopic::default()
            .with_topic(encode_string(&topic.name))
            .with_partitions(topic.partitions.iter().map(|partition| partition.id).collect());
        let request = &DescribeLogDirsRequest::default().with_topics(Some(vec![selected]));
        self.retry_request(format!("read the disk usage of `{}`", topic.name), || async move {
            let brokers = self.request_cluster_info().await?.brokers;
            let responses =
                try_join_all(brokers.iter().map(|&broker| self.send(Some(broker), request.clone()))).await?;
            let mut usage = DiskUsage::default();
            for (broker, response) in brokers.into_iter().zip(responses) {
                check_error_code(response.error_code, None)?;
                // A directory with an error is offline, and a cordoned one takes no new partitions.
                let online = || response.results.iter().filter(|directory| directory.error_code == 0);
                for replica in online().flat_map(|directory| &directory.topics).flat_map(|topic| &topic.partitions) {
                    let largest = usage.partition_bytes.entry(replica.partition_index).or_default();
                    *largest = u64::try_from(replica.partition_size).unwrap_or(0).max(*largest);
                }
                // Directories that report the same sizes are on one volume.
                let volumes: BTreeSet<_> = online()
                    .filter(|directory| !directory.is_cordoned)
                    .map(|directory| (directory.total_bytes, directory.usable_bytes))
                    .collect();
                let free: Option<u64> = volumes.iter().map(|&(_, usable)| u64::try_from(usable).ok()).sum();
                usage.free_bytes.insert(broker, free.filter(|_| !response.results.is_empty()));
            }
            Ok(usage)
        })
        .await
    }
}
