//! Broker policies, deny ACLs, and groups that block every plan. These need their own cluster.

use std::process::{Child, Stdio};

use tempfile::TempDir;

use super::{DISCARD_PLAN, KEEP_PLAN, build_plan_command, get_finding, run_dry_run};
use crate::inspection::build_order_records;
use crate::support::{Brokers, Kafka, build_java_command, compile_java, get_kafka_version, wait_until};

struct JavaProcess(Child);

impl JavaProcess {
    fn start(classes: &TempDir, line: &str) -> Self {
        let mut java = build_java_command(classes);
        Self(
            java.args(line.split(' '))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for JavaProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn denied_describe_operations_are_blockers() {
    let brokers = Brokers::start_single_node(&[
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
    ]);
    let kafka = brokers.kafka();
    let topic = kafka.create_unique_topic("denied", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..100));
    run_dry_run(&kafka, &topic, DISCARD_PLAN).assert_success();
    // Kafka 3 has neither streams nor share groups, and keeps its ACL tool elsewhere.
    if get_kafka_version().starts_with("3.") {
        return;
    }
    check_streams_group_is_running_and_can_be_hidden(&kafka, &topic);

    let acl = |line: String| kafka.run_java_tool("AclCommand", &Vec::from_iter(line.split(' ')));
    acl(format!("--add --allow-principal User:* --operation All --cluster --topic {topic}"));
    acl(format!("--add --deny-principal User:* --operation DescribeConfigs --topic {topic}"));
    acl("--add --deny-principal User:* --operation Describe --cluster".into());
    kafka.wait_for_metadata_propagation();
    let blockers = run_dry_run(&kafka, &topic, KEEP_PLAN).assert_exit_code(4).json["blockers"].to_string();
    assert!(blockers.contains("DescribeConfigs") && blockers.contains("Describe on the cluster"), "{blockers}");
    build_plan_command("apply", &kafka, &topic, KEEP_PLAN).args(["--yes"]).run().assert_exit_code(4);
    assert_eq!(kafka.get_partition_count(&topic), Some(3));
}

fn check_streams_group_is_running_and_can_be_hidden(kafka: &Kafka, topic: &str) {
    let (classes, bootstrap) = (compile_java("edge_cases/Counter.java"), kafka.bootstrap());
    let _counter = JavaProcess::start(
        &classes,
        &format!("Counter {bootstrap} counter {topic} {}/state", classes.path().display()),
    );
    wait_until("the Streams application has no lag", || {
        kafka.get_committed_offsets("counter", topic) == kafka.get_high_watermarks(topic)
    });

    let dry_run_output = run_dry_run(kafka, topic, DISCARD_PLAN).assert_exit_code(4);
    assert!(get_finding(&dry_run_output, "blockers", "streams-state").contains("counter-totals-changelog"));
    assert_eq!(dry_run_output.json["groups"][0]["members"], 1, "{dry_run_output}");

    let plan_lines = format!("{DISCARD_PLAN}\naccept = 'streams-state'\n[limits]\nquiet = '100ms'\nmax_pause = '20s'");
    let confirmed = ["--yes", "--confirm-history-loss", topic];
    build_plan_command("apply", kafka, topic, &plan_lines)
        .args(confirmed)
        .run()
        .assert_exit_code(1)
        .assert_error_contains("counter");
    build_plan_command("rollback", kafka, topic, &plan_lines).args(["--yes"]).run().assert_success();
    assert_eq!(kafka.read_records(topic).len(), 100);

    // Kafka does not return the members of a group from a principal that may not describe one of its topics.
    let deny = "--add --deny-principal User:* --operation Describe --topic counter-totals-changelog";
    kafka.run_java_tool("AclCommand", &Vec::from_iter(deny.split(' ')));
    let other = kafka.create_unique_topic("other", 3, &[]);
    assert!(get_finding(&run_dry_run(kafka, topic, DISCARD_PLAN), "warnings", "group-unseen").contains("counter"));
    assert!(get_finding(&run_dry_run(kafka, &other, DISCARD_PLAN), "blockers", "group-opaque").contains("counter"));
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn broker_policies_are_validated_before_any_deletion() {
        let policy = compile_java("edge_cases/Policy.java");
        let properties = ["create.topic.policy.class.name=Policy", "alter.config.policy.class.name=Policy"];
        let brokers = Brokers::start_with_plugins(3, policy.path(), &properties);
        let kafka = brokers.kafka();
        let topic = kafka.create_unique_topic("policy", 3, &[]);
        kafka.produce(&topic, &build_order_records(0..100));

        let too_many_partitions = run_dry_run(&kafka, &topic, &DISCARD_PLAN.replace("= 2", "= 60")).assert_exit_code(4);
        assert!(
            get_finding(&too_many_partitions, "blockers", "create-refused").contains("policy: at most 50 partitions")
        );

        let fixed_size_topic = kafka.create_unique_topic("locked", 3, &[]);
        let rejection = get_finding(&run_dry_run(&kafka, &fixed_size_topic, DISCARD_PLAN), "blockers", "fence-refused");
        assert!(
            ["max.message.bytes is read-only", "acl", "none"].iter().all(|fragment| rejection.contains(fragment)),
            "{rejection}"
        );

        kafka.replace_topic_config(&topic, &[("flush.messages", "1000"), ("retention.ms", "-1")]);
        let apply = |plan_lines: &str| build_plan_command("apply", &kafka, &topic, plan_lines).args(["--yes"]).run();
        assert!(apply(KEEP_PLAN).assert_exit_code(4).stdout.contains("flush.messages"));
        assert_eq!(kafka.list_topics(&topic).len(), 1);

        apply(&format!("{KEEP_PLAN}\n[target]\nomit = ['flush.messages']")).assert_success();
        assert_eq!(Vec::from_iter(kafka.get_topic_config(&topic).into_keys()), ["retention.ms"]);
        assert_eq!((kafka.get_partition_count(&topic), kafka.read_records(&topic).len()), (Some(2), 100));
        let created_topics = kafka.list_topics(&topic);
        assert!(
            created_topics.len() >= 3
                && created_topics.values().flatten().all(|partition| partition.replicas.len() == 3),
            "{created_topics:?}"
        );

        let finite_retention_topic = kafka.create_unique_topic("capped", 3, &[]);
        let dual_read = format!(
            "partitions = 2\nstrategy = 'dual-read'\nnew_topic = 'next-{finite_retention_topic}'\npartitioner = 'crc32'"
        );
        build_plan_command("apply", &kafka, &finite_retention_topic, &dual_read)
            .args(["--yes", "--until", "switch-producers"])
            .run()
            .assert_success();
        kafka.produce(&format!("next-{finite_retention_topic}"), &build_order_records(0..1));
        let rollback =
            build_plan_command("rollback", &kafka, &finite_retention_topic, &dual_read).args(["--yes"]).run();
        rollback
            .assert_exit_code(4)
            .assert_error_contains("copy-back-refused")
            .assert_error_contains("retention.ms must be finite");

        let no_canary_topic = kafka.create_unique_topic("nocanary", 3, &[]);
        kafka.produce(&no_canary_topic, &build_order_records(0..100));
        assert!(
            get_finding(&run_dry_run(&kafka, &no_canary_topic, KEEP_PLAN).assert_exit_code(4), "blockers", "no-canary")
                .contains("no canary topics")
        );
        let accepting_plan = format!("{KEEP_PLAN}\naccept = 'no-canary'");
        // Without a barrier, metadata lag can fail a check, which aborts the pause.
        wait_until("apply succeeds", || {
            build_plan_command("apply", &kafka, &no_canary_topic, &accepting_plan)
                .args(["--yes"])
                .run()
                .status
                .success()
        });
        assert!(
            build_plan_command("report", &kafka, &no_canary_topic, KEEP_PLAN)
                .run()
                .assert_success()
                .stdout
                .contains("may go undetected")
        );
        assert_eq!(
            (kafka.get_partition_count(&no_canary_topic), kafka.read_records(&no_canary_topic).len()),
            (Some(2), 100)
        );
    }
}
