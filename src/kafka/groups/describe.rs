//! Describes groups. Each type has a request of its own, which reports the other types as not found.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::describe_groups_response::DescribedGroupMember;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription, DescribeGroupsRequest,
    GroupId, ShareGroupDescribeRequest, StreamsGroupDescribeRequest, streams_group_describe_response as streams,
};
use kafka_protocol::protocol::Decodable;

use super::{Group, Member, Membership, check_group_error};
use crate::kafka::acl_requests::decode_operations;
use crate::kafka::cluster::{check_result_count, encode_string};
use crate::kafka::{Cluster, Code, Error};

/// The fields that every type of response has for a group.
struct Header<'a> {
    name: &'a str,
    error_code: i16,
    error_message: Option<&'a str>,
    state: &'a str,
    authorized_operations: i32,
}

/// The response types share field names, and no trait.
macro_rules! read_header {
    ($group:expr) => {
        Header {
            name: &$group.group_id,
            error_code: $group.error_code,
            error_message: $group.error_message.as_deref(),
            state: &$group.group_state,
            authorized_operations: $group.authorized_operations,
        }
    };
}

impl Header<'_> {
    /// `None` if the coordinator has no group of this name and type.
    fn into_group(self, members: impl Iterator<Item = Member>) -> Result<Option<Group>, Error> {
        let membership = match (check_group_error(self.name, self.error_code, self.error_message), self.state) {
            (Ok(()), "Dead") => return Ok(None),
            (Ok(()), "Stable" | "Empty") => Membership::Stable,
            (Ok(()), _) => Membership::Rebalancing,
            (Err(error), _) => match error.code {
                Code::GroupIdNotFound | Code::InvalidGroupId | Code::UnsupportedVersion => return Ok(None),
                Code::TopicAuthorizationFailed => Membership::Unknown,
                _ => return Err(error),
            },
        };
        let (members, allowed) = (members.collect(), decode_operations(self.authorized_operations));
        Ok(Some(Group { membership, members, allowed, ..Group::empty(self.name) }))
    }
}

impl Cluster {
    /// Those of the groups that exist, by name.
    pub(super) async fn request_descriptions(
        &self,
        coordinator: i32,
        names: &[&str],
    ) -> Result<BTreeMap<String, Group>, Error> {
        let mut groups = self.request_classic_groups(coordinator, names).await?;
        let others = names.iter().filter(|&&name| groups.iter().all(|group| group.name != name));
        let others: Vec<GroupId> = others.map(|name| encode_string(name)).collect();
        if !others.is_empty() {
            let (consumer, streams, share) = futures::join!(
                self.request_consumer_groups(coordinator, &others),
                self.request_streams_groups(coordinator, &others),
                self.request_share_groups(coordinator, &others),
            );
            for outcome in [consumer, streams, share] {
                match outcome {
                    // A broker that lacks the request has no group of that type.
                    Err(error) if error.code == Code::UnsupportedFeature => {}
                    outcome => groups.extend(outcome?),
                }
            }
        }
        Ok(groups.into_iter().map(|group| (group.name.clone(), group)).collect())
    }

    async fn request_classic_groups(&self, coordinator: i32, names: &[&str]) -> Result<Vec<Group>, Error> {
        let request = DescribeGroupsRequest::default()
            .with_groups(names.iter().map(|name| encode_string(name)).collect())
            .with_include_authorized_operations(true);
        let results = self.send(Some(coordinator), request).await?.groups;
        check_result_count(results.len(), names.len())?;
        let mut groups = Vec::new();
        for result in &results {
            let members = result.members.iter().map(|member| decode_classic_member(&result.protocol_type, member));
            let group = read_header!(result).into_group(members)?;
            groups.extend(group.map(|group| Group { is_standalone: result.protocol_type.is_empty(), ..group }));
        }
        Ok(groups)
    }

    async fn request_consumer_groups(&self, coordinator: i32, ids: &[GroupId]) -> Result<Vec<Group>, Error> {
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(ids.into()).with_include_authorized_operations(true);
        let results = self.send(Some(coordinator), request).await?.groups;
        check_result_count(results.len(), ids.len())?;
        let mut groups = Vec::new();
        for result in &results {
            let members = result.members.iter().map(|member| {
                // A member is about to be given its target assignment.
                let assigned =
                    member.assignment.topic_partitions.iter().chain(&member.target_assignment.topic_partitions);
                Member {
                    partitions: collect_partitions(
                        assigned.map(|topic| (topic.topic_name.as_str(), &topic.partitions)),
                    ),
                    subscribed_topics: member.subscribed_topic_names.iter().map(|topic| topic.to_string()).collect(),
                    subscribed_regex: member
                        .subscribed_topic_regex
                        .as_deref()
                        .filter(|regex| !regex.is_empty())
                        .map(String::from),
                    ..Member::new(&member.client_id, &member.client_host)
                }
            });
            groups.extend(read_header!(result).into_group(members)?);
        }
        Ok(groups)
    }

