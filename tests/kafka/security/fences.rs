//! `fence = "acl"`, `fence = "none"`, and topics with `managed_by`.

use super::SecureCluster;
use super::acls::build_acl;
use super::permissions::grant_documented_acls_and_alter;
use crate::support::{Kafka, Record, Scenario, Setup, Strategy, generate_unique_name, wait_until};

/// Whether an unexpected producer with topic auto-creation enabled can write to `topic`.
fn can_produce(unexpected_producer: &Kafka, topic: &str) -> bool {
    let auto_create_config = [("allow.auto.create.topics", "true")];
    unexpected_producer
        .produce_with_config(&auto_create_config, topic, &[Record::new("unexpected", "unexpected")])
        .is_ok()
}

/// Starts a scenario whose applications share one principal. Also returns a client with that principal.
fn start_with_acl_fence(secure_cluster: &SecureCluster, strategy: Strategy) -> (Scenario, Kafka) {
    let app = generate_unique_name("app");
    secure_cluster
        .create_acls(&app, &[build_acl("Group", "*", "All"), build_acl("Cluster", "kafka-cluster", "Create")]);
    secure_cluster.create_acls(&app, &[build_acl("Topic", "signal*", "All")]);
    let mut scenario = Setup::on_cluster(secure_cluster.connect_as(&app), strategy).start();
    scenario.kafka = secure_cluster.admin();
    scenario.set_plan_key("fence", "acl");
    scenario.set_plan_key("producers", format!("User:{app}"));
    grant_documented_acls_and_alter(secure_cluster, &mut scenario);
    scenario.kafka.wait_for_metadata_propagation();
    (scenario, secure_cluster.connect_as(&app))
}

