//! Each strategy under each profile, with live traffic. One scenario rolls back from each row of the rollback table and
//! also completes, which costs less CPU time than a scenario for each.

use super::{COMPACTED, PLAIN, TopicConfig, start_scenario};
use crate::crashes::{assert_rollback_outcome, list_points_reversible_without_copy_back};
use crate::support::service::{AIVEN, CONFLUENT_CLOUD, MSK_SERVERLESS, Profile, REDPANDA};
use crate::support::{Hook, Strategy};

fn assert_rolls_back_and_completes(profile: Profile, config: TopicConfig, strategy: Strategy) {
    let (_, mut scenario) = start_scenario(profile, strategy, config);
    // Stock Kafka has the same two blockers.
    if config == COMPACTED && strategy == Strategy::Grow {
        let dry_run = scenario.build_json_command("plan").run().assert_exit_code(4);
        assert_eq!(dry_run.get_codes("blockers"), ["grow-compacted"]);
        return;
    }
    if config == COMPACTED && strategy == Strategy::DualRead {
        scenario.set_plan_key("accept", "compacted-not-copied");
    }

    for crash_point in list_points_reversible_without_copy_back(strategy) {
        scenario.apply().crash_at(&crash_point).run().assert_crashed();
        assert_rollback_outcome(&scenario, &crash_point);
        scenario.start_apps();
    }

    scenario.apply_and_verify();
    if strategy.has_new_name() {
        scenario.apps.apply_hook(Hook::StartProducers, std::slice::from_ref(&scenario.target));
        assert_rollback_outcome(&scenario, &strategy.list_crash_points().pop().unwrap());
    } else {
        scenario.finish().run().assert_success();
        scenario.assert_only_topic(&scenario.source);
    }
}

/// Generates the module `$name`, with a test for each strategy. The arguments after `$config` are those of
/// `for_strategies!`.
macro_rules! for_profile {
    ($name:ident, $profile:ident, $config:ident $($strategies:tt)*) => {
        for_strategies!($name $($strategies)*);
        fn $name(strategy: Strategy) {
            assert_rolls_back_and_completes($profile, $config, strategy);
        }
    };
}

for_profile!(confluent_cloud_plain, CONFLUENT_CLOUD, PLAIN: keep);
for_profile!(msk_serverless_plain, MSK_SERVERLESS, PLAIN: grow);
for_profile!(msk_serverless_compacted, MSK_SERVERLESS, COMPACTED: keep);
for_profile!(aiven_compacted, AIVEN, COMPACTED: copy);
for_profile!(redpanda_plain, REDPANDA, PLAIN: discard, dual_read);

mod long {
    use super::*;

    for_profile!(confluent_cloud_plain, CONFLUENT_CLOUD, PLAIN);
    for_profile!(confluent_cloud_compacted, CONFLUENT_CLOUD, COMPACTED);
    for_profile!(msk_serverless_plain, MSK_SERVERLESS, PLAIN);
    for_profile!(msk_serverless_compacted, MSK_SERVERLESS, COMPACTED);
    for_profile!(aiven_plain, AIVEN, PLAIN);
    for_profile!(aiven_compacted, AIVEN, COMPACTED);
    for_profile!(redpanda_plain, REDPANDA, PLAIN);
    for_profile!(redpanda_compacted, REDPANDA, COMPACTED);
}
