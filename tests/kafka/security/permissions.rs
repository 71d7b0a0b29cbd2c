//! The ACLs in `docs/permissions.md` are sufficient, and each is necessary.

use super::SecureCluster;
use super::acls::{AclBinding, build_acl};
use crate::support::{Scenario, Setup, Strategy, for_each_case, generate_unique_name, wait_until};

/// The strategy's column of the table in the manual.
fn list_documented_acls(scenario: &Scenario) -> Vec<AclBinding> {
    let column = match scenario.setup.strategy {
        Strategy::DualRead | Strategy::Copy => 3,
        Strategy::Discard | Strategy::Keep => 4,
        Strategy::Grow => 5,
    };
    let page_lines = include_str!("../../../docs/permissions.md").lines();
    let rows =
        page_lines.skip_while(|line| !line.starts_with("| Resource")).skip(2).take_while(|line| !line.is_empty());
    let mut acls = Vec::new();
    for row in rows {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let name = match cells[2] {
            "" => "kafka-cluster".into(),
            "READERS" => scenario.group_id().into(),
            "SOURCE" => scenario.source.to_string(),
            "NEW" => scenario.target.clone(),
            other => other.replace("PREFIX", &scenario.journal),
        };
        let operations = cells[column].split(", ").filter(|operation| !operation.is_empty());
        acls.extend(operations.map(|operation| build_acl(cells[1], &name, operation)));
    }
    // The manual lists this among the cases that need more.
    if scenario.setup.strategy == Strategy::DualRead {
        acls.push(build_acl("TransactionalId", &format!("{}*", scenario.journal), "Write"));
    }
    acls
}

/// Runs `cutover` from now on as a new principal with these ACLs.
pub(super) fn authenticate_with_acls(
    secure_cluster: &SecureCluster,
    scenario: &mut Scenario,
    acls: &[AclBinding],
) -> String {
    let user = generate_unique_name("tool");
    secure_cluster.create_acls(&user, acls);
    secure_cluster.authenticate_as(scenario, &user);
    user
}

pub(super) fn grant_documented_acls_and_alter(secure_cluster: &SecureCluster, scenario: &mut Scenario) -> String {
    authenticate_with_acls(
        secure_cluster,
        scenario,
        &[list_documented_acls(scenario), vec![build_acl("Cluster", "kafka-cluster", "Alter")]].concat(),
    )
}

for_strategies!(documented_acls_are_sufficient: keep; long: dual_read, grow, discard, copy);
fn documented_acls_are_sufficient(strategy: Strategy) {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), strategy).start();
    let acls = list_documented_acls(&scenario);
    authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    let plan = scenario.build_json_command("plan").run().assert_success();
    assert!(plan.get_codes("warnings").iter().all(|code| !code.contains("acl") && *code != "no-canary"), "{plan}");

    // Apply up to the last reversible step, roll back, then apply completely.
    match strategy {
        Strategy::DualRead | Strategy::Copy => scenario.apply().run().assert_success(),
        Strategy::Discard | Strategy::Keep => scenario.apply().args(["--until", "open"]).run().assert_success(),
        Strategy::Grow => scenario.apply().args(["--until", "add-partitions"]).run().assert_success(),
    };
    if strategy.has_new_name() {
        scenario.assert_traffic_on(&scenario.target);
    }
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    scenario.assert_traffic_on(&scenario.source);
    if strategy.has_new_name() {
        scenario.finish().run().assert_success();
    }
    scenario.apply().run().assert_success().assert_state(strategy.end_state());
    scenario.assert_topic_active(&scenario.target, scenario.setup.partition_counts.1);
    scenario.assert_groups_consumed_all(usize::MAX);
    if strategy.end_state() == "cut-over" {
        scenario.finish().run().assert_success().assert_state("finished");
    }
    scenario.assert_only_topic(&scenario.target);
}

