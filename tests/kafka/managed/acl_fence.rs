//! An ACL fence that would not stop the producers.

use crate::security::{SecureCluster, build_acl};
use crate::support::{Setup, Strategy};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn acl_fence_is_blocked_for_iam_principals_and_under_strimzi() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).prepare();
    secure_cluster.create_acls("app", &[build_acl("Topic", &scenario.source, "Write")]);
    scenario.set_plan_key("fence", "acl");
    scenario.set_plan_key("producers", "User:app");
    scenario.build_json_command("plan").run().assert_success();

    scenario.set_plan_key("producers", vec!["User:app", "User:arn:aws:iam::123456789012:role/app"]);
    assert_eq!(scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"), ["acl-fence"]);

    scenario.set_plan_key("producers", "User:app");
    scenario.set_plan_key("managed_by", "strimzi");
    let dry_run = scenario.build_json_command("plan").run().assert_exit_code(4);
    assert_eq!(dry_run.get_codes("blockers"), ["acl-fence-reverted"]);
    scenario.set_plan_key("accept", "acl-fence-reverted");
    scenario.build_json_command("plan").run().assert_success();
}
