//! The placement check of `status` and `finish` needs Read on the active topic.

use super::SecureCluster;
use super::acls::build_acl;
use super::permissions::authenticate_with_acls;
use crate::support::{Setup, Strategy};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_read_on_the_topic_placement_is_not_checked() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Copy).start();
    scenario.apply().run().assert_success();
    scenario.assert_traffic_on(&scenario.target);
    let acls = [
        build_acl("Topic", &format!("{}*", scenario.journal), "All"),
        build_acl("TransactionalId", &format!("{}*", scenario.journal), "All"),
        build_acl("Topic", &scenario.source, "All"),
        build_acl("Topic", &scenario.target, "Describe"),
        build_acl("Topic", &scenario.target, "DescribeConfigs"),
        build_acl("Group", "*", "Describe"),
        build_acl("Cluster", "kafka-cluster", "Describe"),
    ];
    let user = authenticate_with_acls(&secure_cluster, &mut scenario, &acls);

    assert_eq!(scenario.build_json_command("status").run().assert_success().json["placement"]["result"], "not-checked");
    assert!(scenario.build_text_command("status").run().assert_success().stdout.contains("not checked"));
    let dry_run_output = scenario.finish().args(["--dry-run"]).run().assert_success();
    assert!(
        dry_run_output.get_field_values("warnings", "message").iter().any(|message| message.contains("lacks Read")),
        "{dry_run_output}"
    );

    secure_cluster.create_acls(&user, &[build_acl("Topic", &scenario.target, "Read")]);
    assert_eq!(scenario.build_json_command("status").run().assert_success().json["placement"]["result"], "ok");
}