for_strategies!(each_missing_acl_is_a_blocker: keep; long: dual_read, discard, copy, grow);
fn each_missing_acl_is_a_blocker(strategy: Strategy) {
    let secure_cluster = SecureCluster::shared();
    // An unrelated group. The tool must describe it to find that it does not use the topic.
    let _unrelated_scenario = Setup::on_cluster(secure_cluster.admin(), strategy).prepare();
    let scenario = Setup::on_cluster(secure_cluster.admin(), strategy).prepare();
    scenario.kafka.commit_offsets(
        scenario.group_id(),
        &scenario.source,
        &scenario.kafka.get_high_watermarks(&scenario.source),
    );
    let scenario = std::cell::RefCell::new(scenario);
    let items = list_documented_acls(&scenario.borrow());
    let before = scenario.borrow().take_snapshot();
    for_each_case(items.clone(), |removed_acl| {
        let scenario = &mut *scenario.borrow_mut();
        let remaining: Vec<_> = items.iter().filter(|&acl| acl != removed_acl).cloned().collect();
        let user = authenticate_with_acls(&secure_cluster, scenario, &remaining);
        let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
        if Some(removed_acl) == items.last() {
            scenario.apply().run().assert_exit_code(4).assert_error_contains("missing-acls");
        }
        // Otherwise the next principal would have to copy this principal's ACLs to the target.
        secure_cluster.create_acls(&user, std::slice::from_ref(removed_acl));
        let refuses_canary = removed_acl.operation == "Create" && removed_acl.name.starts_with(&scenario.journal);
        let expected = if refuses_canary { &["missing-acls", "no-canary"][..] } else { &["missing-acls"] };
        assert_eq!(plan.get_codes("blockers"), expected);
        let missing: Vec<_> = plan.get_field_values("blockers", "message")[0].lines().skip(1).collect();
        let name = removed_acl.name.trim_end_matches('*').replace("kafka-cluster", "the cluster");
        let names_removed_acl =
            |line: &str| line.starts_with(&format!("- {} on", removed_acl.operation)) && line.contains(&name);
        assert!(matches!(missing[..], [line] if names_removed_acl(line)), "{missing:?}");
    });
    assert_eq!(scenario.borrow().take_snapshot(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn printed_commands_grant_all_missing_acls() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    let describe_acls =
        [build_acl("Cluster", "kafka-cluster", "Describe"), build_acl("Topic", &scenario.source, "Describe")];
    authenticate_with_acls(
        &secure_cluster,
        &mut scenario,
        &[&describe_acls[..], &[build_acl("Group", "*", "Describe")]].concat(),
    );
    let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
    secure_cluster.run_as_admin(plan.get_field_values("blockers", "remedy")[0].split_once('\n').unwrap().1);
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn principal_without_acls_gets_the_missing_acls_blocker() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Copy).prepare();
    let user = authenticate_with_acls(&secure_cluster, &mut scenario, &[build_acl("Topic", "unrelated", "Read")]);
    let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
    assert_eq!(plan.get_codes("blockers"), ["missing-acls"]);
    for missing in ["the cluster", &scenario.source, &scenario.target, &scenario.journal] {
        assert!(plan.get_field_values("blockers", "message")[0].contains(missing), "{missing}");
    }
    secure_cluster.allow_all_operations(&user);
    scenario.build_json_command("plan").run().assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn acls_are_copied_to_the_target_and_removed_by_rollback() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Copy).start();
    let (app, prefixed_user) = (generate_unique_name("app"), generate_unique_name("covered"));
    secure_cluster.create_acls(
        &app,
        &[build_acl("Topic", &scenario.source, "Read"), build_acl("Topic", &scenario.source, "Write")],
    );
    secure_cluster.create_acls(&prefixed_user, &[build_acl("Topic", &format!("{}*", scenario.source), "Read")]);
    let acls = list_documented_acls(&scenario);
    let user = authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    assert!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_field_values("blockers", "message")[0]
            .contains("Alter on the cluster")
    );

    secure_cluster.create_acls(&user, &[build_acl("Cluster", "kafka-cluster", "Alter")]);
    let warnings = scenario.build_json_command("plan").run().assert_success().json["warnings"].to_string();
    assert!(warnings.contains(&app) && !warnings.contains(&prefixed_user), "{warnings}");
    let before = secure_cluster.list_acls(&scenario.target);
    scenario.apply().args(["--until", "copy-history"]).run().assert_success();
    secure_cluster.create_acls(&app, &[build_acl("Topic", &scenario.source, "DescribeConfigs")]);
    scenario.apply().args(["--until", "fence"]).run().assert_success();
    let copied_acls = secure_cluster.list_acls(&scenario.target);
    assert_eq!(copied_acls.iter().filter(|acl| acl.contains(&app)).count(), 3);
    assert_eq!(copied_acls.len(), before.len() + 3);
    scenario.rollback().run().assert_success();
    assert_eq!(secure_cluster.list_acls(&scenario.target), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn deny_acl_is_reported_as_a_blocker() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).prepare();
    let acls = list_documented_acls(&scenario);
    let user = authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    let deny = format!("--add --deny-principal User:{user} --operation Delete --topic {}", scenario.source);
    secure_cluster.run_as_admin(&format!("kafka-acls.sh - - - - {deny}"));
    wait_until("the deny ACL is enforced", || !scenario.build_json_command("plan").run().status.success());
    let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
    assert!(plan.get_field_values("blockers", "message")[0].contains("Deny Delete for"), "{plan}");
    assert!(plan.get_field_values("blockers", "remedy")[0].contains("--command-config ADMIN.properties"), "{plan}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unauthorized_groups_are_not_reported_as_missing() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).prepare();
    scenario.kafka.commit_offsets(
        scenario.group_id(),
        &scenario.source,
        &scenario.kafka.get_high_watermarks(&scenario.source),
    );
    scenario.set_plan_key("groups.expect", scenario.group_id().to_owned());
    let acls = Vec::from_iter(list_documented_acls(&scenario).into_iter().filter(|acl| acl.resource_type != "Group"));
    authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    let output_text = scenario.build_text_command("plan").run().assert_exit_code(4).stdout;
    assert!(
        output_text.contains("--group='*'")
            && !output_text.contains("has no offsets")
            && !output_text.contains("none has"),
        "{output_text}"
    );
}

