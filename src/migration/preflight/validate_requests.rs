//! Sends each CreateTopics, CreatePartitions and IncrementalAlterConfigs request of the migration in validate-only
//! mode.

use std::collections::BTreeSet;

use super::Finding;
use crate::applications::canary::Canary;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{Cluster, ClusterInfo, Code, ConfigChanges, Error, NewTopic, RequestMode};
use crate::migration::model::{Journal, TopicSpec};
use crate::migration::planner::{ConfigCandidates, Names};
use crate::plan::{Fence, Plan};

pub async fn validate_requests(
    cluster: &Cluster,
    plan: &Plan,
    cluster_info: &ClusterInfo,
    source: &TopicSpec,
    candidates: &ConfigCandidates,
    has_journal: bool,
) -> Result<Vec<Finding>, CommandError> {
    let (names, configs) = (Names::new(plan, None), candidates.get_preferred_plan());
    let (target, copies_history) =
        (source.without_keys(&configs.omitted_keys).to_target(plan), plan.strategy.copies_history());
    let validation_name = names.format_validation_name();
    let fix_target = "fix the topic config under [target]: `config` overrides a value, and `omit` removes one";
    let mut create_requests: Vec<(NewTopic, &str)> = Vec::new();
    // TOPIC_ALREADY_EXISTS masks every other error, so an unused name stands for the source's.
    let target_name = if plan.strategy.recreates() { &validation_name } else { &names.target };
    let mut add_request = |changes: &ConfigChanges, name| {
        create_requests.push((target.with_changes(changes).to_new_topic(name), fix_target))
    };
    if !plan.strategy.grows() {
        add_request(&ConfigChanges::new(), target_name);
    }
    if copies_history {
        add_request(&configs.target.changes, target_name);
    }
    if plan.strategy.recreates() && copies_history {
        add_request(&configs.staging.changes, &names.staging);
    } else if plan.strategy.recreates() && plan.fence == Fence::Config {
        add_request(&configs.fence.build_fence_changes(), target_name);
    }
    if !has_journal {
        let replicas = source.replication_factor.max(target.replication_factor);
        create_requests.push((
            Journal::build_new_topic(&plan.cluster.prefix, replicas, cluster_info.brokers.len()),
            "have the journal created for you, or set another `prefix` under [cluster]",
        ));
    }

    let (mut findings, mut reported_reasons) = (Vec::new(), BTreeSet::new());
    let mut record_rejection = |result: Result<(), Error>, code, action: String, remedy: &str| match result {
        Err(error) if error.is_retriable() => Err(CommandError::from(error)),
        Err(error) if error.is_denied() => {
            findings.push(CommandError::from(error).into());
            Ok(())
        }
        Err(error) if error.code != Code::TopicAlreadyExists && reported_reasons.insert(error.reason.clone()) => {
            findings.push(Finding::blocker(
                code,
                format!("the broker would refuse to {action}: {}", error.reason),
                error.build_remedy(remedy),
            ));
            Ok(())
        }
        _ => Ok(()),
    };
    // Validated first: a policy that rejects the fence rejects a topic created with the fence config with the same
    // message.
    if plan.fence == Fence::Config {
        let result = cluster
            .alter_topic_config(&plan.topic, &configs.fence.build_fence_changes(), RequestMode::Validate)
            .await
            .map(drop);
        record_rejection(
            result,
            ErrorCode::FenceRefused,
            format!("fence `{}`", plan.topic),
            "use `fence = \"acl\"`, or else `fence = \"none\"`",
        )?;
    }
    let validate = async |new_topic: &NewTopic| match cluster.create_topic(new_topic, RequestMode::Validate).await {
        // A literal ACL on the source's name does not cover the validation name.
        Err(error) if error.is_denied() && new_topic.name == validation_name => {
            cluster
                .create_topic(&NewTopic { name: names.staging.clone(), ..new_topic.clone() }, RequestMode::Validate)
                .await
        }
        result => result,
    };
    let results = futures::future::join_all(create_requests.iter().map(|(new_topic, _)| validate(new_topic))).await;
    for (result, (new_topic, remedy)) in results.into_iter().zip(&create_requests) {
        let name = if new_topic.name == validation_name { &names.target } else { &new_topic.name };
        record_rejection(result, ErrorCode::CreateRefused, format!("create `{name}`"), remedy)?;
    }
    if plan.strategy.grows() && plan.partitions > source.partitions {
        let result = cluster.validate_partition_count(&plan.topic, plan.partitions).await;
        record_rejection(
            result,
            ErrorCode::GrowRefused,
            format!("add partitions to `{}`", plan.topic),
            "set `partitions` to a count that the broker allows",
        )?;
    }
    let mut canary_error = None;
    for canary in Canary::list_new_topics(
        &names.canary,
        &Vec::from_iter(cluster_info.brokers.iter().copied()),
        target.replication_factor,
    ) {
        canary_error = cluster
            .create_topic(&canary, RequestMode::Validate)
            .await
            .err()
            .filter(|error| error.code != Code::TopicAlreadyExists);
        if canary_error.is_none() {
            break;
        }
    }
    findings.extend(canary_error.map(|error| {
        let message = format!("without the canary, a broker that lags behind the controller can acknowledge writes that are then lost, and the canary would be refused: {}", error.reason);
        Finding::overridable(ErrorCode::NoCanary, message, &format!("allow the topic `{}`", names.canary))
    }));
    // A refusal of the target's config explains that of the scratch topics too.
    if let (Err(error), true) = (&candidates.scratch_partitions, findings.is_empty()) {
        let message = format!(
            "without a rehearsal, a request can fail for the first time inside the pause, and its scratch topics would be refused: {}",
            error.reason
        );
        findings.push(Finding::overridable(
            ErrorCode::NoCanary,
            message,
            &error.build_remedy(&format!("allow the topics `{}*`", names.scratch_prefix)),
        ));
    }
    Ok(findings)
}