    async fn request_streams_groups(&self, coordinator: i32, ids: &[GroupId]) -> Result<Vec<Group>, Error> {
        let request =
            StreamsGroupDescribeRequest::default().with_group_ids(ids.into()).with_include_authorized_operations(true);
        let results = self.send(Some(coordinator), request).await?.groups;
        check_result_count(results.len(), ids.len())?;
        let mut groups = Vec::new();
        for result in &results {
            let subtopologies = result.topology.as_ref().and_then(|topology| topology.subtopologies.as_deref());
            let members = result.members.iter().map(|member| decode_streams_member(subtopologies, member));
            groups.extend(read_header!(result).into_group(members)?);
        }
        Ok(groups)
    }

    async fn request_share_groups(&self, coordinator: i32, ids: &[GroupId]) -> Result<Vec<Group>, Error> {
        let request =
            ShareGroupDescribeRequest::default().with_group_ids(ids.into()).with_include_authorized_operations(true);
        let results = self.send(Some(coordinator), request).await?.groups;
        check_result_count(results.len(), ids.len())?;
        let mut groups = Vec::new();
        for result in &results {
            let members = result.members.iter().map(|member| {
                let assigned = member.assignment.topic_partitions.iter();
                Member {
                    partitions: collect_partitions(
                        assigned.map(|topic| (topic.topic_name.as_str(), &topic.partitions)),
                    ),
                    subscribed_topics: member.subscribed_topic_names.iter().map(|topic| topic.to_string()).collect(),
                    ..Member::new(&member.client_id, &member.client_host)
                }
            });
            groups
                .extend(read_header!(result).into_group(members)?.map(|group| Group { is_share_group: true, ..group }));
        }
        Ok(groups)
    }
}

impl Member {
    fn new(client_id: &str, client_host: &str) -> Self {
        Self { client_id: client_id.into(), host: client_host.trim_start_matches('/').into(), ..Self::default() }
    }
}

fn collect_partitions<'a>(assigned: impl Iterator<Item = (&'a str, &'a Vec<i32>)>) -> BTreeMap<String, BTreeSet<i32>> {
    let mut by_topic = BTreeMap::<String, BTreeSet<i32>>::new();
    for (topic, partitions) in assigned.filter(|(_, partitions)| !partitions.is_empty()) {
        by_topic.entry(topic.into()).or_default().extend(partitions);
    }
    by_topic
}

/// A broker stores whatever bytes the members of a classic group send, so none of them may fail the call.
fn decode_classic_member(protocol_type: &str, described: &DescribedGroupMember) -> Member {
    let member = Member::new(&described.client_id, &described.client_host);
    if protocol_type != "consumer" {
        return Member { has_opaque_assignment: true, ..member };
    }
    let subscription = decode_embedded::<ConsumerProtocolSubscription>(&described.member_metadata);
    let assignment = decode_embedded::<ConsumerProtocolAssignment>(&described.member_assignment);
    let assigned = assignment.iter().flat_map(|assignment| &assignment.assigned_partitions);
    Member {
        partitions: collect_partitions(assigned.map(|topic| (topic.topic.as_str(), &topic.partitions))),
        subscribed_topics: subscription.iter().flat_map(|found| &found.topics).map(ToString::to_string).collect(),
        has_opaque_assignment: assignment.is_none() && !described.member_assignment.is_empty(),
        ..member
    }
}

/// Every version of the consumer protocol starts with the fields of version 0, and those are all that is needed.
fn decode_embedded<T: Decodable>(bytes: &Bytes) -> Option<T> {
    let mut bytes = bytes.clone();
    bytes.try_get_i16().ok().filter(|&version| version >= 0)?;
    T::decode(&mut bytes, 0).ok()
}

/// A task reads one partition of each input topic of its subtopology.
fn decode_streams_member(subtopologies: Option<&[streams::Subtopology]>, described: &streams::Member) -> Member {
    let inputs = Vec::from_iter(subtopologies.into_iter().flatten().flat_map(|subtopology| {
        let repartition_topics = subtopology.repartition_source_topics.iter().map(|topic| &topic.name);
        subtopology
            .source_topics
            .iter()
            .chain(repartition_topics)
            .map(|topic| (&subtopology.subtopology_id, topic.as_str()))
    }));
    let tasks = described.assignment.active_tasks.iter().chain(&described.target_assignment.active_tasks);
    let assigned = tasks.flat_map(|task| {
        inputs.iter().filter(|(id, _)| **id == task.subtopology_id).map(|&(_, topic)| (topic, &task.partitions))
    });
    Member {
        partitions: collect_partitions(assigned),
        subscribed_topics: inputs.iter().map(|&(_, topic)| topic.into()).collect(),
        has_opaque_assignment: subtopologies.is_none(),
        ..Member::new(&described.client_id, &described.client_host)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn a_truncated_assignment_is_opaque_and_a_newer_version_is_decoded(version in 0..i16::MAX, length in 1..21usize) {
            let fields: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07\xff\xff\xff\xff";
            let encoded = [&version.to_be_bytes(), fields, b"later fields"].concat();
            let decode = |bytes: &[u8]| {
                let described = DescribedGroupMember::default().with_member_assignment(Bytes::copy_from_slice(bytes));
                decode_classic_member("consumer", &described)
            };
            prop_assert_eq!(decode(&encoded).partitions, [("t".to_owned(), [7].into())].into());
            prop_assert!(decode(&encoded[..length]).has_opaque_assignment);
        }
    }
}