/// Its own ACLs on the source are among those that the new name lacks.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copying_acls_requires_alter_despite_wildcard_acls() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Copy).prepare();
    let mut acls = list_documented_acls(&scenario);
    acls.retain(|item| *item != build_acl("Topic", &scenario.target, "Read"));
    secure_cluster.create_acls("*", &[build_acl("Topic", &scenario.target, "Read")]);
    authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    assert!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_field_values("blockers", "message")[0]
            .contains("Alter on the cluster")
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn running_group_requires_a_transactional_id_acl() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    let acls = list_documented_acls(&scenario);
    authenticate_with_acls(&secure_cluster, &mut scenario, &acls);
    // Plans of release 0.2.0 can have this code, which no longer has an effect.
    scenario.set_plan_key("accept", "no-flush");
    scenario.build_json_command("plan").run().assert_success();
    scenario.set_plan_key("groups.ignore", scenario.group_id().to_owned());
    assert!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_field_values("blockers", "message")[0]
            .contains("transactional ID")
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn allow_acl_is_copied_until_switch_producers_and_a_late_deny_acl_is_reported() {
    let secure_cluster = SecureCluster::shared();
    let scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::DualRead).start();
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    let deny = format!("--add --deny-principal User:retired --operation Write --topic {}", scenario.source);
    secure_cluster.run_as_admin(&format!("kafka-acls.sh - - - - {deny}"));
    secure_cluster.create_acls("late-principal", &[build_acl("Topic", &scenario.source, "Write")]);
    assert!(scenario.apply().run().assert_success().json["notes"].to_string().contains("User:retired"));
    assert!(matches!(&secure_cluster.list_acls(&scenario.target)[..], [only] if only.contains("late-principal")));
}