fn assert_acl_fence_blocks_until_open(secure_cluster: &SecureCluster) {
    let (scenario, unexpected_producer) = start_with_acl_fence(secure_cluster, Strategy::Keep);
    let before = secure_cluster.list_acls(&scenario.source);
    for step in ["drain", "create", "restore"] {
        scenario.apply().args(["--until", step]).run().assert_success().assert_writes_blocked(true);
        assert!(!can_produce(&unexpected_producer, &scenario.source), "before {step}");
        wait_until(&format!("the source exists unless the next step is create (next step: {step})"), || {
            scenario.kafka.topic_exists(&scenario.source) == (step != "create")
        });
    }
    scenario.apply_and_verify();
    assert_eq!(secure_cluster.list_acls(&scenario.source), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn acl_fence_blocks_writes_and_auto_creation_until_open_and_is_removed() {
    assert_acl_fence_blocks_until_open(&SecureCluster::shared());
}

for_strategies!(rollback_removes_an_acl_fence: discard; long: dual_read);
fn rollback_removes_an_acl_fence(strategy: Strategy) {
    let secure_cluster = SecureCluster::shared();
    let (scenario, _) = start_with_acl_fence(&secure_cluster, strategy);
    let acls = || [secure_cluster.list_acls(&scenario.source), secure_cluster.list_acls(&scenario.target)];
    let before = acls();
    scenario.apply().crash_at("after:fence").run().assert_crashed();
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    scenario.assert_traffic_on(&scenario.source);
    if strategy.has_new_name() {
        scenario.finish().run().assert_success();
    }
    assert_eq!(acls(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn printed_command_removes_an_acl_fence_and_apply_then_stops() {
    let secure_cluster = SecureCluster::shared();
    let (scenario, _) = start_with_acl_fence(&secure_cluster, Strategy::Discard);
    let before = secure_cluster.list_acls(&scenario.source);
    scenario.apply().args(["--until", "delete"]).run().assert_success();
    secure_cluster.run_as_admin(scenario.build_json_command("status").run().json["lift_command"].as_str().unwrap());
    assert_eq!(secure_cluster.list_acls(&scenario.source), before);
    scenario.apply().run().assert_exit_code(4).assert_error_contains("fence-lifted");
    scenario.assert_source_active();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn acl_fence_on_a_topic_without_acls_denies_only_producers() {
    let secure_cluster = SecureCluster::start(1, &["allow.everyone.if.no.acl.found=true"]);
    for tool in [None, Some("tool")] {
        let mut scenario = Setup::on_cluster(secure_cluster.connect_as("app"), Strategy::Keep).start();
        scenario.set_plan_key("cluster.bootstrap_server", secure_cluster.admin().bootstrap());
        tool.inspect(|name| secure_cluster.authenticate_as(&mut scenario, name));
        scenario.set_plan_key("fence", "acl");
        assert_eq!(scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"), ["acl-fence"]);

        scenario.set_plan_key("producers", "User:app");
        // A super user cannot distinguish this cluster from one with `allow.everyone.if.no.acl.found=false`.
        assert_eq!(
            scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
            ["acl-fence-opens"]
        );
        scenario.set_plan_key("accept", "acl-fence-opens");
        scenario.apply().args(["--until", "drain"]).run().assert_success();
        assert!(!can_produce(&secure_cluster.connect_as("app"), &scenario.source));
        assert!(!secure_cluster.connect_as("reader").read_records(&scenario.source).is_empty());
        scenario.apply_and_verify();
        assert_eq!(secure_cluster.list_acls(&scenario.source), [""; 0]);
    }

    // An ACL on the group `*` would deny access to every consumer without an ACL.
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).prepare();
    scenario.kafka.commit_offsets("private", &scenario.source, &scenario.kafka.get_high_watermarks(&scenario.source));
    secure_cluster.create_acls("owner", &[build_acl("Group", "private", "Read")]);
    secure_cluster.authenticate_as(&mut scenario, "new-principal");
    let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
    let remedy = plan.get_field_values("blockers", "remedy")[0];
    assert!(remedy.contains("--group=private") && !remedy.contains('*'), "{remedy}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_no_fence_a_late_record_stops_the_delete() {
    let mut scenario = Scenario::start(Strategy::Keep);
    scenario.set_plan_key("fence", "none");
    assert!(scenario.build_json_command("plan").run().assert_success().get_codes("warnings").contains(&"no-fence"));
    let config = scenario.kafka.get_topic_config(&scenario.source);
    scenario.apply().args(["--until", "delete"]).run().assert_success();
    assert_eq!(scenario.kafka.get_topic_config(&scenario.source), config);
    scenario.produce_keys(&scenario.source, ["0".to_owned()]);
    scenario.apply().run().assert_exit_code(4).assert_error_contains("broken-seal");
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn managed_topic_requires_before_and_after_steps_and_prints_the_change() {
    for (manager, change) in [("strimzi", "partitions: 2"), ("terraform", "partitions         = 2")] {
        let mut scenario = Scenario::start(Strategy::Discard);
        scenario.set_plan_key("managed_by", manager);
        assert!(scenario.build_text_command("plan").run().assert_success().stdout.contains(change));
        scenario.apply().run().assert_exit_code(3).assert_error_contains("`before`");
        assert!(scenario.hooks.get_calls().is_empty());
        let waiting =
            scenario.apply().args(["--done", "before"]).run().assert_exit_code(3).assert_error_contains("`after`");
        assert!(waiting.stderr.contains(change) && waiting.stderr.contains("21600000"));
        scenario.apply().args(["--done", "after"]).run().assert_success().assert_state("finished");
        scenario.assert_migrated();
    }
}

mod long {
    use super::*;
    use crate::support::Brokers;

    /// Only a broker's config shows the authorizer, and a dead broker stays in the metadata for several seconds.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn missing_authorizer_blocks_an_acl_fence_despite_a_dead_broker() {
        let cluster = Brokers::start_three_nodes(&[]);
        let mut scenario = Setup::on_cluster(cluster.kafka(), Strategy::Keep).prepare();
        cluster.kill(1);
        scenario.set_plan_key("fence", "acl");
        scenario.set_plan_key("producers", "User:feed");
        // Each run's first call goes to a broker at random.
        for run in Vec::from_iter((0..6).map(|_| scenario.build_json_command("plan").spawn())) {
            assert!(run.wait().assert_exit_code(4).json["blockers"].to_string().contains("no authorizer"));
        }
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn acl_fence_is_enforced_by_every_broker() {
        assert_acl_fence_blocks_until_open(&SecureCluster::start(3, &[]));
    }
}
